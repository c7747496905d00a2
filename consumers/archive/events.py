"""Finds archived events, in the order of Stellar RPC's ids.

The index names the pieces whose tables may hold a match, stage by stage, and each such table is then searched.
Ledgers that were archived in format 1 have neither, so their tables are made from their records.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from headerlast.consumers.archive import event_table, index, lookup
from headerlast.consumers.archive.filters import EventFilter, Fields, Pattern, plain_filter
from headerlast.consumers.archive.index import LEDGER_SHIFT, POSITION_BITS, POSITION_MASK, Cursor
from headerlast.consumers.archive.pieces import EventCounter, Events, damaged, events_in, piece_id, table_of
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.contents.events import CONTRACT_EVENT, SYSTEM_EVENT, Event, event_of
from headerlast.stream.contents.places import Stage, event_id, parse_event_id, place_of
from headerlast.stream.errors import UsageError
from headerlast.stream.xdr.pack import u32

__all__ = ["ArchivedEvent", "EventFilter", "EventId", "Pattern", "find_events", "plain_filter"]

_STAGES = tuple(Stage)
_LAST_WORD = 0xFFFF_FFFF
# Pieces are read a few at first, since one may fill a page, and then more at a time.
_FIRST_PIECES, _MOST_PIECES = 2, 16


class EventId(NamedTuple):
    """`toid` packs the ledger, the transaction and the operation, and `number` counts the events that share it."""

    toid: int
    number: int

    def __str__(self) -> str:
        return event_id(self.toid, self.number)

    @classmethod
    def parse(cls, text: str) -> "EventId":
        if parts := parse_event_id(text):
            return cls(*parts)
        raise UsageError(f"{text[:80]!r} is not an event id: one has 19 digits, a hyphen and 10 digits")

    @classmethod
    def end_of(cls, ledger: int) -> "EventId":
        """An id that no event has, after all those of a ledger."""
        return cls(ledger << 32 | _LAST_WORD, _LAST_WORD)

    @property
    def ledger(self) -> int:
        return self.toid >> 32

    @property
    def next_ledger(self) -> int:
        """The first ledger that may have a later event."""
        return self.ledger + (self >= self.end_of(self.ledger))

    @property
    def tx(self) -> int:
        return self.toid >> 12 & POSITION_MASK

    @property
    def op(self) -> int:
        return self.toid & 0xFFF


class ArchivedEvent(Fields, frozen=True, gc=False):
    """`operation` is None for a fee event, and `successful` is its transaction's. Topics and value are XDR."""

    value: bytes
    xdr: bytes
    tx_hash: bytes
    successful: bool
    id: EventId
    ledger: int
    close_time: int
    position: int
    operation: int | None

    def decoded(self) -> Event:
        return event_of(self.xdr, *self.id, self.position, self.operation, self.tx_hash)


def find_events(
    db: Database, state: State, filters: Sequence[EventFilter], after: EventId, end: int
) -> Iterator[ArchivedEvent]:
    """The archived events past an id and before the ledger `end` that any filter matches, or all if there is none."""
    filters, archived = filters or [EventFilter()], state.archived
    older, newer = state.archive.split(range(max(after.next_ledger, archived.start), min(end, archived.stop)))
    for tables in (_made_tables(db, state, older), _indexed_tables(db, newer, filters, after)):
        for place, events in tables:
            found = _matches(place, events, filters)
            yield from found if place >> LEDGER_SHIFT > after.ledger else (one for one in found if one.id > after)


def _matches(place: int, events: Events, filters: Sequence[EventFilter]) -> Iterator[ArchivedEvent]:
    ledger, stage, first = place >> LEDGER_SHIFT, _STAGES[place >> POSITION_BITS & 3], place & POSITION_MASK
    earlier, close_time = (events.fees, 0, events.refunds)[stage], events.close_time
    for row, operation, number, fields in event_table.matches(events.table, stage, filters):
        found = EventId(place_of(ledger, first + row, operation, stage), earlier + number)
        yield ArchivedEvent(*fields, found, ledger, close_time, first + row, operation)


def _made_tables(db: Database, state: State, ledgers: range) -> Iterator[tuple[int, Events]]:
    for sequence in ledgers:
        counter = EventCounter(lookup.stored_ledger(db, state, sequence).opened)
        batches = lookup.batches_from(db, state, sequence)
        tables = [(batch.first, counter.add(table_of(batch.columns)[0], batch.first)) for batch in batches]
        for stage in _STAGES:
            yield from ((index.place_of(sequence, first, stage), events) for first, events in tables if events)


def _indexed_tables(
    db: Database, ledgers: range, filters: Sequence[EventFilter], after: EventId
) -> Iterator[tuple[int, Events]]:
    if not ledgers:
        return
    cursor = _any_of([_cursor(db, ledgers, one) for one in filters])
    places, count = index.places(cursor, _resume_at(db, after) if after.ledger in ledgers else 0), _FIRST_PIECES
    while some := list(islice(places, count)):
        ids = [piece_id(place >> LEDGER_SHIFT, place & POSITION_MASK) for place in some]
        pieces = dict(db.query("SELECT id, data FROM pieces WHERE id = ANY(?)", ids))
        for place, piece in zip(some, ids):
            if not (events := events_in(pieces.get(piece, b""), place >> LEDGER_SHIFT)):
                raise damaged(place >> LEDGER_SHIFT)
            yield place, events
        count = min(2 * count, _MOST_PIECES)


def _resume_at(db: Database, after: EventId) -> int:
    """A place in the id's ledger that no later event comes before, so that paging does not reread the ledger."""
    ledger, sql = after.ledger, "SELECT max(id) FROM pieces WHERE id BETWEEN ? AND ?"

    def piece_with(position: int) -> int:
        return int(db.value(sql, piece_id(ledger, 0), piece_id(ledger, position)) or 0) & POSITION_MASK

    if 0 < after.tx < POSITION_MASK:
        return index.place_of(ledger, piece_with(after.tx - 1), Stage.TRANSACTIONS)
    # An id of the other stages tells no position. It is guessed, and the piece's own count shows if that is safe.
    stage, first = Stage.REFUNDS if after.tx else Stage.FEES, piece_with(min(after.number, POSITION_MASK))
    events = events_in(db.value("SELECT data FROM pieces WHERE id = ?", piece_id(ledger, first)) or b"", ledger)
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
