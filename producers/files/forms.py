"""The forms in which ledgers are saved or piped. The first bytes tell which one an input has."""

import binascii
import contextlib
import gzip
import io
import json
import struct
import zlib
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from headerlast.stream import limits
from headerlast.stream.compression import zstd
from headerlast.stream.errors import CutShortError, DataError, UnavailableError
from headerlast.stream.lcm.from_lcm import Lcm
from headerlast.stream.lcm.window import Arrival, Window, cut_short, too_large
from headerlast.stream.wire.framing import Framer, up_to_error
from headerlast.stream.wire.order import Order
from headerlast.stream.wire.records import Goodbye, Reason, Record
from headerlast.stream.xdr.pack import read_u32
from headerlast.stream.xdr.plan import Plan

_GZIP = b"\x1f\x8b"
ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_ZSTD = (ZSTD_FRAME, b"\x50\x2a\x4d\x18")  # a frame, or the skippable one that pzstd writes first
COMPRESSED = (_GZIP, *_ZSTD)
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")

Item = Lcm | list[Record]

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
# What editors, `jq` and spreadsheets leave around a value.
_AROUND = " \t\r\n\"',;\ufeff\xa0"
# An LCM starts with a small number, which is this in base64.
_LCM_START = "AAAAA"
_FORMS = "headerlast reads record streams and LedgerCloseMeta: record-marked, bare, batched, base64 or from getLedgers."


class Reader(Window, io.BufferedIOBase):
    """Blocking input with look-ahead. It is also a file, for decompressors and text to read from."""

    name = ""

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return self.data[self.at : self.at + size]

    def read1(self, size: int | None = -1) -> bytes:
        """Whatever has arrived, up to `size` bytes."""
        size = limits.CHUNK_BYTES if size is None or size < 0 else size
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

    read = read1  # a decompressor must not wait for a full buffer on a live pipe


class NotLedgersError(DataError):
    """The input is no form of ledger meta at all, as opposed to a damaged one."""


def read_content(reader: Reader) -> Iterator[Item]:
    """The LCMs or records in any supported form, plain or compressed.

    An LCM comes as soon as its header is in, and reads on from `reader` while it is converted.
    """
    magic = reader.peek(4)
    if magic.startswith(_GZIP):
        reader = _decompressed(gzip.GzipFile(fileobj=reader).read1)
    elif magic in _ZSTD:
        reader = _decompressed(zstd.ZstdFile(reader).read1)
    yield from _read_plain(reader)


def _decompressed(decompress: Callable[[int], bytes]) -> Reader:
    done = 0

    def read(size: int) -> bytes:
        nonlocal done
        try:
            data = decompress(size)
        except EOFError:
            raise CutShortError(f"its compression is cut short after {done:,} bytes", offset=done) from None
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            raise DataError(f"its compression is damaged after {done:,} bytes: {error}", offset=done) from None
        done += len(data)
        return data

    return Reader(read)


def _read_plain(reader: Reader) -> Iterator[Item]:
    head = reader.peek(12)
    if not head:
        raise NotLedgersError("it is empty")
    first, second, third = struct.unpack(">3I", head.ljust(12, b"\0"))
    if head.startswith(_BYTE_ORDER_MARKS):
        return _text_lcms(reader)
    if first >> 31:
        return _marked_lcms(reader)
    if (first >> 16 == 0x484C and first & 0xFFFF < 0x2000) or (first, second, third) == (0, 56, 0):
        return _records(reader)
    if first == 0 or (first in (1, 2) and (second == 0 or (second, third) == (1, 0))):
        return _bare_lcms(reader)
    if third == second - first + 1:
        return _batched_lcms(reader)
    if first < 10 and second < 2:  # an LCM of a version that is not out yet, which the walker explains
        return _bare_lcms(reader)
    return _text_lcms(reader)


def _records(reader: Reader) -> Iterator[list[Record]]:
    framer, order = Framer(), Order()

    def checked(data: bytes) -> Iterator[Record]:
        for record in framer.feed(data):
            order.check(record)
            yield record
            if isinstance(record, Goodbye) and record.reason != Reason.FINISHED:
                raise UnavailableError(f"its producer gave up: {record.message!r}")

    while data := reader.read1(limits.CHUNK_BYTES):
        yield from up_to_error(checked(data))
    order.finish()
    framer.finish()


def _whole(lcm: Lcm) -> Iterator[Lcm]:
    """Hand an LCM over, and afterwards pass whatever of it was not read meanwhile."""
    yield lcm
    lcm.read_to_end()


def _marked_lcms(reader: Reader) -> Iterator[Lcm]:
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


def _bare_lcms(reader: Reader, *, patient: bool = True) -> Iterator[Lcm]:
    """LCMs with nothing between them. Unless `patient`, no byte past an LCM is waited for."""
    while reader.fill(1):
        yield from _whole(Lcm(Arrival(reader, patient=patient)))


def _batched_lcms(reader: Reader) -> Iterator[Lcm]:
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


