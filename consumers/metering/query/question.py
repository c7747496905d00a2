"""What a user asks: a range of time, how to divide it by a zone's wall clock, and what to refuse.

A window is a named part of the week, and an instant belongs to the one that holds its local weekday and time of day.
So an hour that daylight saving repeats counts twice in its window, and one that it skips does not count.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from heapq import merge
from typing import Literal, get_args

from msgspec import Struct

from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER
from headerlast.stream.errors import UsageError
from headerlast.stream.times import format_time, parse_time, parse_zone

By = Literal["15m", "hour", "day", "month"]
OTHER = "other"
MAX_WINDOWS = 100
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES, _WEEK_MINUTES = 1440, 7 * 1440
# Unix time starts on a Thursday.
_EPOCH_IN_WEEK = 3 * DAY
_CLOCK = r"((?:[01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)"
_WINDOW = re.compile(rf"(\w[\w-]{{0,63}}) *= *(?:([^/]+)/)? *{_CLOCK} *- *{_CLOCK}")
_HINT = "Write peak=mon-fri/07:00-22:00, weekend=sat,sun/00:00-24:00, or night=22:00-06:00 for every day."
Time = str | int | datetime


def boundaries(by: By, zone: tzinfo, time: int) -> Iterator[int]:
    """The start of the period that holds `time`, and of each one after it."""
    if by in ("day", "month"):
        return _midnights(zone, time, by == "month")
    return _by_the_clock(zone, time, HOUR if by == "hour" else QUARTER)


def _by_the_clock(zone: tzinfo, time: int, width: int) -> Iterator[int]:
    """These periods go by the clock's minutes, so an hour that daylight saving repeats is two periods."""

    def past(at: int) -> int:
        local = datetime.fromtimestamp(at, zone)
        return (local.minute * 60 + local.second) % width

    if past(time - past(time)):  # the clocks moved by half an hour, which lengthened the period before
        time -= past(time)
    time -= past(time)
    while True:
        yield time
        time += width
        time += -past(time) % width


def _midnights(zone: tzinfo, time: int, monthly: bool) -> Iterator[int]:
    day = datetime.fromtimestamp(time, zone).replace(hour=0, minute=0, second=0, fold=0)
    day, last = day.replace(day=1) if monthly else day, None
    while True:
        if (start := int(day.timestamp())) != last:  # a zone may skip a whole day
            yield start
        last = start
        day = (day + timedelta(days=32)).replace(day=1) if monthly else day + timedelta(days=1)


class Windows:
    """A week divided among windows, each written as `NAME=DAYS/HH:MM-HH:MM`. Several may share a name."""

    def __init__(self, texts: Sequence[str], zone: tzinfo) -> None:
        if len(texts) > MAX_WINDOWS:
            raise UsageError(f"there are more than the limit of {MAX_WINDOWS} windows")
        self._zone = zone
        week, names = [OTHER] * _WEEK_MINUTES, []
        for name, minutes in map(_parse, texts):
            names.append(name)
            for minute in minutes:
                if week[minute] not in (OTHER, name):
                    day, (hour, past) = _WEEKDAYS[minute // _DAY_MINUTES], divmod(minute % _DAY_MINUTES, 60)
                    raise UsageError(
                        f"the windows {week[minute]} and {name} overlap on {day.title()} at {hour:02}:{past:02}",
                        hint="A reading can have only one window. To split a window, give its name twice.",
                    )
                week[minute] = name
        self.names = [*dict.fromkeys(names), OTHER]
        self._week = week
        self._changes = [60 * minute for minute in range(_WEEK_MINUTES) if week[minute] != week[minute - 1]]

    def at(self, time: int) -> str:
        return self._week[self._in_week(time) // 60]

    def edges(self, time: int) -> Iterator[int]:
        """Without end, the instants after `time` at which the window changes, and each UTC midnight."""
        while True:
            midnight, in_week = time - time % DAY + DAY, self._in_week(time)
            following = midnight
            if self._changes:
                change = self._changes[bisect_right(self._changes, in_week) % len(self._changes)]
                following = min(midnight, time + (change - in_week) % (7 * DAY))
            offset = self._offset(time)
            if self._offset(following) != offset:  # the clocks change first
                following = time + bisect_left(range(time, following), True, key=lambda t: self._offset(t) != offset)
            if following == midnight or self.at(following) != self.at(time):
                yield following
            time = following

    def _offset(self, time: int) -> int:
        return int((datetime.fromtimestamp(time, self._zone).utcoffset() or timedelta()).total_seconds())

    def _in_week(self, time: int) -> int:
        return (time + self._offset(time) + _EPOCH_IN_WEEK) % (7 * DAY)


def _parse(text: str) -> tuple[str, list[int]]:
    """A window's name and its minutes of the week. One that passes midnight belongs to the day on which it starts."""
    match = _WINDOW.fullmatch(text.strip())
    if not match:
        raise UsageError(f"{text[:100]!r} is not a window", hint=_HINT)
    name, days, *clocks = match.groups()
    start, end = (int(clock[:-3]) * 60 + int(clock[-2:]) for clock in clocks)
    if name == OTHER:
        raise UsageError(f"a window can't be named {OTHER}: that is the name of what lies in no window")
    if start in (end, _DAY_MINUTES):
        raise UsageError(f"the window {name} has no length, or starts at 24:00", hint="A whole day is 00:00-24:00.")
    end += _DAY_MINUTES * (end < start)
    weekdays = {day for part in (days or "mon-sun").split(",") for day in _weekdays(part)}
    return name, [(day * _DAY_MINUTES + at) % _WEEK_MINUTES for day in sorted(weekdays) for at in range(start, end)]


def _weekdays(text: str) -> list[int]:
    ends = [end.strip().lower() for end in text.split("-")]
    found = [number for end in ends for number, day in enumerate(_WEEKDAYS) if len(end) > 2 and day.startswith(end)]
    if len(found) != len(ends) or len(ends) > 2:
        raise UsageError(f"{text[:100]!r} is neither a day of the week nor a range of days", hint=_HINT)
    return [(found[0] + step) % 7 for step in range((found[-1] - found[0]) % 7 + 1)]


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
