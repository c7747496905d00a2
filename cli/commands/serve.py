"""`serve`."""

import functools
import gc
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click
import trio

from headerlast.cli import options
from headerlast.cli.running import run
from headerlast.consumers.api.access import parse_host, parse_origin
from headerlast.stream.errors import require_extra
from headerlast.stream.tasks import open_nursery
from headerlast.stream.transport import Endpoint

_log = logging.getLogger("headerlast")

_Serve = Callable[[list[socket.socket]], Awaitable[None]]


@click.command()
@options.db
@click.option(
    "--listen", default="127.0.0.1:8000", show_default=True, metavar="HOST:PORT", help="A bare port means loopback."
)
@click.option(
    "--processes", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes that share the address (1)."
)
@click.option(
    "--cors",
    "origins",
    multiple=True,
    type=options.parsed("origin", parse_origin),
    help="Let scripts of this site, or of any (*), call from a browser. Repeatable.",
)
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    type=options.parsed("name", parse_host),
    help="Also answer to this name, such as the one that a proxy passes on. Repeatable.",
)
@click.option("--show-customers", "customers", is_flag=True, help="Show customers' names to all, not only locally.")
@click.option("--max-lag", type=options.DURATION, help="Fail getHealth and /health while the last ledger is older.")
@click.option("--inherit", "inherited", type=int, multiple=True, hidden=True)
def serve(db: str, listen: str, processes: int, inherited: tuple[int, ...], **flags: Any) -> None:
    """Serve a store, read-only: pages for a browser, Stellar RPC's read methods, streams, totals and history.

    Example: headerlast serve --listen 8000
    """
    require_extra("serve", "aiohttp", "jinja2")

    from headerlast.consumers.api import server
    from headerlast.consumers.api.app import ServerOptions
    from headerlast.consumers.api.pools import ServedStore

    async def lead(serve_on: _Serve) -> None:
        async with endpoint.listen() as (listeners, bound), open_nursery() as nursery:
            store.readers.migrate()  # only now, so that a command that fails leaves an older store as it is
            descriptors = [listener.socket.fileno() for listener in listeners]
            command = [sys.executable, "-P", "-m", "headerlast.cli", *sys.argv[1:]]
            command += [f"--inherit={number}" for number in descriptors]
            for _ in range(processes - 1):
                nursery.start_soon(server.keep_running, command, descriptors)
            _log.info("listening on %s", str(bound).replace("tcp://", "http://"))
            await serve_on([socket.socket(fileno=os.dup(number)) for number in descriptors])

    async def follow(serve_on: _Serve) -> None:
        async with open_nursery() as nursery:
            nursery.start_soon(serve_on, [socket.socket(fileno=number) for number in inherited])
            await trio.lowlevel.wait_readable(sys.stdin)  # the first process has stopped, or was killed
            nursery.cancel_scope.cancel()

    gc.freeze()  # a collection that looks at every imported module would hold up requests
    endpoint = Endpoint.parse(listen)
    chosen = ServerOptions(shared=processes > 1, own=endpoint.host, **flags)
    with ServedStore(db) as store:
        serve_on = functools.partial(server.serve, store, chosen)
        run(lambda: follow(serve_on) if inherited else lead(serve_on))
