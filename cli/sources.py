"""The arguments and flags that name a source, and the source that they stand for."""

import functools
from collections.abc import Callable
from typing import Any

import click

from headerlast.cli.options import bound, parsed, together
from headerlast.producers import open_source

_FLAGS = together(
    click.argument("sources", metavar="SOURCE...", nargs=-1, required=True),
    click.option("--start", type=parsed("ledger|date", bound), help="The first ledger, or the time to start from."),
    click.option("--end", type=parsed("ledger|date", bound), help="The last ledger, or the time to stop before."),
    click.option("--network", help="pubnet, testnet, futurenet, standalone or a passphrase. Usually worked out."),
    click.option("--follow", is_flag=True, help="Wait for more at the end of a lake or a FIFO."),
)


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """The command is given `source`, `start`, `end` and `network`."""

    @functools.wraps(command)
    def run(sources: tuple[str, ...], follow: bool, **flags: Any) -> None:
        command(source=open_source(*sources, follow=follow), **flags)

    return _FLAGS(run)


def typed(name: str) -> Any:
    """What the user gave for `sources` or `follow`."""
    return click.get_current_context().params[name]
