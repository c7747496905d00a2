"""Keeps every quarter, hour and day within i128, without reading a bucket for an ordinary reading.

A value below 2**80 is ordinary. It would take 2**45 of them in one day to come near the limit, and a day's ledgers
can't hold so many. So only a series that has had a larger value, called heavy, has its sums followed here.
"""

from collections import defaultdict

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR, MAX_UNITS, MIN_UNITS, QUARTER
from headerlast.consumers.metering.rollup.numbering import Series

HEAVY_UNITS = 2**80
_MAX_HOURS = 50_000
_UNITS = {"days": ["units"], "hours": ["units0", "units1", "units2", "units3"]}


class Headroom:
    """Its sums are of buckets and unfolded readings together, so a fold doesn't change them."""

    def __init__(self, db: Database, state: State) -> None:
        self._db = db
        self._state = state
        self._days: dict[tuple[int, int], int] = {}
        self._quarters: dict[tuple[int, int], list[int]] = {}

    def make_heavy(self, series: Series) -> None:
        if not series.heavy:
            series.heavy = True
            self._db.insert("heavy_series", [(series.id,)])

    def lacks(self, readings: list[tuple[int, int]]) -> bool:
        """Whether these series and times need a `load` before they are added."""
        return any((series, time - time % HOUR) not in self._quarters for series, time in readings)

    def load(self, readings: list[tuple[int, int]]) -> None:
        """Every reading that was added must be in the database by now."""
        if len(self._quarters) > _MAX_HOURS:
            self._days.clear()
            self._quarters.clear()
        days = {key: units[0] for key, units in self._buckets("days", DAY, readings).items()}
        quarters = self._buckets("hours", HOUR, readings)
        for series, time, units in stored.unfolded(self._db, self._state, {series for series, _ in readings}):
            if (series, time - time % DAY) in days:
                days[series, time - time % DAY] += units
            if hour := quarters.get((series, time - time % HOUR)):
                hour[time % HOUR // QUARTER] += units
        self._days |= days
        self._quarters |= quarters

    def _buckets(self, table: str, width: int, readings: list[tuple[int, int]]) -> dict[tuple[int, int], list[int]]:
        found: dict[tuple[int, int], list[int]] = {}
        for start, ids in _by_start(readings, width).items():
            found |= {(series, start): [0] * len(_UNITS[table]) for series in ids}
            sql = f"SELECT series, {', '.join(_UNITS[table])} FROM {table} WHERE start = ? AND series = ANY(?)"
            found |= {(series, start): list(map(int, units)) for series, *units in self._db.query(sql, start, ids)}
        return found

    def add(self, series: int, time: int, units: int) -> str | None:
        """Add a heavy series' reading, or change nothing and name the bucket that would leave i128."""
        quarters, quarter = self._quarters[series, time - time % HOUR], time % HOUR // QUARTER
        hourly = quarters[quarter] + units, sum(quarters) + units
        if time >= self._state.metering.hour_horizon and not MIN_UNITS <= min(hourly) <= max(hourly) <= MAX_UNITS:
            return "hour"
        if not MIN_UNITS <= self._days[series, time - time % DAY] + units <= MAX_UNITS:
            return "day"
        quarters[quarter] += units
        self._days[series, time - time % DAY] += units
        return None


def _by_start(readings: list[tuple[int, int]], width: int) -> dict[int, list[int]]:
    ids: dict[int, set[int]] = defaultdict(set)
    for series, time in readings:
        ids[time - time % width].add(series)
    return {start: list(some) for start, some in ids.items()}
