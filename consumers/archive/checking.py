"""Verifies the archive again, and its indexes against it."""

from collections.abc import Iterator

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.pieces import index_entries
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.ledger.verifier import Verifier
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.order import Order
from headerlast.stream.wire.records import Close, Open, Trailer, TxRun


def check_archive(db: Database, state: State) -> Iterator[str]:
    previous = state.ledger(db, state.archive.first - 1)
    header = previous.header if previous else None
    for sequence in state.archived:
        try:
            header = _verify(db, state, sequence, header)
        except DataError as error:
            header = None
            yield error.message


def _verify(db: Database, state: State, sequence: int, previous: Header | None) -> Header:
    order, network, position = Order(), str(state.network), 0
    segment = lookup.stored_ledger(db, state, sequence).segment
    for record in lookup.ledger_records(db, state, sequence):
        order.check(record)
        if isinstance(record, Open):
            opened, verifier = record, Verifier(record, previous, network)
        elif isinstance(record, TxRun):
            columns = Columns(record, opened, position, network)
            verifier.add(columns)
            entries = set(index_entries(columns))
            sql = "SELECT count(*) FROM tx_index WHERE segment = ? AND entry = ANY(?) AND ledger = ?"
            if db.value(sql, segment, list(entries), sequence) != len(entries):
                raise DataError(f"transactions of ledger {sequence} are missing from the index")
            position += record.count
        elif isinstance(record, Trailer):
            verifier.note(record)
    assert isinstance(record, Close)
    return verifier.close(record, 0).header
