"""The rules that depend on a series' past: duplicates, registers, the limit of i128, and silences, in that order.

Each is a compiled loop over a batch, and only the readings that it picks out are looked at here.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping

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
from headerlast.consumers.metering.rollup.headroom import HEAVY_WEIGHT, Headroom
from headerlast.consumers.metering.rollup.loops import (
    FingerprintRing,
    MeterChecks,
    SeriesState,
    find_duplicates,
    follow_times,
    look_up,
    take_rises,
)
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.wire.records import Open

_DUPLICATE = "duplicate: an earlier ledger has its timestamp, value and source"
# This many series take about 50 MB. Past it the cache starts afresh with the next ledger.
_MAX_SERIES = 200_000
# A meter's id, a contract, a device, and their series.
_Named = tuple[int, str, str, SeriesState]


class Screen:
    """Sifts a ledger's readings, and collects its `rejections`. `flush` writes the readings that have passed."""

    def __init__(self, db: Database, state: State, fleet: Callable[[int], Fleet], flush: Callable[[], None]) -> None:
        self._db, self._state, self._fleet = db, state, fleet
        self._checks: dict[int, MeterChecks] = {}
        self._series = _SeriesCache(db, state, self._checks)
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
            if not (checks := self._checks.get(number)):
                checks = self._checks[number] = MeterChecks()
                checks.dated, checks.cumulative, checks.silence = meter.dated, bool(meter.cumulative), meter.silence
                checks.fingerprints = bytearray()
            coverage = self._state.metering.coverage[number]
            is_new = coverage.first_ledger == ledger.sequence
            checks.final_until = final_until(meter, 0 if is_new else last_close, coverage.kept_until)
            checks.remembered_since = duplicates.remembered_since(meter, ledger.close_time)

    def sift(self, readings: Accepted) -> tuple[Accepted, list[SeriesState]]:
        """The readings that count, each with its time and what it adds, and their series."""
        series = self._series.find(readings)
        if self._checks:
            readings, series = self._without(readings, series, self._duplicates(readings, series))
        if any(checks.cumulative for checks in self._checks.values()):
            readings, series = self._rises(readings, series)
        readings, series = self._without(readings, series, self._overflows(readings, series))
        if self._checks:
            follow_times(series, readings.times, lambda at: self._note_time(readings[at], series[at]))
        return readings, series

    def save(self) -> None:
        self._headroom.save()
        self._save_marks()
        if self._moved:
            stored.save_registers(self._db, {number: series.register for number, series in self._moved.items()})
            self._moved.clear()
        for number, checks in self._checks.items():
            if checks.dated:
                duplicates.save(self._db, number, checks, self._ledger.sequence, self._ledger.close_time)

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
        def load(at: int) -> FingerprintRing:
            meter = readings.meters[at]
            return duplicates.load(self._db, meter, self._checks[meter].remembered_since)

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
        cut, upgraded_at = self._state.metering.old_cut
        if self._ledger.close_time < upgraded_at:  # the totals that are kept lack the rise of a reading at the cut
            rises.times = [
                max(t, cut) if shown and shown[0] == cut else t for t, shown in zip(rises.times, rises.shown)
            ]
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
        fleet = self._fleet(number)
        changed_hands = functools.partial(fleet.changed_hands, reading.device)
        step = Step(series.register, fleet.meter, self._checks[number].final_until, changed_hands)
        step.take(Shown(time, value, reading.source, reading.tx_hash, reading.covered))
        self._mark_gap(reading, series, range(series.latest, time))
        series.latest = series.register.heard
        self._marks[number] += (Mark(reading.contract, reading.device, *mark) for mark in step.marks)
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


class _SeriesCache:
    """The series that the writer has met: from their names to their ids, and to what it must know of their past."""

    def __init__(self, db: Database, state: State, checks: Mapping[int, MeterChecks]) -> None:
        self._db, self._state, self._checks = db, state, checks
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
            for named, number in zip(
                new, stored.create_series(self._db, self._state.metering, (one[:3] for one in new))
            ):
                named[-1].id = number
            for meter, _, _, series in blank if self._checks else ():
                series.checks = self._checks.get(meter)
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
                waiting = stored.unfolded_by_series(self._db, self._state)
                self._unfolded = {number: stored.span_of(readings) for number, readings in waiting.items()}
                self._folded = self._state.metering.backlog.folded
            for number, device, count, earliest, latest, weight in rows:
                series, span = some[device], None if count is None else stored.Span(count, earliest, latest, None)
                series.id, series.weight, series.heavy = number, weight or 0, weight == HEAVY_WEIGHT
                if span := stored.joined(span, self._unfolded[number]) if number in self._unfolded else span:
                    series.next_sequence, series.earliest, series.latest = span.count, span.earliest, span.latest
            if rows and meter in self._checks:
                self._load_checked(meter, {device: some[device] for _, device, *_ in rows})

    def _load_checked(self, meter: int, known: dict[str, SeriesState]) -> None:
        if self._checks[meter].cumulative:
            registers = stored.registers(self._db, [series.id for series in known.values()])
            for series in known.values():
                if register := registers.get(series.id):
                    series.register, series.latest = register, register.heard
        else:
            sql = "SELECT device, max(stop) FROM marks WHERE device = ANY(?) AND meter = ? AND kind = 'silent'"
            for device, stop in self._db.query(f"{sql} GROUP BY device", list(known), meter):
                known[device].silent_until = stop
