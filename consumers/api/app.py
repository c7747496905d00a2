"""The read API's routes, the limits of a request, and the status of each kind of failure."""

import asyncio
import functools
import logging
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct

from headerlast.consumers.api import streams
from headerlast.consumers.api.access import Access, cors_headers
from headerlast.consumers.api.connections import BusyError, Connections
from headerlast.consumers.api.paged import HISTORY_PATH, history_page, volume_page
from headerlast.consumers.api.parameters import ParameterError, check_names, in_query_words
from headerlast.consumers.api.pools import Pool, Pools, ServedStore
from headerlast.consumers.api.rpc import jsonrpc
from headerlast.consumers.api.rpc.call import Backend, NoParams, RpcError
from headerlast.consumers.api.rpc.methods import get_health
from headerlast.consumers.api.site.pages import Pages
from headerlast.consumers.api.streams import Feed
from headerlast.consumers.archive.paging import GoneError
from headerlast.consumers.json_forms import to_json
from headerlast.stream.errors import DataError, RefusedError, UnavailableError

_log = logging.getLogger("headerlast")
MAX_BODY_BYTES = 64 * 1024
# Requests at once, from their head to their reply. More get a 503. Streams are counted apart.
MAX_REQUESTS = 128
BODY_SECONDS = 10
_READING = ("GET", "HEAD")
_WRONG_HOST = "this server does not answer to the name in the Host header: run `headerlast serve --allow-host NAME`"
_FAILURES = (ParameterError, RefusedError, BusyError, DataError, UnavailableError)


class ServerOptions(Struct, frozen=True):
    """`origins` are the sites whose scripts may call us, and `max_lag` is in seconds.

    `shared` says that other processes accept on the same sockets. The last three are those of `Access`.
    """

    origins: tuple[str, ...] = ()
    max_lag: int | None = None
    shared: bool = False
    own: str = "localhost"
    hosts: tuple[str, ...] = ()
    customers: bool = False


class _Route(Struct, frozen=True):
    methods: tuple[str, ...]
    answer: Callable[[web.BaseRequest], Awaitable[web.Response]] | None = None
    subscribe: streams.Subscribe | None = None


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def _explain(error: Exception) -> web.Response:
    if isinstance(error, ParameterError):
        name, cause = error.args
        return _json({"error": f"bad parameter {name!r}: {in_query_words(cause)}", "parameter": name}, 400)
    if isinstance(error, GoneError):
        return _json(streams.explanation(error), 410)
    if isinstance(error, RefusedError):
        return _json({"error": in_query_words(error.message), "hint": error.hint and in_query_words(error.hint)}, 422)
    if isinstance(error, BusyError):
        return _json({"error": str(error)}, 503, {"Retry-After": "1"})
    assert isinstance(error, DataError | UnavailableError)
    _log.error("%s", error.message)
    if isinstance(error, DataError):
        return _json({"error": "the store is damaged"}, 500)
    return _json({"error": "the store is unavailable"}, 503)


