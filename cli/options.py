"""Flags that several commands share."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from headerlast.consumers.db.locations import DEFAULT_DB
from headerlast.producers.sockets.server import MAX_SUBSCRIBERS, WINDOW_BYTES
from headerlast.stream.errors import UsageError
from headerlast.stream.limits import MIB
from headerlast.stream.source import Bound
from headerlast.stream.times import parse_duration, parse_time

_F = TypeVar("_F", bound=Callable[..., Any])
# No network is near this many ledgers, and no ledger closed before this Unix time.
_LEDGERS_BELOW = 10**9


def parsed(name: str, parse: Callable[[str], Any]) -> Any:
    def convert(text: Any) -> Any:
        try:
            return parse(str(text))
        except UsageError as error:
            raise ValueError(str(error).replace("\n", ". ")) from None

    convert.__name__ = name
    return convert


def bound(text: str) -> Bound:
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < _LEDGERS_BELOW:
        return int(text)
    return datetime.fromtimestamp(parse_time(text), UTC)


def _speed(text: str) -> float:
    if text.lower() in ("max", "inf"):
        return math.inf
    if not re.fullmatch(r"[0-9]*\.?[0-9]+x?", text) or float(text.rstrip("x")) == 0:
        raise UsageError(f"{text!r} is neither a number above 0 nor max")
    return float(text.rstrip("x"))


DURATION = parsed("duration", parse_duration)


def together(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def decorate(command: _F) -> _F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


db = click.option(
    "--db",
    default=DEFAULT_DB,
    envvar="HEADERLAST_DB",
    show_default=True,
    show_envvar=True,
    metavar="DB",
    help="A SQLite path or a postgresql:// URL.",
)
start = click.option("--start", type=parsed("ledger|date", bound), help="The first ledger, or the time to start from.")
end = click.option("--end", type=parsed("ledger|date", bound), help="The last ledger, or the time to stop before.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
as_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
speed = click.option("--speed", type=parsed("x|max", _speed), default="1", help="Times real time, or max.")
form = click.option(
    "--as",
    "form",
    type=click.Choice(["records", "lcm"]),
    default="records",
    help="lcm: record-marked LedgerCloseMeta, as core writes it.",
)
spreading = together(
    click.option(
        "--workers",
        type=click.IntRange(1, 256),
        metavar="N",
        help="Threads, or processes with --scheduler local.",
    ),
    click.option("--scheduler", metavar="ADDRESS|local", help="Spread a lake over a Dask cluster."),
)
signers = click.option(
    "--signers", type=click.IntRange(1), metavar="N", help="Wait for validators of N organisations (1)."
)
trusting = together(
    click.option(
        "--trust",
        metavar="validators|FILE|LEDGER:HASH",
        help="Take only ledgers that are vouched for: by a well-known validator, by one in this core configuration or "
        "stellar.toml, or by this hash, where the run then ends.",
    ),
    signers,
)
checking = together(trusting, spreading)
target = together(
    click.option(
        "--to",
        "target",
        default="-",
        metavar="TARGET",
        help="- (default), a file, or tcp://, tls:// or unix:// to listen on.",
    ),
    click.option(
        "--window",
        type=click.IntRange(1),
        default=WINDOW_BYTES // MIB,
        metavar="MIB",
        help=f"A server's memory for recent ledgers ({WINDOW_BYTES // MIB}).",
    ),
    click.option(
        "--max-subscribers",
        type=click.IntRange(1),
        default=MAX_SUBSCRIBERS,
        metavar="N",
        help=f"A server's limit ({MAX_SUBSCRIBERS}).",
    ),
)
series = together(
    db,
    click.option("--meter", metavar="NAME", help="Only this meter."),
    click.option("--contract", metavar="C…|ASSET", help="Only this contract, or that of `native` or CODE:ISSUER."),
)
windows = click.option(
    "--window",
    multiple=True,
    metavar="NAME=DAYS/HH:MM-HH:MM",
    help="A tariff window, such as peak=mon-fri/07:00-22:00. What lies in none is `other`.",
)
times = together(
    click.option("--from", "start", metavar="TIME", help="ISO 8601 or Unix seconds; included."),
    click.option("--to", "end", metavar="TIME", help="Likewise; not included."),
    click.option("--tz", default="UTC", metavar="ZONE", help="The zone of times with no offset, and of periods (UTC)."),
)
