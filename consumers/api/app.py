"""The read API's routes and limits, served by Hypercorn on trio."""

import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
from hypercorn.config import Config
from hypercorn.trio import serve as hypercorn_serve
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from headerlast.consumers.api import jsonrpc
from headerlast.consumers.api.readers import ThreadedReaders
from headerlast.consumers.api.volume_page import ParameterError, check_names, volume_page
from headerlast.consumers.db.locations import Location
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.store.store import status_of
from headerlast.stream.errors import RefusedError, UnavailableError
from headerlast.stream.transport import Endpoint

_log = logging.getLogger("headerlast")
MAX_BODY_BYTES = 64 * 1024
# Requests at once, from their first byte to their reply's last. More get a 503.
MAX_REQUESTS = 128
_BODY_SECONDS, _REQUEST_SECONDS = 10, 120


def _json(content: Any, status: int = 200, **headers: str) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def _routes(readers: ThreadedReaders) -> list[Route]:
    async def rpc(request: Request) -> Response:
        body = b""
        with trio.move_on_after(_BODY_SECONDS) as slow:
            async for part in request.stream():
                if len(body := body + part) > MAX_BODY_BYTES:
                    return _json({"error": f"a request is limited to {MAX_BODY_BYTES} bytes"}, 413, connection="close")
        if slow.cancelled_caught:
            return _json({"error": "the request took too long to arrive"}, 408, connection="close")
        reply = await jsonrpc.answer(body, readers)
        return _json(reply) if reply else Response(status_code=204)

    async def volume(request: Request) -> Response:
        return _json(await readers.run(lambda db, state: volume_page(db, state, request.query_params), heavy=True))

    async def status(request: Request) -> Response:
        check_names(request.query_params, ())
        return _json(await readers.run(lambda db, state: to_json(status_of(db, state))))

    return [Route("/", rpc, methods=["POST"]), Route("/volume", volume), Route("/status", status)]


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ParameterError):
        name, cause = error.args
        return _json({"error": f"bad parameter {name!r}: {cause}", "parameter": name}, 400)
    if isinstance(error, RefusedError):
        return _json({"error": error.message, "hint": error.hint}, 422)
    if isinstance(error, UnavailableError):
        _log.error("%s", error.message)
    return _json({"error": "the store is unavailable"}, 503)


def _application(readers: ThreadedReaders) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    handled = (ParameterError, RefusedError, UnavailableError, ClientDisconnect)
    routed = Starlette(routes=_routes(readers), exception_handlers=dict.fromkeys(handled, _explain))
    active = 0

    async def bounded(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal active
        if scope["type"] != "http":
            return await routed(scope, receive, send)
        if active >= MAX_REQUESTS:
            return await _json({"error": "too many requests at once"}, 503, **{"retry-after": "1"})(
                scope, receive, send
            )
        active += 1
        try:
            with trio.move_on_after(_REQUEST_SECONDS):
                return await routed(scope, receive, send)
        finally:
            active -= 1

    return bounded


async def serve(db: Location, endpoint: Endpoint, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED) -> None:
    """Serve until cancelled. `nursery.start` gives the URL."""
    config = Config()
    config.errorlog = logging.getLogger("hypercorn.error")
    config.backlog = 1024
    config.keep_alive_max_requests = 1_000_000
    config.graceful_timeout = 0
    with contextlib.closing(ThreadedReaders(db)) as readers:
        async with endpoint.listen() as (listeners, bound):
            config.bind = [f"fd://{os.dup(listener.socket.fileno())}" for listener in listeners]
            url = str(bound).replace("tcp://", "http://")
            _log.info("listening on %s", url)
            task_status.started(url)
            application: Any = _application(readers)
            await hypercorn_serve(application, config)
