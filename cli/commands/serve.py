"""`serve`."""

import gc

import click

from headerlast.cli import options
from headerlast.cli.running import run
from headerlast.stream.errors import require_extra
from headerlast.stream.transport import Endpoint


@click.command()
@options.db
@click.option(
    "--listen",
    default="127.0.0.1:8000",
    show_default=True,
    metavar="HOST:PORT",
    help="A bare port means loopback.",
)
def serve(db: str, listen: str) -> None:
    """Serve a store, read-only: Stellar RPC's read methods, /volume and /status.

    Example: headerlast serve --listen 8000
    """
    require_extra("serve", "hypercorn", "starlette")
    from headerlast.consumers.api import app

    gc.freeze()  # a collection that looks at every imported module would hold up requests
    run(lambda: app.serve(db, Endpoint.parse(listen)))
