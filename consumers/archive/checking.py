"""Verifies the archive again, and its event tables and its index against it.

The index is in the order of keys, and the archive in that of ledgers. So each is read once, and for each ledger
the two must give the same sum of its entries' fingerprints. That finds an entry too many as well as one too few.
"""

from array import array
from collections.abc import Iterator

from headerlast.consumers.archive import entries, event_table, lookup
from headerlast.consumers.archive.index import AFTER_ALL, BEFORE_ALL, LEDGER_SHIFT, place_of, reading_blocks
from headerlast.consumers.archive.merging import Segment, segments_in
from headerlast.consumers.archive.pieces import (
    EventTable,
    damaged,
    events_in,
    records_in,
    transaction_entries,
)
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.tables import Phase
from headerlast.consumers.db.state import State
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.verifier import Verifier
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.order import Order
from headerlast.stream.wire.records import Trailer, TxRun

_BLOCKS_AT_ONCE = 1024


def check_archive(db: Database, state: State) -> Iterator[str]:
    found = array("Q", bytes(8 * len(state.archived)))
    yield from _read_index(db, state, state.archived, found)
    previous = state.ledger(db, state.archive.first - 1)
    header = previous.header if previous else None
    for sequence in state.archived:
        try:
            header, runs = _verify(db, state, sequence, header)
        except DataError as error:
            header = None
            yield error.message
            continue
        expected = array("Q", [0])
        entries.add_fingerprints(entries.ordered(runs), sequence, expected)
        if found[sequence - state.archived.start] != expected[0]:
            yield f"the index does not agree with the transactions and events of ledger {sequence}"


def _verify(db: Database, state: State, sequence: int, previous: Header | None) -> tuple[Header, list[bytes]]:
    """The ledger's header, and the entries that the index must have for it."""
    stored = lookup.stored_ledger(db, state, sequence)
    opened, close = stored.open_and_close()
    order, network, position, trailers, runs = Order(), str(state.network), 0, 0, []
    verifier, fees, refunds = Verifier(opened, previous, network), 0, 0
    order.check(opened)
    for piece, data in lookup.ledger_pieces(db, sequence):
        first, tables = position, []
        for record in records_in(data, sequence):
            order.check(record)
            if isinstance(record, TxRun):
                batch = TxBatch(record, opened, position, network)
                verifier.add(columns := batch.columns, batch.classic)
                position += record.count
                runs.append(transaction_entries(columns))
                tables += event_table.tables_of(columns, [record.count])
            elif isinstance(record, Trailer):
                verifier.note(record)
                trailers += 1
        if position > first != piece:
            raise damaged(sequence, "a part is missing or out of place")
        table = EventTable(b"".join(tables), opened.close_time, fees, refunds)
        run, own_fees, own_refunds = event_table.entries_of(table.table, place_of(sequence, first))
        if events_in(data, sequence) != (table if run else None):
            raise damaged(sequence, "an event table does not agree with its transactions")
        runs.append(run)
        fees, refunds = fees + own_fees, refunds + own_refunds
    lookup.check_whole(stored, position + trailers)
    order.check(close)
    verifier.close(close.header)
    return close.header, runs


def _read_index(db: Database, state: State, ledgers: range, sums: "array[int]") -> Iterator[str]:
    """Add up the live segments. One that is growing must hold what they do, as far as it has come."""
    segments = segments_in(db)
    live = [one for one in segments if one.phase == Phase.LIVE and one.last_ledger >= ledgers.start]
    try:
        for segment, following in zip(live, [*(one.first_ledger for one in live[1:]), state.archived.stop]):
            if segment.last_ledger >= following:
                yield f"segment {segment.id} of the index reaches past its ledgers"
            _add_up(db, segment, AFTER_ALL, ledgers, sums)
        for target in (one for one in segments if one.phase == Phase.GROWING):
            merged, sources = array("Q", bytes(8 * len(ledgers))), array("Q", bytes(8 * len(ledgers)))
            _add_up(db, target, AFTER_ALL, ledgers, merged)
            for source in (one for one in live if one.overlaps(target.first_ledger, target.last_ledger)):
                _add_up(db, source, (target.merged_key, target.merged_place), ledgers, sources)
            if merged != sources:
                yield f"segment {target.id} of the index does not agree with those that it is merged from"
    except DataError as error:
        yield error.message


def _add_up(db: Database, segment: Segment, reach: tuple[int, int], ledgers: range, sums: "array[int]") -> None:
    """Only what a search would find counts: entries in order, in the block and the segment where they belong."""
    start = max(segment.first_ledger, ledgers.start)
    own, after = memoryview(sums)[start - ledgers.start : max(segment.last_ledger + 1 - ledgers.start, 0)], BEFORE_ALL
    while rows := db.query(
        "SELECT last_key, last_place, data FROM index_blocks WHERE segment = ? AND (last_key, last_place) > (?, ?)"
        " ORDER BY last_key, last_place LIMIT ?",
        *(segment.id, *after, _BLOCKS_AT_ONCE),
    ):
        for last_key, last_place, data in rows:
            with reading_blocks():
                run = entries.unpack(data, after, min(reach, (last_key, last_place)), start << LEDGER_SHIFT)
            entries.add_fingerprints(run, start, own)
            after = last_key, last_place
