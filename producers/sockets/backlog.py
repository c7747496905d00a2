"""What a server has to send, as numbered chunks of whole records. Each ledger starts a chunk."""

import os
import tempfile
from bisect import bisect_left
from collections import deque
from typing import IO

# What a chunk costs to hold, beside its bytes.
_CHUNK_OVERHEAD_BYTES = 128


class Backlog:
    """Keeps the newest ledgers in `window_bytes` of memory, and always the last one.

    Older ledgers are dropped or, with `keep_all`, moved to a temporary file.
    """

    def __init__(self, window_bytes: int, *, keep_all: bool) -> None:
        self._window_bytes = window_bytes
        self._keep_all = keep_all
        self._spool: IO[bytes] | None = None
        self._chunks: dict[int, bytes | tuple[int, int]] = {}  # or its size and offset in the spool
        self._ledgers: list[tuple[int, int]] = []  # each held ledger, and its first chunk
        self._in_memory: deque[int] = deque()  # the first chunk of each ledger that is in memory
        self._bytes = 0
        self.end = 0  # the number of the next chunk

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def open_ledger(self, sequence: int) -> None:
        if self._ledgers and self._ledgers[-1][0] == sequence:  # it starts again
            self._ledgers.pop()
        self._ledgers.append((sequence, self.end))
        self._in_memory.append(self.end)

    def append(self, chunk: bytes) -> None:
        self._chunks[self.end] = chunk
        self._bytes += len(chunk) + _CHUNK_OVERHEAD_BYTES
        self.end += 1
        while self._bytes > self._window_bytes and len(self._in_memory) > 1:
            self._retire(self._in_memory.popleft(), self._in_memory[0])

    def _retire(self, first: int, end: int) -> None:
        for number in range(first, end):
            chunk = self._chunks.pop(number)
            assert isinstance(chunk, bytes)
            self._bytes -= len(chunk) + _CHUNK_OVERHEAD_BYTES
            if self._keep_all:
                self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
                self._chunks[number] = len(chunk), self._spool.tell()
                self._spool.write(chunk)
        if self._spool:
            self._spool.flush()
        elif self._ledgers[0][1] < end:
            del self._ledgers[0]

    @property
    def held(self) -> range:
        return range(self._ledgers[0][0], self._ledgers[-1][0] + 1) if self._ledgers else range(0)

    def find(self, sequence: int) -> int | None:
        """The first chunk of the oldest held ledger that is not before `sequence`."""
        index = bisect_left(self._ledgers, (sequence, 0))
        return self._ledgers[index][1] if index < len(self._ledgers) else None

    def read(self, first: int, enough: int) -> list[bytes] | None:
        """Chunks from `first` on, up to about `enough` bytes; None if they were dropped."""
        chunks = []
        for number in range(first, self.end):
            chunk = self._chunks.get(number)
            if chunk is None:
                return None
            if isinstance(chunk, tuple):
                assert self._spool
                chunk = os.pread(self._spool.fileno(), *chunk)
            chunks.append(chunk)
            enough -= len(chunk)
            if enough <= 0:
                break
        return chunks
