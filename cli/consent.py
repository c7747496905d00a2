"""Asks before a command destroys what can't be had again."""

import logging
import os
import sys
from collections.abc import Callable
from typing import TypeVar

import click

from headerlast.stream import ConsentError, UsageError

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")

yes = click.option("--yes", is_flag=True, help="Go on without asking, even if something is lost for good.")


def with_consent(call: Callable[[bool], _T], yes: bool) -> _T:
    """Run `call(yes)`. If that needs consent, say what would be lost, ask, and run `call(True)`."""
    try:
        return call(yes)
    except ConsentError as error:
        losses = error.losses
    for loss in losses:
        _log.warning("%s", loss)
    if not _agrees():
        raise UsageError("nothing was changed", hint="To go on all the same, pass --yes.")
    _log.addFilter(lambda record: record.getMessage() not in losses)  # the second call would say them again
    return call(True)


def _agrees() -> bool:
    """False if nobody is at a terminal. The answer is read from there, since standard input may carry ledgers."""
    try:
        if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return False
        with open("/dev/tty") as terminal:
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            return terminal.readline().strip().lower() in ("y", "yes")
    except OSError:
        return False
