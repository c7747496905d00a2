"""`verify`, `inspect` and `export`."""

import functools
import logging
import sys
from itertools import pairwise
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.cli.running import caveats, describe, ends, run, run_on
from headerlast.cli.sources import typed, with_source, with_vouched_source
from headerlast.consumers import Summary, consume
from headerlast.consumers import export as export_tables
from headerlast.consumers.export.encoders import FORMATS
from headerlast.consumers.export.exporting import MAX_FILE_BYTES, format_of
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.pipeline.trust import require_vouched
from headerlast.stream import (
    Close,
    DataError,
    Eviction,
    Network,
    Open,
    Record,
    Request,
    Source,
    TxRun,
    UnavailableError,
    Unknown,
    Upgrade,
    UsageError,
)
from headerlast.stream.drafts import is_stream
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.limits import MIB
from headerlast.stream.networks import name_of
from headerlast.stream.times import format_time
from headerlast.stream.wire.records import size_of

_SUMMARY_FIELDS = (
    *("network", "first_ledger", "last_ledger", "last_hash", "ledgers", "transactions"),
    *("unchecked_tx_sets", "unproven_transactions", "proven_transfers", "unproven_transfers", "skipped", "unvouched"),
)
_LINE = "{:>10}  {:20}  {:>8}  {:>12}  {:>8}  {:>12}  {:>10}  {}"
_COLUMNS = ("ledger", "close_time", "protocol", "transactions", "upgrades", "evicted_keys", "bytes", "hash")
_log = logging.getLogger("headerlast")


@click.command()
@with_source
@options.checking
@options.as_json
def verify(source: Source, as_json: bool, **flags: Any) -> None:
    """Check that each ledger agrees with its header, and that the headers form a chain.

    Example: headerlast verify ledgers/
    """
    summary, finished = run_on(functools.partial(consume, source), source, flags)
    if not finished and (ends(source, flags) or not summary.ledgers):
        raise UnavailableError(
            f"interrupted after {printing.count(summary.ledgers, 'ledger')}: the rest is not verified"
        )
    require_vouched(summary)
    if not summary.ledgers:
        raise DataError(
            "the source holds no ledger to verify" + (" in that range" if flags["start"] or flags["end"] else "")
        )
    row = to_json(summary)
    if as_json:
        printing.json_line({name: row[name] for name in _SUMMARY_FIELDS})
        return
    print(f"verified {describe(summary)}", f"last hash {row['last_hash']}", *caveats(summary), sep="\n")
    if summary.skipped:
        print(f"skipped {printing.count(summary.skipped, 'repeated ledger')}")


class _Ledgers:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._row: dict[str, Any] = {}

    async def show(self, records: list[Record | Repeat]) -> None:
        for record in records:
            if isinstance(record, Network):
                self._network = record.passphrase
                if not self._as_json:
                    print(f"network: {name_of(record.passphrase)}", _LINE.format(*_COLUMNS), sep="\n")
            elif isinstance(record, Open):
                values = record.sequence, format_time(record.close_time), record.version, record.tx_count
                self._row = dict(zip(_COLUMNS, (*values, 0, 0, size_of(record))))
            elif self._row and not isinstance(record, Repeat):
                self._add(record)

    def _add(self, record: Record) -> None:
        row = self._row
        row["bytes"] += size_of(record)
        row["upgrades"] += isinstance(record, Upgrade)
        row["evicted_keys"] += len(record.keys) if isinstance(record, Eviction) else 0
        if isinstance(record, Close):
            self._row, row["protocol"], row["hash"] = {}, record.header.version, record.header.hash.hex()
            if self._as_json:
                printing.json_line(row | {"network": self._network})
            else:
                print(_LINE.format(*row.values()), flush=True)


