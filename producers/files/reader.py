"""Blocking input with look-ahead."""

import contextlib
import fcntl
import io
import os
import select
import stat

import trio

from headerlast.stream import limits
from headerlast.stream.lcm.window import Window

_CANCEL_CHECK_MS = 100


class Reader(Window, io.BufferedIOBase):
    """A window that is also a file, for decompressors and text to read from."""

    name = ""

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return self.data[self.at : self.at + size]

    def read1(self, size: int = -1) -> bytes:
        """Whatever has arrived, up to `size` bytes."""
        size = size if size >= 0 else limits.CHUNK_BYTES
        if self.at == len(self.data):
            self.data, self.at = self.read_more(size), 0
        data = self.data[self.at : self.at + size]
        self.skip(len(data))
        return data

    def take(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end of the input. Memory grows only as they arrive."""
        data = self.peek(size)
        self.skip(len(data))
        return data

    def read(self, size: int | None = -1) -> bytes:
        """For decompressors, which must not wait for a full buffer on a live pipe."""
        return self.read1(-1 if size is None else size)


def widen_pipe(fd: int) -> None:
    """Let a pipe hold a whole chunk in place of 64 KiB, where the system allows it."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, limits.CHUNK_BYTES)


def read_fd(fd: int) -> Reader:
    """A reader for a thread of trio's. While it waits on a pipe, it still notices cancellation."""
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return Reader(lambda size: os.read(fd, size), rewind=lambda size: os.lseek(fd, -size, os.SEEK_CUR))
    widen_pipe(fd)
    poller = select.poll()
    poller.register(fd, select.POLLIN)

    def read(size: int) -> bytes:
        while not poller.poll(_CANCEL_CHECK_MS):
            trio.from_thread.check_cancelled()
        return os.read(fd, size)

    return Reader(read)
