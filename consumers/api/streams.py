"""`GET /stream/events` and `GET /stream/ledgers`: server-sent events.

A stream is the id of the last thing that it sent. It takes what follows from the feed, or else from the store, and
writes that with no snapshot open before it takes more. A client that comes back with that id goes on just the same.
"""

import asyncio
import contextlib
import re
import socket
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct

from headerlast.consumers.api.connections import WRITE_BYTES, Connections
from headerlast.consumers.api.feed import RETRY_SECONDS, Channel, Chunk, Feed, held_ledgers, read_stored
from headerlast.consumers.api.parameters import ParameterError, QueryParams, check_names, named
from headerlast.consumers.api.pools import Pool, Pools, ServedStore
from headerlast.consumers.archive.paging import EventId, GoneError
from headerlast.stream.errors import DataError, RefusedError, UnavailableError, UsageError
from headerlast.stream.tables.filters import RowFilter

KEEP_ALIVE_SECONDS = 10
_MOST_VALUES = {"contract": 100, "topic": 8}
_COMMON = ("start", "cursor", "xdrFormat")
# The last of these keeps nginx from holding messages back.
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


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
