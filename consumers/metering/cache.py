"""The series and buckets that the rollup is working on, loaded in bulk and saved once for each ledger."""

from collections import defaultdict
from operator import itemgetter

from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import SERIES, START, Bucket
from headerlast.consumers.metering.extraction import SeriesKey
from headerlast.consumers.store.database import Database
from headerlast.consumers.store.state import State

# With their buckets, this many series take about 150 MB. Past it the cache starts afresh.
_MAX_ROWS = 200_000
_SERIES_BITS = 40


class SeriesCache:
    """Rows of `sequences`: a series' id, and its next sequence number."""

    def __init__(self, db: Database, state: State) -> None:
        self._db = db
        self._state = state
        self._rows: dict[SeriesKey, list[int]] = {}
        self._touched: dict[SeriesKey, list[int]] = {}

    def rows(self, keys: list[SeriesKey]) -> list[list[int]]:
        """The row of each series, which is created if it is new. The caller changes rows in place."""
        cached = self._rows
        if missing := [key for key in keys if key not in cached]:
            self._load(dict.fromkeys(missing))
        rows = [cached[key] for key in keys]
        self._touched.update(zip(keys, rows))
        return rows

    def _load(self, keys: dict[SeriesKey, None]) -> None:
        for meter, contract, device, *row in self._db.query(
            "SELECT meter, contract, device, id, next FROM series JOIN sequences ON series = id WHERE device = ANY(?)",
            list({device for _, _, device in keys}),
        ):
            if (meter, contract, device) in keys:
                self._rows[meter, contract, device] = row
        created = []
        for key in keys:
            if key not in self._rows:
                self._state.series += 1
                self._rows[key] = [self._state.series, 0]
                created.append((self._state.series, *key))
        self._db.insert("series", created)

    def save(self) -> None:
        self._db.save("sequences", sorted(self._touched.values(), key=itemgetter(0)))
        self._touched.clear()
        if len(self._rows) > _MAX_ROWS:
            self._rows.clear()


class BucketCache:
    """Rows of `hours` or `days`."""

    def __init__(self, db: Database, table: str, width: int) -> None:
        self._db = db
        self._table = table
        self._width = width
        self._period = 0
        self._rows: dict[int, Bucket] = {}
        self._touched: set[int] = set()

    def open(self, close_time: int) -> None:
        """Drop the last period's buckets: only late readings go there now."""
        if close_time // self._width != self._period or len(self._rows) > _MAX_ROWS:
            self._period = close_time // self._width
            self._rows.clear()

    def rows(self, times: list[int], series: list[list[int]], horizon: int = 0) -> list[Bucket | None]:
        """The bucket of each time and series, or None behind the horizon. The caller changes rows in place."""
        width, cached = self._width, self._rows
        keys = [time // width << _SERIES_BITS | row[0] for time, row in zip(times, series)]
        wanted = (
            {key for key in keys if key >= horizon // width << _SERIES_BITS}
            if min(times) < horizon
            else set(keys)
        )
        if missing := wanted.difference(cached):
            self._load(missing)
        self._touched |= wanted
        return list(map(cached.get, keys))

    def _load(self, keys: set[int]) -> None:
        by_start, empty = defaultdict(list), buckets.EMPTY[self._table]
        for key in keys:
            period, series = divmod(key, 1 << _SERIES_BITS)
            by_start[period * self._width].append(series)
            self._rows[key] = [period * self._width, series, *empty]
        for start, ids in by_start.items():
            for row in buckets.load(self._db, self._table, [start], ids):
                self._rows[row[START] // self._width << _SERIES_BITS | row[SERIES]] = row

    def save(self) -> None:
        self._db.save(self._table, [self._rows[key] for key in sorted(self._touched)])
        self._touched.clear()
