"""How the archive cuts and compresses a ledger's records. No I/O happens here.

A *piece* is a run of whole records in one Zstandard frame. If its transactions have events, the frame starts with
their *event table* (event_table.pyx), in blocks of its own. A query for events decompresses only those blocks,
which are a tenth of the work. The table costs little room, because the records that follow it are compressed
against it. A short *label* stands before such a frame.

A piece has the transactions whose records start within the same 128 KiB of the ledger's, however they were batched.
So the thread that has a batch can compress all of it but the two ends, while its bytes are in the cache. Only those
ends and the labels, which count the ledger's earlier events, have to be made in order.
"""

import struct
import threading
import zlib
from array import array
from bisect import bisect_left

from msgspec import Struct

from headerlast.consumers.archive import entries, event_table
from headerlast.consumers.archive.index import POSITION_BITS, Role, place_of
from headerlast.stream.compression import zstd
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.builder import Builder, Job
from headerlast.stream.tables.cells import Concern, Field
from headerlast.stream.tables.ids import Stage
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.records import Open, Record

# A lookup decompresses one piece. Half this size makes the archive 6% larger, and twice it makes it 4% smaller.
PIECE_BYTES = 128 * 1024
COMPRESSION: dict[int, int] = {
    # This is faster than level 1, for 2% more room. Lower levels gain less than they lose.
    zstd.CompressionParameter.compression_level: -1,
    # Shorter matches save nothing in XDR, and take 8% of the time.
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.hash_log: 14,
    # This is what guards the parts of a ledger that no hash covers against a failing disk.
    zstd.CompressionParameter.checksum_flag: 1,
}
# A mark that no frame starts with, and a CRC of the rest of the label and of the table's blocks.
_SEAL, _MARK = struct.Struct(">4sI"), b"HLET"
# The table's size, compressed and not, and then the fields of `EventTable` that follow the table.
_LABEL = struct.Struct(">IIQII")
_FRAME_START = _SEAL.size + _LABEL.size
_ADDRESS_FIELDS = Field["POSITION"], Field["REASON"], Field["RECIPIENT"], Field["MUXED_ID"]

# A row of `pieces`: its id, and what is stored.
Piece = tuple[int, bytes]


class _Threads(threading.local):
    """Each thread has a compressor of its own."""

    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(options=COMPRESSION)


_thread = _Threads()


class EventTable(Struct, frozen=True, gc=False):
    """A piece's event table. `fees` and `refunds` count the events of those stages in the ledger's earlier pieces."""

    table: bytes
    close_time: int
    fees: int
    refunds: int


class Cut(Struct, frozen=True):
    """A batch's share of the piece with this `number`, as records and event table. `first` is its position."""

    number: int
    first: int
    records: bytes | memoryview
    table: bytes


class Frame(Struct, frozen=True):
    """A piece but for its label. `head` has the blocks of its table, if any. `fees` and `refunds` count its events."""

    first: int
    head: bytes
    rest: bytes
    table_size: int
    entries: bytes
    fees: int
    refunds: int


class Archived(Struct, frozen=True):
    """What the archive takes from a batch: its `transaction_entries`, and its pieces, whole or not."""

    entries: bytes
    shares: list[Frame | Cut] = []


def piece_id(sequence: int, position: int) -> int:
    """The position is that of the piece's first record. Those that follow the transactions count on from them."""
    return sequence << POSITION_BITS | position


def transaction_entries(columns: Columns) -> bytes:
    """The index entries for a batch's hashes, and for the addresses that its transactions concern."""
    rows = Builder(columns.network, _ADDRESS_FIELDS, [Concern.ACCOUNTS])
    rows.add(Job.ADDRESSES, Stage.TRANSACTIONS, columns, range(columns.count))
    first = place_of(columns.ledger.sequence, columns.first)
    runs = (
        entries.of_hashes(columns.hashes, None, first),
        entries.of_hashes(columns.inner_hashes, array("I", columns.inner_rows), first),
        entries.of_addresses(rows, Role.NAMED, Role.PARTY, place_of(columns.ledger.sequence)),
    )
    return b"".join(runs)


