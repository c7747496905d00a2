"""The one query for archived events, which gives them a page at a time in the order of their ids.

The index names the pieces whose event tables may hold a match, stage by stage. Each such table becomes rows of the
table `events`, and the filter that a ledger's `events()` uses picks among those. A page goes on after the id at which
the last one ended, so no reader has to keep a snapshot from one to the next.
"""

import functools
import operator
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct

from headerlast.consumers.archive import event_table, index, lookup
from headerlast.consumers.archive.index import LEDGER_SHIFT, POSITION_BITS, POSITION_MASK
from headerlast.consumers.archive.pieces import EventTable, damaged, events_in, head_size, piece_id
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.limits import MIB
from headerlast.stream.tables.builder import Builder, Job
from headerlast.stream.tables.cells import Cells
from headerlast.stream.tables.events import CONTRACT_EVENT, EVENTS, SYSTEM_EVENT, Event
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ids import LAST_TRANSACTION, Stage, event_id, parse_event_id
from headerlast.stream.tables.table import PROVEN
from headerlast.stream.xdr.addresses import contract_id
from headerlast.stream.xdr.pack import u32

# A page ends after this long, since an open snapshot keeps SQLite from starting its log afresh.
PAGE_SECONDS = 0.5
# A search looks at the clock whenever it has some rows, and after this many ledgers in which the index names none.
_STEP_LEDGERS = 2500
# Pieces are read a few at first, since one may fill a page, and then more at a time.
_FIRST_PIECES, _MOST_PIECES = 2, 16
# Nine of ten of pubnet's pieces have their table in this much, which is a third of them.
_HEAD_BYTES = 8000
_FEW_ROWS = 32
_LAST_WORD = 0xFFFF_FFFF
# Some rows of a table, and the id of the last.
_Part = tuple[Cells, tuple[int, int]]
_STORED_TYPES = {"system": SYSTEM_EVENT, "contract": CONTRACT_EVENT, "fee": CONTRACT_EVENT}
# One transaction may have events for many pages. So that each page need not read them all again, the rows of the last
# few such tables are kept. They are known by the start of their piece, which has the table's checksum.
_LARGE_BYTES, _LABEL_BYTES = 256 * 1024, 64
_large_tables: deque[tuple[object, list[_Part]]] = deque(maxlen=4)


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


class GoneError(RefusedError):
    """A query needs a `ledger` that comes before the `oldest` that the store holds."""

    oldest = 0


def gone(ledger: int, held: range) -> GoneError:
    hint = f"It holds ledgers {held.start} to {held.stop - 1}." if held else "It is empty."
    error = GoneError(f"the archive does not hold ledger {ledger}", ledger=ledger, hint=hint)
    error.oldest = held.start
    return error


class EventPage(Struct, frozen=True):
    """Rows of the table `events`. They are all that match up to the id `last`, after which the next page starts.

    If time was up before the page was full or the search at its end, `room` is the bytes of XDR that it had left.
    """

    cells: Cells
    last: EventId
    room: int = 0

    def events(self) -> Iterator[Event]:
        return EVENTS.rows(Event, self.cells)

    def topics_xdr(self) -> list[list[bytes]]:
        return event_table.topics_of(self.cells)

    def columns(self, *names: str, as_text: bool = False) -> list[list[Any]]:
        """For those who write events out, and need no Python values. Values are XDR, or as text XDR-JSON."""
        return [self.cells.objects(EVENTS[name], as_text=as_text) for name in names]


def check_held(state: State, after: EventId | None) -> None:
    """Refuse a query that would have to leave out some of the events after this id."""
    if not state.archive.enabled:
        raise RefusedError(
            "the store keeps no archive, and so no events", hint="Run `headerlast ingest` with `archive=True`."
        )
    if after and state.tip and after.next_ledger < state.archive.first:
        raise gone(after.next_ledger, state.archived)


