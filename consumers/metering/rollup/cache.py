"""The rows that the rollup is changing: loaded in bulk, changed in place, and saved in bulk."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import DAY, HOUR, SERIES, Bucket
from headerlast.consumers.metering.extract.extraction import Place

# This many places take about 110 MB. Past it the cache starts afresh with the next ledger.
_MAX_PLACES = 120_000

# A series' id, its row of `sequences`, its day, and its hour unless that is behind the horizon.
Rows = tuple[int, list[int], Bucket, Bucket | None]


class RowCache:
    """Places may share a series or a day, and then share the very same row."""

    def __init__(self, db: Database, state: State) -> None:
        self._db = db
        self._state = state
        self._epoch = (0, 0)
        self._places: dict[Place, Rows] = {}
        self._series: dict[tuple[int, str, str], list[int]] = {}
        self._days: dict[int, dict[int, Bucket]] = defaultdict(dict)
        self._touched: list[Rows] = []

    def open(self, close_time: int) -> None:
        """Drop the buckets when the hour turns: only late readings go to them now."""
        if len(self._series) > _MAX_PLACES:
            self._series.clear()
            self._epoch = (0, 0)
        epoch = close_time // HOUR, self._state.metering.hour_horizon
        if epoch != self._epoch or len(self._places) > _MAX_PLACES:
            self._epoch = epoch
            self._places.clear()
            self._days.clear()

    def rows(self, places: list[Place]) -> list[Rows]:
        """The rows of each place, which are created if they are new."""
        if self._db.save_every and len(self._touched) >= self._db.save_every:
            self.save()
        rows: list[Any] = list(map(self._places.get, places))
        if not all(rows):
            self._load(list(dict.fromkeys(place for place, found in zip(places, rows) if not found)))
            rows = [found or self._places[place] for place, found in zip(places, rows)]
        self._touched += rows
        return rows

    def save(self) -> None:
        # Sorted, the rows land side by side. Only late readings give a series several days or hours.
        touched = sorted(self._touched, key=itemgetter(0))
        ids, *tables = zip(*touched) if touched else [()]
        repeats = len(set(ids)) < len(ids)
        for table, rows in zip(("sequences", "days", "hours"), tables):
            self._db.save(table, list(filter(None, {id(row): row for row in rows}.values() if repeats else rows)))
        self._touched.clear()

    def _load(self, places: list[Place]) -> None:
        known_before = self._state.metering.series
        self._load_series([place[:3] for place in places if place[:3] not in self._series])
        by_hour: dict[int, list[tuple[Place, list[int]]]] = defaultdict(list)
        for place in places:
            by_hour[place[3]].append((place, self._series[place[:3]]))
        for start, members in by_hour.items():
            midnight, kept = start - start % DAY, start >= self._state.metering.hour_horizon
            days, stored = self._days[midnight], [row[0] for _, row in members if row[0] <= known_before]
            days |= self._buckets("days", midnight, [series for series in stored if series not in days])
            hours = self._buckets("hours", start, stored if kept else [])
            for place, row in members:
                series = row[0]
                day = days.setdefault(series, [midnight, series, 0, 0])
                hour = hours.get(series) or [start, series, 0, 0, 0, 0, 0, 0, 0, 0, 0]
                self._places[place] = series, row, day, hour if kept else None

    def _buckets(self, table: str, start: int, series: list[int]) -> dict[int, Bucket]:
        return {row[SERIES]: row for row in buckets.load(self._db, table, [start], series)} if series else {}

    def _load_series(self, keys: list[tuple[int, str, str]]) -> None:
        if not keys:
            return
        for meter, contract, device, *row in self._db.query(
            "SELECT meter, contract, device, id, next FROM series JOIN sequences ON series = id WHERE device = ANY(?)",
            list({device for _, _, device in keys}),
        ):
            self._series.setdefault((meter, contract, device), row)
        created = []
        for key in keys:
            if key not in self._series:
                self._state.metering.series += 1
                self._series[key] = [self._state.metering.series, 0]
                created.append((self._state.metering.series, *key))
        self._db.insert("series", created)
