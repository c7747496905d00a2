"""A FIFO, standard input or a growing file as a source.

Core takes a ledger for delivered once its write returns, so no byte that a pipe has accepted may be lost. A
FIFO therefore stays open from one writer to the next, and a stop empties it after refusing further writes.
"""

import contextlib
import fcntl
import logging
import os
import selectors
import stat
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path

import trio

from headerlast.producers.files.forms import NotLedgersError, Reader, read_content
from headerlast.producers.files.source import open_input, to_records
from headerlast.producers.pipes.torn_writes import StartFinder
from headerlast.producers.pumping import pump
from headerlast.stream import limits
from headerlast.stream.errors import CutShortError, DataError, UnavailableError, blame
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.wire.records import Goodbye, Reason, Record

_log = logging.getLogger("headerlast")
# macOS's poll() doesn't report a FIFO's end, and its select() does. Elsewhere poll() takes any descriptor.
_Selector = selectors.SelectSelector if sys.platform == "darwin" else selectors.PollSelector
_TICK_SECONDS = 0.1
# At a stop: how long a writer gets to run into the closed pipe, and how long one that won't give up is read.
_REFUSAL_SECONDS, _EMPTYING_SECONDS = 0.02, 2
# So many of the last bytes read must still be in a file, or it has been written again.
_RECHECKED_BYTES = 256


def can_follow(path: Path) -> bool:
    """Whether it is a FIFO, or a file in a form whose ledgers can be read as they come: marked LCMs or records."""
    if not path.is_file():
        return path.resolve().is_fifo()  # an unnamed pipe has one writer
    with blame(path), open(open_input(path), "rb") as file:
        head = file.read(8)
    return not head or 0x80 <= head[0] <= 0x90 or head.startswith((b"HL\0", b"\0\0\0\0\0\0\0\x38"))


