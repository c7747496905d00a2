"""Runs a request's reading of the store in a pool of threads, and stops it when its client has left.

Each kind of work has a pool of its own, so a queue of costly calls delays only its own kind.

Threads that run side by side pass the interpreter's lock back and forth at each statement, and waking one costs as
much as a lookup does. With pools alone, a process answers a third fewer calls. So the lookups and searches of one turn
of the event loop go to one thread together, and the loop stands still for a moment. What is not begun by then, or comes
while that thread is held up, goes to its own pool.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeVar

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.locations import Location, is_postgres
from headerlast.consumers.db.state import State
from headerlast.consumers.store.opening import StoreReaders
from headerlast.consumers.store.store import Store

_T = TypeVar("_T")
# Threads share the interpreter's lock, so more of them help only while some wait for a disk or a server.
_THREADS = 2
_INTERRUPT_SECONDS = 0.1
# The longest that the loop stands still. A few ordinary lookups and searches fit in this, even on a busy machine.
_QUICK_SECONDS = 0.03


class Pool(IntEnum):
    """The kinds of work, from the cheapest to the costliest."""

    LOOKUPS = 0
    SEARCHES = 1
    BATCHES = 2
    LEDGERS = 3
    VOLUMES = 4
    STREAMS = 5


class _AbandonedError(Exception):
    """Nobody waits for this job's result any more."""


class _Job:
    """One request's work. It knows the connection that it is using, so that another thread can interrupt it."""

    def __init__(self, pool: Pool = Pool.LOOKUPS, work: Callable[[], object] = object) -> None:
        self.pool, self._work, self.future, self.abandoned = pool, work, Future[Any](), False
        self._db: Database | None = None
        # Held while a connection is interrupted, so that it can't be lent to another job meanwhile.
        self._lock = threading.Lock()

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            _job.set(self)
            try:
                self.future.set_result(self._work())
            except BaseException as error:
                self.future.set_exception(error)

    @contextlib.contextmanager
    def using(self, db: Database) -> Iterator[None]:
        self._db = db
        try:
            if self.abandoned:
                raise _AbandonedError
            yield
        except Exception:
            if self.abandoned:  # an interrupted statement is no failure of the store
                raise _AbandonedError from None
            raise
        finally:
            with self._lock:
                self._db = None

    def interrupt_until_done(self) -> None:
        """It is repeated, since an interrupt that comes just before a statement starts is lost."""
        while not self.future.done():
            with self._lock:
                if self._db:
                    self._db.interrupt()
            wait([self.future], _INTERRUPT_SECONDS)


_job = ContextVar[_Job]("job")


class _JobReaders(StoreReaders):
    @contextlib.contextmanager
    def snapshot(self) -> Iterator[tuple[Database, State]]:
        with super().snapshot() as (db, state), _job.get(_Job()).using(db):
            yield db, state


class ServedStore(Store):
    """A `Store` whose queries stop when the job that makes them is abandoned."""

    def __init__(self, db: Location) -> None:
        self.readers = self._readers = _JobReaders(db)

    def snapshot(self) -> AbstractContextManager[tuple[Database, State]]:
        """For a reply that puts several queries together, and must show one moment."""
        return self._readers.snapshot()


def _taken(jobs: deque[_Job]) -> Iterator[_Job]:
    """Each job goes to one of the threads that take from the queue."""
    with contextlib.suppress(IndexError):
        while True:
            yield jobs.popleft()


def _run_all(jobs: deque[_Job]) -> None:
    for job in _taken(jobs):
        job.run()


class Pools:
    def __init__(self, db: Location) -> None:
        self._pools = {pool: ThreadPoolExecutor(_THREADS, pool.name.lower()) for pool in Pool}
        self._quick, self._gathered = ThreadPoolExecutor(1, "quick"), deque[_Job]()
        self._turn: Future[None] | None = None  # of the quick thread
        # PostgreSQL's readers mostly wait for the server, which they may as well do side by side.
        self._quick_kinds = () if is_postgres(db) else (Pool.LOOKUPS, Pool.SEARCHES)
        # An interrupt may block, since PostgreSQL is told through a new connection.
        self._interrupter = ThreadPoolExecutor(_THREADS * len(Pool), "interrupter")

    async def run(self, pool: Pool, work: Callable[[], _T]) -> _T:
        """If this is cancelled, work that still waits never starts, and work that runs fails at its next step."""
        job = _Job(pool, work)
        future: Future[_T] = job.future
        try:
            if pool in self._quick_kinds:
                if not self._gathered:
                    asyncio.get_running_loop().call_soon(self._hand_over)
                self._gathered.append(job)
                await asyncio.sleep(0)
            else:
                self._pools[pool].submit(job.run)
            return future.result() if future.done() else await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            job.abandoned = True
            if not future.cancel():
                self._interrupter.submit(job.interrupt_until_done)
            raise

    def _hand_over(self) -> None:
        jobs, self._gathered = self._gathered, deque()
        if self._turn is None or self._turn.done():
            self._turn = self._quick.submit(_run_all, jobs)
            with contextlib.suppress(TimeoutError):
                self._turn.result(_QUICK_SECONDS)
        for job in _taken(jobs):
            self._pools[job.pool].submit(job.run)

    def close(self) -> None:
        for pool in (self._interrupter, self._quick, *self._pools.values()):
            pool.shutdown()
