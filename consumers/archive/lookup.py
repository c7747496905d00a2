"""Reads transactions and ledgers back out of the archive."""

from collections.abc import Iterable, Iterator

from headerlast.consumers.archive import index
from headerlast.consumers.archive.index import LEDGER_SHIFT, POSITION_MASK
from headerlast.consumers.archive.pieces import content_of, damaged, piece_id, records_in
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream.limits import MAX_RECORD_BYTES
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.wire.records import Open, Record, Tx, TxRun
from headerlast.stream.xdr.walker import frame_run

# This lies past every ledger.
NO_LEDGER = 1 << 32


def indexed_places(db: Database, state: State, tx_hash: bytes) -> Iterator[tuple[int, int]]:
    """The ledger and position of each archived transaction whose hash starts like this one, newest first."""
    for place in reversed(list(index.places(index.KeySearch(db, index.hash_key(tx_hash), state.archived)))):
        yield place >> LEDGER_SHIFT, place & POSITION_MASK


def _batch(state: State, run: TxRun, opened: Open, position: int, proofs: bool) -> TxBatch:
    """Without `proofs`, nothing in it is proven, which is quicker."""
    checked = proofs and state.archive.is_verified(opened.sequence)
    return TxBatch(run, opened, position, str(state.network), check_events=checked)


def find_transaction(db: Database, state: State, tx_hash: bytes, *, proofs: bool = True) -> TxBatch | None:
    """A batch of the one transaction with this outer or inner hash. It costs one piece, whatever the ledger's size."""
    for sequence, position in indexed_places(db, state, tx_hash):
        opened = stored_ledger(db, state, sequence).opened
        run = _run_from(db, sequence, position)
        one = TxRun(run.buffer, run.start, run.bodies()[0][-1], 1)
        batch = _batch(state, one, opened, position, proofs)
        if tx_hash == batch.columns.hashes or tx_hash == batch.columns.inner_hashes:
            return batch
    return None


def batches_from(db: Database, state: State, sequence: int, position: int, *, proofs: bool = True) -> Iterator[TxBatch]:
    """An archived ledger's transactions from a position on. Each batch is a piece, which is read when it is due."""
    opened = stored_ledger(db, state, sequence).opened
    while position < opened.tx_count:
        run = _run_from(db, sequence, position)
        yield _batch(state, run, opened, position, proofs)
        position += run.count


def records_at(db: Database, spots: Iterable[tuple[int, int]]) -> list[bytes]:
    """The TX record at each ledger and position. If those ascend, no piece is read twice."""
    found, held = [], range(0)
    for sequence, position in spots:
        if (spot := piece_id(sequence, position)) not in held:
            run = _run_from(db, sequence, position)
            held, ends = range(spot, spot + run.count), [run.start, *run.bodies().ends()]
        found.append(run.buffer[ends[spot - held.start] : ends[spot - held.start + 1]])
    return found


def _run_from(db: Database, sequence: int, position: int) -> TxRun:
    """The records from a position to the end of its piece."""
    rows = db.query(
        "SELECT id, data FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1",
        *(piece_id(sequence, 0), piece_id(sequence, position)),
    )
    for first, data in rows:
        row, (content, start) = position - (first & POSITION_MASK), content_of(data, sequence)
        bodies, end = frame_run(content, start, len(content), Tx.TYPE, MAX_RECORD_BYTES)
        if row < len(bodies):
            return TxRun(content, bodies[row - 1][-1] if row else start, end, len(bodies) - row)
    raise damaged(sequence)


def stored_ledger(db: Database, state: State, sequence: int) -> StoredLedger:
    if ledger := state.ledger(db, sequence):
        return ledger
    raise damaged(sequence)


def first_closed_since(db: Database, moment: int) -> int | None:
    """The first ledger that closed at this time or later, unless that is the tip."""
    rows = db.query("SELECT sequence FROM ledgers WHERE close_time >= ? ORDER BY close_time, sequence LIMIT 1", moment)
    return int(rows[0][0]) if rows else None


def first_archived_since(db: Database, state: State, moment: int) -> int | None:
    """The first archived ledger that closed at this time or later."""
    if not state.tip or state.tip.close_time < moment:
        return None
    return max(first_closed_since(db, moment) or state.tip.sequence, state.archive.first)


def ledger_pieces(db: Database, sequence: int) -> list[tuple[int, bytes]]:
    """Each of a ledger's pieces, after the position of its first record."""
    sql = "SELECT id, data FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id"
    rows = db.query(sql, piece_id(sequence, 0), piece_id(sequence, POSITION_MASK))
    return [(first & POSITION_MASK, data) for first, data in rows]


def ledger_records(db: Database, state: State, sequence: int) -> Iterator[Record]:
    """An archived ledger, from OPEN to CLOSE."""
    return records_of(stored_ledger(db, state, sequence), ledger_pieces(db, sequence))


def records_of(stored: StoredLedger, pieces: list[tuple[int, bytes]]) -> Iterator[Record]:
    """It fails before the CLOSE if a piece is lost."""
    (opened, close), count = stored.open_and_close(), 0
    yield opened
    for _, data in pieces:
        for record in records_in(data, stored.sequence):
            count += record.count if isinstance(record, TxRun) else 1
            yield record
    check_whole(stored, count)
    yield close


def check_whole(stored: StoredLedger, records: int) -> None:
    """Fail unless the ledger had this many records between its OPEN and its CLOSE."""
    if records != stored.opened.tx_count + stored.trailers:
        raise damaged(stored.sequence)