def take_batch(columns: Columns) -> Archived:
    run, view = columns.run, memoryview(columns.run.buffer)
    starts, zero, rows = [run.start, *run.bodies().ends()], run.start - columns.bytes_before, [0]
    while rows[-1] < run.count:
        number = (starts[rows[-1]] - zero) // PIECE_BYTES
        rows.append(min(bisect_left(starts, zero + (number + 1) * PIECE_BYTES), run.count))
    cuts = [
        Cut((starts[row] - zero) // PIECE_BYTES, columns.first + row, view[starts[row] : starts[stop]], table)
        for row, stop, table in zip(rows, rows[1:], event_table.tables_of(columns, rows[1:]))
    ]
    before = [_copied(cuts.pop(0))] if columns.first else []
    after = [_copied(cuts.pop())] if cuts and columns.first + run.count < columns.ledger.tx_count else []
    return Archived(transaction_entries(columns), [*before, *_frames(columns.ledger, cuts), *after])


def _copied(cut: Cut) -> Cut:
    """One that does not keep its whole batch alive."""
    return Cut(cut.number, cut.first, bytes(cut.records), cut.table)


def _frames(ledger: Open, cuts: list[Cut]) -> list[Frame]:
    """Each call of the compressor gives the GIL up, so little is done between two of them."""
    compressor, blocks = _thread.compressor, []
    found = [event_table.entries_of(cut.table, place_of(ledger.sequence, cut.first)) for cut in cuts]
    for cut, (has_events, _, _) in zip(cuts, found):
        head = b""
        if has_events:
            compressor.set_pledged_input_size(len(cut.table) + len(cut.records))
            head = compressor.compress(cut.table, compressor.FLUSH_BLOCK)
        blocks.append((head, compressor.compress(cut.records, compressor.FLUSH_FRAME)))
    return [Frame(cut.first, head, rest, len(cut.table), *own) for cut, (head, rest), own in zip(cuts, blocks, found)]


class LedgerPieces:
    """Takes a ledger's batches in order, gives their pieces, and collects their index `entries`."""

    def __init__(self, ledger: Open) -> None:
        self.entries: list[bytes] = []
        self._ledger = ledger
        self._cuts: list[Cut] = []  # of the piece that is not whole yet
        self._fees = self._refunds = 0

    def add(self, batch: Archived) -> list[Piece]:
        self.entries.append(batch.entries)
        pieces = []
        for share in batch.shares:
            if self._cuts and (isinstance(share, Frame) or share.number != self._cuts[0].number):
                pieces += self.finish()
            if isinstance(share, Frame):
                pieces.append(self._labelled(share))
            else:
                self._cuts.append(share)
        return pieces

    def finish(self) -> list[Piece]:
        cuts, self._cuts = self._cuts, []
        if not cuts:
            return []
        records, table = b"".join(cut.records for cut in cuts), b"".join(cut.table for cut in cuts)
        return list(map(self._labelled, _frames(self._ledger, [Cut(cuts[0].number, cuts[0].first, records, table)])))

    def _labelled(self, frame: Frame) -> Piece:
        ledger, data = self._ledger, frame.rest
        if frame.head:
            label = _LABEL.pack(len(frame.head), frame.table_size, ledger.close_time, self._fees, self._refunds)
            data = b"".join((_SEAL.pack(_MARK, zlib.crc32(label + frame.head)), label, frame.head, frame.rest))
        self._fees, self._refunds = self._fees + frame.fees, self._refunds + frame.refunds
        self.entries.append(frame.entries)
        return piece_id(ledger.sequence, frame.first), data


def trailers_piece(sequence: int, position: int, records: list[bytes]) -> Piece:
    return piece_id(sequence, position), _thread.compressor.compress(b"".join(records), zstd.ZstdCompressor.FLUSH_FRAME)


def records_in(data: bytes, ledger: int) -> list[Record]:
    content, start = content_of(data, ledger)
    return list(Framer().feed(content[start:]))


def content_of(data: bytes, ledger: int) -> tuple[bytes, int]:
    """A piece decompressed, and where its records start."""
    sealed = _unseal(data, ledger)
    stream = zstd.ZstdDecompressor()
    try:
        content = stream.decompress(memoryview(data)[_FRAME_START if sealed else 0 :])
    except zstd.ZstdError as error:
        raise damaged(ledger, str(error)) from None
    if not stream.eof:
        raise damaged(ledger, "a part is cut short")
    return content, _LABEL.unpack_from(sealed)[1] if sealed else 0


def head_size(data: bytes) -> int:
    """How much of a piece its label and its table's blocks take, if it has them."""
    labelled = data.startswith(_MARK) and len(data) >= _FRAME_START
    return _FRAME_START + _LABEL.unpack_from(data, _SEAL.size)[0] if labelled else 0


def events_in(data: bytes, ledger: int) -> EventTable | None:
    """A piece's event table, if it has one. `data` need hold no more of the piece than its `head_size`."""
    if not (sealed := _unseal(data, ledger)):
        return None
    _, size, *counts = _LABEL.unpack_from(sealed)
    return EventTable(zstd.ZstdDecompressor().decompress(sealed[_LABEL.size :], size), *counts)


def _unseal(data: bytes, ledger: int) -> memoryview | None:
    """A piece's label and its table's blocks, if it has them."""
    if not (end := head_size(data)):
        return None
    sealed = memoryview(data)[_SEAL.size : end]
    if _SEAL.unpack_from(data) != (_MARK, zlib.crc32(sealed)):
        raise damaged(ledger, "an event table fails its checksum")
    return sealed


def damaged(ledger: int, cause: str = "a part is missing") -> DataError:
    return DataError(f"the archive of ledger {ledger} is damaged: {cause}", ledger=ledger)
