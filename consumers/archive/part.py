"""The archive's part of the writer: it stages a ledger's pieces and index entries, and expires old ones."""

import functools
import math

from msgspec.structs import astuple

from headerlast.consumers.archive.lookup import first_closed_since
from headerlast.consumers.archive.merging import IndexWriter
from headerlast.consumers.archive.pieces import Archived, LedgerPieces, Piece, piece_id, take_batch, trailers_piece
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.part import Due, Part
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.records import Open, Trailer

# A ledger deletes twice the rows that it is likely to add, and these, so that a backlog drains in bounded steps.
EXPIRED_LEDGERS, EXPIRED_PIECES = 16, 64


def _extract(keep_from: float, columns: Columns) -> Archived:
    return take_batch(columns) if columns.ledger.close_time >= keep_from else Archived(b"")


class Archive(Part[Archived]):
    """A backfill gives the close time of its last ledger as `until`: what would only expire again is left out."""

    def __init__(self, db: Database, state: State, until: int = 0) -> None:
        self._db = db
        self._state = state
        self._index = IndexWriter(db, state)
        self._pieces = 0
        self._keep_from = until - state.archive.retention if state.archive.enabled else math.inf
        self.extract = functools.partial(_extract, self._keep_from)

    def open(self, ledger: Open) -> None:
        state = self._state
        self._ledger = ledger
        self._keep = ledger.close_time >= self._keep_from
        self._made = LedgerPieces(ledger)
        self._trailers: list[bytes] = []
        self._next_trailer, self._prepared = ledger.tx_count, False
        # The last tip moves to its table now, so that the commit has only the state's page to write.
        if state.tip:
            self._db.insert("ledgers", [astuple(state.tip)])
        if not (self._keep and state.tip):
            state.archive.first = ledger.sequence + (not self._keep)
        self._expire()
        self._pieces = 0

    def add(self, extract: Archived) -> None:
        if self._keep:
            self._insert(self._made.add(extract))

    def trailer(self, record: Trailer) -> None:
        if self._keep:
            self._trailers.append(record.encode())
            if self._prepared:
                self._insert_trailers()

    def prepare(self) -> None:
        self._prepared = True
        self._insert(self._made.finish())
        self._insert_trailers()
        self._index.add(self._ledger.sequence, self._ledger.sequence, self._made.entries)

    def commit(self, ledger: Ledger) -> None:
        trailers = self._next_trailer - self._ledger.tx_count
        self._state.tip = StoredLedger.of(self._ledger, ledger.close, trailers)

    def due(self) -> Due:
        return self._index.due()

    def tidy(self) -> None:
        self._index.step()

    def _insert(self, pieces: list[Piece]) -> None:
        self._db.insert("pieces", pieces)
        self._pieces += len(pieces)

    def _insert_trailers(self) -> None:
        """Those that came together share a piece."""
        if self._trailers:
            self._insert([trailers_piece(self._ledger.sequence, self._next_trailer, self._trailers)])
            self._next_trailer, self._trailers = self._next_trailer + len(self._trailers), []

    def _expire(self) -> None:
        """This comes as a ledger opens, when there is the most time until its close."""
        db, archive, ledger = self._db, self._state.archive, self._ledger
        kept = first_closed_since(db, ledger.close_time - archive.retention) or ledger.sequence
        archive.first = max(archive.first, kept)
        db.delete_oldest("ledgers", "sequence", kept, EXPIRED_LEDGERS)
        db.delete_oldest("pieces", "id", piece_id(archive.first, 0), 2 * self._pieces + EXPIRED_PIECES)
