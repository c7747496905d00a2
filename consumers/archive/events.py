"""The one query for archived events.

The index names the pieces whose event tables may hold a match, stage by stage. Each such table becomes rows of the
table `events`, and the filter that a ledger's `events()` uses picks among those.
"""

import functools
import operator
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from headerlast.consumers.archive import event_table, index, lookup
from headerlast.consumers.archive.index import LEDGER_SHIFT, POSITION_BITS, POSITION_MASK
from headerlast.consumers.archive.paging import Between, Finder, check_held
from headerlast.consumers.archive.pieces import EventTable, damaged, events_in, head_size, piece_id
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.limits import MIB
from headerlast.stream.tables.builder import Builder, Job
from headerlast.stream.tables.cells import Cells
from headerlast.stream.tables.events import CONTRACT_EVENT, EVENTS, SYSTEM_EVENT, Event
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ids import EventId, Stage
from headerlast.stream.tables.table import PROVEN
from headerlast.stream.xdr.addresses import contract_id
from headerlast.stream.xdr.pack import u32

# Pieces are read a few at first, since one may fill a page, and then more at a time.
_FIRST_PIECES, _MOST_PIECES = 2, 16
# Nine of ten of pubnet's pieces have their table in this much, which is a third of them.
_HEAD_BYTES = 8000
_FEW_ROWS = 32
# Some rows of a table, and the id of the last.
_Part = tuple[Cells, tuple[int, int]]
_STORED_TYPES = {"system": SYSTEM_EVENT, "contract": CONTRACT_EVENT, "fee": CONTRACT_EVENT}
# One transaction may have events for many pages. So that each page need not read them all again, the rows of the last
# few such tables are kept. They are known by the start of their piece, which has the table's checksum.
_LARGE_BYTES, _LABEL_BYTES = 256 * 1024, 64
_large_tables: deque[tuple[object, list[_Part]]] = deque(maxlen=4)


class EventPage(Struct, frozen=True):
    """Rows of the table `events`. They are all that match up to the id `last`, after which the next page starts.

    If time was up before the page was full or the search at its end, `room` is the bytes of XDR that it had left.
    """

    cells: Cells
    last: EventId
    room: int = 0

    def events(self) -> Iterator[Event]:
        return EVENTS.rows(Event, self.cells)

    def columns(self, *names: str, as_text: bool = False) -> list[list[Any]]:
        """For those who write events out, and need no Python values. Values are XDR, or as text XDR-JSON."""
        return [self.cells.objects(EVENTS[name], as_text=as_text) for name in names]


def either(masks: Sequence[bytes | None], rows: int) -> bytes:
    """The mask of the rows that pass any of the masks that filters gave."""
    given = [mask for mask in masks if mask is not None]
    if len(given) < len(masks):
        return b"\1" * rows
    return given[0] if len(given) == 1 else functools.reduce(operator.or_, map(int.from_bytes, given)).to_bytes(rows)


def _piece_of(place: int) -> int:
    return piece_id(place >> LEDGER_SHIFT, place & POSITION_MASK)


