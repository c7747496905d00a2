"""Runs a function over ranges of ledgers on a Dask cluster, and takes the results in order.

Dask schedules the tasks, and runs again those of a worker that dies.
"""

import contextlib
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import trio
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.addressing import get_address_host_port

from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.source import Seekable, Source

_T = TypeVar("_T")
# Tasks in flight for each of the cluster's threads: one that runs, and one that is ready to.
_TASKS_PER_THREAD = 2
_RETRIES = 3
_CONNECT_SECONDS = 10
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


def spreadable(source: Source) -> Seekable:
    if not isinstance(source, Seekable):
        raise UsageError(
            "--scheduler needs one data lake or store as the source, and no --fill-from",
            hint="Follow other sources in a later run. End the URL of a lake on the web with /.config.json.",
        )
    return source


async def spread(
    work: Callable[[range], _T],
    take: Callable[[_T], Awaitable[int]],
    ledgers: range,
    *,
    size: int,
    stride: int,
    scheduler: str,
    workers: int | None,
) -> None:
    """The first ranges have about `size` ledgers, and `take` returns the size of later ones. `work` is pickled."""
    stack = contextlib.ExitStack()
    try:
        client = await trio.to_thread.run_sync(_connect, scheduler, workers, stack)
        flying: deque[Any] = deque()
        first = ledgers.start
        while flying or first < ledgers.stop:
            threads = sum((await trio.to_thread.run_sync(client.nthreads)).values())
            while first < ledgers.stop and len(flying) <= _TASKS_PER_THREAD * threads:
                stop = min(-(-(first + size) // stride) * stride, ledgers.stop)
                flying.append(client.submit(work, range(first, stop), pure=False, retries=_RETRIES, priority=-first))
                first = stop
            size = await take(await trio.to_thread.run_sync(flying.popleft().result, abandon_on_cancel=True))
    except (KilledWorker, CancelledError, OSError) as error:
        raise UnavailableError(f"the Dask cluster failed: {error}", hint="The same command resumes.") from None
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(stack.close)
