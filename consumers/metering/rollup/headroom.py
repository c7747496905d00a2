"""Keeps every quarter, hour and day within i128, without reading a bucket for any likely reading.

A value below 2**80 is small. It would take 2**45 of them in one day to reach 2**125, and a day's ledgers can't hold
so many. A series' weight is the sum of its other values, in units of 2**80 and without their signs. Only once that
has reached 2**125 too is the series called heavy, and has its sums followed here.
"""

import functools
from collections.abc import Callable

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR, MAX_UNITS, MIN_UNITS, QUARTER
from headerlast.consumers.metering.rollup.loops import SeriesState, find_large

LARGE_UNITS = 2**80
HEAVY_WEIGHT = 2**45
# No sum of a series that is not heavy gets past this.
LIGHT_UNITS = 2 * HEAVY_WEIGHT * LARGE_UNITS
_MAX_HOURS = 50_000


class Headroom:
    """Follows the sums of heavy series. They take in the unfolded readings, so a fold leaves them as they are.

    `flush` puts into the database the readings that have passed.
    """

    def __init__(self, db: Database, state: State, flush: Callable[[], None]) -> None:
        self._db, self._state, self._flush = db, state, flush
        self._days: dict[tuple[int, int], int] = {}
        self._quarters: dict[tuple[int, int], list[int]] = {}
        self._weights: dict[int, int] = {}

    def overflows(self, series: list[SeriesState], times: list[int], units: list[int]) -> dict[int, str]:
        """The readings that don't fit, each with what it would take out of i128. The others are added."""
        if not (large := find_large(series, units, LARGE_UNITS)):
            return {}
        for at in large:
            if not (one := series[at]).heavy:
                one.weight = self._weights[one.id] = min(one.weight + abs(units[at]) // LARGE_UNITS + 1, HEAVY_WEIGHT)
                one.heavy = one.weight == HEAVY_WEIGHT
        heavy = [at for at in find_large(series, units, LARGE_UNITS) if series[at].heavy]
        self._load([(series[at], times[at]) for at in heavy])
        return {at: full for at in heavy if (full := self._add(series[at].id, times[at], units[at]))}

    def save(self) -> None:
        if self._weights:
            self._db.save("weights", sorted(self._weights.items()))
            self._weights.clear()

    def _load(self, readings: list[tuple[SeriesState, int]]) -> None:
        if len(self._quarters) > _MAX_HOURS:
            self._days.clear()
            self._quarters.clear()
        lacking = [(one, time) for one, time in readings if (one.id, time - time % HOUR) not in self._quarters]
        for one, time in lacking:
            self._days[one.id, time - time % DAY] = 0
            self._quarters[one.id, time - time % HOUR] = [0, 0, 0, 0]
        if not (known := [(one.id, time) for one, time in lacking if one.next_sequence]):
            return
        self._flush()
        buckets = functools.cache(stored.Buckets(self._db, self._state, {series for series, _ in known}).at)
        for series, time in known:
            day, hour = time - time % DAY, time - time % HOUR
            self._days[series, day] = buckets(DAY, day).get(series, [0])[0]
            self._quarters[series, hour] = buckets(HOUR, hour).get(series, [0] * 4)[:4]

    def _add(self, series: int, time: int, units: int) -> str | None:
        quarters, quarter = self._quarters[series, time - time % HOUR], time % HOUR // QUARTER
        hourly = quarters[quarter] + units, sum(quarters) + units
        if units > MAX_UNITS:
            return "its rise"
        if time >= self._state.metering.hour_horizon and not MIN_UNITS <= min(hourly) <= max(hourly) <= MAX_UNITS:
            return "its hour's total"
        if not MIN_UNITS <= self._days[series, time - time % DAY] + units <= MAX_UNITS:
            return "its day's total"
        quarters[quarter] += units
        self._days[series, time - time % DAY] += units
        return None
