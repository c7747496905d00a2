"""Two things that trio leaves to its users: a queue bounded in bytes, and plain errors out of a nursery."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

import trio

_T = TypeVar("_T")
# What an item costs to hold, whatever its size on the wire.
_ITEM_BYTES = 2048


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
