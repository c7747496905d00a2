"""Compares all that the store keeps about meters with whatever else says the same.

With what is unfolded, the days must be the sums of their hours, and the quarters those of their raw readings. Names
and definitions have checksums, counters are counted again, and a register must be its jumps plus its series' total.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks, marks, stored
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER
from headerlast.consumers.metering.registry import damaged_meters, stored_meters
from headerlast.consumers.metering.rollup.headroom import HEAVY_WEIGHT, LIGHT_UNITS
from headerlast.stream.errors import DataError
from headerlast.stream.text import printable
from headerlast.stream.times import LAST_SECOND, format_time

_SERIES_AT_ONCE = 20_000


class _Sum(Struct, gc=False):
    units: int = 0
    count: int = 0

    def add(self, units: int, count: int = 1) -> None:
        self.units += units
        self.count += count


def check_metering(db: Database, state: State) -> Iterator[str]:
    check = _Check(db, state)
    for what, part in {
        "the meters": check.meters,
        "the series": check.names,
        "the buckets": check.totals,
        "the raw readings": check.raw,
        "the rejections": check.rejections,
    }.items():
        try:
            yield from part()
        except DataError as error:
            yield error.message
        except (ValueError, TypeError, OverflowError, AttributeError) as error:  # SQLite lets any column hold any type
            yield f"{what} hold a value that can't be read: {error}"


class _Check:
    def __init__(self, db: Database, state: State) -> None:
        self._db = db
        self._state = state
        self._metering = state.metering

    @functools.cached_property
    def _buckets(self) -> stored.Buckets:
        return stored.Buckets(self._db, self._state)

    def _name(self, series: int) -> str:
        rows = self._db.query("SELECT device, contract FROM series WHERE id = ?", series)
        return printable("{} in {}".format(*rows[0])) if rows else f"series {series}"

    def _series(self) -> Iterator[list[Any]]:
        after = -1
        while rows := self._db.query("SELECT * FROM series WHERE id > ? ORDER BY id LIMIT ?", after, _SERIES_AT_ONCE):
            yield rows
            after = rows[-1][0]

    def meters(self) -> Iterator[str]:
        yield from damaged_meters(self._db)
        for number in self._metering.coverage.keys() - stored_meters(self._db).keys():
            yield f"meter {number} has seen ledgers, and has no definition"

    def names(self) -> Iterator[str]:
        checksums: Counter[int] = Counter()
        for rows in self._series():
            for number, meter, contract, device in rows:
                checksums[meter] += stored.checksum(number, meter, contract, device)
        for meter in checksums.keys() | self._metering.series_checksums.keys():
            if checksums[meter] != self._metering.series_checksums.get(meter, 0):
                yield f"the names of the series of meter {meter} are not the ones that were saved"

    def totals(self) -> Iterator[str]:
        db, metering = self._db, self._metering
        totals: dict[int, _Sum] = defaultdict(_Sum)
        first_days, last_days = dict[int, int](), dict[int, int]()
        heavy = {one for (one,) in db.query("SELECT series FROM weights WHERE weight = ?", HEAVY_WEIGHT)}
        hours = self._buckets.starts(HOUR, range(metering.hour_horizon, LAST_SECOND))
        for start in sorted(self._buckets.starts(DAY, range(LAST_SECOND)) | {hour - hour % DAY for hour in hours}):
            days = {series: _Sum(*sums) for series, sums in self._buckets.at(DAY, start).items()}
            for series, day in days.items():
                totals[series].add(day.units, day.count)
                first_days.setdefault(series, start)
                last_days[series] = start
                if abs(day.units) > LIGHT_UNITS and series not in heavy:
                    yield f"{self._name(series)}: its sums are near the limit of i128, and it is not marked so"
            if start >= metering.hour_horizon:
                yield from self._day(start, days)
        if (unfolded := sum(1 for _ in stored.unfolded(db, self._state))) != metering.backlog.readings:
            yield f"there are {unfolded} unfolded readings, and the counters say {metering.backlog.readings}"
        if (count := sum(total.count for total in totals.values())) != metering.readings:
            yield f"the days count {count} readings, and the store has had {metering.readings}"
        cumulative = {number for number, meter in stored_meters(db).items() if meter.cumulative}
        # A rebuild from a time on may begin a series before its first reading.
        rebuilt = {number for number, seen in metering.coverage.items() if seen.rebuilt_from}
        for rows in self._series():
            ids = [number for number, *_ in rows]
            spans = stored.spans(db, self._state, ids)
            cut = {number for number, meter, *_ in rows if meter in rebuilt}
            for number in ids:
                if totals[number].count != (had := spans[number].count if number in spans else 0):
                    counts = f"{totals[number].count} readings, and it has had {had}"
                    yield f"{self._name(number)}: its days count {counts}"
            for number, span in spans.items():
                first, last = span.earliest // DAY * DAY, span.latest // DAY * DAY
                if number in cut:
                    first = max(first, first_days.get(number, first))
                if span.count and (first, last) != (first_days.get(number), last_days.get(number)):
                    yield f"{self._name(number)}: its first and last readings are not on its first and last days"
            yield from self._registers([stored.Series(*row) for row in rows if row[1] in cumulative], totals)
            for number in ids:
                del totals[number]
        yield from (f"series {number} has readings, and no name" for number in totals)

    def _day(self, start: int, days: dict[int, _Sum]) -> Iterator[str]:
        summed: dict[int, _Sum] = defaultdict(_Sum)
        for hour in range(start, start + DAY, HOUR):
            for (series, _), quarter in self._quarters(hour).items():
                summed[series].add(quarter.units, quarter.count)
        for series in days.keys() | summed.keys():
            if days.get(series, _Sum()) != summed[series]:
                yield f"{self._name(series)}: the day from {format_time(start)} is not the sum of its hours"

    def _quarters(self, hour: int) -> dict[tuple[int, int], _Sum]:
        """The sums of an hour's quarters, by series and start."""
        quarters: dict[tuple[int, int], _Sum] = defaultdict(_Sum)
        for series, sums in self._buckets.at(HOUR, hour).items():
            for start, units, count in zip(range(hour, hour + HOUR, QUARTER), sums, sums[HOUR // QUARTER :]):
                if units or count:
                    quarters[series, start].add(units, count)
        return quarters

    def _registers(self, series: list[stored.Series], totals: dict[int, _Sum]) -> Iterator[str]:
        """A series has a register exactly if its marks say that it has a dial, and both give the same base."""
        registers = stored.registers(self._db, [one.id for one in series])
        for meter in {one.meter for one in series}:
            own = [one for one in series if one.meter == meter]
            for number, marked in marks.load(self._db, meter, own, range(-1, LAST_SECOND)).items():
                base, register = marks.base_of(marked), registers.get(number)
                expected = None if base is None else (base, base + totals[number].units)
                if expected != (register and (register.base, register.value)):
                    yield f"{self._name(number)}: its register is not where its readings have left it"

    def raw(self) -> Iterator[str]:
        """Compare each quarter with its raw readings as a query finds them, and look for any that no query finds."""
        db, metering, horizon = self._db, self._metering, self._metering.raw_horizon
        reached = 0
        for hour in sorted(self._buckets.starts(HOUR, range(horizon - horizon % HOUR, LAST_SECOND))):
            quarters, summed = self._quarters(hour), defaultdict[tuple[int, int], _Sum](_Sum)
            for one in stored.raw(db, self._state, {series for series, _ in quarters}, [(hour, hour + HOUR)]):
                summed[one.series, one.time - one.time % QUARTER].add(one.units)
                reached += 1
            for series, start in quarters.keys() | summed.keys():
                if start >= horizon and quarters[series, start] != summed[series, start]:
                    name = self._name(series)
                    yield f"{name}: the quarter from {format_time(start)} is not the sum of its raw readings"
        rows = live = 0
        newest: dict[int, blocks.Raw] = {}
        latest: dict[int, blocks.Raw] = {}
        for last, block in blocks.following(db, 0):
            for number, one in enumerate(map(block.reading, range(len(block.series))), last + 1 - len(block.series)):
                rows, live = rows + (number >= metering.raw.watermark), live + (one.time >= horizon)
                if one.series in newest and one.sequence <= newest[one.series].sequence:
                    yield f"{self._name(one.series)}: its raw readings are out of order at number {one.sequence}"
                newest[one.series] = one
                if one.time >= latest.get(one.series, one).time:
                    latest[one.series] = one
        if (rows, live) != (counted := metering.raw.end - metering.raw.watermark, reached):
            found = f"there are {rows} raw readings, {live} live"
            yield f"{found}; the counters say {counted}, and the hours lead to {reached}"
        ids = [number for number, one in latest.items() if one.time >= horizon]
        for number, span in stored.spans(db, self._state, ids).items():
            if (span.latest, span.last_units) != (latest[number].time, latest[number].units):
                yield f"{self._name(number)}: its last reading is not the latest of its raw readings"

    def rejections(self) -> Iterator[str]:
        log, kept = self._metering.rejected, self._db.value("SELECT count(*) FROM rejected")
        if kept != log.end - log.watermark:
            yield f"there are {kept} rejections, and the counters say {log.end - log.watermark}"
        counted = int(self._db.value("SELECT sum(count) FROM rejection_counts") or 0)
        if counted != log.end - 1:
            yield f"the quarters count {counted} rejections, and the counters say {log.end - 1}"
