"""`GET /stream/events` and `GET /stream/ledgers`: server-sent events.

A stream is the id of the last thing that it sent, where that of a ledger is the id that follows all its events. It
takes what follows, and writes that with no snapshot open before it takes more. A client that comes back with that id
goes on just the same.

The feed reads each new ledger once for all streams. It keeps the messages of the last few, and nothing for any one
client. A stream that is further back, or that came later, reads the store by itself. So no client can make the feed
wait or grow.
"""

import asyncio
import contextlib
import logging
import re
import socket
import sys
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Struct

from headerlast.consumers.api.connections import WRITE_BYTES, Connections
from headerlast.consumers.api.parameters import ParameterError, QueryParams, check_names, named
from headerlast.consumers.api.pools import Pool, Pools, ServedStore
from headerlast.consumers.api.rpc.call import Form
from headerlast.consumers.api.rpc.events import event_replies
from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.events import EventFinder, EventPage, either
from headerlast.consumers.archive.paging import GoneError, check_held, gone
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.errors import DataError, RefusedError, UnavailableError, UsageError
from headerlast.stream.tables.events import EVENTS
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ids import EventId

_log = logging.getLogger("headerlast")
# A stream writes this many messages at a time. From the store, it takes no more XDR than a write's worth.
PAGE_MESSAGES, _PAGE_BYTES = 250, 128 * 1024
_RECENT_LEDGERS = 8
# With more filters than this, reading all of a ledger's events costs less than asking the index about each.
_MAX_INDEXED_FILTERS = 8
# A wait for a commit is this short so that the server can stop.
_WAIT_SECONDS = 0.25
RETRY_SECONDS = 1
KEEP_ALIVE_SECONDS = 10
_MOST_VALUES = {"contract": 100, "topic": 8}
_COMMON = ("start", "cursor", "xdrFormat")
# The last of these keeps nginx from holding messages back.
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class Channel(Struct, frozen=True):
    """What a stream carries: the events that a filter admits, or ledgers if there is none, as XDR-JSON or base64."""

    filter: RowFilter | None
    json: bool

    def id_text(self, last: EventId) -> str:
        return str(last if self.filter else last.ledger)


class Chunk(NamedTuple):
    """Messages to write, which are all that there is up to the id `last`."""

    last: EventId
    text: bytes


def _text(message_id: str, content: object) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (message_id.encode(), msgspec.json.encode(content))


def _ledger_message(db: Database, state: State, channel: Channel, sequence: int) -> tuple[str, bytes]:
    opened, close = lookup.stored_ledger(db, state, sequence).open_and_close()
    header, form = close.header, Form(json=channel.json)
    content = {
        "sequence": sequence,
        "hash": header.hash.hex(),
        "closeTime": str(header.close_time),
        "protocolVersion": header.version,
        "transactionCount": opened.tx_count,
        f"header{form.suffix}": form.write("LedgerHeader", header.xdr),
    }
    return str(EventId.end_of(sequence)), _text(str(sequence), content)


def held_ledgers(db: Database, state: State, channel: Channel, after: EventId | None) -> range:
    """The ledgers that a stream can be read from. It is refused if it would have to leave some out."""
    if channel.filter:
        check_held(state, after)
    if channel.filter or not state.tip:
        return state.archived
    held = range(db.value("SELECT min(sequence) FROM ledgers") or state.tip.sequence, state.tip.sequence + 1)
    if after and after.next_ledger < held.start:
        raise gone(after.next_ledger, held)
    return held


def read_stored(db: Database, state: State, channel: Channel, after: EventId | None) -> Chunk | None:
    """What follows an id, or the start of the store. None if nothing has been committed past it."""
    held = held_ledgers(db, state, channel, after)
    after = after or EventId.end_of(held.start - 1)
    if not (ledgers := range(after.next_ledger, held.stop)):
        return None
    if channel.filter:
        page = EventFinder(db, state, [channel.filter], PAGE_MESSAGES, _PAGE_BYTES).page_after(after, held.stop)
        return Chunk(page.last, b"".join(_text(one.id, one) for one in event_replies(page, json=channel.json)))
    ledgers = ledgers[:PAGE_MESSAGES]
    return Chunk(EventId.end_of(ledgers[-1]), b"".join(_ledger_message(db, state, channel, n)[1] for n in ledgers))


# For each channel, the id and the text of each of a ledger's messages.
_Messages = dict[Channel, list[tuple[str, bytes]]]