class App:
    def __init__(
        self, store: ServedStore, options: ServerOptions, pools: Pools, feed: Feed, listeners: Sequence[socket.socket]
    ) -> None:
        self._access = Access(listeners, options.own, options.hosts, options.customers)
        self._store, self._options, self._pools = store, options, pools
        self._backend = Backend(store, options.max_lag)
        self._pages = _Route(_READING, self._page)
        self._site = Pages(store, pools, options.max_lag)
        self.connections = Connections(self._handle)
        self._streams = streams.Streams(store, self.connections, pools, feed)
        self._routes = {
            "/": _Route(("POST",), self._rpc),
            "/volume": _Route(_READING, self._volume),
            "/status": _Route(_READING, self._status),
            "/health": _Route(_READING, self._health),
            "/stream/events": _Route(("GET",), subscribe=streams.to_events),
            "/stream/ledgers": _Route(("GET",), subscribe=streams.to_ledgers),
        }

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        shared = cors_headers(self._options.origins, request.method, request.headers)
        with self.connections.serving(request):
            try:
                return await self._route(request, shared)
            except _FAILURES as error:
                reply = _explain(error)
            except (TimeoutError, ConnectionError):
                self.connections.drop(request.protocol)
                reply = web.Response(status=503)  # nobody is left to read it
        reply.headers.update(shared)
        return reply

    async def _route(self, request: web.BaseRequest, shared: dict[str, str]) -> web.StreamResponse:
        if not self._access.answers(request):
            return _json({"error": _WRONG_HOST}, 421)
        route = self._routes.get(request.path.rstrip("/") or "/")
        if found := HISTORY_PATH.fullmatch(request.path):
            route = _Route(_READING, functools.partial(self._history, found[1], found[2]))
        if request.method in _READING and (route is None or request.path == "/") and Pages.wanted(request):
            route, shared = self._pages, {}  # no other site's script has a use for a page
        if route is None:
            return _json({"error": "there is no such route"}, 404, shared)
        if request.method == "OPTIONS" and shared:
            return web.Response(status=204, headers=shared)
        if request.method not in route.methods:
            allowed = ", ".join(route.methods)
            return _json({"error": f"this route takes only {allowed}"}, 405, shared | {"Allow": allowed})
        if route.subscribe:
            subscription = route.subscribe(request.query, request.headers.get("Last-Event-ID"))
            return await self._streams.serve(request, subscription, shared)
        assert route.answer
        answering = self.connections.answering
        if len(answering) >= MAX_REQUESTS:
            raise BusyError("too many requests at once")
        answering[request.protocol] = time.monotonic()
        try:
            reply = await route.answer(request)
            reply.headers.update(shared)
            return await self.connections.send(request, reply)
        finally:
            del answering[request.protocol]

    async def _rpc(self, request: web.BaseRequest) -> web.Response:
        try:
            body = request.content.read_nowait() if request.content.is_eof() else await _await_body(request)
        except TimeoutError:
            return _last(_json({"error": "the request took too long to arrive"}, 408))
        except web.RequestPayloadError:
            return _last(_json({"error": "the request's body is not sound HTTP"}, 400))
        if len(body) > MAX_BODY_BYTES:
            return _last(_json({"error": f"a request is limited to {MAX_BODY_BYTES} bytes"}, 413))
        batch = jsonrpc.Batch(body)

        def answer() -> bytes:
            if batch.rebuilds_ledgers:  # its reply would be refused once it is made
                self.connections.need_room()
            return batch.answer(self._backend)

        reply = await self._pools.run(batch.pool, answer)
        return _json(reply) if reply else web.Response(status=204)

    async def _page(self, request: web.BaseRequest) -> web.Response:
        return await self._site.answer(request, self._access.shows_customers(request))

    async def _volume(self, request: web.BaseRequest) -> web.Response:
        def read() -> web.Response:
            with self._store.snapshot() as (db, state):
                return _json(volume_page(db, state, request.query, self._access.shows_customers(request)))

        return await self._pools.run(Pool.VOLUMES, read)

    async def _history(self, account: str, of: str, request: web.BaseRequest) -> web.Response:
        read = functools.partial(history_page, self._store, account, of, request.query)
        return _json(await self._pools.run(Pool.SEARCHES, read))

    async def _status(self, request: web.BaseRequest) -> web.Response:
        check_names(request.query, ())
        return _json(to_json(await self._pools.run(Pool.LOOKUPS, self._store.status)))

    async def _health(self, request: web.BaseRequest) -> web.Response:
        """`getHealth` for a load balancer that can only send a GET and look at the status."""
        try:
            return _json(await self._pools.run(Pool.LOOKUPS, lambda: get_health(self._backend, NoParams())))
        except RpcError as error:
            return _json({"error": error.args[1]}, 503)


async def _await_body(request: web.BaseRequest) -> bytes:
    """It stops once the body is over the limit."""
    body = b""
    async with asyncio.timeout(BODY_SECONDS):
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while len(body) <= MAX_BODY_BYTES and (part := await request.content.readany()):
            body += part
    return body


def _last(reply: web.Response) -> web.Response:
    """End the connection after this reply."""
    reply.force_close()
    return reply
