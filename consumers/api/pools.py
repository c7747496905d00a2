"""Runs a request's reading of the store in a pool of threads, and stops it when its client has left.

Each kind of work has a pool of its own, so a queue of costly calls delays only its own kind.

Threads that run side by side pass the interpreter's lock back and forth at each statement, which costs as much as a
lookup does: with pools alone, a process answers about a third fewer calls. So the event loop stands still for a moment
while a lookup or a search runs, unless one is under way that took longer than that.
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
# An ordinary lookup or search fits in this.
_QUICK_SECONDS = 0.01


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


class Pools:
    def __init__(self, db: Location) -> None:
        self._pools = {pool: ThreadPoolExecutor(_THREADS, pool.name.lower()) for pool in Pool}
        self._awaited: Future[Any] | None = None
        # PostgreSQL's readers mostly wait for the server, which they may as well do side by side.
        self._quick_kinds = () if is_postgres(db) else (Pool.LOOKUPS, Pool.SEARCHES)
        # An interrupt may block, since PostgreSQL is told through a new connection.
        self._interrupter = ThreadPoolExecutor(_THREADS * len(Pool), "interrupter")

    async def run(self, pool: Pool, work: Callable[[], _T]) -> _T:
        """If this is cancelled, work that still waits never starts, and work that runs fails at its next step."""
        job = _Job()
        future = self._pools[pool].submit(job.run, work)
        if pool in self._quick_kinds and (self._awaited is None or self._awaited.done()):
            self._awaited = future
            with contextlib.suppress(TimeoutError):
                future.exception(_QUICK_SECONDS)
                return future.result()
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            job.abandoned = True
            if not future.cancel():
                self._interrupter.submit(job.interrupt_until_done, future)
            raise

    def close(self) -> None:
        for pool in (self._interrupter, *self._pools.values()):
            pool.shutdown()
