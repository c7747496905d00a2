"""Finds the next ledger's start, where a stream goes on after a piece of a ledger.

If core dies inside a write and the next core opens the FIFO at once, the reader sees no end between them: the
half-written LCM runs on into a whole one. A reader that starts late may likewise begin with an LCM's tail.

A start is a record mark, and then a header that hashes to the hash stated before it. Anyone can put such bytes
in a transaction, so the inside of an LCM is searched only once it has failed to read. An LCM that fails and has
no start inside it was written whole, and its error stands.
"""

import contextlib
import re
from collections.abc import Callable
from hashlib import sha256

from headerlast.producers.files.forms import COMPRESSED
from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.xdr.plan import Plan, ShapeError

_HEADER = Plan("LedgerHeader")
# The mark of an LCM within the size limit; its version and `ext`; the stated hash; the protocol's zero bytes.
_START = re.compile(rb"[\x80-\x90](?=...\0{3}(?:\0|[\x01-\x09]\0{3}(?:\0|\x01\0{4}.{8}))(.{32})\0{3})", re.DOTALL)
# A start is longer than the first of these, and with six upgrades in its header still shorter than the second.
_TAIL_BYTES, _START_BYTES = 256, 2048
_LAST_FRAGMENT = 1 << 31


def find_start(data: bytes | bytearray, at: int = 0) -> int | None:
    for match in _START.finditer(data, at):
        head = bytes(data[match.end(1) : match.end(1) + _START_BYTES])
        with contextlib.suppress(ShapeError):
            if sha256(head[: _HEADER.end(head)]).digest() == match[1]:
                return match.start()
    return None


class StartFinder:
    """Passes on one writer's bytes, and keeps those that `resume` may have to search.

    No read spans two LCMs. So when the next one is asked for, the last has been accepted, and can be forgotten.
    """

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._ahead, self._at = b"", 0  # what has arrived, and how much of it is passed on
        self._kept: list[bytes] = []
        self._marked: bool | None = None  # whether the stream began at a start
        self._accepted = False
        self._left, self._last = 0, True  # bytes to the fragment's end, and whether it ends the LCM
        self.ended = False  # whether the writer has gone
        self.partial = False  # whether it left only a piece of a ledger, with no start behind it

    def accept(self) -> None:
        """What was read so far made sense, so a stream of another form needs no watching."""
        self._accepted = True

    def _peek(self, size: int) -> bytes:
        while len(self._ahead) - self._at < size and not self.ended:
            data = self._read()
            self._ahead, self._at, self.ended = self._ahead[self._at :] + data, 0, not data
        return self._ahead[self._at : self._at + size]

    def _take(self, size: int) -> bytes:
        self._peek(1)
        data = self._ahead[self._at : self._at + size]
        self._at += len(data)
        return data

    def read(self, size: int) -> bytes:
        if self._marked is None:
            mark = self._peek(4)
            self._accepted = mark.startswith(COMPRESSED)
            length = int.from_bytes(mark) - _LAST_FRAGMENT
            self._marked = (
                0 < length <= limits.MAX_LCM_BYTES and find_start(self._peek(min(4 + length, _START_BYTES))) == 0
            )
        return self._read_marked(size) if self._marked else self._read_other(size)

    def _read_marked(self, size: int) -> bytes:
        if not self._left:
            if self._last:
                self._kept.clear()
            mark = int.from_bytes(self._peek(4).ljust(4, b"\0"))
            self._left, self._last = 4 + mark % _LAST_FRAGMENT, mark >= _LAST_FRAGMENT
        data = self._take(min(size, self._left))
        self._kept.append(data)
        self._left -= len(data)
        # An LCM that lacks only its last few bytes may be well-formed with those of the next one's start.
        if data and not self._left and self._at < len(self._ahead):
            tail = b"".join(part[-_TAIL_BYTES:] for part in self._kept[-2:])[-_TAIL_BYTES:]
            start = find_start(tail + self._ahead[self._at : self._at + _START_BYTES])
            if start is not None and start < len(tail):
                raise DataError("a ledger starts inside another")
        return data

    def _read_other(self, size: int) -> bytes:
        """An LCM's tail can look like the beginning of any form, whose reader might wait long to refuse it."""
        data = self._take(size)
        if self._accepted:
            self._kept.clear()
            return data
        before = self._kept[-1][-_START_BYTES:] if self._kept else b""
        self._kept.append(data)
        if find_start(before + data) is not None:
            raise DataError("it begins inside a ledger")
        return data

    def resume(self, *, patient: bool) -> bool:
        """After a failure, move to the start that explains it, if there is one.

        With `patient`, a stream that made no sense from its beginning is read on until a start comes.
        """
        if self._marked:
            reach = sum(map(len, self._kept)) + self._left
        elif self._accepted:
            return False
        else:
            reach = limits.MAX_LCM_BYTES if patient else 0
        if reach > limits.MAX_LCM_BYTES + 4:  # no mark of core's
            reach = 0
        data, searched = bytearray().join([*self._kept, self._ahead[self._at :]]), 1
        while (start := find_start(data, searched)) is None and len(data) < reach + _START_BYTES * bool(reach):
            searched = max(len(data) - _START_BYTES, 1)
            if self.ended or not (more := self._read()):
                self.ended = True
                break
            data += more
        self._kept.clear()
        if start is None or (self._marked and start >= reach):
            self.partial = self.ended and (len(data) < reach or not self._marked)
            return False
        self._ahead, self._at = bytes(memoryview(data)[start:]), 0
        self._marked, self._left, self._last = True, 0, True
        return True
