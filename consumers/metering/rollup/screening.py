"""The rules that depend on a series' past: registers, and the limit of i128. Ordinary readings pass unseen."""

from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.extract.reading import Reading, Rejection
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup import registers
from headerlast.consumers.metering.rollup.headroom import HEAVY_UNITS, Headroom
from headerlast.consumers.metering.rollup.registers import Registers, Step
from headerlast.consumers.metering.rollup.series import Series

_UNITS, _TIMESTAMP, _HEAVY = map(attrgetter, ("units", "timestamp", "heavy"))


class Screen:
    """`flush` puts into the database the readings that have passed."""

    def __init__(self, db: Database, state: State, meters: dict[int, Meter], flush: Callable[[], None]) -> None:
        self._state = state
        self._flush = flush
        self._rollovers = {number: meter.rollover for number, meter in meters.items() if meter.cumulative}
        self._headroom = Headroom(db, state)
        self._registers = Registers(db)

    def sift(
        self, readings: list[Reading], series: list[Series], rejections: list[Rejection]
    ) -> tuple[list[Reading], list[Series]]:
        """The readings that count, each with what it adds, and their series. The others go to `rejections`."""
        self._mark_heavy(readings, series)
        if not (self._rollovers or any(map(_HEAVY, series))):
            return readings, series
        heavy = [(one.id, reading.timestamp) for reading, one in zip(readings, series) if one.heavy]
        if self._headroom.lacks(heavy):
            self._flush()
            self._headroom.load(heavy)
        self._registers.load([one.id for reading, one in zip(readings, series) if reading.series[0] in self._rollovers])
        passed = [(self._pass(reading, one, rejections), one) for reading, one in zip(readings, series)]
        return [reading for reading, _ in passed if reading], [one for reading, one in passed if reading]

    def save(self) -> None:
        self._registers.save()

    def _mark_heavy(self, readings: list[Reading], series: list[Series]) -> None:
        inherited = self._state.metering.inherited
        if inherited and inherited.series and min(map(_TIMESTAMP, readings)) < inherited.until:
            old = [(one, reading.timestamp) for reading, one in zip(readings, series) if one.id <= inherited.series]
            self._headroom.find_inherited([(one, time) for one, time in old if time < inherited.until])
        if self._rollovers or max(map(abs, map(_UNITS, readings))) >= HEAVY_UNITS:
            for reading, one in zip(readings, series):
                if max(abs(reading.units), self._rollovers.get(reading.series[0]) or 0) >= HEAVY_UNITS:
                    self._headroom.make_heavy(one)

    def _pass(self, reading: Reading, series: Series, rejections: list[Rejection]) -> Reading | None:
        meter, time = reading.series[0], reading.timestamp
        cumulative = meter in self._rollovers
        if cumulative:
            step = registers.step(self._registers[series.id], time, reading.units, self._rollovers[meter])
        else:
            step = Step(reading.units)
        counts = bool(step.register) or not cumulative
        if counts and series.heavy and (full := self._headroom.add(series.id, time, step.units)):
            counts, step = False, Step(reason=f"overflow: its {full}'s total would leave i128")
        if step.reason:
            rejections.append(Rejection(*reading.series, reading.position, reading.tx_hash, step.reason))
        if step.register:
            self._registers[series.id] = step.register
            return replace(reading, units=step.units)
        return reading if counts else None
