"""Spreads a lake's ledgers over a Dask cluster, and hands what comes back to the engine in order.

Dask schedules the tasks, and runs again those of a worker that dies.
"""

import contextlib
import functools
import logging
import os
from collections import deque
from concurrent.futures import CancelledError
from datetime import datetime
from typing import Any

import trio
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.addressing import get_address_host_port
from msgspec.structs import replace

from headerlast.consumers.pipeline.backfill_task import Task, run_task
from headerlast.consumers.pipeline.driver import Fill
from headerlast.consumers.pipeline.engine import Engine, Step
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.ledger.selection import warn_if_late
from headerlast.stream.source import Request, Seekable, Source
from headerlast.stream.tasks import ByteQueue

# A task aims at this many transactions: enough to dwarf Dask's cost for it, few enough to hold in memory.
_TASK_TRANSACTIONS = 20_000
_FIRST_TASK_LEDGERS, _MAX_TASK_LEDGERS = 4, 1024
# Tasks in flight for each of the cluster's threads: one that runs, and one that is ready to.
_TASKS_PER_THREAD = 2
_RETRIES = 3
_CONNECT_SECONDS = 10
# About what a transaction weighs once its worker is done with it.
_SHIPPED_TRANSACTION_BYTES = 1000
# Ctrl-C reaches the whole process group, and it is for the writer to stop its workers.
_IGNORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
_dask: Any = Client, LocalCluster


def _connect(scheduler: str, workers: int | None, stack: contextlib.ExitStack) -> Any:
    client, local_cluster = _dask
    try:
        if scheduler == "local":
            scheduler = stack.enter_context(
                local_cluster(
                    n_workers=workers or os.cpu_count(),
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.CRITICAL,
                    preload=[_IGNORE_SIGINT],
                )
            )
        else:
            get_address_host_port(scheduler)  # a client that is given a bad address hangs when it is dropped
        return stack.enter_context(client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise UnavailableError(f"can't reach the Dask scheduler: {error}") from None


async def plan_backfill(
    source: Source, request: Request, engine: Engine, scheduler: str, workers: int | None
) -> Fill | None:
    """What reads the source on a cluster, or None if it has no new ledger to spread."""
    if not isinstance(source, Seekable):
        raise UsageError("--scheduler needs one data lake or store as the source", hint="Follow other sources in a later run.")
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


async def _backfill(whole: Task, scheduler: str, workers: int | None, engine: Engine, queue: ByteQueue[Step]) -> None:
    ledgers, stride = whole.ledgers, whole.source.stride
    stack = contextlib.ExitStack()
    try:
        client = await trio.to_thread.run_sync(_connect, scheduler, workers, stack)
        flying: deque[Any] = deque()
        first, size = ledgers.start, _FIRST_TASK_LEDGERS
        while flying or first < ledgers.stop:
            threads = sum((await trio.to_thread.run_sync(client.nthreads)).values())
            while first < ledgers.stop and len(flying) <= _TASKS_PER_THREAD * threads:
                stop = min(-(-(first + size) // stride) * stride, ledgers.stop)
                task = replace(whole, ledgers=range(first, stop), is_first=first == ledgers.start)
                flying.append(client.submit(run_task, task, pure=False, retries=_RETRIES, priority=-first))
                first = stop
            shipped, error = await trio.to_thread.run_sync(flying.popleft().result, abandon_on_cancel=True)
            for one in shipped:
                queue.add(one, one.ledger.transactions * _SHIPPED_TRANSACTION_BYTES)
                engine.closes_read += 1
            await queue.room()
            if error:
                raise error
            transactions = sum(one.ledger.transactions for one in shipped)
            size = min(_TASK_TRANSACTIONS * len(shipped) // (transactions + 1) + 1, _MAX_TASK_LEDGERS)
    except (KilledWorker, CancelledError, OSError) as error:
        raise UnavailableError(f"the Dask cluster failed: {error}", hint="The same command resumes.") from None
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(stack.close)
