"""The archive's part of the writer: it stages a ledger's records and hashes, and expires old ones."""

from array import array
from collections import deque
from concurrent.futures import Executor, Future

from msgspec import Struct
from msgspec.structs import astuple

from headerlast.consumers.archive.pieces import POSITION_BITS, Cut, Cutter, Piece, compress, index_entries
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.part import Extractor, Part
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.wire.records import Open, Trailer, TxRun

# Hashes fall all over their segment, so a ledger rewrites most of it. A lookup probes every segment.
SEGMENT_ENTRIES = 1 << 17
_ENTRIES_AT_ONCE = 16_384
# A ledger deletes twice the rows that it adds, and these, so that a backlog drains in bounded steps.
EXPIRED_LEDGERS, EXPIRED_PIECES, EXPIRED_ENTRIES = 16, 64, 4096
# A large ledger's burst keeps every core busy, while saving its rollup afterwards uses one. So the last 16 MiB
# of it are compressed then.
_LARGE_LEDGER_TRANSACTIONS, _HELD_PIECES, _PIECES_PER_JOB = 2000, 128, 16
# A job keeps the buffers that it reads alive, so ingestion waits for a compressor that falls this far behind.
_MAX_JOBS = 4


class Archived(Struct):
    """A batch's share of the archive: `run` to cut and compress, or `pieces` where that is done already."""

    entries: list[int] = []
    run: TxRun | None = None
    pieces: list[Piece] = []


class ArchiveExtractor(Extractor[Archived]):
    """Ledgers that close before `keep_from`, or all if it is None, are not archived."""

    def __init__(self, keep_from: int | None) -> None:
        self._keep_from = keep_from

    def keeps(self, ledger: Open) -> bool:
        return self._keep_from is not None and ledger.close_time >= self._keep_from

    def extract(self, columns: Columns) -> Archived:
        return Archived(index_entries(columns), columns.run) if self.keeps(columns.ledger) else Archived()

    def pack(self, extracts: list[Archived]) -> list[Archived]:
        cutter = Cutter()
        packed = [Archived(one.entries, None, compress(cutter.feed(one.run)) if one.run else []) for one in extracts]
        if packed:
            packed[-1].pieces = packed[-1].pieces + compress(cutter.finish())
        return packed


class Archive(Part[Archived]):
    """A backfill gives the close time of its last ledger as `until`: what would only expire again is left out."""

    extractor: ArchiveExtractor

    def __init__(self, db: Database, state: State, compressor: Executor, until: int = 0) -> None:
        self._db = db
        self._state = state
        self._compressor = compressor
        self.extractor = ArchiveExtractor(until - state.archive.retention if state.archive.enabled else None)

    def open(self, ledger: Open) -> None:
        state = self._state
        self._ledger = ledger
        self._keep = self.extractor.keeps(ledger)
        self._cutter = Cutter()
        self._held: deque[Cut] = deque()
        self._compressing: deque[Future[list[Piece]]] = deque()
        self._entries = array("q")
        self._trailers = self._pieces = 0
        # The last tip moves to its table now, so that the commit has only the state's page to write.
        if state.tip:
            self._db.insert("ledgers", [astuple(state.tip)])
        if not (self._keep and state.tip):
            state.archive.first = ledger.sequence + (not self._keep)
        if state.archive.segment_entries >= SEGMENT_ENTRIES or (state.archive.segment_entries and not self._keep):
            state.archive.segment, state.archive.segment_entries = state.archive.segment + 1, 0

    def add(self, extract: Archived) -> None:
        if not self._keep:
            return
        self._entries.extend(extract.entries)
        self._insert(extract.pieces)
        if extract.run:
            self._held += self._cutter.feed(extract.run)
            self._release(keep=_HELD_PIECES if self._ledger.tx_count >= _LARGE_LEDGER_TRANSACTIONS else 0)
        while self._compressing and (self._compressing[0].done() or len(self._compressing) > _MAX_JOBS):
            self._insert(self._compressing.popleft().result())

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            cuts = [self._held.popleft() for _ in range(min(len(self._held) - keep, _PIECES_PER_JOB))]
            self._compressing.append(self._compressor.submit(compress, cuts))

    def trailer(self, record: Trailer) -> None:
        if self._keep:
            self._insert(compress([(self._ledger.tx_count + self._trailers, [memoryview(record.encode())])]))
            self._trailers += 1

    def prepare(self) -> None:
        self._held += self._cutter.finish()
        self._release(keep=0)
        state, sequence = self._state, self._ledger.sequence
        entries = sorted(set(self._entries))  # a fee bump's two hashes may start alike
        for at in range(0, len(entries), _ENTRIES_AT_ONCE):
            self._db.insert(
                "tx_index",
                [(state.archive.segment, entry, sequence) for entry in entries[at : at + _ENTRIES_AT_ONCE]],
            )
        state.archive.segment_entries += len(self._entries)
        while self._compressing:
            self._insert(self._compressing.popleft().result())
        self._expire()

    def commit(self, ledger: Ledger) -> None:
        records = self._ledger.encode() + ledger.close.encode()
        self._state.tip = StoredLedger(ledger.sequence, ledger.close_time, self._state.archive.segment, records)

    def _insert(self, pieces: list[Piece]) -> None:
        self._db.insert("pieces", [(self._ledger.sequence << POSITION_BITS | first, data) for first, data in pieces])
        self._pieces += len(pieces)

    def _expire(self) -> None:
        db, state, ledger = self._db, self._state, self._ledger
        kept = db.value(
            "SELECT sequence FROM ledgers WHERE close_time >= ? ORDER BY close_time, sequence LIMIT 1",
            ledger.close_time - state.archive.retention,
        )
        kept = kept or ledger.sequence
        state.archive.first = max(state.archive.first, kept)
        segment = db.value("SELECT segment FROM ledgers WHERE sequence = ?", state.archive.first)
        state.archive.first_segment = state.archive.segment if segment is None else segment
        db.delete_oldest("ledgers", "sequence", kept, EXPIRED_LEDGERS)
        db.delete_oldest("pieces", "id", state.archive.first << POSITION_BITS, 2 * self._pieces + EXPIRED_PIECES)
        db.delete_oldest(
            "tx_index",
            "segment, entry, ledger",
            state.archive.first_segment,
            2 * len(self._entries) + EXPIRED_ENTRIES,
        )
