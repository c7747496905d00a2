"""Accepts connections, writes to them, and drops those that keep the server waiting.

At any moment either the server owes a connection something, or it waits for the client: for a request, or for
room to write. Every such wait has a limit, which one task checks for all of them. Whatever a connection holds,
such as a descriptor, one of the limited number of requests or an unsent reply, is freed when it is dropped.
"""

import asyncio
import contextlib
import logging
import resource
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import takewhile
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from headerlast.stream.limits import MIB

MAX_CONNECTIONS = 1024
# Descriptors that are left for the store's connections and for the process itself.
_SPARE_DESCRIPTORS = 64
# A proxy that sends a request just as we close the connection answers its client with a 502. So an idle connection is
# kept for longer than proxies keep theirs, which is up to an hour. It makes way when another needs its room.
IDLE_SECONDS = 3900
# How long a request may take, from its head to the end of its reply.
REQUEST_SECONDS = 120
# How long a client may take over one write, and how long while the large replies are at their limit.
WRITE_BYTES, WRITE_SECONDS, CROWDED_WRITE_SECONDS = 256 * 1024, 20, 2
# Replies of more than one write are large. While they add up to this, no more are made.
MAX_UNSENT_BYTES = 128 * MIB
_CHECK_SECONDS, _TURN_SECONDS = 0.25, 0.001
_HEAD_LIMITS = {"max_line_size": 64 * 1024, "max_headers": 64, "read_bufsize": 64 * 1024}

_http_log = logging.getLogger("headerlast.http")
# A request that is not HTTP has had its 400, and is nothing for the operator.
_http_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class BusyError(Exception):
    """The server has no room for this request now. The argument says what is full."""


def connection_limit() -> int:
    """As many as the process has descriptors for, once it has asked for those that it needs."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _SPARE_DESCRIPTORS
    if allowed == resource.RLIM_INFINITY or allowed >= wanted:
        return MAX_CONNECTIONS
    allowed = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, most))
    return max(allowed - _SPARE_DESCRIPTORS, allowed // 4)


class Connections(web.Server):
    """A handler is cancelled when its connection ends."""

    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        options: dict[str, Any] = {"access_log": None, "logger": _http_log, "auto_decompress": False, **_HEAD_LIMITS}
        super().__init__(handler, handler_cancellation=True, keepalive_timeout=IDLE_SECONDS, **options)
        self.limit = connection_limit()
        self._transports: dict[web.RequestHandler, asyncio.Transport] = {}
        # Since when each connection has kept us waiting, the earliest first.
        self._idle: dict[web.RequestHandler, float] = {}
        self._writing: dict[web.RequestHandler, float] = {}
        # Likewise, since when each has had a request under way that is not a stream.
        self.answering: dict[web.RequestHandler, float] = {}
        self._unsent = 0

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        transport.set_write_buffer_limits(0)  # so that a write is over only when the kernel has all of it
        self._transports[handler] = transport
        self._idle[handler] = time.monotonic()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._transports.pop(handler, None)
        self._idle.pop(handler, None)

    def drop(self, handler: web.RequestHandler) -> None:
        if transport := self._transports.get(handler):
            self.connection_lost(handler)
            transport.abort()

    def drop_all(self) -> None:
        for handler in list(self._transports):
            self.drop(handler)

    async def accept(self, listener: socket.socket, *, shared: bool) -> None:
        """At the limit, a new connection replaces the one that has been idle longest, or else waits."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                accepted, _ = await loop.sock_accept(listener)
                while len(self._transports) >= self.limit:
                    if self._idle:
                        self.drop(next(iter(self._idle)))
                    else:
                        await asyncio.sleep(_CHECK_SECONDS)
                await loop.connect_accepted_socket(self, accepted)
                if accepted.family != socket.AF_UNIX:
                    accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if shared:  # or one process would take all of a client's pool of connections, and keep all the work
                    await asyncio.sleep(_TURN_SECONDS)
            except ConnectionError:
                pass
            except OSError:  # the system is out of descriptors or memory
                await asyncio.sleep(_CHECK_SECONDS)

    async def enforce_limits(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            patience = CROWDED_WRITE_SECONDS if self._unsent >= MAX_UNSENT_BYTES else WRITE_SECONDS
            limits = (self._idle, IDLE_SECONDS), (self._writing, patience), (self.answering, REQUEST_SECONDS)
            for since, seconds in limits:
                for handler in _waited(since, seconds):
                    self.drop(handler)

    @contextlib.contextmanager
    def serving(self, request: web.BaseRequest) -> Iterator[None]:
        self._idle.pop(request.protocol, None)
        try:
            yield
        finally:
            if request.protocol in self._transports:
                self._idle[request.protocol] = time.monotonic()

    def need_room(self) -> None:
        """Refuse to make a large reply while too many are unsent. Any thread may call this."""
        if self._unsent >= MAX_UNSENT_BYTES:
            raise BusyError("too many large replies are waiting to be read")

    async def write(self, request: web.BaseRequest, response: web.StreamResponse, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(data), WRITE_BYTES):
            self._writing[request.protocol] = time.monotonic()
            try:
                await response.write(view[start : start + WRITE_BYTES])
                await request.writer.drain()
            finally:
                del self._writing[request.protocol]

    async def send(self, request: web.BaseRequest, reply: web.Response) -> web.StreamResponse:
        """Send a large reply here. A small one is left to aiohttp, and its connection counts as idle meanwhile."""
        body = reply.body
        if not isinstance(body, bytes) or len(body) <= WRITE_BYTES or request.method == "HEAD":
            return reply
        self.need_room()
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        response.content_length = len(body)
        self._unsent += len(body)
        try:
            await response.prepare(request)
            await self.write(request, response, body)
        finally:
            self._unsent -= len(body)
        return response


def _waited(since: dict[web.RequestHandler, float], seconds: float) -> list[web.RequestHandler]:
    before = time.monotonic() - seconds
    return list(takewhile(lambda handler: since[handler] < before, since))
