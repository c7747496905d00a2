"""Serves a source on a socket."""

import contextlib
import logging
import ssl

import trio

from headerlast.producers.publishing.stopping import until_emptied
from headerlast.producers.sockets.backlog import Backlog
from headerlast.producers.sockets.server import Server
from headerlast.producers.sockets.tls import address_text
from headerlast.stream.errors import HeaderlastError
from headerlast.stream.source import Request, Source
from headerlast.stream.tasks import open_nursery
from headerlast.stream.transport import Endpoint, keep_alive

_log = logging.getLogger("headerlast")
# How long subscribers get to hear that the source failed.
_FAREWELL_SECONDS = 2
_TICK_SECONDS = 0.01


async def serve(
    source: Source,
    request: Request,
    endpoint: Endpoint,
    tls: ssl.SSLContext | None,
    window_bytes: int,
    max_subscribers: int,
    task_status: trio.TaskStatus[str],
) -> None:
    """Serve until cancelled, also once the source is finished. Cancellation says no GOODBYE: peers come back."""
    ends = source.finite or request.end is not None
    with contextlib.closing(Backlog(window_bytes, keep_all=ends)) as backlog:
        server = Server(backlog, max_subscribers, tls)

        async def handle(stream: trio.SocketStream) -> None:
            with contextlib.suppress(OSError):  # the peer has gone already
                keep_alive(stream)
            await server.handle(stream)

        async with endpoint.listen() as (listeners, bound), until_emptied(source) as stopped, open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, handle, listeners)
            _log.info("listening on %s", address := address_text(bound, tls is not None))
            task_status.started(address)
            try:
                await server.feed(source, request, stopped)
            except HeaderlastError:
                await trio.sleep(_FAREWELL_SECONDS if server.subscribers else 0)
                raise
            if not stopped.is_set():
                _log.info("the source is finished; serving it until interrupted")
                await stopped.wait()
            while not server.caught_up:  # noqa: ASYNC110
                await trio.sleep(_TICK_SECONDS)
            nursery.cancel_scope.cancel()
