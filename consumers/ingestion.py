"""From a source into a store."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Unpack

from headerlast.consumers.consuming import Adapter, Consumer
from headerlast.consumers.db.locations import DEFAULT_DB, Location, is_postgres
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.pipeline.run import Run, RunOptions
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.pipeline.trust import names_hash
from headerlast.consumers.store.settings import Settings
from headerlast.consumers.store.sink import StoreSink, stand_by
from headerlast.consumers.store.writer import Committed, Writer
from headerlast.consumers.summary import Summary
from headerlast.stream.source import FIRST_LEDGER, Bound, Source
from headerlast.stream.tasks import require_trio, uninterrupted

_log = logging.getLogger("headerlast")
# A run that never pauses leaves a large backlog, which every query would add up. One this long hardly feels the fold.
_LONG_RUN_LEDGERS = 1000


async def ingest(
    source: Source,
    db: Location = DEFAULT_DB,
    *,
    meters: Sequence[Meter | str] = (),
    raw_retention: int | str | None = None,
    hourly_retention: int | str | None = None,
    ledger_retention: int | str | None = None,
    archive: bool | None = None,
    yes: bool = False,
    consumers: Sequence[Consumer] = (),
    on_commit: Callable[[Committed], object] | None = None,
    standby: bool = False,
    **options: Unpack[RunOptions],
) -> Summary:
    """Verify a source's ledgers and commit them to a store: a SQLite path or a `postgresql://` URL.

    The store remembers its meters and retentions (seconds, or text such as `7d`), so what is left out stays as
    it was. A shorter retention deletes for good, so it raises `ConsentError` unless `yes` is set, as does leaving
    out the validators that the last run trusted. A meter is a `Meter`, or a built-in one as `NAME` or
    `NAME:CONTRACT,CONTRACT`. `on_commit` is called once a ledger is durable: on the pipeline's thread, or in trio if it
    is async. `standby` waits for another writer's lock. `RunOptions` explains the rest.
    """
    require_trio("ingest")
    vouched = None if names_hash(trust := options.get("trust")) else trust is not None
    settings = Settings.of(
        raw=raw_retention, hourly=hourly_retention, ledgers=ledger_retention, archive=archive, vouched=vouched, yes=yes
    )
    run, adapters = Run(source, options), [Adapter(one, options.get("after")) for one in consumers]
    definitions = [Meter.built_in(meter) if isinstance(meter, str) else meter for meter in meters]
    await fill_store(run, db, settings, definitions, adapters, on_commit, standby)
    return run.summary


async def fill_store(
    run: Run,
    db: Location,
    settings: Settings,
    meters: Sequence[Meter] = (),
    adapters: Sequence[Adapter] = (),
    on_commit: Callable[[Committed], object] | None = None,
    standby: bool = False,
) -> None:
    open_writer = functools.partial(Writer, db, meters, settings)
    opened: list[Writer] = []

    async def take_lock() -> None:
        opened.append(await stand_by(open_writer) if standby else open_writer())

    async def work() -> None:
        with contextlib.closing(Threads(1)) as thread:
            await thread.drive(take_lock())
            reopen, report = open_writer if is_postgres(db) else None, on_commit or (lambda _: None)
            store = StoreSink(opened[0], reopen, run.summary, report, verified=run.verify)
            with contextlib.closing(store):
                _warn(store.writer, run.request.start)
                await run.into([store, *adapters])
                await thread.drive(store.save_settings())
                if run.summary.ledgers >= _LONG_RUN_LEDGERS:
                    await thread.drive(store.fold())

    await uninterrupted(work)


def _warn(writer: Writer, start: Bound | None) -> None:
    if isinstance(start, int) and max(start, FIRST_LEDGER) < (first := writer.state.first_ledger or 0):
        _log.warning("the store starts at ledger %s and grows only forward: earlier ones need a new store", first)