def read_page(
    db: Database,
    state: State,
    filters: Sequence[RowFilter],
    after: EventId,
    stop: int,
    limit: int,
    room: int = MIB,
    *,
    with_proven: bool = True,
) -> EventPage:
    """The events past an id and before the ledger `stop` that any of the filters admits.

    The page ends at the tip, after `limit` events, with the event that takes it past `room` bytes of XDR, or when
    time is up. The column `proven` takes a walk of the events' transactions, which costs more than all the rest.
    """
    check_held(state, after)
    deadline, page = time.monotonic() + PAGE_SECONDS, event_table.new_rows(str(state.network))
    tables = _Tables(db, state, filters, with_proven)
    for rows, last in _candidates(db, tables, filters, after, min(stop, state.archived.stop)):
        if rows:
            mask = either([one.mask(EVENTS, rows) for one in filters], len(rows))
            room, full_at = event_table.take(page, rows, mask, after, limit, room)
            if full_at:
                return EventPage(page, EventId(*full_at))
        if last > after:
            after = EventId(*last)
            if time.monotonic() > deadline:
                return EventPage(page, after, room)
    return EventPage(page, after)


def either(masks: Sequence[bytes | None], rows: int) -> bytes:
    """The mask of the rows that pass any of the masks that filters gave."""
    given = [mask for mask in masks if mask is not None]
    if len(given) < len(masks):
        return b"\1" * rows
    return given[0] if len(given) == 1 else functools.reduce(operator.or_, map(int.from_bytes, given)).to_bytes(rows)


def _candidates(
    db: Database, tables: "_Tables", filters: Sequence[RowFilter], after: EventId, stop: int
) -> Iterator[tuple[Cells | None, tuple[int, int]]]:
    """Rows that may match, each with the id up to which the archive has been searched by then."""
    for first in range(after.next_ledger, stop, _STEP_LEDGERS):
        ledgers = range(first, min(first + _STEP_LEDGERS, stop))
        matching = _any_of([_in_index(db, ledgers, one, tables.network) for one in filters])
        places, count = index.places(matching, _resume_at(db, after) if after.ledger in ledgers else 0), _FIRST_PIECES
        while some := list(islice(places, count)):
            yield from tables.rows(some, after)
            count = min(2 * count, _MOST_PIECES)
        yield None, EventId.end_of(ledgers[-1])


def _piece_of(place: int) -> int:
    return piece_id(place >> LEDGER_SHIFT, place & POSITION_MASK)


class _Tables:
    """Makes rows of the event tables that one search comes to."""

    def __init__(self, db: Database, state: State, filters: Sequence[RowFilter], with_proven: bool) -> None:
        self._db, self._state, self._with_proven, self.network = db, state, with_proven, str(state.network)
        # What narrows the search of the index also spares most of a table's events from becoming rows.
        keys = [_contract_keys(one, self.network) for one in filters]
        self._keys = None if None in keys else frozenset(key for some in keys for key in some or ())
        self._proven: dict[int, list[bytes]] = {}

    def rows(self, places: list[int], after: EventId) -> Iterator[_Part]:
        """The events at these places. Tables that give only a few rows share a part, since each part has its cost."""
        heads = self._db.starts("pieces", list(map(_piece_of, places)), _HEAD_BYTES)
        begun: list[_Part] = []
        for place in places:
            head = heads.get(_piece_of(place), b"")
            key = place, head[:_LABEL_BYTES], self.network, self._keys, self._with_proven
            parts = dict(tuple(_large_tables)).get(key)
            if parts is None:
                if (table := _table_of(self._db, place, head)) is None:
                    raise damaged(place >> LEDGER_SHIFT)
                if len(table.table) < _LARGE_BYTES:
                    begun = self._rows_of(table, place, begun)
                else:
                    _large_tables.append((key, parts := self._rows_of(table, place, [])))
            if parts or sum(len(rows) for rows, _ in begun) >= _FEW_ROWS:
                yield from begun
                begun = []
            if parts:
                yield from parts[bisect_right(parts, after, key=operator.itemgetter(1)) :]
        yield from begun

    def _rows_of(self, table: EventTable, place: int, begun: list[_Part]) -> list[_Part]:
        proven = self._proofs(place) if self._with_proven else None
        try:
            return event_table.rows_of(table, place, self.network, self._keys, proven, begun)
        except ValueError as error:
            raise damaged(place >> LEDGER_SHIFT, str(error)) from None

    def _proofs(self, place: int) -> bytes:
        """Whether each of those events is proven, as the builder finds from the piece's transactions."""
        if (piece := _piece_of(place)) not in self._proven:
            batch = next(lookup.batches_from(self._db, self._state, place >> LEDGER_SHIFT, place & POSITION_MASK))
            stages = [Builder(self.network, [PROVEN.field]) for _ in Stage]
            for stage, builder in enumerate(stages):
                builder.add(Job.EVENTS, stage, batch.columns, range(len(batch)))
            self._proven[piece] = [bytes(builder.objects(PROVEN)) for builder in stages]
        return self._proven[piece][place >> POSITION_BITS & 3]


