"""The series that the writer has met: from their names to their ids and their next sequence numbers."""

import zlib
from collections import Counter, defaultdict

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.rollup.numbering import Series, look_up

# This many series take about 40 MB. Past it the cache starts afresh with the next ledger.
_MAX_SERIES = 200_000
# A meter's id, a contract, a device, and their series.
_Named = tuple[int, str, str, Series]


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
        found, blank = look_up(self._series, readings.meters, readings.contracts, readings.devices)
        if blank:
            if self._count < self._state.metering.series:
                self._load(blank)
            self._create([named for named in blank if not named[-1].id])
            self._count += len(blank)
        return found

    def _load(self, blank: list[_Named]) -> None:
        """Each is looked up by its whole name, so that a device's other series cost nothing."""
        devices: dict[tuple[int, str], dict[str, Series]] = defaultdict(dict)
        for meter, contract, device, series in blank:
            devices[meter, contract][device] = series
        for (meter, contract), some in devices.items():
            rows = self._db.query(
                "SELECT id, device, coalesce((SELECT count FROM spans WHERE spans.series = s.id), 0),"
                " (SELECT 1 FROM heavy_series WHERE heavy_series.series = s.id)"
                " FROM series s WHERE device = ANY(?) AND contract = ? AND meter = ?",
                *(list(some), contract, meter),
            )
            if rows and self._folded != self._state.metering.backlog.folded:
                self._unfolded = Counter(series for series, _, _ in stored.unfolded(self._db, self._state))
                self._folded = self._state.metering.backlog.folded
            for number, device, folded, heavy in rows:
                series = some[device]
                series.id, series.next_sequence, series.heavy = number, folded + self._unfolded[number], bool(heavy)

    def _create(self, blank: list[_Named]) -> None:
        metering, rows = self._state.metering, []
        sums = metering.series_checksums
        for number, (meter, contract, device, series) in enumerate(blank, metering.series + 1):
            series.id = number
            rows.append((number, meter, contract, device))
            sums[meter] = sums.get(meter, 0) + checksum(number, meter, contract, device)
        metering.series += len(rows)
        self._db.insert("series", rows)
