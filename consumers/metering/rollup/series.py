"""The series that the writer has met: from their names to their ids, and to what it must know of their past."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.metering import MeteringState
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.rollup.headroom import HEAVY_WEIGHT
from headerlast.consumers.metering.rollup.loops import SeriesState, Watch, look_up

# This many series take about 50 MB. Past it the cache starts afresh with the next ledger.
_MAX_SERIES = 200_000
# A meter's id, a contract, a device, and their series.
_Named = tuple[int, str, str, SeriesState]


def checksum(number: int, meter: int, contract: str, device: str) -> int:
    return zlib.crc32(f"{number} {meter} {contract} {device}".encode())


def create_series(db: Database, state: MeteringState, names: Iterable[tuple[int, str, str]]) -> range:
    """Give the next ids to series of these meters, contracts and devices."""
    rows = [(number, *name) for number, name in enumerate(names, state.series + 1)]
    for row in rows:
        state.series_checksums[row[1]] = state.series_checksums.get(row[1], 0) + checksum(*row)
    db.insert("series", rows)
    state.series += len(rows)
    return range(state.series + 1 - len(rows), state.series + 1)


class SeriesCache:
    def __init__(self, db: Database, state: State, watches: Mapping[int, Watch]) -> None:
        self._db, self._state, self._watches = db, state, watches
        self._series: dict[tuple[int, str], dict[str, SeriesState]] = {}
        self._count = 0
        # The span of each series' unfolded readings when so many were folded. Only a fold changes that for a series
        # that is not in the cache.
        self._unfolded: dict[int, stored.Span] = {}
        self._folded: int | None = None

    def trim(self) -> None:
        """Call this between ledgers, when the database has all that the cache knows."""
        if self._count > _MAX_SERIES:
            self._series, self._count, self._folded = {}, 0, None

    def find(self, readings: Accepted) -> list[SeriesState]:
        """The series of each reading, which is created if it is new."""
        found, blank = look_up(self._series, readings.meters, readings.contracts, readings.devices)
        if blank:
            if self._count < self._state.metering.series:
                self._load(blank)
            new = [named for named in blank if not named[-1].id]
            for named, number in zip(new, create_series(self._db, self._state.metering, (one[:3] for one in new))):
                named[-1].id = number
            for meter, _, _, series in blank if self._watches else ():
                series.watch = self._watches.get(meter)
            self._count += len(blank)
        return found

    def _load(self, blank: list[_Named]) -> None:
        """Each is looked up by its whole name, so that a device's other series cost nothing."""
        devices: dict[tuple[int, str], dict[str, SeriesState]] = defaultdict(dict)
        for meter, contract, device, series in blank:
            devices[meter, contract][device] = series
        for (meter, contract), some in devices.items():
            rows = self._db.query(
                "SELECT id, device, count, earliest, latest, (SELECT weight FROM weights WHERE series = s.id)"
                " FROM series s LEFT JOIN spans ON series = id WHERE device = ANY(?) AND contract = ? AND meter = ?",
                *(list(some), contract, meter),
            )
            if rows and self._folded != self._state.metering.backlog.folded:
                waiting = stored.waiting(self._db, self._state)
                self._unfolded = {number: stored.span_of(readings) for number, readings in waiting.items()}
                self._folded = self._state.metering.backlog.folded
            for number, device, count, earliest, latest, weight in rows:
                series, span = some[device], stored.Span(count, earliest, latest, None) if count else None
                series.id, series.weight, series.heavy = number, weight or 0, weight == HEAVY_WEIGHT
                if span := stored.joined(span, self._unfolded[number]) if number in self._unfolded else span:
                    series.next_sequence, series.earliest, series.latest = span.count, span.earliest, span.latest
            if rows and meter in self._watches:
                self._load_watched(meter, {device: some[device] for _, device, *_ in rows})

    def _load_watched(self, meter: int, known: dict[str, SeriesState]) -> None:
        if self._watches[meter].cumulative:
            registers = stored.registers(self._db, [series.id for series in known.values()])
            for series in known.values():
                if register := registers.get(series.id):
                    series.register, series.latest = register, register.heard
        else:
            sql = "SELECT device, max(stop) FROM marks WHERE device = ANY(?) AND meter = ? AND kind = 'silent'"
            for device, stop in self._db.query(f"{sql} GROUP BY device", list(known), meter):
                known[device].silent_until = stop
