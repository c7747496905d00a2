"""Runs a request's reading of the store away from the event loop, and stops it when its client has left.

Each kind of work has a lane: a few threads of its own. So a queue of costly calls delays only its own kind.

Threads that run side by side pass the interpreter's lock back and forth at every statement, which costs as much as
a lookup itself. So the loop stands still while a thread does quick work, and goes on if that takes more than a moment.
Even so, the way to a thread and back costs a fifth of a lookup, so those that arrive together go together.
"""

import asyncio
import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from enum import IntEnum
from typing import Any, TypeVar

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State

_T = TypeVar("_T")


class Lane(IntEnum):
    """From the cheapest work to the costliest."""

    LOOKUPS = 0
    SEARCHES = 1
    LEDGERS = 2
    VOLUMES = 3
    STREAMS = 4


# Threads share the interpreter's lock, so more of them help only while some wait for a disk or a server.
_THREADS = {Lane.LOOKUPS: 2, Lane.SEARCHES: 2, Lane.LEDGERS: 2, Lane.VOLUMES: 2, Lane.STREAMS: 2}
_INTERRUPT_SECONDS = 0.1
# How long the loop may stand still for a lookup or a search. An ordinary search must fit even on a busy machine: once
# it doesn't, the next ones run side by side, and their higher cost keeps the queue from draining.
_STAND_SECONDS = 0.03
# How long a thread with costly work keeps the interpreter from a lookup, which needs it dozens of times. Among
# lookups alone, switching that often only wastes time.
_SWITCH_SECONDS, _USUAL_SWITCH_SECONDS = 0.0005, sys.getswitchinterval()


class AbandonedError(Exception):
    """Nobody waits for this job's result any more."""


class Job:
    """One request's work in a lane's thread."""

    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._db: Database | None = None
        # Held while a connection is interrupted, so that it can't be lent to another job meanwhile.
        self._lock = threading.Lock()
        self.abandoned = False

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[tuple[Database, State]]:
        with self._readers.snapshot() as (db, state):
            self._db = db
            try:
                self.check()
                yield db, state
            except Exception:
                self.check()  # an interrupted statement is no failure of the store
                raise
            finally:
                with self._lock:
                    self._db = None

    def check(self) -> None:
        if self.abandoned:
            raise AbandonedError

    def interrupt(self) -> None:
        """From another thread. It may block, since PostgreSQL is told through a new connection."""
        with self._lock:
            if self._db:
                self._db.interrupt()


_Task = tuple[Callable[[Job], Any], Job, Future[Any]]


def _do_in_turn(tasks: deque[_Task]) -> None:
    """Several threads may share the tasks."""
    with contextlib.suppress(IndexError):
        while True:
            work, job, future = tasks.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(job))
                except BaseException as error:
                    future.set_exception(error)


def _interrupt_until_done(job: Job, future: Future[Any]) -> None:
    """An interrupt that comes just before a statement starts is lost."""
    job.interrupt()
    while wait([future], _INTERRUPT_SECONDS).not_done:
        job.interrupt()


class Lanes:
    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._pools = {lane: ThreadPoolExecutor(threads, lane.name.lower()) for lane, threads in _THREADS.items()}
        self._interrupter = ThreadPoolExecutor(sum(_THREADS.values()), "interrupter")
        self._costly = 0
        self._lookups: list[_Task] = []  # of this turn of the loop
        # Lanes whose last work outlasted the loop's wait, and that have finished nothing since.
        self._slow: set[Lane] = set()

    async def run(self, lane: Lane, work: Callable[[Job], _T]) -> _T:
        """If this is cancelled, work that still waits never starts, and work that runs fails at its next step."""
        job, future = Job(self._readers), Future[_T]()
        try:
            await self._hand_over(lane, (work, job, future))
            return future.result() if future.done() else await self._outcome(lane, future)
        except asyncio.CancelledError:
            job.abandoned = True
            if not future.cancel():
                self._interrupter.submit(_interrupt_until_done, job, future)
            raise

    async def _hand_over(self, lane: Lane, task: _Task) -> None:
        if lane is Lane.LOOKUPS:
            if not self._lookups:
                asyncio.get_running_loop().call_soon(self._start, lane, self._lookups)
            self._lookups.append(task)
            await asyncio.sleep(0)
            return
        if lane is Lane.SEARCHES:  # the lookups that came with it are gathered in one turn, and answered in the next
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        self._start(lane, [task])

    def _start(self, lane: Lane, tasks: list[_Task]) -> None:
        """This empties the list."""
        pool, waiting, several = self._pools[lane], deque(tasks), len(tasks) > 1
        tasks.clear()
        ended = pool.submit(_do_in_turn, waiting)
        if lane <= Lane.SEARCHES and lane not in self._slow:
            try:
                ended.result(_STAND_SECONDS)
            except TimeoutError:
                self._slow.add(lane)
        if several and waiting:  # the one that is under way may be waiting for a disk
            pool.submit(_do_in_turn, waiting)

    async def _outcome(self, lane: Lane, future: Future[_T]) -> _T:
        self._count(lane, 1)
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._slow.discard(lane)
            self._count(lane, -1)

    def _count(self, lane: Lane, change: int) -> None:
        if lane is not Lane.LOOKUPS:
            self._costly += change
            sys.setswitchinterval(_SWITCH_SECONDS if self._costly else _USUAL_SWITCH_SECONDS)

    def close(self) -> None:
        for pool in (self._interrupter, *self._pools.values()):
            pool.shutdown()
