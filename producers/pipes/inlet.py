"""The bytes of a pipe or of a growing file. Calls block, in a thread of trio's, and notice its cancellation.

Core takes a ledger for delivered once its write returns, so no byte that a pipe has accepted may be lost. A
FIFO therefore stays open from one writer to the next, and a stop empties it after refusing further writes.
"""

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
from pathlib import Path

import trio

from headerlast.producers.files.reader import widen_pipe
from headerlast.producers.files.source import open_input
from headerlast.stream import limits

_log = logging.getLogger("headerlast")
# macOS's poll() doesn't report a FIFO's end, and its select() does. Elsewhere poll() takes any descriptor.
_Selector = selectors.SelectSelector if sys.platform == "darwin" else selectors.PollSelector
_TICK_SECONDS = 0.1
# At a stop: how long a writer gets to run into the closed pipe, and how long one that won't give up is read.
_REFUSAL_SECONDS, _EMPTYING_SECONDS = 0.02, 2
# So many of the last bytes read must still be in a file, or it has been written again.
_WITNESS_BYTES = 256


class Inlet:
    """Reads `path`, or standard input if that is None, until its writer goes or `stopping` is set."""

    def __init__(self, path: Path | None, follow: bool, stopping: threading.Event) -> None:
        self._path = path
        self._follow = follow
        self._stopping = stopping
        self._fd = -1
        self._left: deque[bytes] | None = None  # what the pipe held at the stop
        self._open()

    @property
    def stopped(self) -> bool:
        return self._left is not None

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _open(self) -> None:
        fd = open_input(self._path)
        self.close()  # only now, so that a FIFO is never without a reader
        self._fd, self._status = fd, os.fstat(fd)
        self._position, self._witness = 0, b""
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
            if os.pread(self._fd, len(self._witness), self._position - len(self._witness)) != self._witness:
                return b""
            if data or replaced:
                self._position += len(data)
                self._witness = (self._witness + data[-_WITNESS_BYTES:])[-_WITNESS_BYTES:]
                return data
            self._pause()
        self._left = deque()
        return b""

    def _ready(self, seconds: float) -> bool:
        with _Selector() as selector:
            selector.register(self._fd, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def _read_pipe(self) -> bytes:
        while self._left is None and not self._stopping.is_set():
            if self._ready(_TICK_SECONDS) or (self._follow and self._replaced()):
                try:
                    return os.read(self._fd, limits.CHUNK_BYTES)
                except BlockingIOError:  # a writer has it open
                    pass
            trio.from_thread.check_cancelled()
        if self._left is None:
            self._left = self._empty()
        return self._left.popleft() if self._left else b""

    def _empty(self) -> deque[bytes]:
        """Close the pipe, and return all that was written before that.

        A write may come between the last read and the close. On Linux a writing end of our own keeps the
        pipe's contents while it has no reader, so we can look at them once writes fail, and come back for them.
        """
        left, deadline = deque[bytes](), time.monotonic() + _EMPTYING_SECONDS
        try:
            keeper = os.open(f"/proc/self/fd/{self._fd}", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            keeper = None
        try:
            while self._ready(_REFUSAL_SECONDS) if keeper is None else self._reopen_if_written(keeper):
                if not (data := os.read(self._fd, limits.CHUNK_BYTES)):
                    break
                left.append(data)
                if time.monotonic() > deadline or sum(map(len, left)) > limits.QUEUE_BYTES:
                    _log.warning("the pipe's writer goes on writing: what it writes from now on is not read")
                    break
        except BlockingIOError:  # another reader was first
            pass
        finally:
            self.close()
            if keeper is not None:
                os.close(keeper)
        return left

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
