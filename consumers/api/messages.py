"""What the streams send, and how it is read from the store. Nothing here awaits.

Both streams keep their place as an event id. That of a ledger is the id that follows all its events.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from headerlast.consumers.api.rpc.call import Form
from headerlast.consumers.api.rpc.events import MAX_SCANNED_LEDGERS, Search, event_json
from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.events import ArchivedEvent, EventFilter, EventId, find_events
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.errors import RefusedError

# A page ends with the message that takes it past this.
PAGE_BYTES = 128 * 1024
# With more filters than this, reading all of a ledger's events costs less than asking the index about each.
_MAX_INDEXED_FILTERS = 8


class Wanted(Struct, frozen=True):
    """What a stream is of: the events that match a filter, or ledgers if there is none."""

    filter: EventFilter | None
    json: bool

    def id_text(self, place: EventId) -> bytes:
        return str(place if self.filter else place.ledger).encode()


class Message(NamedTuple):
    id: EventId
    text: bytes


class Page(Struct, frozen=True):
    """Some messages, and the place up to which they are all that there is."""

    text: bytes
    cursor: EventId


class GoneError(Exception):
    """Arguments: the ledger that a stream needs next, and the oldest that the store has."""

    def explanation(self) -> dict[str, Any]:
        needed, oldest = self.args
        message = f"ledger {needed} is no longer held: the oldest ledger in this store is {oldest}"
        return {"error": message, "ledger": needed, "oldestLedger": oldest}


def _message(place: EventId, id_text: str, content: object) -> Message:
    return Message(place, b"id: %b\ndata: %b\n\n" % (id_text.encode(), msgspec.json.encode(content)))


def _event_message(event: ArchivedEvent, form: Form) -> Message:
    content = event_json(event, form)
    return _message(event.id, content.id, content)


def _ledger_message(db: Database, state: State, wanted: Wanted, sequence: int) -> Message:
    opened, close = lookup.stored_ledger(db, state, sequence).open_and_close()
    header, form = close.header, Form(json=wanted.json)
    content = {
        "sequence": sequence,
        "hash": header.hash.hex(),
        "closeTime": str(header.close_time),
        "protocolVersion": header.version,
        "transactionCount": opened.tx_count,
        f"header{form.suffix}": form.write("LedgerHeader", header.xdr),
    }
    return _message(EventId.end_of(sequence), str(sequence), content)


def held_ledgers(db: Database, state: State, wanted: Wanted, after: EventId | None) -> range:
    """The ledgers that a stream can be read from. It is refused if it would have to leave some out."""
    if wanted.filter and not state.archive.enabled:
        raise RefusedError("the store keeps no archive, and so no events", hint="/stream/ledgers needs no archive.")
    held = state.archived
    if state.tip and not wanted.filter:
        held = range(db.value("SELECT min(sequence) FROM ledgers") or state.tip.sequence, state.tip.sequence + 1)
    if after and after.next_ledger < held.start:
        raise GoneError(after.next_ledger, held.start)
    return held


def page_of(messages: Iterable[Message]) -> Page | None:
    """The first of these messages, or None if there are none."""
    texts, size = [], 0
    for message in messages:
        texts.append(message.text)
        if (size := size + len(message.text)) >= PAGE_BYTES:
            break
    return Page(b"".join(texts), message.id) if texts else None


def read_page(db: Database, state: State, wanted: Wanted, after: EventId | None) -> Page | None:
    """What follows a place, or the start of the store. None if nothing has been committed past it."""
    held = held_ledgers(db, state, wanted, after)
    after = after or EventId.end_of(held.start - 1)
    if not (ledgers := range(after.next_ledger, held.stop)[:MAX_SCANNED_LEDGERS]):
        return None
    if not wanted.filter:
        return page_of(_ledger_message(db, state, wanted, sequence) for sequence in ledgers)
    search = Search(db, state, [wanted.filter], after, ledgers.stop)
    page = page_of(map(_event_message, search, repeat(Form(json=wanted.json))))
    return Page(page.text if page else b"", search.cursor)


def read_ledger(db: Database, state: State, streams: Collection[Wanted], sequence: int) -> dict[Wanted, list[Message]]:
    """One ledger's messages for several streams. Each event is read once, and written once in each form."""
    found = {wanted: [_ledger_message(db, state, wanted, sequence)] for wanted in streams if not wanted.filter}
    filters = {wanted: wanted.filter for wanted in streams if wanted.filter}
    if not filters or sequence not in state.archived:
        return found
    asked = list(filters.values()) if len(filters) <= _MAX_INDEXED_FILTERS else []
    events = list(find_events(db, state, asked, EventId.end_of(sequence - 1), sequence + 1))
    having: defaultdict[bytes | None, list[int]] = defaultdict(list)
    if len(filters) > 1:
        for number, event in enumerate(events):
            for value in (event.contract, *event.topics):
                having[value].append(number)
    chosen = {
        wanted: _matching(events, one, having) if having else range(len(events)) for wanted, one in filters.items()
    }
    for json in (False, True):
        form, own = Form(json=json), {wanted: numbers for wanted, numbers in chosen.items() if wanted.json == json}
        written = {number: _event_message(events[number], form) for number in set().union(*own.values())}
        found |= {wanted: [written[number] for number in numbers] for wanted, numbers in own.items()}
    return found


def _matching(events: Sequence[ArchivedEvent], one: EventFilter, having: dict[bytes | None, list[int]]) -> list[int]:
    """Only the events with the filter's rarest contracts or topic are tried. A stream has one pattern at most."""
    needs = [values for values in (one.contracts, *(one.topics[0].segments if one.topics else ())) if values]
    choices = [[having.get(value, []) for value in values] for values in needs]
    fewest = min(choices, key=lambda lists: sum(map(len, lists)), default=[range(len(events))])
    return [number for number in sorted(set(chain.from_iterable(fewest))) if one.matches(events[number])]
