"""The binary forms that LCMs come in: record-marked, bare and batched."""

import contextlib
import struct
from collections.abc import Iterator

from headerlast.producers.files.reader import Reader
from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.lcm.from_lcm import Lcm
from headerlast.stream.lcm.window import Arrival, Window, cut_short, too_large
from headerlast.stream.xdr.pack import read_u32
from headerlast.stream.xdr.plan import Plan

# An LCM's header ends within this.
_HEAD_BYTES = 4096
_HISTORY_FILES = {
    "ledger headers": Plan("LedgerHeaderHistoryEntry"),
    "transactions": Plan("TransactionHistoryEntry"),
    "results": Plan("TransactionHistoryResultEntry"),
    "SCP messages": Plan("SCPHistoryEntry"),
    "bucket entries": Plan("BucketEntry"),
}
_DEBUG_TX_SET = Plan("StoredDebugTransactionSet")


class NotLedgersError(DataError):
    """The input is no form of ledger meta at all, as opposed to a damaged one."""


def _whole(lcm: Lcm) -> Iterator[Lcm]:
    """Hand an LCM over, and afterwards pass whatever of it was not read meanwhile."""
    yield lcm
    lcm.read_to_end()


def marked_lcms(reader: Reader) -> Iterator[Lcm]:
    """LCMs as core writes them: in fragments (RFC 5531), each after its size, with the top bit on the last."""
    _refuse_other_files(reader)
    while reader.fill(1):
        start, size, fragments = reader.offset, 0, list[bytes]()
        while True:
            mark = reader.take(4)
            if len(mark) < 4:
                raise cut_short(start)
            last, length = read_u32(mark) >> 31 == 1, read_u32(mark) & 0x7FFFFFFF
            size += max(length, 1024)  # so that tiny fragments can't go on without end
            if size > limits.MAX_LCM_BYTES:
                raise too_large(start)
            if last and not fragments:  # core writes only one
                yield from _whole(Lcm(Arrival(reader, length)))
                break
            fragments.append(reader.take(length))
            if len(fragments[-1]) < length:
                raise cut_short(start)
            if last:
                yield Lcm(b"".join(fragments), start + 4)
                break


def _refuse_other_files(reader: Reader) -> None:
    head = reader.peek(8)
    size = read_u32(head) & 0x7FFFFFFF
    with contextlib.suppress(DataError):
        Lcm(Arrival(Window(data=reader.peek(4 + min(size, _HEAD_BYTES))[4:])))
        return
    if size <= limits.MAX_RECORD_BYTES // 4:
        first = reader.peek(4 + size)[4:]
        for name, plan in _HISTORY_FILES.items():
            if plan.fits(first):
                raise NotLedgersError(
                    f"it is a history-archive file of {name}, which holds no ledger meta",
                    hint="Read a data lake, an RPC server or core's METADATA_OUTPUT_STREAM instead.",
                )
        if _DEBUG_TX_SET.fits(first):
            raise NotLedgersError("it is the tx set that core keeps beside its debug meta, and holds no ledger")
    if read_u32(head, 4) > 0xFF:  # where an LCM has its version
        raise NotLedgersError("it is a binary file that holds no ledgers")


def bare_lcms(reader: Reader, first_look: int = limits.CHUNK_BYTES) -> Iterator[Lcm]:
    """LCMs with nothing between them. With a `first_look` under a chunk, no byte past an LCM is waited for."""
    while reader.fill(1):
        yield from _whole(Lcm(Arrival(reader, patient=first_look >= limits.CHUNK_BYTES)))


def batched_lcms(reader: Reader) -> Iterator[Lcm]:
    """The LCMs of one `LedgerCloseMetaBatch` or several, one at a time."""
    while reader.fill(1):
        start, head = reader.offset, reader.take(12)
        first, last, count = struct.unpack(">3I", head.ljust(12, b"\0"))
        if count != last - first + 1:
            raise DataError(f"the bytes from {start:,} on are not a batch of ledgers", offset=start)
        for sequence in range(first, last + 1):
            lcm = Lcm(Arrival(reader))
            if lcm.header.sequence != sequence:
                raise DataError(f"the batch holds ledger {lcm.header.sequence} in place of {sequence}", ledger=sequence)
            yield from _whole(lcm)
