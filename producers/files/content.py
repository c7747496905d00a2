"""Tells what a file or pipe holds from its first bytes, and reads it."""

import gzip
import struct
import zlib
from collections.abc import Callable, Iterator

from headerlast.producers.files.lcm_forms import NotLedgersError, bare_lcms, batched_lcms, marked_lcms
from headerlast.producers.files.reader import Reader
from headerlast.producers.files.text_forms import text_lcms
from headerlast.stream import limits
from headerlast.stream.compression import zstd
from headerlast.stream.errors import CutShortError, DataError, UnavailableError
from headerlast.stream.lcm.from_lcm import Lcm
from headerlast.stream.wire.framing import Framer, up_to_error
from headerlast.stream.wire.order import Order
from headerlast.stream.wire.records import Goodbye, Reason, Record

_GZIP = b"\x1f\x8b"
ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_ZSTD = (ZSTD_FRAME, b"\x50\x2a\x4d\x18")  # a frame, or the skippable one that pzstd writes first
COMPRESSED = (_GZIP, *_ZSTD)
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")

Item = Lcm | list[Record]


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
        return text_lcms(reader)
    if first >> 31:
        return marked_lcms(reader)
    if (first >> 16 == 0x484C and first & 0xFFFF < 0x2000) or (first, second, third) == (0, 56, 0):
        return _records(reader)
    if first == 0 or (first in (1, 2) and (second == 0 or (second, third) == (1, 0))):
        return bare_lcms(reader)
    if third == second - first + 1:
        return batched_lcms(reader)
    if first < 10 and second < 2:  # an LCM of a version that is not out yet, which the walker explains
        return bare_lcms(reader)
    return text_lcms(reader)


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
