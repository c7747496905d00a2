"""`getEvents`, and the pages of events that it and the stream of events are made of."""

import base64
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from headerlast.consumers.api.rpc.call import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    PAGE_BYTES,
    SEARCH_SECONDS,
    Call,
    Form,
    Json,
    PageParams,
    RpcError,
    Uint32,
)
from headerlast.consumers.archive.events import ArchivedEvent, EventFilter, EventId, Pattern, find_events
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.errors import DataError, UsageError
from headerlast.stream.tables.events import CONTRACT_EVENT, SYSTEM_EVENT
from headerlast.stream.tables.ids import LAST_OPERATION, LAST_TRANSACTION, event_id
from headerlast.stream.times import format_time
from headerlast.stream.xdr.addresses import contract_id, contract_text
from headerlast.stream.xdr.scval import VALUE

DEFAULT_EVENTS, MAX_EVENTS = 100, 10_000
MAX_SCANNED_LEDGERS = 10_000
_MAX_SEGMENTS = 4
# A search looks at the clock after this many ledgers.
_INDEXED_STEP = 2500
_TYPES = {"system": SYSTEM_EVENT, "contract": CONTRACT_EVENT}
_TYPE_NAMES = {number: name for name, number in _TYPES.items()}
_AT_MOST_FIVE = Meta(max_length=5)

_time_text = functools.lru_cache(256)(format_time)


class _Filter(Struct, forbid_unknown_fields=True, rename="camel"):
    type: str | None = None
    contract_ids: Annotated[list[str], _AT_MOST_FIVE] | None = None
    topics: Annotated[list[Annotated[list[str], Meta(min_length=1)]], _AT_MOST_FIVE] | None = None

    def parse(self) -> EventFilter:
        names = set(self.type.split(",")) if self.type else set()
        if not names <= _TYPES.keys():
            raise UsageError("a filter's type must be either 'system' or 'contract'")
        return EventFilter(
            tuple(_TYPES[name] for name in names),
            tuple(map(contract_id, self.contract_ids or ())),
            tuple(map(_pattern, self.topics or ())),
        )


class EventsParams(PageParams):
    end_ledger: Uint32 | None = None
    filters: Annotated[list[_Filter], _AT_MOST_FIVE] | None = None


def _pattern(segments: list[str]) -> Pattern:
    more = segments[-1] == "**"
    fixed = segments[:-1] if more else segments
    if len(fixed) > _MAX_SEGMENTS:
        raise UsageError(f"a topic cannot have more than {_MAX_SEGMENTS} segments")
    return Pattern(tuple(() if text == "*" else (_value(text),) for text in fixed), more)


def _value(text: str) -> bytes:
    try:
        xdr = base64.b64decode(text, validate=True)
        VALUE.walk(xdr)
    except (ValueError, DataError):
        raise UsageError(f"the topic segment {text[:80]!r} is not an SCVal in base64, '*', or a last '**'") from None
    return xdr


class EventReply(Struct, gc=False, rename="camel"):
    type: str
    ledger: int
    ledger_closed_at: str
    contract_id: str
    id: str
    operation_index: int
    transaction_index: int
    tx_hash: str
    in_successful_contract_call: bool
    topic: Sequence[bytes | Raw]
    value: bytes | Raw


class _JsonEventReply(EventReply, rename="camel"):
    topic: Sequence[bytes | Raw] = field(name="topicJson")
    value: bytes | Raw = field(name="valueJson")


def event_json(event: ArchivedEvent, form: Form) -> EventReply:
    """An event as Stellar RPC gives it. This is most of the cost of a page, so base64 takes no call for each value."""
    topics: Sequence[bytes | Raw]
    if form.json:
        topics, value = [form.write("SCVal", topic) for topic in event.topics], form.write("SCVal", event.value)
    else:
        topics, value = event.topics, event.value
        form.size += len(event.xdr)
    toid, number = event.id
    return (_JsonEventReply if form.json else EventReply)(
        _TYPE_NAMES[event.type],
        event.ledger,
        _time_text(event.close_time),
        contract_text(event.contract) if event.contract else "",
        event_id(toid, number),
        toid & LAST_OPERATION,
        toid >> 12 & LAST_TRANSACTION,
        event.tx_hash.hex(),
        event.successful,
        topics,
        value,
    )


class Search:
    """The events past an id and before the ledger `end`, until time is up. `cursor` is how far it has come."""

    def __init__(self, db: Database, state: State, filters: Sequence[EventFilter], after: EventId, end: int) -> None:
        self._db, self._state, self._filters, self._end = db, state, filters, end
        self.cursor = after

    def __iter__(self) -> Iterator[ArchivedEvent]:
        deadline = time.monotonic() + SEARCH_SECONDS
        while left := range(self.cursor.next_ledger, self._end):
            step = left[:_INDEXED_STEP]
            for event in find_events(self._db, self._state, self._filters, self.cursor, step.stop):
                self.cursor = event.id
                yield event
            self.cursor = EventId.end_of(step[-1])
            if time.monotonic() > deadline:
                return


def get_events(call: Call, params: EventsParams) -> Json:
    if params.cursor:
        if params.start_ledger or params.end_ledger:
            raise UsageError("ledger ranges and cursor cannot both be set")
        after = EventId.parse(params.cursor)
    elif params.start_ledger:
        after = EventId.end_of(params.start_ledger - 1)
    else:
        raise UsageError("startLedger must be positive")
    limit, form = params.limit(DEFAULT_EVENTS, MAX_EVENTS, INVALID_PARAMS), params.form()
    filters = [one.parse() for one in params.filters or ()]
    held, start = call.archived(), params.start_ledger or after.ledger
    if after.next_ledger < held.start or start >= held.stop:
        raise RpcError(INVALID_REQUEST, f"startLedger must be within the ledger range: {held.start} - {held[-1]}")
    end = min(start + MAX_SCANNED_LEDGERS, held.stop, params.end_ledger or held.stop)
    search, found = Search(call.db, call.state, filters, after, end), []
    for event in search:
        found.append(event_json(event, form))
        if len(found) == limit or form.size >= PAGE_BYTES:
            break
    return {"events": found, "cursor": str(search.cursor), **call.ends(str)}
