"""`emulate`, `replay` and `convert`."""

import contextlib
import functools
import math
import os
from typing import Any

import click

from headerlast.cli import options
from headerlast.cli.running import progress, run
from headerlast.cli.sources import certificate, typed, with_vouched_source
from headerlast.producers import CoreTiming, Emulator, Paced, publish
from headerlast.producers.sources import scheme_of
from headerlast.stream.drafts import drafted, is_stream, write_new
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.kept_files import refuse_if_read
from headerlast.stream.limits import MIB
from headerlast.stream.source import Request, Send, Source, Wrapper
from headerlast.stream.wire.records import Close, Record

_client_ca = click.option("--tls-client-ca", metavar="FILE", help="Serve only subscribers of this authority.")
_timing = options.together(
    click.option("--burst", is_flag=True, help="Send TX records together after apply, not one by one."),
    click.option("--apply-ms", type=click.FloatRange(0), metavar="MS", help="Time to apply 9,000 transactions (622)."),
    click.option("--finish-ms", type=click.FloatRange(0), metavar="MS", help="Time from then to CLOSE (410)."),
)


@click.command()
@click.option(
    "--workload",
    type=click.Choice(["meters", "registers", "transfers"]),
    default="meters",
    help="registers: running totals. transfers: 4.8 KB each, with filler signatures.",
)
@click.option("--ledgers", type=click.IntRange(1), metavar="N", help="How many to send. Without it, there is no end.")
@click.option(
    "--txs",
    type=click.IntRange(0),
    metavar="N",
    help="Transactions in a ledger (meters: 8; transfers: 9000).",
)
@click.option("--devices", type=click.IntRange(1), metavar="N", help="Meters (8), or senders (as many as --txs).")
@click.option("--seed", type=int, default=1, metavar="N", help="Another seed gives another chain.")
@click.option(
    "--start",
    "first",
    type=click.IntRange(2),
    default=2,
    metavar="LEDGER",
    help="Resume the chain from this ledger.",
)
@click.option("--start-time", default="2026-01-01", metavar="TIME", help="When ledger 2 closes (2026-01-01).")
@click.option("--interval", type=options.DURATION, default="5s", help="Ledger time between closes (5s).")
@click.option("--network", default="standalone", help="A name or a passphrase (standalone).")
@click.option("--sign", metavar="FILE", help="Sign the headers, and list the validators in this file, for --trust.")
@options.speed
@_timing
@options.form
@options.target
@certificate
@_client_ca
def emulate(speed: float, target: str, window: int, sign: str | None, **flags: Any) -> None:
    """Close ledgers as a core that writes the record stream would.

    Example: headerlast emulate --ledgers 100 --speed max | headerlast ingest -
    """
    timing = CoreTiming(**_take_timing(flags))
    sending = {name: flags.pop(name) for name in ("form", "max_subscribers", "tls_cert", "tls_key", "tls_client_ca")}
    emulator = Emulator(signed=bool(sign), **flags)
    if sign:
        write_new(sign, emulator.validators().encode())
    source = Paced(emulator, speed, timing)
    run(functools.partial(publish, source, target, window_bytes=window * MIB, **sending))


@click.command()
@with_vouched_source
@options.speed
@click.option("--core-timing", is_flag=True, help="Spread each ledger over time, as a header-last core would.")
@_timing
@options.form
@options.target
@_client_ca
def replay(source: Source, speed: float, core_timing: bool, target: str, window: int, **flags: Any) -> None:
    """Send a source's ledgers on, paced by their close times. It verifies only with --trust.

    Example: headerlast replay ledgers/ --speed 10 --to tcp://7000
    """
    if (given := _take_timing(flags)) and not core_timing:
        raise UsageError("--burst, --apply-ms and --finish-ms go with --core-timing")
    if core_timing and speed == math.inf:
        raise UsageError("--core-timing needs a --speed other than max, which waits for nothing")
    _send(
        Paced(source, speed, CoreTiming(**given) if core_timing else None), target, window_bytes=window * MIB, **flags
    )


@click.command()
@with_vouched_source
@options.form
@click.option("-o", "--output", default="-", metavar="FILE", help="Write here, not to standard output.")
def convert(source: Source, output: str, **flags: Any) -> None:
    """Convert between LedgerCloseMeta and the record stream. It verifies only with --trust.

    Example: headerlast convert ledgers/ -o ledgers.records
    """
    refuse_if_read(source, output := os.path.expanduser(output))
    if os.path.isdir(output):
        raise UsageError(f"{output} is a folder", hint="Name a file.")
    # What a pipe or a live source has delivered may not come again, so that is written as it arrives, and is kept.
    whole = source.repeatable and (source.finite or flags["end"]) and not ("://" in output or is_stream(output))
    with drafted(output) if whole else contextlib.nullcontext(output) as target:
        if not _send(source, os.fspath(target), **flags) and (source.finite or flags["end"]):
            raise UnavailableError(f"interrupted: the output {'was not written' if whole else 'is not complete'}")


def _take_timing(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the flags of `CoreTiming`, and return those that were given."""
    taken = {name: flags.pop(name) for name in CoreTiming.__struct_fields__}
    return {name: value for name, value in taken.items() if value is not None and value is not False}


def _send(source: Source, target: str, **flags: Any) -> bool:
    counted = _Counted(source)
    # A relay shows one certificate to both sides. If neither speaks TLS, `publish` refuses it.
    if target.startswith("tls://") or "tls" not in map(scheme_of, (*typed("sources"), *typed("fill_from"))):
        flags |= {name: typed(name) for name in ("tls_cert", "tls_key")}
    # In a pipeline the command that reads from us has the terminal, and a server has no end to count towards.
    quiet = target == "-" or "://" in target
    beside = [] if quiet else [progress(lambda: (counted.count, counted.latest), source, typed("end"))]
    return run(functools.partial(publish, counted, target, **flags), *beside)


class _Counted(Wrapper):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.count = 0
        self.latest: int | None = None

    async def produce(self, request: Request, send: Send) -> None:
        async def count(records: list[Record]) -> None:
            for record in records:
                if isinstance(record, Close):
                    self.count, self.latest = self.count + 1, record.header.sequence
            await send(records)

        await self.source.produce(request, count)
