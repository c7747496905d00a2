"""The rules that depend on a series' past: registers, and the limit of i128. Ordinary readings pass unseen."""

from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.extract.reading import Accepted, Reading, Rejection
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup import registers
from headerlast.consumers.metering.rollup.headroom import HEAVY_UNITS, Headroom
from headerlast.consumers.metering.rollup.numbering import Series
from headerlast.consumers.metering.rollup.registers import Registers, Step

_HEAVY = attrgetter("heavy")


class Screen:
    """`flush` puts into the database the readings that have passed."""

    def __init__(self, db: Database, state: State, meters: dict[int, Meter], flush: Callable[[], None]) -> None:
        self._state = state
        self._flush = flush
        self._rollovers = {number: meter.rollover for number, meter in meters.items() if meter.cumulative}
        self._headroom = Headroom(db, state)
        self._registers = Registers(db)

    def sift(
        self, readings: Accepted, series: list[Series], rejections: list[Rejection]
    ) -> tuple[Accepted, list[Series]]:
        """The readings that count, each with what it adds, and their series. The others go to `rejections`."""
        self._mark_heavy(readings, series)
        if not (self._rollovers or any(map(_HEAVY, series))):
            return readings, series
        heavy = [(one.id, time) for time, one in zip(readings.times, series) if one.heavy]
        if self._headroom.lacks(heavy):
            self._flush()
            self._headroom.load(heavy)
        self._registers.load([one.id for meter, one in zip(readings.meters, series) if meter in self._rollovers])
        passed = [(self._pass(reading, one, rejections), one) for reading, one in zip(readings, series)]
        return Accepted.of(reading for reading, _ in passed if reading), [one for reading, one in passed if reading]

    def save(self) -> None:
        self._registers.save()

    def _mark_heavy(self, readings: Accepted, series: list[Series]) -> None:
        if self._rollovers or max(map(abs, readings.units)) >= HEAVY_UNITS:
            for meter, units, one in zip(readings.meters, readings.units, series):
                if max(abs(units), self._rollovers.get(meter) or 0) >= HEAVY_UNITS:
                    self._headroom.make_heavy(one)

    def _pass(self, reading: Reading, series: Series, rejections: list[Rejection]) -> Reading | None:
        meter, time = reading.meter, reading.timestamp
        cumulative = meter in self._rollovers
        if cumulative:
            step = registers.step(self._registers[series.id], time, reading.units, self._rollovers[meter])
        else:
            step = Step(reading.units)
        counts = bool(step.register) or not cumulative
        if counts and series.heavy and (full := self._headroom.add(series.id, time, step.units)):
            counts, step = False, Step(reason=f"overflow: its {full}'s total would leave i128")
        if step.reason:
            name = meter, reading.contract, reading.device
            rejections.append(Rejection(*name, reading.position, reading.tx_hash, step.reason))
        if step.register:
            self._registers[series.id] = step.register
            return replace(reading, units=step.units)
        return reading if counts else None
