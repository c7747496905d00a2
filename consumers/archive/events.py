"""Finds archived events, in the order of Stellar RPC's ids.

The index names the pieces whose tables may hold a match, stage by stage, and each such table is then searched.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from headerlast.consumers.archive import event_table, index
from headerlast.consumers.archive.filters import EventFilter, Pattern, plain_filter
from headerlast.consumers.archive.found import ArchivedEvent, EventId, Events
from headerlast.consumers.archive.index import LEDGER_SHIFT, POSITION_BITS, POSITION_MASK, Cursor
from headerlast.consumers.archive.pieces import damaged, events_in, head_size, piece_id
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.tables.events import CONTRACT_EVENT, SYSTEM_EVENT
from headerlast.stream.tables.ids import Stage
from headerlast.stream.xdr.pack import u32

__all__ = ["ArchivedEvent", "EventFilter", "EventId", "Pattern", "find_events", "plain_filter"]

# Pieces are read a few at first, since one may fill a page, and then more at a time.
_FIRST_PIECES, _MOST_PIECES = 2, 16
# Nine of ten of pubnet's pieces have their table in this much, which is a third of them.
_HEAD_BYTES = 8000


def find_events(
    db: Database, state: State, filters: Sequence[EventFilter], after: EventId, end: int
) -> Iterator[ArchivedEvent]:
    """The archived events past an id and before the ledger `end` that any filter matches, or all if there is none."""
    filters, archived = filters or [EventFilter()], state.archived
    ledgers = range(max(after.next_ledger, archived.start), min(end, archived.stop))
    for place, events in _indexed_tables(db, ledgers, filters, after):
        found = event_table.matches(events, place, filters)
        yield from found if not found or found[0].id > after else (one for one in found if one.id > after)


def _indexed_tables(
    db: Database, ledgers: range, filters: Sequence[EventFilter], after: EventId
) -> Iterator[tuple[int, Events]]:
    if not ledgers:
        return
    cursor = _any_of([_cursor(db, ledgers, one) for one in filters])
    places, count = index.places(cursor, _resume_at(db, after) if after.ledger in ledgers else 0), _FIRST_PIECES
    while some := list(islice(places, count)):
        ids = [piece_id(place >> LEDGER_SHIFT, place & POSITION_MASK) for place in some]
        for place, events in zip(some, _tables(db, ids)):
            if not events:
                raise damaged(place >> LEDGER_SHIFT)
            yield place, events
        count = min(2 * count, _MOST_PIECES)


def _tables(db: Database, ids: list[int]) -> Iterator[Events | None]:
    starts = db.starts("pieces", ids, _HEAD_BYTES)
    for piece in ids:
        data = starts.get(piece, b"")
        if len(data) == _HEAD_BYTES < (size := head_size(data)):
            data = db.starts("pieces", [piece], size)[piece]
        yield events_in(data, piece >> POSITION_BITS)


def _resume_at(db: Database, after: EventId) -> int:
    """A place in the id's ledger that no later event comes before, so that paging does not reread the ledger."""
    ledger, sql = after.ledger, "SELECT max(id) FROM pieces WHERE id BETWEEN ? AND ?"

    def piece_with(position: int) -> int:
        return int(db.value(sql, piece_id(ledger, 0), piece_id(ledger, position)) or 0) & POSITION_MASK

    if 0 < after.tx < POSITION_MASK:
        return index.place_of(ledger, piece_with(after.tx - 1), Stage.TRANSACTIONS)
    # An id of the other stages tells no position. It is guessed, and the piece's own count shows if that is safe.
    stage, first = Stage.REFUNDS if after.tx else Stage.FEES, piece_with(min(after.number, POSITION_MASK))
    (events,) = _tables(db, [piece_id(ledger, first)])
    safe = events and (events.refunds if after.tx else events.fees) <= after.number
    return index.place_of(ledger, first if safe else 0, stage)


def _cursor(db: Database, ledgers: range, wanted: EventFilter) -> Cursor:
    """The places that have all that a filter asks for, though perhaps not in one event."""

    def any_value(field: int, values: Sequence[bytes]) -> Cursor:
        return _any_of([index.KeyCursor(db, event_table.key_of(field, value), ledgers) for value in set(values)])

    needs = [any_value(event_table.CONTRACT_FIELD, wanted.contracts)] if wanted.contracts else []
    patterns = [
        [
            any_value(event_table.TOPIC_FIELD + n, values)
            for n, values in enumerate(pattern.segments[: event_table.INDEXED_TOPICS])
            if values
        ]
        for pattern in wanted.topics
    ]
    if patterns and all(patterns):
        needs.append(_any_of(list(map(_all_of, patterns))))
    # Nearly every event is a contract's, so that type narrows nothing.
    if not needs or wanted.types == (SYSTEM_EVENT,):
        needs.append(any_value(event_table.TYPE_FIELD, list(map(u32, wanted.types or (SYSTEM_EVENT, CONTRACT_EVENT)))))
    return _all_of(needs)


def _any_of(cursors: Sequence[Cursor]) -> Cursor:
    return cursors[0] if len(cursors) == 1 else index.AnyOf(cursors)


def _all_of(cursors: Sequence[Cursor]) -> Cursor:
    return cursors[0] if len(cursors) == 1 else index.AllOf(cursors)
