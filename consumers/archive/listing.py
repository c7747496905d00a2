"""Lists events for people and programs that may take their time, and waits for new ones if they ask.

Each page is read in a snapshot of its own, which has ended before the page is handed over. The next one goes on after
the last id, so nothing is missed or repeated, and a slow reader never holds up the store's writer.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.events import ArchivedEvent, EventFilter, EventId, find_events
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.source import bound_of
from headerlast.stream.tables.ids import parse_event_id
from headerlast.stream.times import format_time, parse_time

# A ledger or a time. A start may also be the id of the event to go on after.
Limit = int | datetime | str | None

_PAGE_EVENTS = 500
_WAIT_SECONDS = 1


def list_events(
    readers: Readers, filters: Sequence[EventFilter], start: Limit, end: Limit, *, follow: bool
) -> Iterator[ArchivedEvent]:
    """The start is looked up at once, and the events when they are asked for."""
    start, end = _limit_of(start), _limit_of(end)
    since = None if start is None or isinstance(start, int) or parse_event_id(str(start)) else parse_time(start)
    until = None if end is None or isinstance(end, int) else parse_time(end)
    if (isinstance(start, int) and isinstance(end, int) and end < start) or (since and until and until < since):
        raise UsageError("the end is before the start")
    with readers.snapshot() as (db, state):
        if not state.archive.enabled:
            raise RefusedError(
                "the store's archive is off, so it holds no events", hint="Run `headerlast ingest` with `archive=True`."
            )
        after = _after(db, state, start, since, follow=follow)
        if after:
            _check_held(state, after)
        stop = end + 1 if isinstance(end, int) else lookup.NO_LEDGER
        stop = stop if follow else min(stop, state.archived.stop)
    pages = _pages(readers, filters, after, stop, until, follow=follow)
    return (event for page in pages for event in page if since is None or event.close_time >= since)


def _limit_of(given: Limit) -> Limit:
    """Digits in a text are refused, since a ledger's number would be taken for a time in Unix seconds."""
    return given.strip() if isinstance(given, str) and not given.strip().isdigit() else bound_of(given)


def _after(db: Database, state: State, start: Limit, since: int | None, *, follow: bool) -> EventId | None:
    """None stands for the oldest ledger that the archive holds when the first page is read."""
    if isinstance(start, int):
        return EventId.end_of(start - 1)
    if start is None:
        return EventId.end_of(state.tip.sequence) if follow and state.tip else None
    if since is None:
        return EventId.parse(str(start))
    if not state.archived:
        return None
    oldest = lookup.stored_ledger(db, state, state.archived.start)
    if since < oldest.close_time:
        raise RefusedError(
            f"the archive does not go back to {format_time(since)}",
            hint=f"It starts with ledger {oldest.sequence}, which closed at {format_time(oldest.close_time)}.",
        )
    return EventId.end_of((lookup.first_archived_since(db, state, since) or state.archived.stop) - 1)


def _pages(
    readers: Readers,
    filters: Sequence[EventFilter],
    after: EventId | None,
    stop: int,
    until: int | None,
    *,
    follow: bool,
) -> Iterator[list[ArchivedEvent]]:
    while True:
        page: list[ArchivedEvent] = []
        with readers.snapshot() as (db, state):
            if state.tip:
                after = after or EventId.end_of(state.archived.start - 1)
                if until is not None:
                    stop = min(stop, lookup.first_archived_since(db, state, until) or stop)
                if after.next_ledger < stop:
                    _check_held(state, after)
                end = min(stop, state.archived.stop)
                page = list(islice(find_events(db, state, filters, after, end), _PAGE_EVENTS))
                after = page[-1].id if len(page) == _PAGE_EVENTS else max(after, EventId.end_of(end - 1))
        yield page
        if (after.next_ledger if after else 0) >= stop:
            return
        if follow and not (after and after.next_ledger in state.archived):
            readers.wait_for_tip(state.tip.sequence if state.tip else 0, _WAIT_SECONDS)


def _check_held(state: State, after: EventId) -> None:
    if state.tip and after.next_ledger < state.archive.first:
        held = state.archived
        raise RefusedError(
            f"the archive does not hold ledger {after.next_ledger}",
            ledger=after.next_ledger,
            hint=f"It holds ledgers {held.start} to {held.stop - 1}." if held else "It is empty or off.",
        )
