"""`getEvents`, and the form that it and the stream of events give an event."""

import base64
import functools
import time
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from headerlast.consumers.api.rpc.call import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    PAGE_BYTES,
    Backend,
    Json,
    PageParams,
    RpcError,
    Uint32,
)
from headerlast.consumers.archive.events import EventFinder, EventPage
from headerlast.stream.errors import DataError, UsageError
from headerlast.stream.tables.filters import RowFilter, Topics
from headerlast.stream.tables.ids import LAST_OPERATION, LAST_TRANSACTION, EventId
from headerlast.stream.times import format_time
from headerlast.stream.xdr.addresses import contract_id, contract_text
from headerlast.stream.xdr.scval import VALUE

DEFAULT_EVENTS, MAX_EVENTS = 100, 10_000
MAX_SCANNED_LEDGERS = 10_000
# A search ends after this long. It takes a new snapshot whenever a page's time is up.
SEARCH_SECONDS = 5
_MAX_SEGMENTS = 4
# For Stellar RPC, a fee's event is a contract's.
_TYPES = {"system": ("system",), "contract": ("contract", "fee")}
_AT_MOST_FIVE = Meta(max_length=5)

_time_text = functools.lru_cache(256)(format_time)


class _Filter(Struct, forbid_unknown_fields=True, rename="camel"):
    type: str | None = None
    contract_ids: Annotated[list[str], _AT_MOST_FIVE] | None = None
    topics: Annotated[list[Annotated[list[str], Meta(min_length=1)]], _AT_MOST_FIVE] | None = None

    def parse(self) -> RowFilter:
        names = set(self.type.split(",")) if self.type else set()
        if not names <= _TYPES.keys():
            raise UsageError("a filter's type must be either 'system' or 'contract'")
        return RowFilter(
            names=frozenset(own for name in names for own in _TYPES[name]) or None,
            contracts=frozenset(contract_text(contract_id(text)) for text in self.contract_ids or ()) or None,
            topics=tuple(map(_topics, self.topics or ())),
        )


class EventsParams(PageParams):
    end_ledger: Uint32 | None = None
    filters: Annotated[list[_Filter], _AT_MOST_FIVE] | None = None


def _topics(segments: list[str]) -> Topics:
    more = segments[-1] == "**"
    fixed = segments[:-1] if more else segments
    if len(fixed) > _MAX_SEGMENTS:
        raise UsageError(f"a topic cannot have more than {_MAX_SEGMENTS} segments")
    return Topics(tuple(() if text == "*" else (_value(text),) for text in fixed), more)


def _value(text: str) -> bytes:
    try:
        xdr = base64.b64decode(text, validate=True)
        VALUE.walk(xdr)
    except (ValueError, DataError):
        raise UsageError(f"the topic segment {text[:80]!r} is not an SCVal in base64, '*', or a last '**'") from None
    return xdr


class EventReply(Struct, gc=False, rename="camel", omit_defaults=True):
    """`proven` is our own, and is left out of `getEvents`."""

    type: str
    ledger: int
    ledger_closed_at: str
    contract_id: str
    id: str
    operation_index: int
    transaction_index: int
    tx_hash: str
    in_successful_contract_call: bool
    topic: Sequence[bytes] | Raw
    value: bytes | Raw
    proven: bool | None = None


class _JsonEventReply(EventReply, rename="camel"):
    topic: Sequence[bytes] | Raw = field(name="topicJson")
    value: bytes | Raw = field(name="valueJson")


def event_replies(page: EventPage, *, json: bool) -> list[EventReply]:
    """A page's events as Stellar RPC gives them. Bytes become base64 as the reply is encoded."""
    topics: Sequence[object]
    if json:
        topics, values = ([Raw(text) for text in one] for one in page.columns("topics", "data", as_text=True))
    else:
        lists, values = page.columns("topics", "data")
        topics = list(map(VALUE.items, lists))
    kinds, ledgers, times, contracts, ids, hashes, successes, proven = page.columns(
        "type", "ledger", "close_time", "contract", "id", "tx_hash", "successful", "proven", as_text=True
    )
    toids = [int(text.partition("-")[0]) for text in ids]
    fields = (
        ["system" if kind == "system" else "contract" for kind in kinds],
        ledgers,
        map(_time_text, times),
        [contract or "" for contract in contracts],
        ids,
        [toid & LAST_OPERATION for toid in toids],
        [toid >> 12 & LAST_TRANSACTION for toid in toids],
    )
    return list(map(_JsonEventReply if json else EventReply, *fields, hashes, successes, topics, values, proven))


def get_events(backend: Backend, params: EventsParams) -> Json:
    if params.cursor:
        if params.start_ledger or params.end_ledger:
            raise UsageError("ledger ranges and cursor cannot both be set")
        after = EventId.parse(params.cursor)
    elif params.start_ledger:
        after = EventId.end_of(params.start_ledger - 1)
    else:
        raise UsageError("startLedger must be positive")
    limit = params.limit(DEFAULT_EVENTS, MAX_EVENTS, INVALID_PARAMS)
    filters = [one.parse() for one in params.filters or [_Filter()]]
    found: list[EventReply] = []
    ends: Json = {}
    room, deadline, end = PAGE_BYTES, time.monotonic() + SEARCH_SECONDS, 0
    while True:
        with backend.call() as call:
            held, start = call.archived(), params.start_ledger or after.ledger
            if after.next_ledger < held.start or start >= held.stop:
                message = f"startLedger must be within the ledger range: {held.start} - {held[-1]}"
                raise RpcError(INVALID_REQUEST, message)
            end = end or min(start + MAX_SCANNED_LEDGERS, held.stop, params.end_ledger or held.stop)
            ends = ends or call.ends(str)
            finder = EventFinder(call.db, call.state, filters, limit - len(found), room, with_proven=False)
            page = finder.page_after(after, end)
        found += event_replies(page, json=params.form().json)
        after, room = page.last, page.room
        if not room or time.monotonic() > deadline:
            return {"events": found, "cursor": str(after), **ends}
