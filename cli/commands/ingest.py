"""`ingest`."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

import click

from headerlast.cli import consent, options, printing
from headerlast.cli.running import caveats, describe, run_on
from headerlast.cli.sources import with_source
from headerlast.cli.streams import OutputError
from headerlast.consumers import Committed, Meter, Summary, load_meters
from headerlast.consumers import ingest as ingest_source
from headerlast.consumers.db.locations import snapshot_as_it_is
from headerlast.consumers.store.migration.steps import state_of
from headerlast.consumers.store.settings import parse_retention
from headerlast.stream import Source, UnavailableError
from headerlast.stream.errors import require_extra
from headerlast.stream.transport import Endpoint

_log = logging.getLogger("headerlast")
_Listener = Callable[[Committed], None]
_RETENTION = options.parsed("duration", lambda text: text if parse_retention(text) else 0)


@click.command()
@with_source
@options.db
@click.option(
    "--meter",
    "built_in",
    multiple=True,
    metavar="NAME[:C…,C…]",
    help="readings (default), transfers, inflow or outflow, for all contracts or these.",
)
@click.option("--meters", "files", multiple=True, metavar="FILE", help="Meters from a TOML file.")
@click.option("--raw-retention", type=_RETENTION, help="How long single readings are kept (7d); 0 for not at all.")
@click.option("--hourly-retention", type=_RETENTION, help="How long hourly buckets are kept (400d).")
@click.option("--ledger-retention", type=_RETENTION, help="How long the archive keeps a ledger (7d).")
@click.option("--archive/--no-archive", default=None, help="Whether to keep ledgers and find transactions (yes).")
@consent.yes
@click.option("--no-verify", is_flag=True, help="Skip the hash checks.")
@options.checking
@click.option("--standby", is_flag=True, help="If another writer has the store, wait and take over.")
@click.option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
@options.as_json
def ingest(
    source: Source,
    built_in: tuple[str, ...],
    files: tuple[str, ...],
    yes: bool,
    no_verify: bool,
    metrics: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Verify ledgers and commit them to a store.

    The store remembers its meters and retentions, so a flag that is left out keeps its last value.

    Example: headerlast ingest ledgers/ --meter transfers
    """
    summary = Summary()
    meters: list[Meter | str] = [*built_in, *(meter for path in files for meter in load_meters(path))]
    with contextlib.ExitStack() as stack:
        listeners = [_serve_metrics(stack, metrics, source, summary, flags["db"])] if metrics else []
        listeners += [_print_json] if as_json else []
        flags |= {"meters": meters, "verify": not no_verify, "on_commit": functools.partial(_tell_each, listeners)}
        work = functools.partial(ingest_source, source)
        consent.with_consent(lambda yes: run_on(work, source, flags | {"yes": yes, "summary": summary}), yes)
    print(
        *_outcome(summary, bool(flags["trust"]), no_verify),
        sep="\n",
        file=sys.stderr if as_json else sys.stdout,
    )


def _serve_metrics(stack: contextlib.ExitStack, address: str, source: Source, summary: Summary, db: str) -> _Listener:
    require_extra("serve", "prometheus_client")
    from headerlast.consumers.api.metrics import Metrics

    exporter = stack.enter_context(contextlib.closing(Metrics(Endpoint.parse(address), source, summary, db)))
    _log.info("metrics on %s/metrics", str(exporter.endpoint).replace("tcp", "http", 1))
    # The store may be new. An older one is read as it is, since the command may yet be refused.
    with contextlib.suppress(UnavailableError), snapshot_as_it_is(db) as store:
        if tip := state_of(store).tip:
            exporter.stand_at(tip.sequence, tip.close_time)
    return exporter.observe


def _tell_each(listeners: list[_Listener], committed: Committed) -> None:
    for listener in listeners:
        listener(committed)


def _print_json(committed: Committed) -> None:
    ledger = committed.ledger
    line = {
        "ledger": ledger.sequence,
        "hash": ledger.hash.hex(),
        "transactions": ledger.transactions,
        "readings": committed.readings,
        "rejected_readings": committed.rejected_readings,
        "uncovered_readings": committed.uncovered_readings,
        "close_to_commit_ms": round(committed.latency * 1000, 3),
    }
    try:
        printing.json_line(line)
    except OutputError as error:  # to stop would drop what the source has delivered
        _log.warning("%s; ingesting goes on", error)


def _outcome(summary: Summary, trusted: bool, unverified: bool) -> list[str]:
    readings = printing.count(summary.readings, "reading")
    lines = [f"ingested {describe(summary)}, {readings}" if summary.ledgers else "ingested no new ledger"]
    if had := summary.skipped - summary.predating:
        lines.append(f"skipped {printing.count(had, 'ledger')} that the store already had")
    if summary.predating:
        lines.append(f"skipped {printing.count(summary.predating, 'ledger')} from before the store's first")
    if summary.rejected_readings:
        lines.append(f"rejected {printing.count(summary.rejected_readings, 'reading')}: see `headerlast rejected`")
    if trusted and summary.uncovered_readings:
        lines.append(
            f"no hash covers {summary.uncovered_readings:,} of the {readings}: for those you rely on the source"
        )
    return lines + (["the hash checks were skipped"] if unverified else caveats(summary))
