"""Closed ledgers in a plain loop: `for` anywhere, or `async for` in asyncio or trio.

The pipeline runs on a thread with a trio of its own, and leaves each verified ledger in a short queue. The loop's
iterator owns that thread. Python drops the iterator when the loop is left in any way, and that stops the thread.
"""

import asyncio
import contextlib
import queue
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Self

import trio
from msgspec import Struct

from headerlast.consumers.cursor import Cursor
from headerlast.consumers.pipeline.run import Options, run
from headerlast.consumers.sink import ClosedSink, Position, Waits
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UsageError
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.token import parse_token
from headerlast.stream.wire.header import Header

# Closed ledgers that wait for the loop. The pipeline's own queue, which is bounded in bytes, lies behind them.
_LEDGERS_AHEAD = 2
# A user's source that is stuck in a blocking call is left behind after this long.
_STOP_SECONDS = 10
# A ledger, the failure that ended the run, or None for its end.
_Item = Ledger | BaseException | None


class Ledgers(Struct, frozen=True):
    """What `read` returns. Each loop over it reads the source anew."""

    source: Source
    request: Request
    cursor: Cursor | None
    after: Position | None

    def __iter__(self) -> Iterator[Ledger]:
        return _Loop(self)

    def __aiter__(self) -> AsyncIterator[Ledger]:
        return _Loop(self)


def read(
    source: Source,
    *,
    cursor: Cursor | None = None,
    after: str | None = None,
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
) -> Ledgers:
    """Each closed, verified ledger of a source, for `for` or for `async for` in asyncio or trio.

    A `cursor` moves past a ledger when the loop asks for the next. `after` is the `token` of the last ledger that
    you have, and takes a cursor's place. Leaving the loop stops the reading. The rest is as for `consume`.
    """
    if not isinstance(source, Source):
        raise UsageError(f"a {type(source).__name__} is not a source", hint="Write read(open_source(…)).")
    if not isinstance(cursor, Cursor | None):
        raise UsageError(f"{cursor!r:.80} is not a Cursor", hint="Write cursor=Cursor(NAME), or after=TOKEN.")
    if cursor and after is not None:
        raise UsageError("a loop resumes from a cursor or from a token, not from both")
    return Ledgers(source, Request.of(network, start, end), cursor, None if after is None else _position_of(after))


def _position_of(text: str) -> Position:
    position = parse_token(text)
    assert position.tip
    return Position(position.network, position.tip)


class _Reader(ClosedSink):
    """The thread's side."""

    def __init__(self, ledgers: Ledgers) -> None:
        self._ledgers = ledgers
        self.items: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        self._wake: Callable[[], object] = lambda: None
        self._room = trio.Semaphore(_LEDGERS_AHEAD)
        self._scope = trio.CancelScope()
        self._token: trio.lowlevel.TrioToken | None = None
        self._stopped = False
        self._thread = threading.Thread(target=self._main, name="headerlast-read", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._in_trio(self._scope.cancel)
        # The garbage collector may call this on one of the very threads that have to end.
        if self._thread.is_alive() and not threading.current_thread().name.startswith(("headerlast", "Trio")):
            self._thread.join(_STOP_SECONDS)

    def make_room(self) -> None:
        self._in_trio(self._room.release)

    async def wait_for_item(self) -> None:
        """Let other tasks run even if an item is ready. A cancellation here loses nothing."""
        event: trio.Event | asyncio.Event
        if in_trio := trio.lowlevel.in_trio_task():
            event, token = trio.Event(), trio.lowlevel.current_trio_token()
            self._wake = lambda: token.run_sync_soon(event.set)
        else:
            event, loop = asyncio.Event(), asyncio.get_running_loop()
            self._wake = lambda: loop.call_soon_threadsafe(event.set)
        if self.items.empty():
            await event.wait()
        elif in_trio:
            await trio.lowlevel.checkpoint()
        else:
            await asyncio.sleep(0)

    def _in_trio(self, function: Callable[[], None]) -> None:
        if self._token:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function)

    def _main(self) -> None:
        try:
            trio.run(self._run)
        except BaseException as error:
            self._put(error)
        else:
            self._put(None)

    async def _run(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if not self._stopped:
            with self._scope:
                await run(self._ledgers.source, [self], self._ledgers.request, Options(), Summary())

    def _put(self, item: _Item) -> None:
        self.items.put(item)
        with contextlib.suppress(RuntimeError):  # the loop's event loop has ended
            self._wake()

    def position(self) -> Position | None:
        cursor = self._ledgers.cursor
        return cursor.bookmark.position() if cursor else self._ledgers.after

    def take(self, ledger: Ledger) -> Waits:
        self._put(ledger)
        yield self._room.acquire()


class _Loop:
    """The user's side. The reader has no reference to this, so that it goes as soon as the loop lets go of it."""

    def __init__(self, ledgers: Ledgers) -> None:
        self._bookmark = ledgers.cursor.bookmark if ledgers.cursor else None
        self._unfinished: tuple[str, Header] | None = None
        self._reader = _Reader(ledgers)
        self.close = weakref.finalize(self, self._reader.stop)
        self.close.atexit = False
        self._reader.start()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Ledger:
        with self._closing_on_failure():
            self._finish()
            ledger = self._hand_over(self._reader.items.get()) if self.close.alive else None
        if ledger is None:
            raise StopIteration
        return ledger

    async def __anext__(self) -> Ledger:
        with self._closing_on_failure():
            self._finish()
        while self.close.alive:
            try:
                await self._reader.wait_for_item()
            except BaseException:
                del self  # the caller may ask again after a time-out; if it doesn't, a traceback must not hold us
                raise
            if not self._reader.items.empty():
                with self._closing_on_failure():
                    if ledger := self._hand_over(self._reader.items.get()):
                        return ledger
        raise StopAsyncIteration

    def _finish(self) -> None:
        """The loop asks for another ledger, so it is done with the last."""
        if self._bookmark and self._unfinished:
            self._bookmark.move(*self._unfinished)
        self._unfinished = None

    def _hand_over(self, item: _Item) -> Ledger | None:
        if isinstance(item, BaseException):
            raise item
        if item is None:
            self.close()
        else:
            self._unfinished = item.network, item.header
            self._reader.make_room()
        return item

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """A traceback keeps this object alive, so the reader can't be left to the finalizer."""
        try:
            yield
        except BaseException:
            self._unfinished = None
            self.close()
            raise