class _Records:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._ledger: int | None = None

    async def show(self, records: list[Record | Repeat]) -> None:
        for record in records:
            if isinstance(record, Repeat):
                continue
            self._ledger = record.sequence if isinstance(record, Open) else self._ledger
            name = f"{record.type:#x}" if isinstance(record, Unknown) else record.NAME
            edges = [record.start, *record.bodies().ends()] if isinstance(record, TxRun) else [0, size_of(record)]
            for start, end in pairwise(edges):
                if self._as_json:
                    printing.json_line({"ledger": self._ledger, "type": name, "bytes": end - start})
                else:
                    print(f"{self._ledger or '':>10}  {name:10}  {end - start:>10} bytes", flush=True)


@click.command()
@with_vouched_source
@click.option("--records", "each_record", is_flag=True, help="One line for each record, not for each ledger.")
@options.as_json
def inspect(source: Source, each_record: bool, as_json: bool, **bounds: Any) -> None:
    """List what a source holds. It verifies only with --trust.

    Example: headerlast inspect ledgers/
    """
    lister = (_Records if each_record else _Ledgers)(as_json)
    run(lambda: select(source, Request.of(**bounds), lister.show))


@click.command()
@click.argument("names", metavar="TABLE")
@with_source
@click.option("-o", "--output", default="-", metavar="FILE|FOLDER", help="A path, or an s3:// or gs:// URL.")
@click.option("--format", "form", type=click.Choice(FORMATS), help="Usually the file's name gives it.")
@click.option("--contract", "contracts", multiple=True, metavar="C…|ASSET", help="Only rows of this contract.")
@click.option("--account", "accounts", multiple=True, metavar="G…", help="Only rows of this account.")
@click.option(
    "--file-size",
    type=click.IntRange(1, MAX_FILE_BYTES // MIB),
    default=128,
    metavar="MIB",
    help="In a folder, close a file at about this size (128).",
)
@click.option("--file-age", type=options.DURATION, default="10m", help="Or once it has been open this long (10m).")
@options.checking
def export(
    names: str, source: Source, output: str, contracts: tuple[str, ...], accounts: tuple[str, ...], **flags: Any
) -> None:
    """Write verified ledgers as a table: JSON Lines, CSV or Parquet.

    TABLE is ledgers, transactions, operations, changes, events, transfers, calls or trades. A folder takes several,
    with commas between them, or `all`. It holds Parquet files, and the same command goes on where it ended.

    Example: headerlast export transfers ledgers/ -o transfers.parquet
    """
    form, streams = format_of(output, flags["form"]), is_stream(output)
    if form:
        _check_file(source, output, form, flags)
    flags |= {"contracts": contracts or None, "accounts": accounts or None, "file_bytes": flags.pop("file_size") * MIB}
    work = functools.partial(export_tables, source, names, output)
    summary, finished = run_on(work, source, flags, quiet=streams and sys.stdout.isatty())
    if not finished and form and not streams:
        raise UnavailableError(
            "interrupted: the file was not written", hint="A folder keeps what is done, and can be resumed."
        )
    if not finished and ends(source, flags):
        done = printing.count(summary.ledgers, "ledger")
        raise UnavailableError(f"interrupted after {done}", hint=None if form else "The same command goes on.")
    if not streams:
        print(*_outcome(summary), sep="\n")


def _check_file(source: Source, output: str, form: str, flags: dict[str, Any]) -> None:
    if not ends(source, flags) and (form == "parquet" or not is_stream(output)):
        if typed("follow"):
            raise UsageError("a file is whole only at the source's end", hint="To follow, pass -o FOLDER/ or --end.")
        if not source.repeatable and any("://" in name for name in typed("sources")):
            _log.warning("the file appears only once the server ends its stream: pass --end or a folder")
    if output == "-" and form == "parquet" and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal", hint="Pass -o FILE.")


def _outcome(summary: Summary) -> list[str]:
    lines = [f"exported {describe(summary)}" if summary.ledgers else "exported no new ledger"]
    if summary.ledgers:
        lines += [f"{table}: {printing.count(rows, 'row')}" for table, rows in summary.rows.items()]
    if summary.predating:
        lines.append(f"skipped {printing.count(summary.predating, 'ledger')} from before the folder's first")
    return lines + caveats(summary)
