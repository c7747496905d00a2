"""Spreads a lake's ledgers over a Dask cluster, and hands what comes back to the engine in order."""

import contextlib
import functools
from datetime import datetime

from msgspec.structs import replace

from headerlast.consumers.pipeline.backfill_task import Task, run_task
from headerlast.consumers.pipeline.cluster import spread, spreadable
from headerlast.consumers.pipeline.driver import Fill
from headerlast.consumers.pipeline.engine import Engine, Shipped, Step
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.selection import warn_if_late
from headerlast.stream.source import Request, Source
from headerlast.stream.tasks import ByteQueue

# A task aims at this many transactions: enough to dwarf Dask's cost for it, few enough to hold in memory.
_TASK_TRANSACTIONS = 20_000
_FIRST_TASK_LEDGERS, _MAX_TASK_LEDGERS = 4, 1024
# About what a transaction weighs once its worker is done with it.
_SHIPPED_TRANSACTION_BYTES = 1000


async def plan_backfill(
    source: Source, request: Request, engine: Engine, scheduler: str, workers: int | None
) -> Fill | None:
    """What reads the source on a cluster, or None if it has no new ledger to spread."""
    source = spreadable(source)
    ledgers, until = await source.span(request), 0
    if ledgers:
        with contextlib.suppress(DataError):  # a bad last batch stops the run only in its turn
            until = await source.close_time(ledgers[-1])
    extractors = [sink.extractor(until) for sink in engine.resumption.sinks]
    if not ledgers or (request.after and ledgers.start <= request.after.sequence):
        return None
    if isinstance(request.first(), datetime):
        warn_if_late(request, ledgers.start, await source.close_time(ledgers.start))
    whole = Task(
        source=source, ledgers=ledgers, request=request, verify=engine.verify, extractor=next(iter(extractors), None)
    )
    return functools.partial(_backfill, whole, scheduler, workers, engine)


def _run_part(whole: Task, ledgers: range) -> tuple[list[Shipped], DataError | None]:
    return run_task(replace(whole, ledgers=ledgers, is_first=ledgers.start == whole.ledgers.start))


async def _backfill(whole: Task, scheduler: str, workers: int | None, engine: Engine, queue: ByteQueue[Step]) -> None:
    async def take(result: tuple[list[Shipped], DataError | None]) -> int:
        shipped, error = result
        for one in shipped:
            queue.add(one, one.ledger.transactions * _SHIPPED_TRANSACTION_BYTES)
            engine.closes_read += 1
        await queue.room()
        if error:
            raise error
        transactions = sum(one.ledger.transactions for one in shipped)
        return min(_TASK_TRANSACTIONS * len(shipped) // (transactions + 1) + 1, _MAX_TASK_LEDGERS)

    work, stride = functools.partial(_run_part, whole), whole.source.stride
    await spread(
        work, take, whole.ledgers, size=_FIRST_TASK_LEDGERS, stride=stride, scheduler=scheduler, workers=workers
    )