class EventFinder(Finder[EventPage]):
    """A page of the events that any of the filters admits.

    It is full after `limit` events, or with the event that takes it past `room` bytes of XDR. The column `proven` takes
    a walk of the events' transactions, which costs more than all the rest.
    """

    def __init__(
        self,
        db: Database,
        state: State,
        filters: Sequence[RowFilter],
        limit: int,
        room: int = MIB,
        *,
        with_proven: bool = True,
    ) -> None:
        super().__init__(db, state)
        self._filters, self._limit, self._room, self._with_proven = filters, limit, room, with_proven
        self._cells, self._pieces = event_table.new_rows(self._network), _FIRST_PIECES
        # What narrows the search of the index also spares most of a table's events from becoming rows.
        keys = [_contract_keys(one, self._network) for one in filters]
        self._keys = None if None in keys else frozenset(key for some in keys for key in some or ())
        self._proven: dict[int, list[bytes]] = {}

    def page_after(self, after: EventId, stop: int) -> EventPage:
        """The events past an id and before the ledger `stop`."""
        check_held(self._state, after)
        return self.read(Between(after, EventId.end_of(stop - 1)))[0]

    def _search(self, ledgers: range) -> index.Search:
        return _any_of([_in_index(self._db, ledgers, one, self._network) for one in self._filters])

    def _resume_at(self, ids: Between) -> int:
        db, cursor, applying = self._db, ids.cursor, ids.cursor.stage is Stage.TRANSACTIONS
        if ids.newest_first:
            return index.place_of(cursor.ledger, cursor.position if applying else POSITION_MASK, cursor.stage)
        sql = "SELECT max(id) FROM pieces WHERE id BETWEEN ? AND ?"
        piece = int(db.value(sql, piece_id(cursor.ledger, 0), piece_id(cursor.ledger, cursor.position)) or 0)
        place = index.place_of(cursor.ledger, piece & POSITION_MASK, cursor.stage)
        if applying:
            return place
        # The position was guessed, and the piece's own count shows if that is safe.
        table = _table_of(db, place, db.starts("pieces", [piece], _HEAD_BYTES).get(piece, b""))
        safe = table and (table.refunds if cursor.stage else table.fees) <= cursor.number
        return place if safe else index.place_of(cursor.ledger, 0, cursor.stage)

    def _places_wanted(self) -> int:
        return self._pieces

    def _take(self, places: list[int], ids: Between) -> Iterator[EventId]:
        self._pieces, parts = min(2 * self._pieces, _MOST_PIECES), self._parts(sorted(places), ids)
        for rows, _ in reversed(list(parts)) if ids.newest_first else parts:
            mask = either([one.mask(EVENTS, rows) for one in self._filters], len(rows))
            self._room, reached = event_table.take(
                self._cells, rows, mask, ids.low, self._limit, self._room, ids.high, ids.newest_first
            )
            self.full = len(self._cells) >= self._limit or self._room <= 0
            yield EventId(*reached)

    def _page(self, left: Between) -> EventPage:
        cut_short = not self.full and left.ledgers(self._state.archived.stop)
        return EventPage(self._cells, left.cursor, self._room if cut_short else 0)

    def _parts(self, places: list[int], ids: Between) -> Iterator[_Part]:
        """The events at these places. Tables that give only a few rows share a part, since each part has its cost."""
        heads = self._db.starts("pieces", list(map(_piece_of, places)), _HEAD_BYTES)
        begun: list[_Part] = []
        for place in places:
            head = heads.get(_piece_of(place), b"")
            verified = self._state.archive.is_verified(place >> LEDGER_SHIFT)
            key = place, head[:_LABEL_BYTES], self._network, self._keys, self._with_proven, verified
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
                last = operator.itemgetter(1)
                yield from parts[bisect_right(parts, ids.low, key=last) : bisect_left(parts, ids.high, key=last) + 1]
        yield from begun

    def _rows_of(self, table: EventTable, place: int, begun: list[_Part]) -> list[_Part]:
        proven = self._proofs(place) if self._with_proven else None
        try:
            return event_table.rows_of(table, place, self._network, self._keys, proven, begun)
        except ValueError as error:
            raise damaged(place >> LEDGER_SHIFT, str(error)) from None

    def _proofs(self, place: int) -> bytes:
        """Whether each of those events is proven, as the builder finds from the piece's transactions."""
        if (piece := _piece_of(place)) not in self._proven:
            batch = next(lookup.batches_from(self._db, self._state, place >> LEDGER_SHIFT, place & POSITION_MASK))
            stages = [Builder(self._network, [PROVEN.field]) for _ in Stage]
            for stage, builder in enumerate(stages):
                builder.add(Job.EVENTS, stage, batch.columns, range(len(batch)))
            self._proven[piece] = [bytes(builder.objects(PROVEN)) for builder in stages]
        return self._proven[piece][place >> POSITION_BITS & 3]


def _table_of(db: Database, place: int, head: bytes) -> EventTable | None:
    if len(head) == _HEAD_BYTES < (size := head_size(head)):
        head = db.starts("pieces", [_piece_of(place)], size)[_piece_of(place)]
    return events_in(head, place >> LEDGER_SHIFT)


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
