"""From a source into a store."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence

import trio

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.db.locations import DEFAULT_DB, Location, is_postgres
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.pipeline.run import consume
from headerlast.consumers.store.recovery import Recovering, wait_for_writer
from headerlast.consumers.store.writer import Committed, Writer
from headerlast.consumers.summary import Summary
from headerlast.stream.source import Bound, Source
from headerlast.stream.times import parse_duration

_log = logging.getLogger("headerlast")


async def ingest(
    source: Source,
    db: Location = DEFAULT_DB,
    *,
    meters: Sequence[Meter | str] = (),
    raw_retention: int | str | None = None,
    hourly_retention: int | str | None = None,
    ledger_retention: int | str | None = None,
    archive: bool | None = None,
    consumers: Sequence[Consumer] = (),
    on_commit: Callable[[Committed], object] | None = None,
    standby: bool = False,
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    verify: bool = True,
    trust: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    summary: Summary | None = None,
) -> Summary:
    """Verify a source's ledgers and commit them to a store: a SQLite path or a `postgresql://` URL.

    The store remembers its meters and retentions (seconds, or text such as `7d`), so what is left out stays as
    it was. A meter is a `Meter`, or a built-in one as `NAME` or `NAME:CONTRACT,CONTRACT`. `on_commit` is called
    on the pipeline's thread once a ledger is durable. `standby` waits for another writer's lock. The rest
    is as for `consume`.
    """
    retentions = {
        "raw_retention": raw_retention,
        "hourly_retention": hourly_retention,
        "ledger_retention": ledger_retention,
    }
    settings = {name: parse_duration(value) for name, value in retentions.items() if value is not None}
    settings |= {} if archive is None else {"archive": archive}
    counts = summary or Summary()

    def report(committed: Committed) -> None:
        counts.readings += committed.readings
        counts.rejected_readings += committed.rejected_readings
        counts.uncovered_readings += committed.uncovered_readings
        if on_commit:
            on_commit(committed)

    definitions = [Meter.built_in(meter) if isinstance(meter, str) else meter for meter in meters]
    open_writer = functools.partial(Writer, db, definitions, settings, report)
    writer = await (wait_for_writer(open_writer) if standby else trio.to_thread.run_sync(open_writer))
    if isinstance(start, int) and max(start, 2) < (writer.state.first_ledger or 0):
        _log.warning(
            "the store starts at ledger %s and grows only forward: earlier ones need a new store",
            writer.state.first_ledger,
        )
    store = Recovering(writer, open_writer) if is_postgres(db) else writer
    with contextlib.closing(store):
        await consume(
            source,
            store,
            *consumers,
            network=network,
            start=start,
            end=end,
            verify=verify,
            trust=trust,
            workers=workers,
            scheduler=scheduler,
            summary=counts,
        )
        await trio.to_thread.run_sync(store.save_settings)
    return counts
