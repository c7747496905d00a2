"""Reads transactions and ledgers back out of the archive."""

from collections.abc import Iterator

from headerlast.consumers.archive.pieces import POSITION_BITS, POSITION_MASK, hash_prefix, records_in
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.contents.transaction import Transaction
from headerlast.stream.errors import DataError
from headerlast.stream.wire.records import Record, TxRun


def indexed_places(db: Database, segments: range, tx_hash: bytes) -> list[tuple[int, int]]:
    """The ledger and position of each transaction whose hash starts like this one, newest first."""
    prefix = hash_prefix(tx_hash)
    rows = db.query(
        "SELECT ledger, entry FROM tx_index WHERE segment = ANY(?) AND entry BETWEEN ? AND ?",
        *(list(segments), prefix, prefix | POSITION_MASK),
    )
    return sorted(((ledger, entry & POSITION_MASK) for ledger, entry in rows), reverse=True)


def find_transaction(db: Database, state: State, tx_hash: bytes) -> Transaction | None:
    """The transaction with this outer or inner hash. It costs one piece, whatever the ledger's size."""
    for sequence, position in indexed_places(
        db, range(state.archive.first_segment, state.archive.segment + 1), tx_hash
    ):
        if sequence not in state.archived:
            continue
        rows = db.query(
            "SELECT id, data FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1",
            *(sequence << POSITION_BITS, sequence << POSITION_BITS | position),
        )
        run, row = (records_in(rows[0][1], sequence)[0], position - (rows[0][0] & POSITION_MASK)) if rows else (None, 0)
        if not isinstance(run, TxRun) or row >= run.count:
            raise _missing(sequence)
        edges = [run.start, *run.bodies().ends()]
        opened, _ = stored_ledger(db, state, sequence).open_and_close()
        one = TxRun(run.buffer, edges[row], edges[row + 1], 1)
        (transaction,) = TxBatch(one, opened, position, str(state.network), check_events=False)
        if tx_hash in (transaction.hash, transaction.inner_hash):
            return transaction
    return None


def stored_ledger(db: Database, state: State, sequence: int) -> StoredLedger:
    if ledger := state.ledger(db, sequence):
        return ledger
    raise _missing(sequence)


def ledger_records(db: Database, state: State, sequence: int) -> Iterator[Record]:
    """An archived ledger, from OPEN to CLOSE."""
    opened, close = stored_ledger(db, state, sequence).open_and_close()
    yield opened
    first = sequence << POSITION_BITS
    for (data,) in db.query(
        "SELECT data FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id", first, first | POSITION_MASK
    ):
        yield from records_in(data, sequence)
    yield close


def _missing(sequence: int) -> DataError:
    return DataError(f"the archive of ledger {sequence} is damaged: a part is missing", ledger=sequence)
