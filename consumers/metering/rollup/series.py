"""The series that the writer has met: from their names to their ids and their next sequence numbers."""

import zlib
from collections import Counter, defaultdict
from itertools import compress
from operator import not_
from typing import Any

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.extract.reading import Accepted, SeriesName
from headerlast.consumers.metering.rollup.numbering import Series, look_up

# This many series take about 40 MB. Past it the cache starts afresh with the next ledger.
_MAX_SERIES = 200_000


def checksum(number: int, meter: int, contract: str, device: str) -> int:
    return zlib.crc32(f"{number} {meter} {contract} {device}".encode())


class SeriesCache:
    def __init__(self, db: Database, state: State) -> None:
        self._db = db
        self._state = state
        self._series: dict[tuple[int, str], dict[str, Series]] = {}
        self._count = 0
        # How many unfolded readings each series had when so many were folded. Only a fold changes that for a series
        # that is not in the cache.
        self._unfolded: Counter[int] = Counter()
        self._folded: int | None = None

    def trim(self) -> None:
        """Call this between ledgers, when the database has all that the cache knows."""
        if self._count > _MAX_SERIES:
            self._series, self._count, self._folded = {}, 0, None

    def find(self, readings: Accepted) -> list[Series]:
        """The series of each reading, which is created if it is new."""
        names = readings.meters, readings.contracts, readings.devices
        found: list[Any] = look_up(self._series, *names)
        if all(found):
            return found
        missing = list(dict.fromkeys(compress(zip(*names), map(not_, found))))
        if self._count < self._state.metering.series:
            self._load(missing)
            missing = [name for name in missing if name[2] not in self._series.get(name[:2], ())]
        self._create(missing)
        return self.find(readings)

    def _keep(self, meter: int, contract: str, device: str, series: Series) -> None:
        self._series.setdefault((meter, contract), {})[device] = series
        self._count += 1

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
                self._keep(meter, contract, device, Series(number, folded + self._unfolded[number], bool(heavy)))

    def _create(self, names: list[SeriesName]) -> None:
        metering = self._state.metering
        rows = [(number, *name) for number, name in enumerate(names, metering.series + 1)]
        for name, row in zip(names, rows):
            self._keep(*name, Series(row[0]))
            metering.series_checksums[name[0]] = metering.series_checksums.get(name[0], 0) + checksum(*row)
        metering.series += len(rows)
        self._db.insert("series", rows)
