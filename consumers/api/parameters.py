"""The parameters of a GET request, and the error that names a bad one."""

import contextlib
import re
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, tzinfo

from multidict import MultiMapping

from headerlast.stream.errors import UsageError, reworded
from headerlast.stream.times import parse_time

QueryParams = MultiMapping[str]
_RENAMED = {"start": "from", "end": "to", "True": "true", "False": "false"}


class ParameterError(Exception):
    """Arguments: the parameter's name, and what is wrong with it."""


def in_query_words(text: str) -> str:
    """Spells the options that an error names as the parameters of a request."""
    return reworded(text, lambda name, value: f"{_RENAMED.get(name, name)}={_RENAMED.get(value, value)}")


def check_names(query: QueryParams, known: tuple[str, ...], repeatable: Container[str] = ()) -> None:
    for name in query:
        if name not in known:
            raise ParameterError(name, f"it is not known here; the parameters are: {', '.join(known) or 'none'}")
        if name not in repeatable and len(query.getall(name)) > 1:
            raise ParameterError(name, "it is given twice")


@contextlib.contextmanager
def named(name: str) -> Iterator[None]:
    """Blame this parameter for any misuse that is found inside."""
    try:
        yield
    except UsageError as error:
        raise ParameterError(name, str(error)) from None


def choice(query: QueryParams, name: str, choices: Sequence[str], default: str) -> str:
    if (text := query.get(name, default)) not in (*choices, default):
        raise ParameterError(name, f"it must be {', '.join(choices[:-1])} or {choices[-1]}")
    return text


def limit_in(query: QueryParams, default: int, most: int) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", text := query.get("limit", str(default))) or int(text) > most:
        raise ParameterError("limit", f"it must be between 1 and {most}")
    return int(text)


def time_in(query: QueryParams, name: str, zone: tzinfo = UTC) -> int | None:
    with named(name):  # a + that was not percent-encoded arrives as a space
        return parse_time(re.sub(r"(T\S+) ", r"\1+", query[name]), zone) if name in query else None
