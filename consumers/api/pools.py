"""Runs a request's reading of the store in a pool of threads, and stops it when its client has left.

Each kind of work has a pool of its own, so a queue of costly calls delays only its own kind.

Threads that run side by side pass the interpreter's lock back and forth at each statement, which doubles the slowest
replies. So lookups and searches queue for one thread first, and go to their own pools only if that is held up.
"""

import asyncio
import contextlib
import threading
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
# How long work waits for the shared thread. With less, a mere burst would set several threads running side by side.
_PATIENCE_SECONDS = 0.1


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

    def __init__(self) -> None:
        self.abandoned = False
        self._db: Database | None = None
        # Held while a connection is interrupted, so that it can't be lent to another job meanwhile.
        self._lock = threading.Lock()

    def run(self, work: Callable[[], _T]) -> _T:
        _job.set(self)
        return work()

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

    def interrupt_until_done(self, future: Future[Any]) -> None:
        """It is repeated, since an interrupt that comes just before a statement starts is lost."""
        while not future.done():
            with self._lock:
                if self._db:
                    self._db.interrupt()
            wait([future], _INTERRUPT_SECONDS)


_job = ContextVar[_Job | None]("job", default=None)


class _JobReaders(StoreReaders):
    @contextlib.contextmanager
    def snapshot(self) -> Iterator[tuple[Database, State]]:
        with super().snapshot() as (db, state), job.using(db) if (job := _job.get()) else contextlib.nullcontext():
            yield db, state


class ServedStore(Store):
    """A `Store` whose queries stop when the job that makes them is abandoned."""

    def __init__(self, db: Location) -> None:
        self.readers = self._readers = _JobReaders(db)

    def snapshot(self) -> AbstractContextManager[tuple[Database, State]]:
        """For a reply that puts several queries together, and must show one moment."""
        return self._readers.snapshot()


class Pools:
    def __init__(self, db: Location) -> None:
        self._pools = {pool: ThreadPoolExecutor(_THREADS, pool.name.lower()) for pool in Pool}
        self._shared = ThreadPoolExecutor(1, "shared")
        # While the shared thread is held up: an empty job, which it will do once it is free.
        self._freed: Future[bool] | None = None
        # PostgreSQL's readers mostly wait for the server, which they may as well do side by side.
        self._sharing = () if is_postgres(db) else (Pool.LOOKUPS, Pool.SEARCHES)
        # An interrupt may block, since PostgreSQL is told through a new connection.
        self._interrupter = ThreadPoolExecutor(_THREADS * len(Pool), "interrupter")

    async def run(self, pool: Pool, work: Callable[[], _T]) -> _T:
        """If this is cancelled, work that still waits never starts, and work that runs fails at its next step."""
        job, shares = _Job(), pool in self._sharing and (self._freed is None or self._freed.done())
        outcome = asyncio.wrap_future(future := (self._shared if shares else self._pools[pool]).submit(job.run, work))
        try:
            if shares:
                await asyncio.wait([outcome], timeout=_PATIENCE_SECONDS)
                if future.cancel():
                    self._freed = self._shared.submit(bool)
                    outcome = asyncio.wrap_future(future := self._pools[pool].submit(job.run, work))
            return await outcome
        except asyncio.CancelledError:
            job.abandoned = True
            outcome.cancel()
            if not future.cancel():
                self._interrupter.submit(job.interrupt_until_done, future)
            raise

    def close(self) -> None:
        for pool in (self._interrupter, self._shared, *self._pools.values()):
            pool.shutdown()
