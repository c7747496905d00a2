"""How the archive cuts and compresses a ledger's records. No I/O happens here.

A *piece* is a run of whole records in one Zstandard frame. If its transactions have events, the frame starts with
their *event table* (event_table.pyx), in blocks of its own. A query for events decompresses only those blocks,
which are a tenth of the work. The table costs little room, because the records that follow it are compressed
against it. A short *label* stands before such a frame.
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
from headerlast.stream.wire.records import Open, Record, TxRun
from headerlast.stream.xdr.plan import Plan

# A lookup decompresses one piece. Half this size makes the archive 6% larger, and twice it makes it 4% smaller.
PIECE_BYTES = 128 * 1024
_COMPRESSION: dict[int, int] = {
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
_TOPICS = Plan("ContractEvent", "body.v0.topics.*")
_FEE_TOPICS = Plan("TransactionEvent", "event.body.v0.topics.*")
_ADDRESS_FIELDS = Field["POSITION"], Field["RECIPIENT"], Field["MUXED_ID"]

# A row of `pieces`: its id, and what is stored.
Piece = tuple[int, bytes]


class _Threads(threading.local):
    """Each thread has a compressor of its own."""

    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(options=_COMPRESSION)


_thread = _Threads()


class Uncut(Struct, frozen=True):
    """A batch's records and event table, where each transaction ends in them, and their `transaction_entries`."""

    run: TxRun
    record_ends: list[int]
    table: bytes
    table_ends: "array[int]"
    entries: bytes


class EventTable(Struct, frozen=True, gc=False):
    """A piece's event table. `fees` and `refunds` count the events of those stages in the ledger's earlier pieces."""

    table: bytes
    close_time: int
    fees: int
    refunds: int


class Cut(Struct, frozen=True):
    """A piece before compression."""

    id: int
    records: list[memoryview]
    events: EventTable | None = None


def piece_id(sequence: int, position: int) -> int:
    """The position is that of the piece's first record. Those that follow the transactions count on from them."""
    return sequence << POSITION_BITS | position


def table_of(columns: Columns) -> tuple[bytes, "array[int]"]:
    (topics,) = _TOPICS.walk(columns.data, columns.events)
    (fee_topics,) = _FEE_TOPICS.walk(columns.data, columns.fee_events)
    return event_table.gather(columns, topics, fee_topics)


def transaction_entries(columns: Columns) -> bytes:
    """The index entries for a batch's hashes, and for the addresses that its transactions concern."""

    def of_addresses(role: Role, job: Job, stage: Stage, *more: Concern) -> bytes:
        rows = Builder(columns.network, _ADDRESS_FIELDS, (Concern.ACCOUNTS, *more))
        rows.add(job, stage, columns, range(columns.count))
        return entries.of_addresses(rows, role, place_of(columns.ledger.sequence, 0, stage))

    first = place_of(columns.ledger.sequence, columns.first)
    runs = (
        entries.of_hashes(columns.hashes, None, first),
        entries.of_hashes(columns.inner_hashes, array("I", columns.inner_rows), first),
        of_addresses(Role.NAMED, Job.TRANSACTIONS, Stage.TRANSACTIONS),
        of_addresses(Role.NAMED, Job.CALLS, Stage.TRANSACTIONS, Concern.CONTRACTS),
        *(of_addresses(Role.PARTY, Job.TRANSFERS, stage) for stage in Stage),
    )
    return b"".join(runs)


def batch_of(columns: Columns) -> Uncut:
    return Uncut(columns.run, columns.run.bodies().ends(), *table_of(columns), transaction_entries(columns))


class EventCounter:
    """Takes a ledger's event tables in order, and collects their index entries in `runs`."""

    def __init__(self, ledger: Open) -> None:
        self.runs: list[bytes] = []
        self._ledger = ledger
        self._fees = self._refunds = 0

    def add(self, table: bytes, first: int) -> EventTable | None:
        """`first` is the position of the table's first transaction. It gives None if the table has no events."""
        run, fees, refunds = event_table.entries_of(table, place_of(self._ledger.sequence, first))
        events = EventTable(table, self._ledger.close_time, self._fees, self._refunds)
        self._fees, self._refunds = self._fees + fees, self._refunds + refunds
        self.runs.append(run)
        return events if run else None


class Cutter:
    """Cuts a ledger's TX records into pieces, at the same places however they were batched."""

    def __init__(self, ledger: Open) -> None:
        self._sequence = ledger.sequence
        self._counter = EventCounter(ledger)
        self._first = self._position = self._size = 0
        self._records: list[memoryview] = []
        self._tables: list[memoryview] = []

    def feed(self, batch: Uncut) -> list[Cut]:
        self._counter.runs.append(batch.entries)
        cuts, view, table, ends = [], memoryview(batch.run.buffer), memoryview(batch.table), batch.record_ends
        start, table_start = batch.run.start, 0
        while start < batch.run.end:
            last = min(bisect_left(ends, start + PIECE_BYTES - self._size), len(ends) - 1)
            self._records.append(view[start : ends[last]])
            self._tables.append(table[table_start : batch.table_ends[last]])
            self._size += ends[last] - start
            start, table_start = ends[last], batch.table_ends[last]
            if self._size >= PIECE_BYTES:
                cuts += self.finish()
                self._first = self._position + last + 1
        self._position += batch.run.count
        return cuts

    def finish(self) -> list[Cut]:
        if not self._records:
            return []
        events = self._counter.add(b"".join(self._tables), self._first)
        cut = Cut(piece_id(self._sequence, self._first), self._records, events)
        self._records, self._tables, self._size = [], [], 0
        return [cut]

    @property
    def entries(self) -> list[bytes]:
        """The index entries of the transactions that were fed, and of the events that were cut."""
        return self._counter.runs


def compress(cuts: list[Cut]) -> list[Piece]:
    return [(cut.id, _compress(_thread.compressor, cut)) for cut in cuts]


def trailers_piece(sequence: int, position: int, records: list[bytes]) -> Piece:
    return compress([Cut(piece_id(sequence, position), [memoryview(b"".join(records))])])[0]


def _compress(compressor: zstd.ZstdCompressor, cut: Cut) -> bytes:
    records, events = cut.records[0] if len(cut.records) == 1 else b"".join(cut.records), cut.events
    if not events:
        return compressor.compress(records, compressor.FLUSH_FRAME)
    compressor.set_pledged_input_size(len(events.table) + len(records))
    head = compressor.compress(events.table, compressor.FLUSH_BLOCK)
    sealed = _LABEL.pack(len(head), len(events.table), events.close_time, events.fees, events.refunds) + head
    return _SEAL.pack(_MARK, zlib.crc32(sealed)) + sealed + compressor.compress(records, compressor.FLUSH_FRAME)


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
