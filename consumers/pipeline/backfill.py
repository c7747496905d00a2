"""Spreads a lake's ledgers over a Dask cluster, and hands what comes back to the engine in order.

Dask schedules the tasks, and runs again those of a worker that dies.
"""

import contextlib
import logging
import os
from collections import deque
from concurrent.futures import CancelledError
from typing import Any

import trio
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.addressing import get_address_host_port

from headerlast.consumers.consumer import Shipping
from headerlast.consumers.pipeline.backfill_task import Task, run_task
from headerlast.consumers.pipeline.engine import Engine, Step
from headerlast.stream.errors import UnavailableError
from headerlast.stream.source import Request, Seekable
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


async def backfill(
    source: Seekable,
    ledgers: range,
    request: Request,
    scheduler: str,
    workers: int | None,
    shipping: Shipping | None,
    engine: Engine,
    queue: ByteQueue[Step],
) -> None:
    stack = contextlib.ExitStack()
    try:
        client = await trio.to_thread.run_sync(_connect, scheduler, workers, stack)
        flying: deque[Any] = deque()
        first, size = ledgers.start, _FIRST_TASK_LEDGERS
        while flying or first < ledgers.stop:
            threads = sum((await trio.to_thread.run_sync(client.nthreads)).values())
            while first < ledgers.stop and len(flying) <= _TASKS_PER_THREAD * threads:
                stop = min(-(-(first + size) // source.stride) * source.stride, ledgers.stop)
                task = Task(
                    source=source,
                    ledgers=range(first, stop),
                    request=request,
                    is_first=first == ledgers.start,
                    verify=engine.verify,
                    extractors=shipping or [],
                )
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