def _table_of(db: Database, place: int, head: bytes) -> EventTable | None:
    if len(head) == _HEAD_BYTES < (size := head_size(head)):
        head = db.starts("pieces", [_piece_of(place)], size)[_piece_of(place)]
    return events_in(head, place >> LEDGER_SHIFT)


def _resume_at(db: Database, after: EventId) -> int:
    """A place in the id's ledger that no later event comes before, so that paging does not reread the ledger."""
    ledger, tx = after.ledger, after.toid >> 12 & LAST_TRANSACTION

    def piece_with(position: int, stage: Stage) -> int:
        sql = "SELECT max(id) FROM pieces WHERE id BETWEEN ? AND ?"
        found = db.value(sql, piece_id(ledger, 0), piece_id(ledger, min(position, POSITION_MASK)))
        return index.place_of(ledger, int(found or 0) & POSITION_MASK, stage)

    if 0 < tx < LAST_TRANSACTION:
        return piece_with(tx - 1, Stage.TRANSACTIONS)
    # An id of the other stages tells no position. It is guessed, and the piece's own count shows if that is safe.
    stage = Stage.REFUNDS if tx else Stage.FEES
    guess = piece_with(after.number, stage)
    table = _table_of(db, guess, db.starts("pieces", [_piece_of(guess)], _HEAD_BYTES).get(_piece_of(guess), b""))
    safe = table and (table.refunds if tx else table.fees) <= after.number
    return guess if safe else index.place_of(ledger, 0, stage)


def _contract_keys(wanted: RowFilter, network: str) -> list[int] | None:
    if (contracts := wanted.contracts_on(network)) is None:
        return None
    return [event_table.key_of(event_table.CONTRACT_FIELD, contract_id(one)) for one in contracts]


def _in_index(db: Database, ledgers: range, wanted: RowFilter, network: str) -> index.Search:
    """The places that have all that a filter asks for, though perhaps not in one event."""

    def any_key(keys: Iterable[int]) -> index.Search:
        return _any_of([index.KeySearch(db, key, ledgers) for key in set(keys)])

    def any_value(field: int, values: Iterable[bytes]) -> index.Search:
        return any_key(event_table.key_of(field, value) for value in values)

    needs = [] if (contracts := _contract_keys(wanted, network)) is None else [any_key(contracts)]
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
    types = {number for name, number in _STORED_TYPES.items() if wanted.admits(name)}
    if not needs or CONTRACT_EVENT not in types:  # nearly every event is a contract's, so that type narrows nothing
        needs.append(any_value(event_table.TYPE_FIELD, map(u32, types)))
    return _all_of(needs)


def _any_of(searches: Sequence[index.Search]) -> index.Search:
    return searches[0] if len(searches) == 1 else index.AnyOf(searches)


def _all_of(searches: Sequence[index.Search]) -> index.Search:
    return searches[0] if len(searches) == 1 else index.AllOf(searches)
