"""Bytes to records. No I/O happens here."""

import struct
from collections.abc import Iterable, Iterator
from typing import TypeVar, get_args

from headerlast.stream import limits
from headerlast.stream.errors import CutShortError, DataError, HeaderlastError
from headerlast.stream.wire.records import Record, Tx, TxRun, Unknown
from headerlast.stream.xdr.walker import frame_run

_T = TypeVar("_T")
_SMALL_BYTES = 64 * 1024
_HEAD = struct.Struct(">II")
# The records that are parsed as they are cut.
_KINDS = {kind.TYPE: kind for kind in get_args(Record) if kind not in (TxRun, Unknown)}


class Framer:
    """Cuts a byte stream into records. TX records that arrive together stay together, as one `TxRun`."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []  # the start of a record that is not whole yet
        self._missing = 0  # bytes, to the end of its head or of its body
        self.offset = 0  # of the first byte that is not in a returned record

    def feed(self, data: bytes) -> Iterator[Record]:
        """Yield the records that `data` completes. Run the iterator to its end before feeding more."""
        at = 0
        # A small record that straddles two reads would be a run of its own, which costs more than to copy the read.
        if 0 < self._missing <= len(data) <= limits.CHUNK_BYTES and sum(map(len, self._parts)) <= _SMALL_BYTES:
            data, self._parts, self._missing = b"".join([*self._parts, data]), [], 0
        # Otherwise only such a record is copied, and the rest are views on `data`.
        while self._parts and at < len(data):
            self._parts.append(data[at : at + self._missing])
            at += len(self._parts[-1])
            self._missing -= len(self._parts[-1])
            if not self._missing:
                joined, self._parts = b"".join(self._parts), []
                yield from self._cut(joined, 0)
        yield from self._cut(data, at)

    def _cut(self, buffer: bytes, at: int) -> Iterator[Record]:
        while at < len(buffer):
            kind, size = _HEAD.unpack_from(buffer, at) if len(buffer) - at >= _HEAD.size else (0, 0)
            if size > limits.MAX_RECORD_BYTES:
                raise self._malformed(f"a record claims {size:,} bytes, over the limit of 64 MiB")
            end = at + _HEAD.size + size + -size % 4
            if end > len(buffer):
                self._parts, self._missing = [buffer[at:]], end - len(buffer)
                return
            record: Record
            if kind == Tx.TYPE and size % 4 == 0:
                stop = min(max(end, at + limits.CHUNK_BYTES + _SMALL_BYTES), len(buffer))
                bodies, end = frame_run(buffer, at, stop, kind, limits.MAX_RECORD_BYTES)
                record = TxRun(buffer, at, end, len(bodies))
            else:
                record = self._parse(kind, buffer, at + _HEAD.size, size)
            self.offset += end - at
            at = end
            yield record

    def finish(self) -> None:
        """The input has ended: fail if that was inside a record."""
        if self._parts:
            raise CutShortError(f"the stream is cut short in the record at byte {self.offset:,}", offset=self.offset)

    def _parse(self, kind: int, buffer: bytes, at: int, size: int) -> Record:
        body = buffer[at : at + size]
        if kind == Tx.TYPE:
            raise self._malformed("a TX record's length is not a multiple of 4")
        if kind not in _KINDS:
            if any(buffer[at + size : at + size + -size % 4]):
                raise self._malformed("a record's padding is not zero")
            return Unknown(kind, body)
        try:
            record: Record = _KINDS[kind].parse(body)
        except DataError as error:
            raise self._malformed(f"{_KINDS[kind].NAME} record: {error.message}", error.hint) from None
        return record

    def _malformed(self, cause: str, hint: str | None = None) -> DataError:
        return DataError(f"shape check failed at byte {self.offset:,}: {cause}", offset=self.offset, hint=hint)


def up_to_error(items: Iterable[_T]) -> Iterator[list[_T]]:
    """Yield the items as one list. If taking them fails, yield those before the failure and then raise it.

    This is how a ledger that closed before a fault in the same read still gets committed.
    """
    taken: list[_T] = []
    try:
        taken.extend(items)
    except HeaderlastError:
        if taken:
            yield taken
        raise
    if taken:
        yield taken
