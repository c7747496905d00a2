"""The archive's queries, as `Store` and the command line ask them."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.events import EventId, EventPage, check_held, read_page
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Queries, Readers
from headerlast.consumers.db.state import State
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.source import bound_of
from headerlast.stream.tables.events import EVENTS, Event
from headerlast.stream.tables.filters import Filter, RowFilter
from headerlast.stream.tables.ids import parse_event_id
from headerlast.stream.tables.transactions import Transaction
from headerlast.stream.times import format_time, parse_time

# A ledger or a time. A start may also be the id of the event to go on after.
Limit = int | datetime | str | None
_PAGE_EVENTS = 500
_WAIT_SECONDS = 1


def parse_hash(tx_hash: str | bytes) -> bytes:
    text = tx_hash.hex() if isinstance(tx_hash, bytes) else tx_hash.strip().lower().removeprefix("0x")
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise UsageError(f"{text[:80]!r} is not a transaction hash: one has 64 hex digits")
    return bytes.fromhex(text)


class ArchiveQueries(Queries):
    def transaction(self, tx_hash: str | bytes) -> Transaction | None:
        """The archived transaction with this hash, or with this inner hash."""
        wanted = parse_hash(tx_hash)
        with self._readers.snapshot() as (db, state):
            return next(iter(lookup.find_transaction(db, state, wanted) or ()), None)

    def events(
        self,
        contract: Filter = None,
        topics: Sequence[Any] = (),
        *,
        types: Filter = None,
        start: Limit = None,
        end: Limit = None,
        follow: bool = False,
    ) -> Iterator[Event]:
        """The archived events of one contract, several or all, in the order of their ids.

        `topics` are the leading topics to match, where None matches any. `types` narrows them to some of `contract`,
        `system` and `fee`. `start` is the first ledger, a time, or the id of the event to go on after. `end` is the
        last ledger, or the time to stop before. With `follow` the iterator waits for new ledgers, and by default it
        starts with the next one. A start that the archive does not hold raises `RefusedError`.
        """
        wanted = RowFilter.of(EVENTS, types, contracts=contract, topics=topics)
        pages = event_pages(self._readers, wanted, start, end, follow=follow)
        return (event for page in pages for event in page.events())

    def ledger_xdr(self, sequence: int) -> bytes | None:
        """An archived ledger as a `LedgerCloseMeta`: the original bytes, if it came as one."""
        with self._readers.snapshot() as (db, state):
            if sequence not in state.archived:
                return None
            return to_lcm(lookup.ledger_records(db, state, sequence), str(state.network))


def event_pages(readers: Readers, wanted: RowFilter, start: Limit, end: Limit, *, follow: bool) -> Iterator[EventPage]:
    """The start is looked up at once, and each page when it is asked for, in a snapshot that has ended before the page
    is handed over. So a reader that takes its time never holds up the store's writer.
    """
    start, end = _limit_of(start), _limit_of(end)
    since = None if start is None or isinstance(start, int) or parse_event_id(str(start)) else parse_time(start)
    until = None if end is None or isinstance(end, int) else parse_time(end)
    if (isinstance(start, int) and isinstance(end, int) and end < start) or (since and until and until < since):
        raise UsageError("the end is before the start")

    def pages(after: EventId | None, stop: int, since: int | None) -> Iterator[EventPage]:
        while (after.next_ledger if after else 0) < stop:
            page = None
            with readers.snapshot() as (db, state):
                if state.tip:
                    after = after or EventId.end_of(state.archived.start - 1)
                    if since is not None:  # no ledger has been seen yet that closed so late
                        check_held(state, after)
                        first = lookup.first_archived_since(db, state, since)
                        after, since = EventId.end_of((first or state.archived.stop) - 1), None if first else since
                    if until is not None:
                        stop = min(stop, lookup.first_archived_since(db, state, until) or stop)
                    if after.next_ledger < min(stop, state.tip.sequence + 1):
                        page = read_page(db, state, [wanted], after, stop, _PAGE_EVENTS)
            if page:
                after = page.last
                yield page
            elif not follow:
                return
            elif (after.next_ledger if after else 0) < stop:
                readers.wait_for_tip(state.tip.sequence if state.tip else 0, _WAIT_SECONDS)

    with readers.snapshot() as (db, state):
        check_held(state, None)
        after = _after(db, state, start, since, follow=follow)
        check_held(state, after)
    stop = end + 1 if isinstance(end, int) else lookup.NO_LEDGER
    return pages(after, stop if follow else min(stop, state.archived.stop), since)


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
