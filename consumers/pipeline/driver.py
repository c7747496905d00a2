"""Runs the engine: one task fills a queue with steps, and another applies them in order.

A cancelled run aborts its pending ledger and keeps all before it. But some sources, such as core's pipe, hold
ledgers that will never be sent again. Those are asked to end by themselves, and the run goes on until they have.
"""

import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable

import trio

from headerlast.consumers.pipeline.engine import Engine, Step, TimedClose, Work
from headerlast.consumers.pipeline.threads import Threads
from headerlast.stream import limits
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Request, Source
from headerlast.stream.tasks import ByteQueue, open_nursery, until_emptied
from headerlast.stream.wire.records import Close, Network, Open, Record, Subscribe, TxRun, Unknown, size_of

_log = logging.getLogger("headerlast")
# A smaller run costs more to hand to a worker than to do in place.
_WORKER_RUN_BYTES = 128 * 1024
# How much is applied between two looks at cancellation.
_STRIDE_BYTES = 8 * limits.MIB
# Input that has paused for this long leaves room for housekeeping.
_IDLE_SECONDS = 0.01
# Once the run is ending: how long each `abort` and flush may wait, and each stride of what the source still held.
_STOP_SECONDS, _DRAIN_SECONDS = 5, 30

Fill = Callable[[ByteQueue[Step]], Awaitable[None]]


async def take_in(source: Source, request: Request, engine: Engine, threads: Threads, queue: ByteQueue[Step]) -> None:
    """Turn a source's records into steps, and start the work on transactions at once."""
    ledger: Open | None = None
    position = before = 0

    async def take(records: list[Record | Repeat]) -> None:
        nonlocal ledger, position, before
        for record in records:
            if isinstance(record, TxRun):
                assert ledger
                size, work = size_of(record), functools.partial(engine.digest, record, ledger, position, before)
                # While the sinks' thread keeps up, another thread would only add a wait.
                handed_over = size >= _WORKER_RUN_BYTES and engine.runs_read > engine.runs_done
                queue.add(Work(threads.begin(work) if handed_over else work, size), size)
                engine.runs_read += 1
                position, before = position + record.count, before + size
            elif isinstance(record, Close):
                queue.add(TimedClose(record, time.monotonic()), 0)
                engine.closes_read += 1
            elif isinstance(record, Network):
                engine.network = record.passphrase
                queue.add(record, 0)
            elif isinstance(record, Open):
                ledger, position, before = record, 0, 0
                queue.add(record, 0)
            elif not isinstance(record, Unknown | Subscribe):
                queue.add(record, 0 if isinstance(record, Repeat) else size_of(record))
        await queue.room()

    await select(source, request, take, resumes=bool(engine.resumption.sinks or request.after))


async def drive(fill: Fill, engine: Engine, threads: Threads, stop: Callable[[], bool] | None = None) -> None:
    """`stop` is the source's, if what it holds is to be committed before a cancelled run ends."""
    queue, failed = ByteQueue[Step](limits.QUEUE_BYTES), True

    @trio.lowlevel.enable_ki_protection
    async def read() -> None:
        try:
            await fill(queue)
        except Exception as error:  # raised in its turn, after the ledgers that came before it
            queue.close(error)
        else:
            queue.close()

    try:
        async with until_emptied(stop, _DRAIN_SECONDS) as running:
            async with open_nursery() as reading:
                reading.start_soon(read)
                await _apply_all(queue, engine, threads, running)
                reading.cancel_scope.cancel()
            failed = False
    finally:
        await _wind_up(engine, threads, failed)


async def _apply_all(queue: ByteQueue[Step], engine: Engine, threads: Threads, running: trio.CancelScope) -> None:
    while not engine.done:
        with trio.move_on_after(_IDLE_SECONDS if engine.may_tidy else math.inf) as pause:
            steps = await queue.take(_STRIDE_BYTES)
        if pause.cancelled_caught:
            await threads.drive(engine.tidy())
        elif steps:
            await threads.drive(engine.apply(steps))
            steps.clear()  # not held while waiting for more
        else:
            return
        if running.deadline < math.inf:
            running.relative_deadline = _DRAIN_SECONDS


async def _wind_up(engine: Engine, threads: Threads, failed: bool) -> None:
    for step in engine.stopping():
        try:
            with trio.move_on_after(_STOP_SECONDS, shield=True):
                await threads.drive(step())
        except Exception as error:
            if not failed:
                raise
            _log.error("while stopping: %s", error)
    if engine.unflushed:
        first = engine.unflushed[0].sequence
        _log.warning("the store did not take the last ledgers: the next run reads again from ledger %d", first)
