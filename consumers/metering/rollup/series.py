"""The series that the writer has met: from their names to their ids and their next sequence numbers."""

import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.extract.reading import SeriesName

# This many series take about 70 MB. Past it the cache starts afresh with the next ledger.
_MAX_SERIES = 200_000


class Series(Struct, gc=False):
    """`sequences` gives each reading its number. A `heavy` series is one whose buckets could leave i128."""

    id: int
    sequences: Iterator[int]
    heavy: bool = False


def checksum(number: int, meter: int, contract: str, device: str) -> int:
    return zlib.crc32(f"{number} {meter} {contract} {device}".encode())


class SeriesCache:
    def __init__(self, db: Database, state: State) -> None:
        self._db = db
        self._state = state
        self._series: dict[SeriesName, Series] = {}
        # How many unfolded readings each series had when so many were folded. Only a fold changes that for a series
        # that is not in the cache.
        self._unfolded: Counter[int] = Counter()
        self._folded: int | None = None

    def trim(self) -> None:
        """Call this between ledgers, when the database has all that the cache knows."""
        if len(self._series) > _MAX_SERIES:
            self._series.clear()
            self._folded = None

    def find(self, names: list[SeriesName]) -> list[Series]:
        """The series of each name, which is created if it is new."""
        found: list[Any] = list(map(self._series.get, names))
        if all(found):
            return found
        missing = list(dict.fromkeys(name for name, series in zip(names, found) if not series))
        if len(self._series) < self._state.metering.series:
            self._load(missing)
        self._create([name for name in missing if name not in self._series])
        return list(map(self._series.__getitem__, names))

    def _load(self, names: list[SeriesName]) -> None:
        """Each is looked up by its whole name, so that a device's other series cost nothing."""
        devices: dict[tuple[int, str], list[str]] = defaultdict(list)
        for meter, contract, device in names:
            devices[meter, contract].append(device)
        for (meter, contract), some in devices.items():
            rows = self._db.query(
                "SELECT id, device, coalesce((SELECT next FROM sequences WHERE sequences.series = s.id), 0)"
                " + coalesce((SELECT count FROM spans WHERE spans.series = s.id), 0),"
                " (SELECT 1 FROM heavy_series WHERE heavy_series.series = s.id)"
                " FROM series s WHERE device = ANY(?) AND contract = ? AND meter = ?",
                *(some, contract, meter),
            )
            if rows and self._folded != self._state.metering.backlog.folded:
                self._unfolded = Counter(series for series, _, _ in stored.unfolded(self._db, self._state))
                self._folded = self._state.metering.backlog.folded
            for number, device, folded, heavy in rows:
                sequences = itertools.count(folded + self._unfolded[number])
                self._series[meter, contract, device] = Series(number, sequences, bool(heavy))

    def _create(self, names: list[SeriesName]) -> None:
        metering = self._state.metering
        rows = [(number, *name) for number, name in enumerate(names, metering.series + 1)]
        for name, row in zip(names, rows):
            self._series[name] = Series(row[0], itertools.count())
            metering.series_checksums[name[0]] = metering.series_checksums.get(name[0], 0) + checksum(*row)
        metering.series += len(rows)
        self._db.insert("series", rows)
