"""What trio leaves to its users: waiting across threads, a queue bounded in bytes, plain errors, and a safe Ctrl-C."""

import asyncio
import contextlib
import functools
import queue
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, TypeVar

import trio
import trio.lowlevel

from headerlast.stream.errors import UsageError

_T = TypeVar("_T")
# What an item costs to hold, whatever its size on the wire.
_ITEM_BYTES = 2048


class Wakeup:
    """The bridge between threads and event loops: one side changes something and notifies, and the other waits for it.

    Either side may be a plain thread, a trio task or an asyncio task. A wait that is cancelled changes nothing.
    """

    def __init__(self) -> None:
        self._waiters: set[Callable[[], object]] = set()

    def notify(self, *_: object) -> None:
        """This takes no lock, so even a finalizer may call it."""
        for wake in self._waiters.copy():
            with contextlib.suppress(RuntimeError):  # the waiter's event loop has ended
                wake()

    def wait(self, ready: Callable[[], object]) -> None:
        """Block this thread until `ready()` is true."""
        if ready():
            return
        notices: queue.SimpleQueue[None] = queue.SimpleQueue()
        with self._waking(functools.partial(notices.put, None)):
            while not ready():
                notices.get()

    async def until(self, ready: Callable[[], object]) -> None:
        """Wait in trio or asyncio until `ready()` is true. Other tasks get a turn even if it is so already."""
        in_trio = trio.lowlevel.in_trio_task()
        soon = (
            trio.lowlevel.current_trio_token().run_sync_soon
            if in_trio
            else asyncio.get_running_loop().call_soon_threadsafe
        )
        while True:
            event = trio.Event() if in_trio else asyncio.Event()
            with self._waking(functools.partial(soon, event.set)):
                if not ready():
                    await event.wait()
                elif in_trio:
                    await trio.lowlevel.checkpoint()
                else:
                    await asyncio.sleep(0)
            if ready():
                return

    @contextlib.contextmanager
    def _waking(self, wake: Callable[[], object]) -> Iterator[None]:
        self._waiters.add(wake)
        try:
            yield
        finally:
            self._waiters.discard(wake)


class ByteQueue(Generic[_T]):
    """Joins one sender to one receiver. The sender waits while `capacity` bytes are queued."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: deque[tuple[_T, int]] = deque()
        self._bytes = 0
        self._closed = False
        self._error: Exception | None = None
        self._changed = trio.lowlevel.ParkingLot()

    def add(self, item: _T, size: int) -> None:
        self._items.append((item, size + _ITEM_BYTES))
        self._bytes += size + _ITEM_BYTES
        self._changed.unpark_all()

    async def room(self) -> None:
        """The sender waits here after adding."""
        await trio.lowlevel.checkpoint()
        while self._bytes >= self._capacity:
            await self._changed.park()

    def close(self, error: Exception | None = None) -> None:
        """Send no more. The receiver gets what is queued, and then `error`."""
        self._closed, self._error = True, error
        self._changed.unpark_all()

    async def take(self, enough: int) -> list[_T]:
        """Whatever is queued, up to about `enough` bytes. An empty list is the end."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._items and not self._closed:
            await self._changed.park()
        if not self._items and self._error:
            raise self._error
        taken: list[_T] = []
        while self._items and enough > 0:
            item, size = self._items.popleft()
            taken.append(item)
            self._bytes -= size
            enough -= size
        self._changed.unpark_all()
        return taken


@contextlib.asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises its first failure as itself, so that callers can use a plain `except`."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        failures = group.split(trio.Cancelled)[1]
        if failures is None:
            raise
        first: BaseException = failures
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
    else:
        return
    raise first


def require_trio(name: str) -> None:
    if not trio.lowlevel.in_trio_task():
        raise UsageError(
            f"{name} runs only in trio, and this is another event loop, such as asyncio's",
            hint=f"Use `async for ledger in read(source)`, or `await asyncio.to_thread(trio.run, {name}, …)`.",
        )


@trio.lowlevel.enable_ki_protection
async def uninterrupted(work: Callable[[], Awaitable[_T]]) -> _T:
    """Await `work`. Ctrl-C cancels it, and is raised here once it has ended.

    trio raises KeyboardInterrupt at any line of unprotected code, and in the main task also inside a shielded wait.
    Either would break a commit in two. So the work runs in a protected task of its own, while its caller only waits.
    """
    results: list[_T] = []

    @trio.lowlevel.enable_ki_protection
    async def run() -> None:
        results.append(await work())

    async with open_nursery() as nursery:
        nursery.start_soon(run)
    return results[0]


@contextlib.asynccontextmanager
async def until_emptied(stop: Callable[[], bool] | None, seconds: float) -> AsyncIterator[trio.CancelScope]:
    """A cancellation calls a source's `stop`. If that agrees, the block goes on until its scope's deadline."""
    scope, ended = trio.CancelScope(shield=stop is not None), trio.Event()

    @trio.lowlevel.enable_ki_protection
    async def watch() -> None:
        try:
            await ended.wait()
        finally:
            if not ended.is_set():
                scope.relative_deadline, scope.shield = seconds, bool(stop and stop())

    async with open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            with scope:
                yield scope
        finally:
            ended.set()
