"""What a user asks: a range of time, how to divide it, and what to refuse."""

from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from heapq import merge
from typing import get_args

from msgspec import Struct

from headerlast.consumers.metering.query.periods import By, Windows, boundaries
from headerlast.stream.errors import UsageError
from headerlast.stream.times import format_time, parse_time, parse_zone

Time = str | int | datetime


class Question(Struct, frozen=True):
    """An end that is None is open: it takes in all that the meter has seen."""

    start: int | None
    end: int | None
    zone: tzinfo
    by: By | None = None
    windows: Windows | None = None
    partial: bool = False
    final: bool = False

    def edges(self, time: int) -> Iterator[int]:
        """The instants after `time` at which a period or a window starts. There are none if neither is asked for."""
        periods = (edge for edge in boundaries(self.by, self.zone, time) if edge > time) if self.by else ()
        return iter(merge(periods, self.windows.edges(time) if self.windows else ()))

    def show(self, time: int) -> str:
        return format_time(time, self.zone)


def make_question(
    start: Time | None,
    end: Time | None,
    tz: str | tzinfo,
    by: By | None = None,
    window: str | Sequence[str] = (),
    *,
    partial: bool = False,
    final: bool = False,
) -> Question:
    zone = parse_zone(tz) if isinstance(tz, str) else tz
    first, stop = (None if time is None else parse_time(time, zone) for time in (start, end))
    if first is not None and stop is not None and first >= stop:
        raise UsageError(
            f"the range is empty: from {format_time(first, zone)} is not before to {format_time(stop, zone)}",
            hint="A range leaves out its end: for one day, give the next day as `end=`.",
        )
    if by not in (None, *get_args(By)):
        raise UsageError(f"by must be 15m, hour, day or month, not {by!r}")
    texts = [window] if isinstance(window, str) else window
    return Question(first, stop, zone, by, Windows(texts, zone) if texts else None, partial, final)
