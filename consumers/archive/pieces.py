"""How the archive cuts, compresses and indexes a ledger's records. No I/O happens here."""

import threading
from bisect import bisect_left

from headerlast.stream.compression import zstd
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.records import Record, TxRun

# A lookup decompresses one piece. Larger ones compress little better.
PIECE_BYTES = 128 * 1024
# A position takes this many bits, in a piece's id and in an index entry. The records that follow the
# transactions count on from the last of them.
POSITION_BITS = 20
POSITION_MASK = (1 << POSITION_BITS) - 1
# An index entry keeps 43 bits of a hash. A lookup compares the whole hash, so a collision costs only time.
_HASH_MASK = (1 << 63) - 1 - POSITION_MASK

Piece = tuple[int, bytes]  # the position of its first record, and its compressed bytes
Cut = tuple[int, list[memoryview]]  # the same before compression

_local = threading.local()


def hash_prefix(tx_hash: bytes) -> int:
    return int.from_bytes(tx_hash[:8]) & _HASH_MASK


def index_entries(columns: Columns) -> list[int]:
    hashes = [*enumerate(map(columns.hash, range(columns.count))), *columns.inner_hashes_by_row().items()]
    return [hash_prefix(tx_hash) | columns.first + row for row, tx_hash in hashes]


class Cutter:
    """Cuts a ledger's TX records into pieces, at the same places however they were batched."""

    def __init__(self) -> None:
        self._first = self._position = self._size = 0
        self._parts: list[memoryview] = []

    def feed(self, run: TxRun) -> list[Cut]:
        cuts, view, start, ends = [], memoryview(run.buffer), run.start, run.bodies().ends()
        while (last := bisect_left(ends, start + PIECE_BYTES - self._size)) < len(ends):
            cuts.append((self._first, [*self._parts, view[start : ends[last]]]))
            self._first, self._parts, self._size, start = self._position + last + 1, [], 0, ends[last]
        if start < run.end:
            self._parts.append(view[start : run.end])
            self._size += run.end - start
        self._position += run.count
        return cuts

    def finish(self) -> list[Cut]:
        parts, self._parts = self._parts, []
        return [(self._first, parts)] if parts else []


def compress(cuts: list[Cut]) -> list[Piece]:
    if not hasattr(_local, "compressor"):
        # The checksum is what guards the parts of a ledger that no hash covers against a failing disk.
        options = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}
        _local.compressor = zstd.ZstdCompressor(options=dict(options.items()))
    return [
        (
            first,
            _local.compressor.compress(
                parts[0] if len(parts) == 1 else b"".join(parts), zstd.ZstdCompressor.FLUSH_FRAME
            ),
        )
        for first, parts in cuts
    ]


def records_in(data: bytes, ledger: int) -> list[Record]:
    try:
        return list(Framer().feed(zstd.decompress(data)))
    except zstd.ZstdError as error:
        raise DataError(f"the archive of ledger {ledger} is damaged: {error}", ledger=ledger) from None