def _read_ledger(db: Database, state: State, channels: Collection[Channel], sequence: int) -> _Messages:
    """One ledger's messages for several channels. Each event is read once, and written once in each form."""
    found = {one: [] if one.filter else [_ledger_message(db, state, one, sequence)] for one in channels}
    filters = {channel: channel.filter for channel in channels if channel.filter}
    if not filters or sequence not in state.archived:
        return {channel: messages for channel, messages in found.items() if messages}
    asked = list(filters.values()) if len(filters) <= _MAX_INDEXED_FILTERS else [RowFilter()]
    after = EventId.end_of(sequence - 1)
    while after.next_ledger == sequence:
        page = EventFinder(db, state, asked, sys.maxsize, sys.maxsize).page_after(after, sequence + 1)
        after, rows = page.last, range(len(page.cells))
        for json in {channel.json for channel in filters}:
            masks = {channel: one.mask(EVENTS, page.cells) for channel, one in filters.items() if channel.json == json}
            needed = either(list(masks.values()), len(rows))
            replies = event_replies(EventPage(page.cells.where(needed), after), json=json)
            written = dict(zip(compress(rows, needed), [(one.id, _text(one.id, one)) for one in replies]))
            for channel, mask in masks.items():
                found[channel] += [written[row] for row in compress(rows, mask or needed)]
    return found


class Feed:
    """`tip` is the last committed ledger that it has seen, or 0. `changed` is set, and replaced, when that moves."""

    def __init__(self, store: ServedStore) -> None:
        self._store = store
        self._channels: Counter[Channel] = Counter()
        self._needed = asyncio.Event()
        self._recent: dict[int, _Messages] = {}
        self.tip = 0
        self.changed = asyncio.Event()

    @contextlib.contextmanager
    def subscribed(self, channel: Channel) -> Iterator[None]:
        self._channels[channel] += 1
        self._needed.set()
        try:
            yield
        finally:
            self._channels -= Counter([channel])

    def recent(self, channel: Channel, after: EventId) -> Chunk | None:
        """What follows an id, if it is at hand."""
        if (messages := self._recent.get(after.next_ledger, {}).get(channel)) is None:
            return None
        first = bisect_right(messages, str(after), key=itemgetter(0))
        stop = first + PAGE_MESSAGES
        last = EventId.parse(messages[stop - 1][0]) if stop < len(messages) else EventId.end_of(after.next_ledger)
        return Chunk(last, b"".join([text for _, text in messages[first:stop]]))

    async def run(self) -> None:
        """The store is watched only while there are streams. Its failures are waited out."""
        with ThreadPoolExecutor(1, "feed") as thread:
            complaint = None
            while True:
                await self._needed.wait()
                try:
                    while self._channels:
                        self._publish(*await asyncio.wrap_future(thread.submit(self._wait_and_read)))
                        complaint = None
                    self._needed.clear()
                except (DataError, RefusedError, UnavailableError) as error:
                    if error.message != complaint:
                        _log.error("%s", complaint := error.message)
                    await asyncio.sleep(RETRY_SECONDS)
                finally:
                    self.tip, self._recent = 0, {}

    def _publish(self, tip: int, ledgers: dict[int, _Messages]) -> None:
        if tip != self.tip:
            kept = range(tip - _RECENT_LEDGERS + 1, tip + 1)
            self.tip, self._recent = tip, {n: one for n, one in (self._recent | ledgers).items() if n in kept}
            self.changed.set()
            self.changed = asyncio.Event()

    def _wait_and_read(self) -> tuple[int, dict[int, _Messages]]:
        tip = self._store.readers.wait_for_tip(self.tip, _WAIT_SECONDS)
        # The ledger that it finds at first is read too, so that no push waits for what is loaded on first use.
        if not (new := range(self.tip + 1 if self.tip else tip or 1, tip + 1)[-_RECENT_LEDGERS:]):
            return tip, {}
        with self._store.snapshot() as (db, state):
            return tip, {n: _read_ledger(db, state, list(self._channels), n) for n in new if state.ledger(db, n)}


class Subscription(Struct, frozen=True):
    """With no id to start after, a stream starts with the next ledger."""

    channel: Channel
    after: EventId | None


Subscribe = Callable[[QueryParams, str | None], Subscription]


def to_events(query: QueryParams, last_id: str | None) -> Subscription:
    check_names(query, (*_MOST_VALUES, *_COMMON), repeatable=_MOST_VALUES)
    for name, most in _MOST_VALUES.items():
        if len(query.getall(name, [])) > most:
            raise ParameterError(name, f"it may be given {most} times at most")
    with named("contract"):
        contracts = RowFilter.typed(query.getall("contract", []), ()).contracts
    with named("topic"):
        topics = RowFilter.typed((), query.getall("topic", [])).topics
    return _subscription(RowFilter(contracts=contracts, topics=topics), query, last_id, EventId.parse)


def to_ledgers(query: QueryParams, last_id: str | None) -> Subscription:
    check_names(query, _COMMON)
    return _subscription(None, query, last_id, lambda text: EventId.end_of(0 if text == "0" else _sequence(text)))


