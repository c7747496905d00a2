"""Blocking input with look-ahead, and the bridge that runs it beside trio."""

import contextlib
import fcntl
import io
import os
import select
import stat
from collections.abc import Callable, Generator

import trio

from headerlast.stream import limits
from headerlast.stream.source import Send
from headerlast.stream.wire.records import Record

_CANCEL_CHECK_MS = 100


class Reader(io.BufferedIOBase):
    """Wraps a function that returns up to so many bytes, or none at the end."""

    name = ""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.ahead = bytearray()  # read from the function, not yet taken
        self.offset = 0

    def readable(self) -> bool:
        return True

    def fill(self, size: int) -> bool:
        """Look `size` bytes ahead; false if the input ends first."""
        while len(self.ahead) < size:
            if not (data := self._read(limits.CHUNK_BYTES)):
                return False
            self.ahead += data
        return True

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return bytes(self.ahead[:size])

    def read1(self, size: int = -1) -> bytes:
        """Whatever has arrived, up to `size` bytes."""
        size = size if size >= 0 else limits.CHUNK_BYTES
        if self.ahead:
            data = bytes(memoryview(self.ahead)[:size])
            del self.ahead[:size]
        else:
            data = self._read(size)
        self.offset += len(data)
        return data

    def take(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end of the input. Memory grows only as they arrive."""
        parts = []
        while size and (part := self.read1(min(size, max(len(self.ahead), limits.CHUNK_BYTES)))):
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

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
        return Reader(lambda size: os.read(fd, size))
    widen_pipe(fd)
    poller = select.poll()
    poller.register(fd, select.POLLIN)

    def read(size: int) -> bytes:
        while not poller.poll(_CANCEL_CHECK_MS):
            trio.from_thread.check_cancelled()
        return os.read(fd, size)

    return Reader(read)


async def pump(chunks: Generator[list[Record], None, None], send: Send) -> None:
    """Send what a blocking generator yields. Cancellation waits for its current step, then closes it."""
    with contextlib.closing(chunks):
        while (records := await trio.to_thread.run_sync(next, chunks, None)) is not None:
            await send(records)