def _text_lcms(reader: Reader) -> Iterator[Lcm]:
    text = io.TextIOWrapper(reader, json.detect_encoding(reader.peek(4)), errors="replace")
    try:
        lines = _Lines(text)
        first = lines.peek()
        if first.startswith("{"):
            yield from _saved_reply(lines)
        elif first.startswith(_LCM_START):
            yield from _bare_lcms(Reader(lambda _: lines.decode_next()), patient=False)
        elif not first:
            raise NotLedgersError("it is empty but for blank lines")
        elif first[:80].isprintable() and "\ufffd" not in first[:80]:
            raise NotLedgersError(f"it is a text file, and line {lines.number} is not a base64 ledger", hint=_FORMS)
        else:
            raise NotLedgersError("it is a binary file that holds no ledgers", hint=_FORMS)
    finally:
        text.detach()


class _Lines:
    """Text in pieces of bounded size: whole lines, or parts of long ones."""

    def __init__(self, text: "io.TextIOWrapper[Reader]") -> None:
        self._text = text
        self._piece = ""
        self.number = 0

    def peek(self) -> str:
        """The first piece of the next line that is not blank, or nothing at the end."""
        size = 0
        for _ in range(limits.MAX_BLANK_LINES):
            if self._piece.strip(_AROUND):
                return self._piece.strip(_AROUND)
            self._piece = self._text.readline(limits.CHUNK_BYTES)
            self.number += 1
            size += len(self._piece)
            if not self._piece:
                return ""
            if size > limits.MAX_RECORD_BYTES:
                break
        raise DataError(f"the blank space up to line {self.number:,} is over the limit")

    def pieces(self, whole_file: bool) -> Iterator[str]:
        piece, self._piece, size = self._piece, "", 0
        while piece:
            size += len(piece)
            if size > limits.MAX_TEXT_BYTES:
                raise DataError(f"the text from line {self.number:,} on is over the limit for an LCM of 256 MiB")
            yield piece
            if whole_file:
                piece = self._text.read(limits.CHUNK_BYTES)
            else:
                piece = "" if piece.endswith("\n") else self._text.readline(limits.CHUNK_BYTES)

    def decode_next(self) -> bytes:
        """The next line's bytes. An LCM may fill one line, or be wrapped over many as `base64` does it."""
        if not self.peek():
            return b""
        decoded, rest = io.BytesIO(), ""
        try:
            for piece in self.pieces(whole_file=False):
                piece = rest + piece.strip(_AROUND)
                whole = len(piece) - len(piece) % 4
                decoded.write(binascii.a2b_base64(piece[:whole], strict_mode=True))
                rest = piece[whole:]
        except ValueError as error:
            raise DataError(f"line {self.number:,} is not base64: {error}") from None
        if rest:
            raise CutShortError(f"line {self.number:,} is cut short: its base64 does not end on a whole group")
        return decoded.getvalue()


class Failure(Struct):
    code: int | str = 0
    message: str = ""


class Reply(Struct):
    result: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    error: Failure | str | None = None


class LedgerInfo(Struct, rename="camel"):
    metadata_xdr: bytes  # base64 on the wire


class LedgerPage(Struct, rename="camel"):
    ledgers: list[LedgerInfo] | None
    cursor: str = ""
    oldest_ledger: int = 0
    latest_ledger: int = 0

    def lcms(self) -> Iterator[Lcm]:
        for ledger in self.ledgers or ():
            if len(ledger.metadata_xdr) > limits.MAX_LCM_BYTES:
                raise DataError("an LCM in the reply is over the limit of 256 MiB")
            yield Lcm(ledger.metadata_xdr, 0)


class _Saved(Struct, rename="camel"):
    """The result of `getLedgers`; or that of `getLatestLedger`, which has the form of one ledger of a page."""

    ledgers: list[LedgerInfo] | msgspec.UnsetType | None = msgspec.UNSET
    metadata_xdr: bytes = b""


def _saved_reply(lines: _Lines) -> Iterator[Lcm]:
    data = bytearray()
    for piece in lines.pieces(whole_file=True):
        data += piece.encode()
    try:
        reply = msgspec.json.decode(data, type=Reply)
        if reply.error:
            message = reply.error if isinstance(reply.error, str) else reply.error.message
            raise NotLedgersError(f"it is an RPC server's error reply: {message!r}")
        saved = msgspec.json.decode(reply.result or data, type=_Saved)
    except msgspec.ValidationError as error:
        raise NotLedgersError(f"it is JSON, but not a getLedgers reply with base64 meta: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise NotLedgersError(f"it is not one whole getLedgers reply: {error}") from None
    ledgers = [LedgerInfo(saved.metadata_xdr)] if saved.metadata_xdr else saved.ledgers
    if ledgers is msgspec.UNSET:
        raise NotLedgersError("it is JSON, but not a getLedgers reply with base64 meta", hint=_FORMS)
    if not ledgers:
        raise NotLedgersError("it is a getLedgers reply that holds no ledger")
    yield from LedgerPage(ledgers).lcms()
