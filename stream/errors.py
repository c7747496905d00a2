"""Errors, sorted by whose fault they are. Each says what went wrong, where, and what to do.

A message, a hint or a line of the log names an option as Python does, between backticks: `fill_from=`, `by="day"`
or `standby=True`. The command line and the HTTP API put their own word in its place with `reworded`. Whoever knows
better than an error's hint raises an error of its own, and never edits the one that it caught.
"""

import contextlib
import importlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

_OPTION = re.compile(r"`([a-z_]+)=([^`\n]*)`")
_log = logging.getLogger("headerlast")


class HeaderlastError(Exception):
    """The base of every error that headerlast raises on purpose.

    `ledger`, `offset` (in bytes) and the names in `inputs` locate the cause where it has a place; `hint` says what
    to do.
    """

    exit_status: ClassVar[int] = 1

    def __init__(
        self, message: str, *, ledger: int | None = None, offset: int | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.inputs: list[str] = []
        self.ledger = ledger
        self.offset = offset
        self.hint = hint

    @property
    def message(self) -> str:
        return ": ".join([*self.inputs, self.args[0]])

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


def reworded(text: str, word: Callable[[str, str], str]) -> str:
    """`word` is given each option's name and its value, which is without quotes and may be empty."""
    return _OPTION.sub(lambda match: word(match[1], match[2].strip('"')), text)


class UsageError(HeaderlastError):
    """The caller asked for something that makes no sense."""

    exit_status = 2


class DataError(HeaderlastError):
    """The input is malformed, cut short, fails a check, or belongs to another network or chain."""

    exit_status = 3


class GapError(DataError):
    """Ledgers are missing between the last one and the next that the source has: from `ledger` to `last`."""

    last: int | None = None


class CutShortError(DataError):
    """The input ends inside a record or a ledger."""


class UnavailableError(HeaderlastError):
    """A file, server or store can't be used now. The same call may work later."""


class UnreachableError(UnavailableError):
    """A server has not answered yet, so its address may be wrong."""


class RefusedError(HeaderlastError):
    """The store can't answer the question exactly, or doesn't hold what it names."""


def gap(first: int, last: int, why: str, hint: str | None = None) -> GapError:
    missing = f"ledger {first} is" if first == last else f"ledgers {first} to {last} are"
    error = GapError(
        f"chain check failed: gap: {missing} missing: {why}",
        ledger=first,
        hint=hint
        or "Name a data lake, an RPC server or files that hold what is missing with `fill_from=`.\n"
        f"Or read that source first, with `start={first}` and `end={last}`.",
    )
    error.last = last
    return error


def require_extra(extra: str, *modules: str) -> None:
    """Import an extra's modules, or say how to install them."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UnavailableError(
                f"this needs the '{extra}' extra: {error}",
                hint=f'In a clone of headerlast, run: pip install ".[{extra}]"',
            ) from None


@contextlib.contextmanager
def blame(name: object) -> Iterator[None]:
    """Name the input in any failure."""
    try:
        yield
    except HeaderlastError as error:
        error.inputs.insert(0, str(name))
        raise
    except OSError as error:
        raise UnavailableError(f"can't read {name}: {error.strerror or error}") from None


class ConsentError(UsageError):
    """The call would destroy something, so it has changed nothing. `losses` has a sentence for each thing."""

    losses: Sequence[str] = ()


def require_consent(losses: Sequence[str], yes: bool) -> None:
    """Call this before anything is destroyed that can't be had again. With consent, the losses are logged."""
    if losses and not yes:
        error = ConsentError("; ".join(losses), hint="Nothing was changed. To go on, pass `yes=True`.")
        error.losses = tuple(losses)
        raise error
    for loss in losses:
        _log.warning("%s", loss)
