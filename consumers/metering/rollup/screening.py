"""The rules that depend on a series' past: duplicates, registers, the limit of i128, and silences, in that order.

Each is a compiled loop over a batch, and only the readings that it picks out are looked at here.
"""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import astuple, replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.coverage import final_until
from headerlast.consumers.metering.extract.reading import Accepted, Reading, Rejection, Rises
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.marks import Mark
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query.sums import totals_before
from headerlast.consumers.metering.registers import Register, Shown, Step
from headerlast.consumers.metering.rollup import duplicates
from headerlast.consumers.metering.rollup.headroom import Headroom
from headerlast.consumers.metering.rollup.loops import (
    Ring,
    SeriesState,
    Watch,
    find_duplicates,
    follow_times,
    take_rises,
)
from headerlast.consumers.metering.rollup.series import SeriesCache
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.wire.records import Open

_DUPLICATE = "duplicate: an earlier ledger has its timestamp, value and source"


class Screen:
    """`flush` puts into the database the readings that have passed. `rejections` are the open ledger's."""

    def __init__(self, db: Database, state: State, fleet: Callable[[int], Fleet], flush: Callable[[], None]) -> None:
        self._db, self._state, self._fleet = db, state, fleet
        self._watches: dict[int, Watch] = {}
        self._series = SeriesCache(db, state, self._watches)
        self._headroom = Headroom(db, state, flush)
        self._moved: dict[int, SeriesState] = {}
        self._marks: dict[int, list[Mark]] = defaultdict(list)
        self.rejections: list[Rejection] = []

    def open(self, ledger: Open, meters: dict[int, Meter]) -> None:
        self._ledger, self.rejections = ledger, []
        self._series.trim()
        last_close = self._state.tip.close_time if self._state.tip else 0
        for number, meter in meters.items():
            if meter.counts_payments:
                continue
            if not (watch := self._watches.get(number)):
                watch = self._watches[number] = Watch()
                watch.dated, watch.cumulative, watch.silence = meter.dated, bool(meter.cumulative), meter.silence
                watch.fingerprints = bytearray()
            coverage = self._state.metering.coverage[number]
            watch.frontier = final_until(
                meter, last_close * (coverage.first_ledger < ledger.sequence), coverage.kept_until
            )
            watch.remembered_since = duplicates.remembered_since(meter, ledger.close_time)

    def sift(self, readings: Accepted) -> tuple[Accepted, list[SeriesState]]:
        """The readings that count, each with its time and what it adds, and their series."""
        series = self._series.find(readings)
        if self._watches:
            readings, series = self._without(readings, series, self._duplicates(readings, series))
        if any(watch.cumulative for watch in self._watches.values()):
            readings, series = self._rises(readings, series)
        readings, series = self._without(readings, series, self._overflows(readings, series))
        if self._watches:
            follow_times(series, readings.times, lambda at: self._note_time(readings[at], series[at]))
        return readings, series

    def save(self) -> None:
        self._headroom.save()
        self._save_marks()
        if self._moved:
            stored.save_registers(self._db, {number: series.register for number, series in self._moved.items()})
            self._moved.clear()
        for number, watch in self._watches.items():
            if watch.dated:
                duplicates.save(self._db, number, watch, self._ledger.sequence, self._ledger.close_time)

    def _save_marks(self) -> None:
        while self._marks:
            marks.save(self._db, *self._marks.popitem())

    def _without(
        self, readings: Accepted, series: list[SeriesState], reasons: dict[int, str]
    ) -> tuple[Accepted, list[SeriesState]]:
        if not reasons:
            return readings, series
        self.rejections += (readings[at].rejected(reason) for at, reason in reasons.items())
        readings = readings.replaced(dict.fromkeys(reasons, ()))
        return readings, self._series.find(readings)

    def _duplicates(self, readings: Accepted, series: list[SeriesState]) -> dict[int, str]:
        def load(at: int) -> Ring:
            meter = readings.meters[at]
            return duplicates.load(self._db, meter, self._watches[meter].remembered_since)

        found = find_duplicates(series, readings.times, readings.units, readings.sources, load)
        return dict.fromkeys(found, _DUPLICATE)

    def _rises(self, readings: Accepted, series: list[SeriesState]) -> tuple[Accepted, list[SeriesState]]:
        """An extract is never changed, so the columns that the loop writes to are copies."""
        rises = Rises(*map(list, astuple(readings)))
        rises.shown = [None] * len(readings)
        others: dict[int, list[Reading]] = {}

        def other(at: int) -> None:
            others[at] = self._step(readings[at], series[at])

        take_rises(series, rises.times, rises.units, rises.shown, self._moved, other)
        if others:
            rises = rises.replaced(others)
        return rises, self._series.find(rises) if others else series

    def _step(self, reading: Reading, series: SeriesState) -> list[Reading]:
        """What counts now that a register has had this reading: perhaps a held one, and perhaps this one."""
        number, name, time, value = reading.meter, (reading.contract, reading.device), reading.timestamp, reading.units
        if not series.register:  # it has earlier readings only where a rebuild has kept those of another rule
            counted = totals_before(self._db, self._state, [series.id] if series.next_sequence else [], LAST_SECOND)
            series.register = Register(time, value, base := value - counted[series.id])
            self._marks[number].append(Mark(*name, "dial", time, time + 1, str(base)))
            self._mark_gap(reading, series, range(series.latest if series.next_sequence else time, time))
            series.latest = time
            return [replace(reading, units=0, shown=(time, value))]
        meter = self._fleet(number).meter
        step = Step(series.register, meter.rollover, meter.silence, self._watches[number].frontier)
        step.take(Shown(time, value, reading.source, reading.tx_hash, reading.covered))
        self._mark_gap(reading, series, range(series.latest, time))
        series.latest = series.register.heard
        self._marks[number] += (Mark(*name, kind, start, stop, str(jump)) for kind, start, stop, jump in step.marks)
        self.rejections += (replace(reading, tx_hash=one.tx_hash).rejected(reason) for one, reason in step.listed)
        return [
            Reading(
                *(number, *name, step.counts_at(one), rise, one.source, reading.position, one.tx_hash, one.covered),
                shown=(one.time, one.value),
            )
            for one, rise in step.counted
        ]

    def _overflows(self, readings: Accepted, series: list[SeriesState]) -> dict[int, str]:
        """A register has moved already, so for it the rise becomes a jump of the dial."""
        found = self._headroom.overflows(series, readings.times, readings.units)
        for at in found:
            if register := series[at].register:
                one = readings[at]
                register.shift(one.units)
                jump = Mark(one.contract, one.device, "reset", one.timestamp, one.timestamp + 1, str(one.units))
                self._marks[one.meter].append(jump)
        return {at: f"overflow: {full} would leave i128" for at, full in found.items()}

    def _note_time(self, reading: Reading, series: SeriesState) -> None:
        """An amount may come out of order, and then divides the silence that it falls into."""
        time, gaps = reading.timestamp, []
        if time < series.silent_until and time >= self._state.metering.coverage[reading.meter].silences_from:
            self._save_marks()
            gaps = self._db.query(
                "DELETE FROM marks WHERE device = ? AND meter = ? AND stop > ? AND start < ? AND contract = ?"
                " AND kind = 'silent' RETURNING start, stop",
                *(reading.device, reading.meter, time, time, reading.contract),
            )
        for start, stop in [*gaps, (series.latest, series.earliest)]:
            self._mark_gap(reading, series, range(start, time))
            self._mark_gap(reading, series, range(time, stop))

    def _mark_gap(self, reading: Reading, series: SeriesState, gap: range) -> None:
        since = self._state.metering.coverage[reading.meter].silences_from
        for mark in marks.silences(self._fleet(reading.meter), reading.contract, reading.device, gap, since):
            self._marks[reading.meter].append(mark)
            series.silent_until = max(series.silent_until, mark.stop)