def widen_pipe(fd: int) -> None:
    """Let a pipe hold a whole chunk in place of 64 KiB, where the system allows it."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, limits.CHUNK_BYTES)


class PipeReader:
    """The bytes of `path`, or of standard input if that is None, until its writer goes or `stopping` is set.

    Calls block, in a thread of trio's, and notice its cancellation.
    """

    def __init__(self, path: Path | None, follow: bool, stopping: threading.Event) -> None:
        self._path = path
        self._follow = follow
        self._stopping = stopping
        self._fd = -1
        self._remains: deque[bytes] | None = None  # what the pipe held at the stop
        self._open()

    @property
    def stopped(self) -> bool:
        return self._remains is not None

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _open(self) -> None:
        fd = open_input(self._path)
        self.close()  # only now, so that a FIFO is never without a reader
        self._fd, self._status = fd, os.fstat(fd)
        self._position, self._last_read = 0, b""
        widen_pipe(fd)

    def next_writer(self) -> None:
        """After the end of one writer's bytes, take whatever lies at the path now."""
        while not self._stopping.is_set():
            try:
                return self._open()
            except FileNotFoundError:
                self._pause()
        return None

    def read(self) -> bytes:
        """Whatever has arrived, or nothing at the end."""
        if not stat.S_ISREG(self._status.st_mode):
            return self._read_pipe()
        return self._read_growing() if self._follow else os.read(self._fd, limits.CHUNK_BYTES)

    def _pause(self) -> None:
        trio.from_thread.check_cancelled()
        self._stopping.wait(_TICK_SECONDS)

    def _replaced(self) -> bool:
        try:
            return self._path is not None and not os.path.samestat(self._status, self._path.stat())
        except FileNotFoundError:
            return False

    def _read_growing(self) -> bytes:
        while not self._stopping.is_set():
            replaced = self._replaced()  # asked first, so that the old file is read to its end
            data = os.pread(self._fd, limits.CHUNK_BYTES, self._position)
            if os.pread(self._fd, len(self._last_read), self._position - len(self._last_read)) != self._last_read:
                return b""
            if data or replaced:
                self._position += len(data)
                self._last_read = (self._last_read + data[-_RECHECKED_BYTES:])[-_RECHECKED_BYTES:]
                return data
            self._pause()
        self._remains = deque()
        return b""

    def _ready(self, seconds: float) -> bool:
        with _Selector() as selector:
            selector.register(self._fd, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def _read_pipe(self) -> bytes:
        while self._remains is None and not self._stopping.is_set():
            if self._ready(_TICK_SECONDS) or (self._follow and self._replaced()):
                try:
                    return os.read(self._fd, limits.CHUNK_BYTES)
                except BlockingIOError:  # a writer has it open
                    pass
            trio.from_thread.check_cancelled()
        if self._remains is None:
            self._remains = self._empty()
        return self._remains.popleft() if self._remains else b""

    def _empty(self) -> deque[bytes]:
        """Close the pipe, and return all that was written before that.

        A write may come between the last read and the close. On Linux a writing end of our own keeps the
        pipe's contents while it has no reader, so we can look at them once writes fail, and come back for them.
        """
        remains, deadline = deque[bytes](), time.monotonic() + _EMPTYING_SECONDS
        try:
            keeper = os.open(f"/proc/self/fd/{self._fd}", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            keeper = None
        try:
            while self._ready(_REFUSAL_SECONDS) if keeper is None else self._reopen_if_written(keeper):
                if not (data := os.read(self._fd, limits.CHUNK_BYTES)):
                    break
                remains.append(data)
                if time.monotonic() > deadline or sum(map(len, remains)) > limits.QUEUE_BYTES:
                    _log.warning("the pipe's writer goes on writing: what it writes from now on is not read")
                    break
        except BlockingIOError:  # another reader was first
            pass
        finally:
            self.close()
            if keeper is not None:
                os.close(keeper)
        return remains

    def _reopen_if_written(self, keeper: int) -> bool:
        self.close()
        if sys.__stdin__ and os.path.samestat(self._status, os.fstat(0)):  # standard input is a reader too
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
        time.sleep(_REFUSAL_SECONDS)
        if not any(fcntl.ioctl(keeper, termios.FIONREAD, bytes(4))):
            return False
        self._fd = os.open(f"/proc/self/fd/{keeper}", os.O_RDONLY | os.O_NONBLOCK)
        return True


class Pipe(Source):
    """Reads `path`, or standard input if that is None. With `follow`, it outlives each of its writers."""

    def __init__(self, path: Path | None, *, follow: bool = False) -> None:
        if path is None and sys.__stdin__ is None:
            raise UnavailableError("can't read standard input: it is closed")
        self.path, self.paths = path, [path or Path("/dev/stdin")]
        self._name = path or "standard input"
        self.follow = follow
        self._stopping = threading.Event()

    def stop(self) -> bool:
        with contextlib.suppress(OSError):  # a FIFO is still read once its name has gone
            if stat.S_ISREG(os.stat(self.path or 0).st_mode):
                return False
        self._stopping.set()
        return True

    async def produce(self, request: Request, send: Send) -> None:
        try:
            await pump(self._records(LcmConverter(request.network, request.after)), send)
        finally:
            self._stopping.clear()

    def _records(self, converter: LcmConverter) -> Generator[list[Record], None, None]:
        with blame(self._name), contextlib.closing(PipeReader(self.path, self.follow, self._stopping)) as reader:
            if self.follow and self.path and self.path.is_file():
                _log.warning("%s is a regular file, not a FIFO: it is followed, and nothing empties it", self.path)
            while True:
                yield from self._one_writer(reader, converter)
                if reader.stopped or not self.follow:
                    break
                _log.info("the writer of %s has gone; waiting for the next", self.path)
                self.reconnects += 1
                yield [Goodbye(Reason.FINISHED)]
                reader.next_writer()
        if not reader.stopped:
            converter.finish()
        elif converter.waiting:
            _log.warning(
                "dropped the ledgers so far, since they hold nothing to tell their network by: pass `network=`"
            )

    def _one_writer(self, reader: PipeReader, converter: LcmConverter) -> Iterator[list[Record]]:
        finder = StartFinder(reader.read)
        while True:
            try:
                for item in read_content(Reader(finder.read)):
                    finder.accept()
                    yield from to_records(item, converter)
                return
            except DataError as error:
                if finder.resume(patient=self.follow):
                    _log.warning("%s: dropped a piece of a ledger, and went on from the next one's start", self._name)
                    yield [Goodbye(Reason.FINISHED)]
                    continue
                unfinished = finder.partial or (isinstance(error, CutShortError | NotLedgersError) and finder.ended)
                if not (unfinished and (self.follow or reader.stopped)):
                    raise
                if not reader.stopped:
                    _log.warning("%s: %s", self._name, error.message)
                yield [Goodbye(Reason.FINISHED)]
                return
