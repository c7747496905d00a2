"""The binary forms that LCMs come in: record-marked, bare and batched."""

import struct
from collections.abc import Iterator

from headerlast.producers.files.reader import Reader
from headerlast.stream import limits
from headerlast.stream.errors import CutShortError, DataError
from headerlast.stream.lcm.from_lcm import LCM, Lcm
from headerlast.stream.xdr.pack import read_u32
from headerlast.stream.xdr.plan import Plan, ShapeError

# Most LCMs fit in this, so that the search for their end takes one walk.
_FIRST_LOOK_BYTES = 4 * limits.MIB
_HISTORY_FILES = {
    "ledger headers": Plan("LedgerHeaderHistoryEntry"),
    "transactions": Plan("TransactionHistoryEntry"),
    "results": Plan("TransactionHistoryResultEntry"),
    "SCP messages": Plan("SCPHistoryEntry"),
    "bucket entries": Plan("BucketEntry"),
}


class NotLedgersError(DataError):
    """The input is no form of ledger meta at all, as opposed to a damaged one."""


def parse_lcm(xdr: bytes, offset: int) -> Lcm:
    try:
        return Lcm(xdr)
    except ShapeError as error:
        raise _malformed(error, offset) from None


def _malformed(error: ShapeError, start: int) -> DataError:
    offset = start + (error.offset or 0)
    kind = CutShortError if error.truncated else DataError
    return kind(f"shape check failed at byte {offset:,}: {error.message}", offset=offset, hint=error.hint)


def _too_large(offset: int) -> DataError:
    return DataError(f"the LCM at byte {offset:,} is over the limit of 256 MiB", offset=offset)


def marked_lcms(reader: Reader) -> Iterator[Lcm]:
    """LCMs as core writes them: in fragments (RFC 5531), each after its size, with the top bit on the last."""
    _refuse_other_files(reader)
    while reader.fill(1):
        start, fragments, size, last = reader.offset, [], 0, False
        while not last:
            mark = reader.take(4)
            last, length = read_u32(mark) >> 31 == 1, read_u32(mark) & 0x7FFFFFFF
            size += max(length, 1024)  # so that tiny fragments can't go on without end
            if size > limits.MAX_LCM_BYTES:
                raise _too_large(start)
            fragments.append(reader.take(length))
            if len(mark) < 4 or len(fragments[-1]) < length:
                raise CutShortError(f"it is cut short in the LCM at byte {start:,}", offset=start)
        yield parse_lcm(b"".join(fragments), start + 4)


def _refuse_other_files(reader: Reader) -> None:
    head = reader.peek(8)
    size = read_u32(head) & 0x7FFFFFFF
    if size <= limits.MAX_RECORD_BYTES // 4:
        first = reader.peek(4 + size)[4:]
        for name, plan in _HISTORY_FILES.items():
            if plan.fits(first):
                raise NotLedgersError(
                    f"it is a history-archive file of {name}, which holds no ledger meta",
                    hint="Read a data lake, an RPC server or core's METADATA_OUTPUT_STREAM instead.",
                )
    if read_u32(head, 4) > 0xFF:  # where an LCM has its version
        raise NotLedgersError("it is a binary file that holds no ledgers")


def take_lcm(reader: Reader, first_look: int = _FIRST_LOOK_BYTES) -> Lcm:
    """The next LCM where nothing says how long it is: look twice as far ahead until it is whole."""
    start, more = reader.offset, reader.fill(first_look)
    while True:
        try:
            size = LCM.end(reader.ahead)
        except ShapeError as error:
            if not (error.truncated and more):
                raise _malformed(error, start) from None
            if len(reader.ahead) >= limits.MAX_LCM_BYTES:
                raise _too_large(start) from None
            more = reader.fill(min(2 * len(reader.ahead), limits.MAX_LCM_BYTES))
        else:
            return parse_lcm(reader.take(size), start)


def bare_lcms(reader: Reader, first_look: int = _FIRST_LOOK_BYTES) -> Iterator[Lcm]:
    while reader.fill(1):
        yield take_lcm(reader, first_look)


def batched_lcms(reader: Reader) -> Iterator[Lcm]:
    """The LCMs of one `LedgerCloseMetaBatch` or several, one at a time."""
    while reader.fill(1):
        start, head = reader.offset, reader.take(12)
        first, last, count = struct.unpack(">3I", head.ljust(12, b"\0"))
        if count != last - first + 1:
            raise DataError(f"the bytes from {start:,} on are not a batch of ledgers", offset=start)
        for sequence in range(first, last + 1):
            lcm = take_lcm(reader)
            if lcm.header.sequence != sequence:
                raise DataError(f"the batch holds ledger {lcm.header.sequence} in place of {sequence}", ledger=sequence)
            yield lcm
