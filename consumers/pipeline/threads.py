"""The pipeline's threads: one for the sinks, and a pool for work on batches.

The engine and the sinks are coroutines that run on the sinks' thread, not in trio. When one awaits `in_trio`, it is
suspended, trio awaits the thing, and the coroutine goes on on its thread with the outcome.
"""

import functools
import inspect
import os
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import trio

from headerlast.stream.errors import UsageError
from headerlast.stream.tasks import Wakeup

_T = TypeVar("_T")
# Python's own share of a batch limits what more workers can add.
_DEFAULT_WORKERS = min(os.cpu_count() or 1, 4)
_MAX_WORKERS = 256


@types.coroutine
def in_trio(result: object) -> Generator[Awaitable[object], None, None]:
    """Have trio await this, if it can be awaited. So what a user's function returned can be passed as it is."""
    if inspect.isawaitable(result):
        yield result


class Threads:
    """The sinks' thread counts as one of the `workers`. With 0, all runs in trio's own thread.
    Sinks that never block need no `own_thread`, and trio's takes its place.

    It works on batches whenever it would otherwise wait for one. So no more threads are busy than there are workers,
    which matters because a thread that has to wait for the GIL costs two switches of the processor each time.
    """

    def __init__(self, workers: int | None, *, own_thread: bool = True) -> None:
        workers = _DEFAULT_WORKERS if workers is None else workers
        if not 0 <= workers <= _MAX_WORKERS:
            raise UsageError(f"`workers=` must be between 0 and {_MAX_WORKERS}")
        self._main = ThreadPoolExecutor(1, "headerlast-consumers") if workers and own_thread else None
        self._pool = ThreadPoolExecutor(workers - 1, "headerlast-worker") if workers > 1 else None
        self._unbegun: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._done = Wakeup()

    def close(self) -> None:
        self._unbegun.clear()
        for executor in filter(None, (self._main, self._pool)):
            executor.shutdown(cancel_futures=True)

    def begin(self, work: Callable[[], _T], *, urgent: bool = False) -> Callable[[], _T]:
        """Leave `work` to the next thread that is free. The result is a blocking call for its outcome.

        What is `urgent` waits neither for that call nor behind other work.
        """
        future = Future[_T]()

        def outcome() -> _T:
            while not future.done() and self._do_next():
                pass
            return future.result()

        (self._unbegun.appendleft if urgent else self._unbegun.append)((work, future))
        if self._pool:
            self._pool.submit(self._do_next)
        elif urgent:
            self._do_next()
        return outcome

    def _do_next(self) -> bool:
        try:
            work, future = self._unbegun.popleft()
        except IndexError:
            return False
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        return True

    async def call(self, function: Callable[[], _T]) -> _T:
        """Run `function` on the sinks' thread. Cancellation waits for it."""
        if self._main is None:
            return function()
        future = self._main.submit(function)
        future.add_done_callback(self._done.notify)
        with trio.CancelScope(shield=True):
            await self._done.until(future.done)
        return future.result()

    async def drive(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine to its end on the sinks' thread. Cancellation reaches it only where it awaits `in_trio`."""

        def advance(failure: BaseException | None) -> Any:
            try:
                return coroutine.send(None) if failure is None else coroutine.throw(failure)
            except StopIteration:
                return None

        failure = None
        while (awaitable := await self.call(functools.partial(advance, failure))) is not None:
            try:
                failure = None
                await _interruptible(awaitable)
            except BaseException as error:
                failure = error


@trio.lowlevel.disable_ki_protection
async def _interruptible(awaitable: Awaitable[object]) -> None:
    """Ctrl-C may break into a user's async method. No other call is under way, so it is as if the method raised."""
    await awaitable
