"""From a source to consumers: one task reads ahead and hands batches to workers, another applies them in order."""

import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime

import trio
from msgspec.structs import replace

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.pipeline.engine import Closed, Engine, Step, Work
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.pipeline.trust import Trust
from headerlast.consumers.summary import Summary
from headerlast.stream import limits
from headerlast.stream.errors import DataError, UsageError, require_extra
from headerlast.stream.ledger.selection import Repeat, select, warn_if_late
from headerlast.stream.source import Bound, Request, Seekable, Source
from headerlast.stream.tasks import ByteQueue, open_nursery
from headerlast.stream.wire.records import Close, Network, Open, Record, Subscribe, TxRun, Unknown, size_of

_log = logging.getLogger("headerlast")
# A smaller run costs more to hand to a worker than to do in place.
_WORKER_RUN_BYTES = 128 * 1024
# How much is applied between two looks at cancellation.
_STRIDE_BYTES = 8 * limits.MIB
# How long each async `abort` may take once the run is ending.
_STOP_SECONDS = 5


async def consume(
    source: Source,
    *consumers: Consumer,
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    verify: bool = True,
    trust: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    summary: Summary | None = None,
) -> Summary:
    """Read a source to its end, verify each ledger, and tell the consumers. With none, this only verifies.

    `start` and `end` are ledgers, both included, or instants: from `start` and before `end`. `verify=False`
    skips the hash checks, and keeps those on shape, order, header and chain. `trust` is `LEDGER:HASH`: the run
    ends there, and consumers get only ledgers that this hash vouches for. `scheduler` spreads a lake over a
    Dask cluster at that address, or over `workers` processes if it is `local`. A `summary` that you pass is
    kept up to date during the run.

    A failure or cancellation aborts the pending ledger, and keeps all that closed before it.
    """
    request, engine = Request.of(network, start, end), Engine(consumers, verify, summary or Summary())
    trusted = None if trust is None else Trust(trust)
    if trusted and not (verify and end in (None, trusted.ledger)):
        raise UsageError("--trust ends the run at its ledger and needs every check: drop --end and --no-verify")
    with contextlib.closing(Threads(1 if scheduler else workers)) as threads:
        request = await threads.call(lambda: engine.resume(request))
        if trusted:
            if engine.previous and engine.previous.sequence >= trusted.ledger:
                trusted.check_known(await threads.call(lambda: engine.known_hashes(trusted.ledger)))
                return engine.summary
            request, engine.vouch = replace(request, end=trusted.ledger), trusted.vouch
            if consumers:
                request = replace(request, start=await trusted.survey(source, request))
        if (tip := request.after) and not source.finite and request.exceeds(tip.sequence + 1, tip.close_time):
            return engine.summary  # there is nothing to wait for
        intake = _Intake(engine, threads)
        read = await _spread(source, request, consumers, scheduler, workers) if scheduler else None
        if read:
            await _run(functools.partial(read, engine, intake.queue), intake.queue, engine, threads)
        else:
            await _run(
                lambda: select(source, request, intake.take, resumes=bool(consumers)),
                intake.queue,
                engine,
                threads,
            )
    if trusted:
        trusted.check_end(engine.previous)
    return engine.summary


async def _spread(
    source: Source, request: Request, consumers: Sequence[Consumer], scheduler: str, workers: int | None
) -> Callable[[Engine, ByteQueue[Step]], Awaitable[None]] | None:
    """What reads the source on a cluster, or None if it has no new ledger to spread."""
    require_extra("dask", "distributed")
    from headerlast.consumers.pipeline.backfill import backfill

    if not isinstance(source, Seekable):
        raise UsageError("--scheduler needs one data lake as the source", hint="Follow other sources in a later run.")
    ledgers = await source.span(request)
    if not ledgers or (request.after and ledgers.start <= request.after.sequence):
        return None
    if isinstance(request.first(), datetime):
        warn_if_late(request, ledgers.start, await source.close_time(ledgers.start))
    until = 0
    with contextlib.suppress(DataError):
        until = await source.close_time(ledgers[-1])
    shippings = [consumer._shipping(until) for consumer in consumers]
    return functools.partial(backfill, source, ledgers, request, scheduler, workers, next(iter(shippings), None))


class _Intake:
    """Turns records into the engine's steps, and starts the work on transactions at once."""

    def __init__(self, engine: Engine, threads: Threads) -> None:
        self._engine = engine
        self._threads = threads
        self._position = 0
        self.queue: ByteQueue[Step] = ByteQueue(limits.QUEUE_BYTES)

    async def take(self, records: list[Record | Repeat]) -> None:
        for record in records:
            if isinstance(record, TxRun):
                size, work = size_of(record), self._engine.work(record, self._ledger, self._position)
                self.queue.add(Work(self._threads.begin(work) if size >= _WORKER_RUN_BYTES else work), size)
                self._position += record.count
            elif isinstance(record, Close):
                self.queue.add(Closed(record, time.monotonic()), 0)
                self._engine.closes_read += 1
            elif isinstance(record, Network):
                self._engine.network = record.passphrase
            elif isinstance(record, Open):
                self._ledger: Open = record
                self._position = 0
                self.queue.add(record, 0)
            elif not isinstance(record, Unknown | Subscribe):
                self.queue.add(record, 0 if isinstance(record, Repeat) else size_of(record))
        await self.queue.room()


async def _run(fill: Callable[[], Awaitable[None]], queue: ByteQueue[Step], engine: Engine, threads: Threads) -> None:
    async def read() -> None:
        try:
            await fill()
        except Exception as error:  # raised in its turn, after the ledgers that came before it
            queue.close(error)
        else:
            queue.close()

    failed = True
    try:
        async with open_nursery() as nursery:
            nursery.start_soon(read)
            while steps := await queue.take(_STRIDE_BYTES):
                await threads.drive(engine.apply(steps))
                del steps  # not held while waiting for more
        failed = False
    finally:
        for calls in engine.stopping():
            try:
                with trio.move_on_after(_STOP_SECONDS, shield=True):
                    await threads.drive(calls)
            except Exception as error:
                if not failed:
                    raise
                _log.error("while stopping: %s", error)
        if engine.unflushed:
            first = engine.unflushed[0].sequence
            _log.warning("the store did not answer in time: the next run reads again from ledger %d", first)
