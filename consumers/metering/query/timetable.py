"""Which row of an answer each instant belongs to, or why there can be no answer. No I/O happens here.

A slot is a row without its series: a period, and perhaps a window. The regular slots follow from the question and
from the ledgers that the meter has seen, and never from a reading. Every series gets a row for each of them, and
only they can make a question inexact. So no series can change another's rows, or have them refused.

An open end also takes in readings that are dated outside the regular slots. Their slots are made when a series
turns out to have a bucket there. Where such a period lies too far back to be cut exactly, the slot is as much of
the UTC day as lies in it, with no window.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from headerlast.consumers.db.state import State
from headerlast.consumers.metering.buckets import DAY, QUARTER
from headerlast.consumers.metering.coverage import Seen
from headerlast.consumers.metering.meter import MAX_AHEAD_SECONDS
from headerlast.consumers.metering.query.question import Question, boundaries
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import format_duration

# Eleven years of hours. Each change of window counts as a period too.
MAX_PERIODS = 100_000
# The slot of what lies outside the range.
OUTSIDE = -1


class Horizons(NamedTuple):
    """The times from which raw readings and hourly buckets are kept."""

    raw: int
    hours: int

    @classmethod
    def of(cls, state: State) -> "Horizons":
        return cls(state.metering.raw_horizon, state.metering.hour_horizon)

    def exact(self, edge: int) -> bool:
        return edge % DAY == 0 or edge >= (self.hours if edge % QUARTER == 0 else self.raw)

    def nearest_range(self, start: int, end: int, question: Question) -> tuple[int, int]:
        """The nearest range that can be cut wherever the question asks."""
        start, end = self._near(start)[0], self._near(end)[0]
        while True:
            if end <= start:
                end = next(time for time in self._near(start) if time > start)
            wrong = [edge for edge in takewhile(end.__gt__, question.edges(start)) if not self.exact(edge)]
            if not wrong:
                return start, end
            start = next(filter(self.exact, question.edges(wrong[-1])))

    def _near(self, edge: int) -> list[int]:
        around = (edge - edge % width + step for width in (DAY, QUARTER) for step in (0, width))
        return sorted(filter(self.exact, [edge, self.raw, self.hours, *around]), key=lambda time: abs(time - edge))


class Slot(NamedTuple):
    start: int
    end: int
    window: str | None


class Turn(NamedTuple):
    """From `start` until the next turn, it is the turn of the slot with this number."""

    start: int
    slot: int


class Timetable:
    """Divides time among a question's `slots`. The first `regular` of them are in order, and cover `reach`."""

    def __init__(self, question: Question, closes: range, horizons: Horizons) -> None:
        self._question, self.horizons = question, horizons
        self.slots: list[Slot] = []
        self._numbers: dict[Slot, int] = {}
        self._days: dict[int, list[Turn]] = {}
        self._turns: list[Turn] = []
        periods = self._regular_periods(closes)
        self.reach = self._reach(periods, closes)
        for at, (start, end) in enumerate(periods):
            last = at == len(periods) - 1
            self._turns += self._divide(
                start, end, range(start if at else self.reach.start, self.reach.stop if last else end)
            )
            self._check_size(len(self._turns))
        self.regular = len(self.slots)
        self._starts = [turn.start for turn in self._turns]
        edges = (self.reach.start, *self._starts, self.reach.stop)
        self.inexact = [edge for edge in edges if not horizons.exact(edge)]

    def _regular_periods(self, closes: range) -> list[tuple[int, int]]:
        question = self._question
        start = closes.start if question.start is None else question.start
        end = closes.stop if question.end is None else question.end
        if start >= end:  # one end is open, and the other lies beyond what was seen
            start = end = end if question.start is None else start
        if not question.by:
            return [(start, end)]
        periods = list(islice(self._periods(start, end), MAX_PERIODS + 1)) if start < end else []
        self._check_size(len(periods))
        return periods

    def _periods(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The periods that overlap a range, cut to the question's. Without a calendar they are UTC days."""
        question = self._question
        starts = boundaries(question.by, question.zone, start) if question.by else range(_floor(start), 2**62, DAY)
        for first, stop in takewhile(lambda period: period[0] < end, pairwise(starts)):
            yield max(first, question.start or 0), min(stop, question.end or stop)

    def _reach(self, periods: list[tuple[int, int]], closes: range) -> range:
        """An open end cuts nothing, so where it can it moves out to a midnight, which needs no tier but the days."""
        question = self._question
        given = question.end if question.start is None else question.start
        start, end = (periods[0][0], periods[-1][1]) if periods else (given or 0, given or 0)
        if question.start is None and not (question.by and self.horizons.exact(start)):
            start = _floor(start) if question.by or question.windows else 0
        if question.end is None and not question.by:
            end = _floor(max(end, closes.stop + MAX_AHEAD_SECONDS)) + DAY
        return range(start if periods else end, end)

    def _check_size(self, periods: int) -> None:
        if periods > MAX_PERIODS:
            raise RefusedError(
                f"the range has more than the limit of {MAX_PERIODS:,} periods",
                hint="Narrow it with `start=` and `end=`.",
            )

    def _window_edges(self, times: range) -> list[int]:
        windows = self._question.windows
        edges = takewhile(times.stop.__gt__, windows.edges(times.start)) if windows else ()
        return [times.start, *islice(edges, MAX_PERIODS)]

    def _divide(self, start: int, end: int, times: range) -> list[Turn]:
        """Give these times to the period's windows, whose slots are numbered in the order of their names."""
        windows = self._question.windows
        if not windows:
            return [Turn(times.start, self._number(Slot(start, end, None)))]
        names = {edge: windows.at(edge) for edge in self._window_edges(times)}
        found = set(names.values())
        numbers = {name: self._number(Slot(start, end, name)) for name in windows.names if name in found}
        return [Turn(edge, numbers[name]) for edge, name in names.items()]

    def _number(self, slot: Slot) -> int:
        if slot not in self._numbers:
            self._numbers[slot] = len(self.slots)
            self.slots.append(slot)
        return self._numbers[slot]

    def day(self, day: int) -> list[Turn]:
        """The turns of a UTC day, of which the first starts at its midnight."""
        if day not in self._days:
            self._days[day] = self._cut(day, day + DAY)
        return self._days[day]

    def _cut(self, day: int, end: int) -> list[Turn]:
        question, reach = self._question, self.reach
        first, stop = bisect_right(self._starts, day), bisect_right(self._starts, end)
        if first == stop and reach.start <= day and end <= reach.stop:  # most days of a long range
            return [Turn(day, self._turns[first - 1].slot)]
        before = self._stray(day, min(end, reach.start)) if question.start is None else [Turn(day, OUTSIDE)]
        after = self._stray(max(day, reach.stop), end) if question.end is None else [Turn(reach.stop, OUTSIDE)]
        # Of the turns that start at one time, or before the day, the last one holds.
        turns = (*before, *self._turns[max(first - 1, 0) : stop], *after)
        starts = {max(start, day): slot for start, slot in turns if start < end}
        return [Turn(*turn) for turn in starts.items()]

    def _stray(self, start: int, end: int) -> list[Turn]:
        """The turns of a part of one day that lies outside the regular slots."""
        if start >= end:
            return []
        if self._question.by in ("15m", "hour") and end + DAY <= self.horizons.hours:  # none of them could be exact
            return [Turn(start, self._number(Slot(start, end, None)))]
        turns: list[Turn] = []
        whole = start
        for period in self._periods(start, end):
            first, stop = period
            if end <= self.reach.start:
                stop = min(stop, self.reach.start)
            if all(map(self.horizons.exact, (*self._window_edges(range(first, stop)), stop))):
                if whole < first:
                    turns.append(Turn(whole, self._number(Slot(whole, first, None))))
                turns += [turn for turn in self._divide(first, stop, range(first, stop)) if turn.start < end]
                whole = stop
        return turns if whole >= end else [*turns, Turn(whole, self._number(Slot(whole, end, None)))]

    def slot_at(self, time: int) -> int:
        turns = self.day(_floor(time))
        return turns[bisect_right(turns, (time, len(self.slots))) - 1].slot


def _floor(time: int) -> int:
    return time - time % DAY


def checked_timetable(question: Question, seen: Seen, horizons: Horizons, *, excused: bool, advice: str) -> Timetable:
    """A meter that is `excused` need not have seen the whole range. `advice` ends the hint of any refusal."""
    refusal = _not_final(question, seen) or (None if excused else _not_seen(question, seen))
    if not refusal:
        timetable = Timetable(question, seen.closes, horizons)
        if not timetable.inexact:
            return timetable
        refusal = _not_exact(question, seen, timetable)
    raise RefusedError(refusal[0], hint=refusal[1] + advice)


def is_seen(question: Question, seen: Seen) -> bool:
    """Whether the meter has seen as much of the range as the question demands."""
    return question.partial or _inside(question.start, question.end, seen.closes)


def _inside(start: int | None, end: int | None, closes: range) -> bool:
    return closes.start <= (closes.start if start is None else start) < (end or closes.stop) <= closes.stop


def _not_final(question: Question, seen: Seen) -> tuple[str, str] | None:
    if not question.final or (question.end or seen.closes.stop) <= seen.final_until:
        return None
    name, lateness = seen.meter.name, seen.meter.lateness
    if lateness is None:
        return (
            f"no total of the meter {name} is ever final: it has no max_lateness, so a late reading can always add",
            "Add max_lateness to the meter's definition, and start `ingest` with that.",
        )
    if question.end is None:
        until = next(boundaries(question.by, question.zone, seen.final_until)) if question.by else seen.final_until
        return (
            "a range without an end is never final",
            f'The totals of the meter {name} are final up to `end="{question.show(until)}"`',
        )
    why = f", which is the range's end plus a max_lateness of {format_duration(lateness)}" if lateness else ""
    return (
        f"the totals of the meter {name} are not final yet: the last ledger closed at {question.show(seen.closes[-1])}",
        f"They will be once a ledger closes at or after {question.show(question.end + lateness)}{why}.",
    )


def _not_seen(question: Question, seen: Seen) -> tuple[str, str] | None:
    if is_seen(question, seen):
        return None
    first, stop = question.show(seen.closes.start), question.show(seen.closes.stop)
    return (
        f"the range reaches outside what the meter {seen.meter.name} has seen: "
        f"ledgers {seen.ledgers.start} to {seen.ledgers[-1]}",
        f'Stay within `start="{first}"` `end="{stop}"`, or pass `partial=True` for the part that was seen.',
    )


def _not_exact(question: Question, seen: Seen, timetable: Timetable) -> tuple[str, str]:
    horizons, reach, wrong = timetable.horizons, timetable.reach, timetable.inexact[0]
    start, end = horizons.nearest_range(reach.start, reach.stop, question)
    since = None if question.start is None and start == reach.start and reach else start
    to = None if question.end is None else end
    ends = "".join(f' `{name}="{question.show(at)}"`' for name, at in (("start", since), ("end", to)) if at is not None)
    tier, horizon = ("raw readings", horizons.raw) if wrong % QUARTER else ("hourly buckets", horizons.hours)
    return (
        f"can't be exact at {question.show(wrong)}: that needs {tier},"
        f" which are kept only from {question.show(horizon)}",
        f"The nearest range that can be answered is{ends}{' `partial=True`' * (not _inside(since, to, seen.closes))}",
    )
