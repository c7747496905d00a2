"""Exact sums for each slot of a timetable, from days, quarters, unfolded readings and raw readings.

Each day's total first goes whole to one slot, its home. The quarters that start in other slots are then moved to
those, and where an edge cuts a quarter, so are its raw readings from the edge on. The home is the slot that has
most of the day, so that the fewest hours are read. But if the day's first hours are pruned, it is the slot in
which the day starts. So an edge needs only data at or after it, and is exact wherever that tier's horizon is not.

Hours are read only for the days on which a series has a bucket, so the cost follows the buckets that exist.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER, starts_between
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.timetable import Horizons, Timetable
from headerlast.stream.times import LAST_SECOND

# About how many buckets are in memory at once.
_BUCKETS_AT_ONCE = 20_000
# For up to this many series, one statement looks up all their days.
_FEW_SERIES = 16
# From this many hours that all make the same move, the database adds them up.
_MANY_HOURS = 4
_QUARTERS = range(HOUR // QUARTER)


class Totals:
    """One series' units and counts, by slot."""

    __slots__ = ("counts", "units")

    def __init__(self) -> None:
        self.units: defaultdict[int, int] = defaultdict(int)
        self.counts: defaultdict[int, int] = defaultdict(int)

    def add(self, slot: int, units: int, count: int) -> None:
        self.units[slot] += units
        self.counts[slot] += count

    def move(self, source: int, target: int, units: int, count: int) -> None:
        self.units[source] -= units
        self.counts[source] -= count
        self.units[target] += units
        self.counts[target] += count


class _Move(NamedTuple):
    """The quarters [first, stop) of an hour go from the day's home to another slot."""

    home: int
    slot: int
    first: int
    stop: int


class _DayPlan(NamedTuple):
    """A day's home slot, the quarters to move out of it by hour, and the times whose raw readings move too."""

    home: int
    moves: list[tuple[int, _Move]]
    raw_ranges: list[tuple[int, int]]


class Totaller:
    def __init__(self, db: Database, state: State, timetable: Timetable) -> None:
        self._db, self._state, self._timetable = db, state, timetable
        self._plans: dict[int, _DayPlan] = {}

    def sum(self, series: list[int], times: range, unfolded: stored.UnfoldedBySeries) -> defaultdict[int, Totals]:
        """The totals of these series, whose readings within the question's range all lie in `times`."""
        totals: defaultdict[int, Totals] = defaultdict(Totals)
        slot_at, first_day, days = self._timetable.slot_at, times.start - times.start % DAY, set()
        # The days that need hours, by the series that have a bucket on them.
        cut_days: defaultdict[bytes, list[int]] = defaultdict(list)
        for day, rows in self._days(sorted(series), first_day, times.stop):
            plan = self._plan(day)
            days.add(day)
            for _, one, units, count in rows:
                totals[one].add(plan.home, int(units), count)
            if plan.moves:
                cut_days[array("q", sorted(map(itemgetter(1), rows))).tobytes()].append(day)
        for present, some in cut_days.items():
            self._move_quarters(totals, array("q", present).tolist(), some)
        for one in series:
            for day, readings in _by_day(unfolded.get(one, ()), first_day, times.stop):
                days.add(day)
                if len(self._timetable.day(day)) == 1:
                    totals[one].add(self._plan(day).home, sum(map(itemgetter(1), readings)), len(readings))
                else:
                    for time, units in readings:
                        totals[one].add(slot_at(time - time % QUARTER), units, 1)
        ranges = [one for day in days for one in self._plan(day).raw_ranges]
        for raw in stored.raw(self._db, self._state, list(totals), ranges):
            totals[raw.series].move(slot_at(raw.time - raw.time % QUARTER), slot_at(raw.time), raw.units, 1)
        return totals

    def _plan(self, day: int) -> _DayPlan:
        if day not in self._plans:
            self._plans[day] = _plan_day(self._timetable, day)
        return self._plans[day]

    def _days(self, series: list[int], first: int, end: int) -> Iterator[tuple[int, list[Any]]]:
        """Each day on which some of these series have buckets, and those buckets."""
        db, sql = self._db, "SELECT start, series, units, count FROM days WHERE"
        starts = starts_between(db, "days", first, end)
        if len(series) <= _FEW_SERIES:
            rows = db.query(f"{sql} start = ANY(?) AND series = ANY(?) ORDER BY start", starts, series)
            yield from ((day, list(group)) for day, group in groupby(rows, itemgetter(0)))
            return
        wanted, crowded = set(series), False
        for day in starts:
            # A day with few buckets is read whole. In one with many, each series is looked up.
            if not crowded:
                among = f"{sql} start = ? AND series BETWEEN ? AND ? LIMIT ?"
                rows = db.query(among, day, series[0], series[-1], len(series) + 1)
                crowded = len(rows) > len(series)
                rows = [row for row in rows if row[1] in wanted]
            if crowded:
                rows = db.query(f"{sql} start = ? AND series = ANY(?)", day, series)
                crowded = 2 * len(rows) > len(series)
            if rows:
                yield day, rows

    def _move_quarters(self, totals: Mapping[int, Totals], series: list[int], days: list[int]) -> None:
        hours_of: defaultdict[_Move, list[int]] = defaultdict(list)
        for day in days:
            for hour, move in self._plan(day).moves:
                hours_of[move].append(hour)
        rare: defaultdict[int, list[_Move]] = defaultdict(list)
        for move, hours in hours_of.items():
            if len(hours) >= _MANY_HOURS and len(series) > _FEW_SERIES:
                wide = self._move_in_sql(totals, series, move, hours)
                self._move_each(totals, wide, {hour: [move] for hour in hours})
            else:
                for hour in hours:
                    rare[hour].append(move)
        self._move_each(totals, series, rare)

    def _move_each(self, totals: Mapping[int, Totals], series: list[int], moves: Mapping[int, list[_Move]]) -> None:
        columns = ", ".join(f"{name}{quarter}" for name in ("units", "count") for quarter in _QUARTERS)
        sql = f"SELECT {columns}, start, series FROM hours WHERE start = ANY(?) AND series = ANY(?)"
        hours, at_once = sorted(moves) if series else [], _BUCKETS_AT_ONCE // (len(series) + 1) + 1
        for at in range(0, len(hours), at_once):
            for *parts, hour, one in self._db.query(sql, hours[at : at + at_once], series):
                for home, slot, first, stop in moves[hour]:
                    if count := sum(parts[len(_QUARTERS) + first : len(_QUARTERS) + stop]):
                        totals[one].move(home, slot, sum(map(int, parts[first:stop])), count)

    def _move_in_sql(self, totals: Mapping[int, Totals], series: list[int], move: _Move, hours: list[int]) -> list[int]:
        """Returns the series whose units are too wide for the database, and which are therefore not moved yet."""
        units, count = (" + ".join(f"{name}{q}" for q in range(move.first, move.stop)) for name in ("units", "count"))
        if not self._db.dialect["units"].startswith("NUMERIC"):
            # SQLite fails a whole statement if a sum overflows, but it turns a product that overflows into a float.
            # So each term is scaled up and down again, and a sum that is still an integer is exact.
            units = f"({units}) * {len(hours)} / {len(hours)}"
        unbroken = series[-1] - series[0] < 2 * len(series)
        among, bounds = ("BETWEEN ? AND ?", [series[0], series[-1]]) if unbroken else ("= ANY(?)", [series])
        sql = f"SELECT series, sum({units}), sum({count}) FROM hours WHERE start = ANY(?) AND series {among} GROUP BY 1"
        wanted, wide = set(series), []
        for one, moved, readings in self._db.query(sql, hours, *bounds):
            if one in wanted and isinstance(moved, float):
                wide.append(one)
            elif one in wanted:
                totals[one].move(move.home, move.slot, moved, readings)
        return wide


