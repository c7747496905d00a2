"""Closed ledgers in a plain loop: `for` anywhere, or `async for` in asyncio or trio.

The pipeline runs on a thread with a trio of its own, and leaves each verified ledger in a short queue. The loop's
iterator owns that thread. Python drops the iterator when the loop is left in any way, and that stops the thread.
"""

import contextlib
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Self, Unpack

import trio

from headerlast.consumers.cursor import Cursor, CursorSink
from headerlast.consumers.pipeline.run import Run, RunOptions
from headerlast.consumers.pipeline.threads import in_trio
from headerlast.stream.errors import UsageError
from headerlast.stream.source import Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tasks import Wakeup, open_nursery
from headerlast.stream.wire.header import Header

# Closed ledgers that wait for the loop. The pipeline's own queue, which is bounded in bytes, lies behind them.
_LEDGERS_AHEAD = 2
# A user's source that is stuck in a blocking call is left behind after this long.
_STOP_SECONDS = 10


class Ledgers:
    """What `read` returns. Each loop over it reads the source anew."""

    def __init__(self, source: Source, cursor: Cursor | None, options: RunOptions) -> None:
        self._reader = functools.partial(_Reader, Run(source, options), cursor, options.get("after"))
        self._reader()  # so that a wrong argument is refused where it was given

    def __iter__(self) -> Iterator[Ledger]:
        return _Loop(self._reader())

    def __aiter__(self) -> AsyncIterator[Ledger]:
        return _Loop(self._reader())


def read(source: Source, *, cursor: Cursor | None = None, **options: Unpack[RunOptions]) -> Ledgers:
    """Each closed, verified ledger of a source, for `for` or for `async for` in asyncio or trio.

    A `cursor` moves past a ledger when the loop asks for the next. Leaving the loop stops the reading. `RunOptions`
    explains the options.
    """
    return Ledgers(source, cursor, options)


class _Reader(CursorSink):
    """The thread's side. An item is a ledger, the failure that ended the run, or None for its end."""

    reads_contents, drains, blocks = True, False, False

    def __init__(self, run: Run, cursor: Cursor | None, token: str | None) -> None:
        super().__init__(cursor, token)
        self.items: deque[Ledger | BaseException | None] = deque()
        self.arrived, self.taken, self._stopping = Wakeup(), Wakeup(), Wakeup()
        self.process = os.getpid()
        self._run, self._stopped = run, False

    def start(self) -> None:
        self._thread = threading.Thread(target=self._main, name="headerlast-read", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if os.getpid() == self.process:
            self._stopped = True
            self._stopping.notify()
            # The garbage collector may call this on one of the very threads that have to end.
            if not threading.current_thread().name.startswith(("headerlast", "Trio")):
                self._thread.join(_STOP_SECONDS)

    def _main(self) -> None:
        try:
            trio.run(self._read)
        except BaseException as error:
            self.items.append(error)
        else:
            self.items.append(None)
        self.arrived.notify()

    async def _read(self) -> None:
        async def watch() -> None:
            await self._stopping.until(lambda: self._stopped)
            nursery.cancel_scope.cancel()

        async with open_nursery() as nursery:
            nursery.start_soon(watch)
            await self._run.into([self])
            nursery.cancel_scope.cancel()

    async def commit(self, ledger: Ledger) -> None:
        self.items.append(ledger)
        self.arrived.notify()
        if len(self.items) > _LEDGERS_AHEAD:
            await in_trio(self.taken.until(lambda: len(self.items) <= _LEDGERS_AHEAD))


class _Loop:
    """The user's side. The reader has no reference to this, so that it goes as soon as the loop lets go of it."""

    def __init__(self, reader: _Reader) -> None:
        self._reader = reader
        self._unfinished: tuple[str, Header] | None = None
        reader.start()
        self.close = weakref.finalize(self, reader.stop)
        self.close.atexit = False

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Ledger:
        with self._closing_on_failure():
            if self._finish():
                self._reader.arrived.wait(self._reader.items.__len__)
                if ledger := self._take():
                    return ledger
        raise StopIteration

    async def __anext__(self) -> Ledger:
        with self._closing_on_failure():
            more = self._finish()
        if more:
            try:
                await self._reader.arrived.until(self._reader.items.__len__)
            except BaseException:
                del self  # the caller may ask again after a time-out; if it doesn't, a traceback must not hold us
                raise
            with self._closing_on_failure():
                if ledger := self._take():
                    return ledger
        raise StopAsyncIteration

    def _finish(self) -> bool:
        """The loop asks for another ledger, so it is done with the last. False if no other can come."""
        if os.getpid() != self._reader.process:
            raise UsageError(
                "this loop began before the process was forked, and its reading goes on only in the parent",
                hint="Call `read` in the child, with `after=` or a cursor of its own.",
            )
        if self._unfinished:
            self._reader.move_past(*self._unfinished)
        self._unfinished = None
        return self.close.alive

    def _take(self) -> Ledger | None:
        item = self._reader.items.popleft()
        self._reader.taken.notify()
        if isinstance(item, BaseException):
            raise item
        if item is None:
            self.close()
        else:
            self._unfinished = item.network, item.header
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