def _sequence(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise UsageError("it must be a ledger's sequence number")
    return int(text)


def _subscription(
    events: RowFilter | None, query: QueryParams, last_id: str | None, parse_id: Callable[[str], EventId]
) -> Subscription:
    """A client that reconnects sends its first URL again, so the header overrides the parameters."""
    if (form := query.get("xdrFormat", "base64")) not in ("base64", "json"):
        raise ParameterError("xdrFormat", "it must be base64 or json")
    if "start" in query and "cursor" in query:
        raise ParameterError("cursor", "it can't be given together with start")
    after = None
    if "start" in query:
        with named("start"):
            after = EventId.end_of(_sequence(query["start"]) - 1)
    for name, text in (("cursor", query.get("cursor")), ("Last-Event-ID", last_id or None)):
        if text is not None:
            with named(name):
                after = parse_id(text)
    return Subscription(Channel(events, form == "json"), after)


def _comment(text: str, channel: Channel, after: EventId | None) -> bytes:
    """An id with no data gives a client no event, but is the one that it would come back with."""
    return (f": {text}\nid: {channel.id_text(after)}\n\n" if after else f": {text}\n\n").encode()


def _try_again(cause: str, asked: Subscription, headers: dict[str, str]) -> web.Response:
    """A stream that ends at once. After any status but 200, a browser's `EventSource` would never connect again."""
    text = b"retry: %d\n%b" % (1000 * RETRY_SECONDS, _comment(cause, asked.channel, asked.after))
    return web.Response(body=text, headers=_HEADERS | headers | {"Retry-After": str(RETRY_SECONDS)})


def explanation(error: GoneError) -> dict[str, Any]:
    message = f"ledger {error.ledger} is no longer held: the oldest ledger in this store is {error.oldest}"
    return {"error": message, "ledger": error.ledger, "oldestLedger": error.oldest}


class Streams:
    """They may take half of the connections, so that some are always left for requests."""

    def __init__(self, store: ServedStore, connections: Connections, pools: Pools, feed: Feed) -> None:
        self._store, self._connections, self._pools, self._feed = store, connections, pools, feed
        self._open = 0

    async def serve(self, request: web.BaseRequest, asked: Subscription, headers: dict[str, str]) -> web.StreamResponse:
        def check() -> int | None:
            with self._store.snapshot() as (db, state):
                held_ledgers(db, state, asked.channel, asked.after)
                return state.tip.sequence if state.tip else None

        if self._open >= self._connections.limit // 2:
            return _try_again("too many streams at once", asked, headers)
        self._open += 1
        try:
            with self._feed.subscribed(asked.channel):
                try:
                    tip = await self._pools.run(Pool.LOOKUPS, check)
                except UnavailableError:  # the feed reports it
                    return _try_again("the store is unavailable", asked, headers)
                response = web.StreamResponse(headers=_HEADERS | headers)
                await response.prepare(request)
                if request.transport:  # or the kernel would keep megabytes for each client that has stopped reading
                    sock = request.transport.get_extra_info("socket")
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, WRITE_BYTES)
                async with contextlib.aclosing(self._texts(asked, tip)) as texts:
                    async for text in texts:
                        await self._connections.write(request, response, text)
                        await asyncio.sleep(0)  # the other clients get their messages before this one looks for more
                return response
        finally:
            self._open -= 1

    async def _texts(self, asked: Subscription, tip: int | None) -> AsyncGenerator[bytes]:
        """What to write, in order. It ends only with an error that the client can't wait out."""
        channel, after = asked.channel, asked.after or (EventId.end_of(tip) if tip else None)
        yield _comment("keep-alive", channel, after)
        due = time.monotonic() + KEEP_ALIVE_SECONDS
        try:
            while True:
                changed = self._feed.changed
                if chunk := await self._next_chunk(channel, after):
                    after = chunk.last
                else:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(due - time.monotonic()):
                            await changed.wait()
                if (chunk and chunk.text) or time.monotonic() >= due:
                    yield (chunk and chunk.text) or _comment("keep-alive", channel, after)
                    due = time.monotonic() + KEEP_ALIVE_SECONDS
        except (RefusedError, DataError) as error:
            content = explanation(error) if isinstance(error, GoneError) else {"error": error.message}
            yield b"event: error\ndata: %b\n\n" % msgspec.json.encode(content)

    async def _next_chunk(self, channel: Channel, after: EventId | None) -> Chunk | None:
        def read() -> Chunk | None:
            with self._store.snapshot() as (db, state):
                return read_stored(db, state, channel, after)

        if after and (chunk := self._feed.recent(channel, after)):
            return chunk
        while (after.next_ledger if after else 1) <= self._feed.tip:
            try:
                return await self._pools.run(Pool.STREAMS, read)
            except UnavailableError:  # the feed reports it
                await asyncio.sleep(RETRY_SECONDS)
        return None