def sums_between(db: Database, state: State, series: list[int], start: int, end: int) -> dict[int, tuple[int, int]]:
    """The units and count of those series that have readings in a range, at whose ends the store can be exact."""
    if not series or start >= end:
        return {}
    totaller = Totaller(db, state, Timetable(Question(start, end, UTC), range(start, end), Horizons.of(state)))
    totals = totaller.sum(series, range(start, end), stored.unfolded_by_series(db, state, series))
    return {one: (total.units[0], total.counts[0]) for one, total in totals.items() if total.counts[0]}


def totals_before(db: Database, state: State, series: list[int], time: int) -> defaultdict[int, int]:
    """All that each series had counted by a time. A register knows its whole total, so only what is newer is read."""
    found = defaultdict(int, {one: r.value - r.base for one, r in stored.registers(db, series).items()})
    earlier = sums_between(db, state, [one for one in series if one not in found], 0, time)
    for one, (units, _) in sums_between(db, state, list(found), time, LAST_SECOND).items():
        found[one] -= units
    return found | {one: units for one, (units, _) in earlier.items()}


def _by_day(readings: Sequence[tuple[int, int]], first: int, end: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """For each day that starts in a range, all its readings: as with a bucket, the timetable leaves out the rest."""
    ordered = sorted(readings)
    at = bisect_left(ordered, (first,))
    while at < len(ordered) and (day := ordered[at][0] // DAY * DAY) < end:
        stop = bisect_left(ordered, (day + DAY,), at)
        yield day, ordered[at:stop]
        at = stop


def _plan_day(timetable: Timetable, day: int) -> _DayPlan:
    turns = timetable.day(day)
    if len(turns) == 1:
        return _DayPlan(turns[0].slot, [], [])
    slots: list[int] = []
    for turn, end in zip(turns, [*(turn.start for turn in turns[1:]), day + DAY]):
        slots += [turn.slot] * (-((day - end) // QUARTER) - len(slots))
    home = Counter(slots).most_common(1)[0][0] if day >= timetable.horizons.hours else slots[0]
    moves = []
    for (hour, slot), group in groupby(range(len(slots)), lambda at: (at // len(_QUARTERS), slots[at])):
        if slot != home:
            quarters = [at % len(_QUARTERS) for at in group]
            moves.append((day + hour * HOUR, _Move(home, slot, quarters[0], quarters[-1] + 1)))
    ragged = {start - start % QUARTER: start for start, _ in reversed(turns) if start % QUARTER}
    return _DayPlan(home, moves, [(start, quarter + QUARTER) for quarter, start in ragged.items()])
