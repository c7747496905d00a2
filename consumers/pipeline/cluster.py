"""Spreads a lake's ledgers over a Dask cluster, and hands what comes back to the engine in order.

A worker runs the plain pipeline over a range, into the sinks' stand-ins. It ships each ledger's header with whatever
those packed, and the engine here checks the chain across ranges before a sink sees any of it. Dask schedules the
tasks, and runs again those of a worker that dies.
"""

import contextlib
import functools
import logging
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import trio
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.addressing import get_address_host_port
from msgspec import Struct

from headerlast.consumers.pipeline.driver import drive, take_in
from headerlast.consumers.pipeline.engine import Engine, Extract, Gate, Step
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.sink import Buffered, Remote
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.ledger.chain import Position
from headerlast.stream.source import Request, Seekable, Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tasks import ByteQueue
from headerlast.stream.wire.header import Tip

# A task aims at this many transactions: enough to dwarf Dask's cost for it, few enough to hold in memory.
_TASK_TRANSACTIONS = 20_000
_FIRST_TASK_LEDGERS, _MAX_TASK_LEDGERS = 4, 1024
# About what a transaction weighs once its worker is done with it.
_SHIPPED_TRANSACTION_BYTES = 1000
# Tasks in flight for each of the cluster's threads: one that runs, and one that is ready to.
_TASKS_PER_THREAD = 2
_RETRIES = 3
_CONNECT_SECONDS = 10
# Ctrl-C reaches the whole process group, and it is for the writer to stop its workers.
_IGNORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
_dask: Any = Client, LocalCluster


class Job(Struct, frozen=True):
    """What all tasks share. The one that begins at `first` follows on `request.after`."""

    source: Seekable
    request: Request
    first: int
    verify: bool
    remotes: list[Callable[[], Remote]]

    def read(self, ledgers: range) -> tuple[list[Buffered[Extract]], DataError | None]:
        """On a worker: the ledgers up to any bad one, and what is wrong with that. Dask retries other failures."""
        packer, failure = _Packer([make() for make in self.remotes], ledgers, ledgers.start > self.first), None
        try:
            self._read(packer, ledgers.start, ledgers[-1])
            if packer.needs_previous:
                packer.done = packer.needs_previous = False
                self._read(packer, ledgers.start - 1, ledgers[-1])
        except DataError as error:
            failure = error
        if packer.shipped:
            packer.shipped[-1].extracts += ((n, item) for n, one in enumerate(packer.remotes) for item in one.finish())
        return packer.shipped, failure

    def _read(self, packer: "_Packer", start: int, end: int) -> None:
        network, after = self.request.network, self.request.after
        token = Position(network, after) if after and after.sequence + 1 == start else None
        resumption, threads = (
            Resumption(packer.remotes, Request(network=network, start=start, end=end), token),
            Threads(0),
        )
        engine = Engine(resumption, self.verify, Summary(), packer)
        trio.run(drive, functools.partial(take_in, self.source, resumption.request, engine, threads), engine, threads)


class _Packer(Gate):
    """Lets no ledger through, and packs each for its journey. `has_previous` tells that one lies before the range."""

    def __init__(self, remotes: list[Remote], ledgers: range, has_previous: bool) -> None:
        self.remotes, self._ledgers, self._has_previous = remotes, ledgers, has_previous
        self.shipped: list[Buffered[Extract]] = []
        self.needs_previous = False

    def admit(self, ledger: Ledger, buffered: Buffered[Extract]) -> list[Buffered[Extract]]:
        # A ledger that upgrades the protocol applied under that of the ledger before it, which then has to be read.
        self.done = self.needs_previous = self._has_previous and not buffered.opened.version
        self._has_previous = False
        if ledger.sequence in self._ledgers and not self.done:
            shipped = Buffered[Extract](buffered.opened, size=ledger.transactions * _SHIPPED_TRANSACTION_BYTES)
            for n, remote in enumerate(self.remotes):
                own = [extract for owner, extract in buffered.extracts if owner == n]
                shipped.extracts += ((n, item) for item in remote.pack(ledger, own))
                shipped.trailers = [] if remote.reads_contents else buffered.trailers
            shipped.ledger = ledger.without_contents()
            self.shipped.append(shipped)
        return []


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


async def spread(
    source: Source,
    request: Request,
    tail: int,
    engine: Engine,
    threads: Threads,
    queue: ByteQueue[Step],
    scheduler: str,
    workers: int | None,
) -> Tip | None:
    """Queue the new ledgers that the source holds now, but for the last `tail`. Return the last one queued, if any."""
    if not isinstance(source, Seekable):
        raise UsageError(
            "`scheduler=` needs one data lake or store as the source, and no `fill_from=`",
            hint="Read other sources in a later run. End the URL of a lake on the web with /.config.json.",
        )
    ledgers, until, sinks = await source.span(request), 0, engine.resumption.sinks
    if ledgers := range(ledgers.start, ledgers.stop - tail):
        with contextlib.suppress(DataError):  # a bad last batch stops the run only in its turn
            until = await source.close_time(ledgers[-1])
    remotes = await threads.call(lambda: [sink.remote(until) for sink in sinks])
    if not ledgers or (request.after and ledgers.start <= request.after.sequence):
        return None
    job = Job(source, request, ledgers.start, engine.verify, remotes)
    scale = max((sink.range_scale for sink in sinks), default=1)
    first, size, last = ledgers.start, _FIRST_TASK_LEDGERS * scale, None
    flying: deque[Any] = deque()
    stack = contextlib.ExitStack()
    try:
        client = await trio.to_thread.run_sync(_connect, scheduler, workers, stack)
        while flying or first < ledgers.stop:
            capacity = _TASKS_PER_THREAD * sum((await trio.to_thread.run_sync(client.nthreads)).values())
            while first < ledgers.stop and len(flying) <= capacity:
                stop = min(-(-(first + size) // source.stride) * source.stride, ledgers.stop)
                flying.append(
                    client.submit(Job.read, job, range(first, stop), pure=False, retries=_RETRIES, priority=-first)
                )
                first = stop
            shipped, error = await trio.to_thread.run_sync(flying.popleft().result, abandon_on_cancel=True)
            for one in shipped:
                queue.add(one, one.size)
                engine.network, last = one.ledger.network, one.ledger.header
            engine.closes_read += len(shipped)
            await queue.room()
            if error:
                raise error
            transactions = sum(one.opened.tx_count for one in shipped)
            size = min(_TASK_TRANSACTIONS * len(shipped) // (transactions + 1) + 1, _MAX_TASK_LEDGERS) * scale
    except (KilledWorker, CancelledError, OSError) as error:
        raise UnavailableError(f"the Dask cluster failed: {error}", hint="Run it again, and it resumes.") from None
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(stack.close)
    return last
