"""The one pager for what the archive lists: events, transfers and transactions, in either order of their ids.

The index names places, which sort as ids do, and a `Finder` makes a page of the rows that lie there. What is left of a
query is the ids between two others, and each page moves one of those. So no reader has to keep a snapshot from one
page to the next, and ledgers that arrive meanwhile can't make it repeat or skip a row.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import Generic, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.archive import index, lookup
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.source import bound_of
from headerlast.stream.tables.ids import EVENT_ID, EventId
from headerlast.stream.times import format_time, parse_time

_Page = TypeVar("_Page")
# A ledger or a time. A start may also be the id that all rows must follow.
Limit = int | datetime | str | None
# A page ends after this long, since an open snapshot keeps SQLite from starting its log afresh.
PAGE_SECONDS = 0.5
# A search looks at the clock whenever it has some rows, and after this many ledgers in which the index names none.
_STEP_LEDGERS = 2500
# The index reads only forwards. Newest first, a step's places are listed and turned round, so it is kept to this many.
_STEP_PLACES = 512
_WAIT_SECONDS = 1


class GoneError(RefusedError):
    """A query needs a `ledger` that comes before the `oldest` that the store holds."""

    oldest = 0


def gone(ledger: int, held: range) -> GoneError:
    hint = f"It holds ledgers {held.start} to {held.stop - 1}." if held else "It is empty."
    error = GoneError(f"the archive does not hold ledger {ledger}", ledger=ledger, hint=hint)
    error.oldest = held.start
    return error


def check_held(state: State, after: EventId | None) -> None:
    """Refuse a query that would have to leave out some of the rows after this id."""
    if not state.archive.enabled:
        raise RefusedError(
            "the store keeps no archive, and so no events or history",
            hint="Run `headerlast ingest` with `archive=True`.",
        )
    if after and state.tip and after.next_ledger < state.archive.first:
        raise gone(after.next_ledger, state.archived)


class Between(Struct, frozen=True):
    """The ids above `low` and below `high`."""

    low: EventId
    high: EventId
    newest_first: bool = False

    @property
    def cursor(self) -> EventId:
        return self.high if self.newest_first else self.low

    def past(self, reached: EventId) -> Self:
        if self.newest_first:
            return replace(self, high=min(self.high, reached))
        return replace(self, low=max(self.low, reached))

    def ledgers(self, stop: int) -> range:
        return range(self.low.next_ledger, min(self.high.ledger + 1, stop))


class Finder(ABC, Generic[_Page]):
    """Makes one page, within one snapshot."""

    full = False

    def __init__(self, db: Database, state: State) -> None:
        self._db, self._state, self._network = db, state, str(state.network)

    @abstractmethod
    def _search(self, ledgers: range) -> index.Search:
        """The places where rows may lie."""

    def _resume_at(self, ids: Between) -> int:
        """A place that no row among these ids precedes in their order, so that paging does not reread a ledger."""
        return index.place_of(ids.cursor.ledger, ids.cursor.position, ids.cursor.stage)

    @abstractmethod
    def _places_wanted(self) -> int:
        """How many places to take next."""

    @abstractmethod
    def _take(self, places: list[int], ids: Between) -> Iterator[EventId]:
        """Add the rows of these places until the page is `full`. After each step, give the id that it has reached."""

    @abstractmethod
    def _page(self, left: Between) -> _Page: ...

    def read(self, ids: Between) -> tuple[_Page, Between]:
        """The page, and the ids that are left. It ends at the tip, when it is full, or when time is up."""
        deadline, left = time.monotonic() + PAGE_SECONDS, ids
        for reached in self._steps(ids):
            left = left.past(reached)
            if self.full or (left != ids and time.monotonic() > deadline):
                break
        return self._page(left), left

    def _steps(self, ids: Between) -> Iterator[EventId]:
        if ledgers := ids.ledgers(self._state.archived.stop):
            walk = self._backwards if ids.newest_first else self._forwards
            for places, searched in walk(ledgers, self._resume_at(ids) if ids.cursor.ledger in ledgers else 0):
                while some := list(islice(places, self._places_wanted())):
                    yield from self._take(some, ids)
                yield EventId.end_of(searched)

    def _forwards(self, ledgers: range, resume_at: int) -> Iterator[tuple[Iterator[int], int]]:
        for first in ledgers[::_STEP_LEDGERS]:
            step = range(first, min(first + _STEP_LEDGERS, ledgers.stop))
            yield index.places(self._search(step), resume_at), step[-1]

    def _backwards(self, ledgers: range, resume_at: int) -> Iterator[tuple[Iterator[int], int]]:
        length = 1
        while step := ledgers[-length:]:
            found = list(islice(index.places(self._search(step)), _STEP_PLACES if len(step) > 1 else None))
            if len(found) == _STEP_PLACES and len(step) > 1:
                length = max(len(step) // 4, 1)
                continue
            yield (place for place in reversed(found) if place <= (resume_at or place)), step.start - 1
            ledgers = ledgers[: -len(step)]
            length = min(4 * length, _STEP_LEDGERS) if len(found) < _STEP_PLACES // 8 else length


class Extent(Struct, frozen=True):
    """What a user asked for. Its times become ledgers anew for each page, since they may lie in the future."""

    newest_first: bool
    low: EventId | None
    high: EventId | None
    since: int | None
    until: int | None
    stop: int

    @classmethod
    def of(cls, start: Limit, end: Limit, after: str | None, newest_first: bool) -> Self:
        start, end = _limit_of(start), _limit_of(end)
        low = EventId.end_of(start - 1) if isinstance(start, int) else None
        if isinstance(start, str) and EVENT_ID.fullmatch(start):
            low = EventId.parse(start)
        since = None if start is None or isinstance(start, int) or low else parse_time(start)
        until = None if end is None or isinstance(end, int) else parse_time(end)
        if (isinstance(start, int) and isinstance(end, int) and end < start) or (since and until and until < since):
            raise UsageError("the end is before the start")
        whole = cls(newest_first, low, None, since, until, end + 1 if isinstance(end, int) else lookup.NO_LEDGER)
        return whole if after is None else whole.past(EventId.parse(str(after).strip()))

    def past(self, cursor: EventId) -> Self:
        return replace(self, high=cursor) if self.newest_first else replace(self, low=max(cursor, self.low or cursor))

    def ids(self, db: Database, state: State) -> Between:
        """It refuses a start or a cursor from which some rows would be left out."""
        check_held(state, self.low)
        held, stop = state.archived, self.stop
        low = self.low or EventId.end_of(held.start - 1)
        if self.since is not None and held:
            oldest = lookup.stored_ledger(db, state, held.start)
            if self.since < oldest.close_time and not self.low:
                raise RefusedError(
                    f"the archive does not go back to {format_time(self.since)}",
                    hint=f"It starts with ledger {held.start}, which closed at {format_time(oldest.close_time)}.",
                )
            low = max(low, EventId.end_of((lookup.first_archived_since(db, state, self.since) or held.stop) - 1))
        if self.until is not None:
            stop = min(stop, lookup.first_archived_since(db, state, self.until) or stop)
        if self.high and self.high.ledger >= held.stop:
            raise RefusedError(f"the store has not reached ledger {self.high.ledger}, which the cursor is from")
        high = EventId.end_of((min(stop, held.stop) if self.newest_first else stop) - 1)
        return Between(low, min(high, self.high or high), self.newest_first)


def pages(
    readers: Readers, finder: Callable[[Database, State], Finder[_Page]], extent: Extent, *, follow: bool = False
) -> Iterator[_Page]:
    """The extent is checked at once. Each page is read when it is asked for, in a snapshot that has ended before the
    page is handed over. So a reader that takes its time never holds up the store's writer.
    """

    def each(extent: Extent) -> Iterator[_Page]:
        while True:
            with readers.snapshot() as (db, state):
                page, left = finder(db, state).read(extent.ids(db, state))
            extent = extent.past(left.cursor) if state.tip else extent
            yield page
            if not left.ledgers(lookup.NO_LEDGER if follow else state.archived.stop):
                return
            if not left.ledgers(state.archived.stop):
                readers.wait_for_tip(state.tip.sequence if state.tip else 0, _WAIT_SECONDS)

    if follow and extent.newest_first:
        raise UsageError("choose one of `follow=True` and `newest_first=True`")
    readers.migrate(extent.ids)
    with readers.snapshot() as (db, state):
        extent.ids(db, state)
    if not follow:
        extent = replace(extent, stop=min(extent.stop, state.archived.stop))
    elif state.tip and extent.low is None and extent.since is None:
        extent = extent.past(EventId.end_of(state.tip.sequence))
    return each(extent)


def _limit_of(given: Limit) -> Limit:
    """Digits in a text are refused, since a ledger's number would be taken for a time in Unix seconds."""
    return given.strip() if isinstance(given, str) and not given.strip().isdigit() else bound_of(given)
