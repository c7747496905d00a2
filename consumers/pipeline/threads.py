"""The pipeline's threads: one for the sinks, and a pool for work on batches.

The engine and the sinks are coroutines that run on the sinks' thread, not in trio. When one awaits `in_trio`, it is
suspended, trio awaits the thing, and the coroutine goes on on its thread with the outcome.
"""

import functools
import inspect
import os
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import trio

from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.verifier import at_once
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
    """With 1 worker, the sinks' thread does the batches too. With 0, all runs in trio's own thread."""

    def __init__(self, workers: int | None) -> None:
        workers = _DEFAULT_WORKERS if workers is None else workers
        if not 0 <= workers <= _MAX_WORKERS:
            raise UsageError(f"`workers=` must be between 0 and {_MAX_WORKERS}")
        self._main = ThreadPoolExecutor(1, "headerlast-consumers") if workers else None
        self._pool = ThreadPoolExecutor(workers, "headerlast-worker") if workers > 1 else None
        self._done = Wakeup()

    def close(self) -> None:
        for executor in filter(None, (self._main, self._pool)):
            executor.shutdown(cancel_futures=True)

    def begin(self, work: Callable[[], _T]) -> Callable[[], _T]:
        """Start `work` on the pool if there is one. The result is a blocking call for its outcome."""
        return self._pool.submit(work).result if self._pool else work

    def beside(self, work: Callable[[], bytes]) -> Callable[[], bytes]:
        """As `begin`, for work that must not be put off: it waits neither for its caller nor behind later batches."""
        if not self._pool:
            return at_once(work)
        future = self._pool.submit(work)
        return lambda: work() if future.cancel() else future.result()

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
