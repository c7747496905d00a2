"""The archive's consumer: it stages a ledger's records and hashes, and expires old ones."""

from array import array
from collections import deque
from concurrent.futures import Executor, Future

from msgspec.structs import astuple

from headerlast.consumers.archive.pieces import POSITION_BITS, Cut, Cutter, Piece, compress
from headerlast.consumers.consumer import Consumer
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.consumers.store.parcel import Parcel
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.wire.records import Open, Trailer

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


class Unarchived(Open, frozen=True):
    """The OPEN of a ledger that a backfill would only expire again, so that its records are not even sent."""


class Archive(Consumer):
    """Writes inside the transaction that its owner holds, and changes `state` as it goes."""

    def __init__(self, db: Database, state: State, compressor: Executor) -> None:
        self._db = db
        self._state = state
        self._compressor = compressor

    def open(self, ledger: Open) -> None:
        state = self._state
        self._ledger = ledger
        self._keep = state.archive and not isinstance(ledger, Unarchived)
        self._cutter = Cutter()
        self._held: deque[Cut] = deque()
        self._compressing: deque[Future[list[Piece]]] = deque()
        self._entries = array("q")
        self._trailers = self._pieces = 0
        self._staged = False
        # The last tip moves to its table now, so that the commit has only the state's page to write.
        if state.tip:
            self._db.insert("ledgers", [astuple(state.tip)])
        if not (self._keep and state.tip):
            state.archive_first = ledger.sequence + (not self._keep)
        if state.segment_entries >= SEGMENT_ENTRIES or (state.segment_entries and not self._keep):
            state.segment, state.segment_entries = state.segment + 1, 0

    def transactions(self, parcel: Parcel) -> None:
        if not self._keep:
            return
        self._entries.extend(parcel.entries)
        self._insert(parcel.pieces)
        if parcel.run:
            self._held += self._cutter.feed(parcel.run)
            self._release(keep=_HELD_PIECES if self._ledger.tx_count >= _LARGE_LEDGER_TRANSACTIONS else 0)
        while self._compressing and (self._compressing[0].done() or len(self._compressing) > _MAX_JOBS):
            self._insert(self._compressing.popleft().result())

    def _release(self, keep: int) -> None:
        while len(self._held) > keep:
            cuts = [self._held.popleft() for _ in range(min(len(self._held) - keep, _PIECES_PER_JOB))]
            self._compressing.append(self._compressor.submit(compress, cuts))

    def compress_rest(self) -> None:
        """Start on all that is left, once the last transaction is in."""
        self._held += self._cutter.finish()
        self._release(keep=0)

    def _trailer(self, record: Trailer) -> None:
        if self._keep:
            self._insert(compress([(self._ledger.tx_count + self._trailers, [memoryview(record.encode())])]))
            self._trailers += 1

    def prepare(self) -> None:
        if self._staged:
            return
        self._staged = True
        self.compress_rest()
        state, sequence = self._state, self._ledger.sequence
        entries = sorted(set(self._entries))  # a fee bump's two hashes may start alike
        for at in range(0, len(entries), _ENTRIES_AT_ONCE):
            self._db.insert(
                "tx_index",
                [(state.segment, entry, sequence) for entry in entries[at : at + _ENTRIES_AT_ONCE]],
            )
        state.segment_entries += len(self._entries)
        while self._compressing:
            self._insert(self._compressing.popleft().result())
        self._expire()

    def commit(self, ledger: Ledger) -> None:
        records = self._ledger.encode() + ledger.close.encode()
        self._state.tip = StoredLedger(ledger.sequence, ledger.close_time, self._state.segment, records)

    def _insert(self, pieces: list[Piece]) -> None:
        self._db.insert("pieces", [(self._ledger.sequence << POSITION_BITS | first, data) for first, data in pieces])
        self._pieces += len(pieces)

    def _expire(self) -> None:
        db, state, ledger = self._db, self._state, self._ledger
        kept = db.value(
            "SELECT sequence FROM ledgers WHERE close_time >= ? ORDER BY close_time, sequence LIMIT 1",
            ledger.close_time - state.ledger_retention,
        )
        kept = kept or ledger.sequence
        state.archive_first = max(state.archive_first, kept)
        segment = db.value("SELECT segment FROM ledgers WHERE sequence = ?", state.archive_first)
        state.first_segment = state.segment if segment is None else segment
        db.delete_oldest("ledgers", "sequence", kept, EXPIRED_LEDGERS)
        db.delete_oldest("pieces", "id", state.archive_first << POSITION_BITS, 2 * self._pieces + EXPIRED_PIECES)
        db.delete_oldest(
            "tx_index",
            "segment, entry, ledger",
            state.first_segment,
            2 * len(self._entries) + EXPIRED_ENTRIES,
        )
