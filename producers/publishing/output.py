"""Writes a source to standard output, a file or a FIFO."""

import errno
import logging
import os

import trio

from headerlast.producers.files.reader import widen_pipe
from headerlast.stream import limits
from headerlast.stream.errors import HeaderlastError, UnavailableError, UsageError
from headerlast.stream.kept_files import refuse_to_replace
from headerlast.stream.lcm.to_lcm import mark, to_lcm
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Request, Source
from headerlast.stream.tasks import ByteQueue, open_nursery
from headerlast.stream.wire.records import Close, Goodbye, Network, Open, Reason, Record, size_of

_log = logging.getLogger("headerlast")
# How long a cancelled producer keeps trying to end its output properly.
_FAREWELL_SECONDS = 2


class _Encoder:
    """Records to bytes: as they are, or held until their CLOSE and written as one LCM."""

    def __init__(self, as_lcm: bool) -> None:
        self._as_lcm = as_lcm
        self._network = ""
        self._ledger: list[Record] = []

    def encode(self, record: Record) -> bytes:
        if not self._as_lcm:
            return record.encode()
        if isinstance(record, Network):
            self._network = record.passphrase
        if isinstance(record, Open):
            self._ledger = [record]
        elif self._ledger:
            self._ledger.append(record)
        if not isinstance(record, Close):
            return b""
        ledger, self._ledger = self._ledger, []
        return mark(to_lcm(ledger, self._network))


class _Output:
    def __init__(self, target: str, as_lcm: bool) -> None:
        self._target = target
        self._encoder = _Encoder(as_lcm)
        self._fd: int | None = None
        self._queue: ByteQueue[Record] = ByteQueue(limits.QUEUE_BYTES)
        self._started = self._pending = False
        self._last: int | None = None
        # NETWORK alone doesn't replace a file, since the source may yet fail before its first ledger.
        self._replaces = target != "-" and os.path.isfile(target)
        self._held: list[Record] = []

    async def put(self, selected: list[Record | Repeat]) -> None:
        # A GOODBYE in the middle would end the stream. The repeated OPEN that follows it abandons the ledger.
        for record in selected:
            if isinstance(record, Open):
                if self._last and record.sequence > self._last + 1:
                    _log.warning("the source has a gap: ledger %d follows ledger %d", record.sequence, self._last)
                self._pending = True
            elif isinstance(record, Close):
                self._pending, self._last = False, record.header.sequence
            if not isinstance(record, Repeat | Goodbye):
                self._held.append(record)
                if not (self._replaces and isinstance(record, Network)):
                    self.release()
        await self._queue.room()

    def release(self) -> None:
        for record in self._held:
            self._started = True
            self._queue.add(record, size_of(record))
        self._held.clear()

    def finish(self, failure: HeaderlastError | None) -> None:
        if failure and self._started:
            self._queue.add(Goodbye(Reason.FAILED, failure.message), 0)
        elif self._pending:
            self._queue.add(Goodbye(Reason.FINISHED, "the producer stopped"), 0)
        self._queue.close(failure)

    async def drain(self) -> None:
        """Write until the queue ends or the reader goes away."""
        try:
            while records := await self._queue.take(limits.CHUNK_BYTES):
                if self._fd is None:
                    self._fd = await self._open()
                await trio.to_thread.run_sync(self._write, os.dup(self._fd), records, abandon_on_cancel=True)
        except BrokenPipeError:
            pass
        except OSError as error:
            raise UnavailableError(f"can't write to {self._target}: {error.strerror}") from None
        finally:
            if self._fd is not None:
                os.close(self._fd)

    async def _open(self) -> int:
        """Open the target. That comes late, so that a source that can't be read costs no existing file."""
        while self._target != "-":
            refuse_to_replace(self._target)  # again, since a store may have been made there meanwhile
            try:
                fd = os.open(self._target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
            except OSError as error:
                if error.errno != errno.ENXIO or not await trio.Path(self._target).is_fifo():
                    raise
                await trio.sleep(0.05)  # the FIFO has no reader yet
            else:
                os.set_blocking(fd, True)
                break
        else:
            fd = os.dup(1)
        widen_pipe(fd)
        return fd

    def _write(self, fd: int, records: list[Record]) -> None:
        """The thread owns `fd`, since it may outlive a cancelled caller."""
        with open(fd, "wb") as file:
            for record in records:
                file.write(self._encoder.encode(record))


async def write(source: Source, request: Request, target: str, as_lcm: bool) -> None:
    """Writing is a task of its own, so a slow reader holds up the source only once the queue is full.

    A record stream that fails, or is cancelled inside a ledger, ends with a GOODBYE that says so.
    """
    if target == "-" and os.isatty(1):
        raise UsageError("refusing to write binary data to a terminal", hint="Pipe it to a command, or name a file.")
    if target != "-":
        refuse_to_replace(target)
    output, drained, patience = _Output(target, as_lcm), trio.Event(), trio.CancelScope(shield=True)

    async def drain() -> None:
        with patience:
            await output.drain()
        drained.set()
        nursery.cancel_scope.cancel()

    async with open_nursery() as nursery:
        nursery.start_soon(drain)
        try:
            failure = None
            try:
                await select(source, request, output.put)
                output.release()
            except HeaderlastError as error:
                failure = error
            finally:
                output.finish(failure)
            await drained.wait()
        finally:
            patience.relative_deadline = _FAREWELL_SECONDS
