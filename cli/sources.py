"""The arguments and flags that name a source, and the source that they stand for."""

import functools
import itertools
import os
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import click
from click.core import ParameterSource

from headerlast.cli.options import end, start, together, trusting
from headerlast.consumers.pipeline.vouching import Vouched
from headerlast.producers import open_source
from headerlast.producers.sources import assign_headers
from headerlast.stream.errors import UsageError
from headerlast.stream.source import Source

_SOURCE, _FILL_FROM = "HEADERLAST_SOURCE", "HEADERLAST_FILL_FROM"
_OPTIONS = "follow", "fill_from", "tls_ca", "tls_cert", "tls_key"


class _Name(click.types.StringParamType):
    def split_envvar_value(self, value: str) -> Sequence[str]:
        """Names stand apart as on a command line."""
        try:
            return shlex.split(value)
        except ValueError:
            raise click.UsageError("a source in the environment has a quote that is not closed") from None


class _Header(click.types.StringParamType):
    def split_envvar_value(self, value: str) -> Sequence[str]:
        return [line for line in value.splitlines() if line.strip()]


def _opening(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `source` in place of the arguments and flags that describe it."""

    @functools.wraps(command)
    def run(sources: tuple[str, ...], header: tuple[str, ...], **flags: Any) -> None:
        options = {name: flags.pop(name) for name in _OPTIONS if name in flags}
        headers = _headers(header, [*sources, *options.get("fill_from", ())])
        command(source=open_source(*sources, headers=headers, **options) if sources else None, **flags)

    return run


def _vouching(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(source: Source, trust: str | None, signers: int | None, **flags: Any) -> None:
        if (trust, signers) != (None, None):
            bounds = {name: flags[name] for name in ("network", "start", "end")}
            source = Vouched(source, trust=trust, signers=signers, **bounds)
            flags |= {"start": None, "end": None}
        command(source=source, **flags)

    return run


certificate = together(
    click.option("--tls-cert", metavar="FILE", help="The certificate to show over tls://."),
    click.option("--tls-key", metavar="FILE", help="Its key, unless that file holds it too."),
)
_ACCESS = together(
    click.option(
        "--header",
        type=_Header(),
        multiple=True,
        metavar="'NAME: VALUE'",
        envvar="HEADERLAST_HEADER",
        show_envvar=True,
        help="Send this to the http(s):// source. With several, write NAME@HOST.",
    ),
    click.option("--tls-ca", metavar="FILE", help="The authority of a tls:// source, in place of the system's."),
    certificate,
    _opening,
)
# The command is given `source`, `start`, `end` and `network`.
with_source = together(
    click.argument("sources", metavar="SOURCE...", type=_Name(), nargs=-1, required=True, envvar=_SOURCE),
    start,
    end,
    click.option(
        "--network", help="pubnet (mainnet), testnet, futurenet, standalone or a passphrase. Usually worked out."
    ),
    click.option(
        "--follow", is_flag=True, help="Wait for more at the end of a lake, a store, a FIFO or a growing file."
    ),
    click.option(
        "--fill-from",
        type=_Name(),
        multiple=True,
        metavar="SOURCE",
        envvar=_FILL_FROM,
        show_envvar=True,
        help="Take missing ledgers from this lake, RPC server, store or folder.",
    ),
    _ACCESS,
)
# Likewise, for a command that verifies nothing itself. With --trust, its source does.
with_vouched_source = together(with_source, trusting, _vouching)
# The command is given `source`, which may be None, and `start`. It takes no source from the environment, since that one
# may be the pipe that a running `ingest` reads.
with_optional_source = together(click.argument("sources", metavar="[SOURCE]...", nargs=-1), start, _ACCESS)


def _headers(lines: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        match = re.fullmatch(r"([^:@]*(?:@(?:\[.*?\]|[^:]*)(?::\d+(?=\s*:))?)?)\s*:\s*(\S.*)", line, re.DOTALL)
        # The text may be a key, so the message leaves it out. Without quotes, the key would be taken for a file's name.
        if not match:
            raise UsageError("a header has no value", hint="Write --header 'NAME: VALUE', with the quotes.")
        headers[match[1].strip()] = match[2].strip()
    from_environment = click.get_current_context().get_parameter_source("header") == ParameterSource.ENVIRONMENT
    if from_environment and assign_headers(headers, names):
        # Such a key may be meant for a server that the environment names, even if this command reads another.
        others = (_Name().split_envvar_value(os.environ.get(name, "")) for name in (_SOURCE, _FILL_FROM))
        assign_headers(headers, [*names, *itertools.chain(*others)])
    return headers


def typed(name: str) -> Any:
    """What the user gave for one of the flags that `with_source` takes for itself."""
    return click.get_current_context().params[name]
