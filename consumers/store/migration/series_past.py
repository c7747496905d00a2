"""Gives each series the past that the present rules go by, as far as its raw readings tell it.

The releases kept only a register's last reading, and nothing by which to know a reading that is sent again.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from statistics import median_low

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks, marks, stored
from headerlast.consumers.metering.blocks import Raw
from headerlast.consumers.metering.marks import Mark
from headerlast.consumers.metering.registers import Register
from headerlast.consumers.metering.registry import stored_meters
from headerlast.consumers.metering.rollup import duplicates
from headerlast.consumers.metering.rollup.loops import MeterChecks, SeriesState, find_duplicates
from headerlast.consumers.metering.stored import Series
from headerlast.consumers.store.migration.old_formats import Progress

_BLOCKS_AT_ONCE, _LEDGERS_AT_ONCE = 256, 64
# A register's rate is the middle one of its last so many rises, since the highest may have been a fault.
_RISES = 15
_RESET = re.compile(r"reset: the register fell from (-?\d+) to (-?\d+)")


class _Dial(Struct, gc=False):
    """A register that is followed back in time. `value` and `base` are as before the `earliest` reading so far."""

    series: Series
    rollover: int | None
    last: Register
    value: int
    base: int
    earliest: Raw | None = None
    rates: list[Fraction] = []
    falls: list[Mark] = []

    def undo(self, reading: Raw, resets: dict[tuple[bytes, int], int]) -> None:
        if (later := self.earliest) and later.units and len(self.rates) < _RISES:
            self.rates.append(Fraction(later.units, max(later.time - reading.time, 1)))
        before = self.value - reading.units
        wrapped = self.rollover if self.rollover and before < 0 else 0
        fell_from = resets.get((reading.tx_hash, self.value), before + wrapped)
        if jump := before - fell_from:
            name, time = (self.series.contract, self.series.device), reading.time
            self.falls.insert(0, Mark(*name, "wrap" if wrapped else "reset", time, time + 1, str(jump), str(fell_from)))
        self.value, self.base, self.earliest = fell_from, self.base - jump, reading


def move_registers(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """Nothing is written before the end, so after a kill this begins again."""
    if "registers" not in db.tables():
        return
    meters, metering, dials = stored_meters(db), state.metering, {}
    sql = "SELECT id, meter, contract, device, time, value, base FROM registers JOIN series ON id = series"
    for *name, time, value, base in db.query(sql):
        series, last = Series(*name), Register(time, int(value), int(base))
        dials[series.id] = _Dial(series, meters[series.meter].rollover, last, last.value, last.base)
    # By series, and then by a reading's transaction and value, what the register fell from.
    resets: dict[tuple[int, str, str], dict[tuple[bytes, int], int]] = defaultdict(dict)
    for meter, contract, device, tx_hash, reason in db.query(
        "SELECT meter, contract, device, tx_hash, reason FROM rejected WHERE substr(reason, 1, 5) = 'reset'"
    ):
        if fall := _RESET.fullmatch(reason):
            resets[meter, contract, device][tx_hash, int(fall[2])] = int(fall[1])
    end, wanted, sql = metering.raw.end, set(dials), "SELECT id, data FROM blocks WHERE id < ? ORDER BY id DESC LIMIT ?"
    while dials and (rows := db.query(sql, end, _BLOCKS_AT_ONCE)):
        if end < metering.raw.end:
            yield (metering.raw.end - end) / max(metering.raw.end - metering.raw.watermark, 1)
        for _, data in rows:
            for one in reversed(list(blocks.decode(db, data).readings_of(wanted))):
                dial = dials[one.series]
                if one.time >= metering.raw_horizon:
                    dial.undo(one, resets[dial.series.meter, dial.series.contract, dial.series.device])
        end = rows[-1][0]
    for dial in dials.values():
        series, register, first = dial.series, dial.last, dial.earliest
        time = register.time if first is None else metering.raw_horizon if first.sequence else first.time
        own = [Mark(series.contract, series.device, "dial", time, time + 1, str(dial.base)), *dial.falls]
        marks.save(db, series.meter, own)
        register.falls = marks.falls_of(own, register.value)
        if dial.rates:
            register.peak_rise, register.peak_seconds = median_low(dial.rates).as_integer_ratio()
        register.stood_still = bool(first and first.time < register.time and not dial.rates)
    stored.save_registers(db, {number: dial.last for number, dial in dials.items()})


def remember_readings(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """A register needs no fingerprints to reject an earlier reading."""
    metering, checked, known = state.metering, {}, {}
    for number, meter in stored_meters(db).items():
        if state.tip and meter.dated and not (meter.cumulative or metering.is_retired(number)):
            checks = checked[number] = MeterChecks()
            checks.dated, checks.fingerprints = True, bytearray()
            checks.remembered_since = duplicates.remembered_since(meter, state.tip.close_time)
            for one in stored.series_of(db, number):
                series = known[one.id] = SeriesState()
                series.id, series.checks, series.latest = one.id, checks, -1
    log = blocks.following(db, progress.reached + 1) if known else ()
    for count, (ledger, own) in enumerate(groupby(log, lambda row: row[1].ledger), 1):
        closed = state.ledger(db, ledger) or state.tip
        assert closed
        for last, whole in own:
            progress.reached, block = last, whole.where(list(map(known.__contains__, whole.series)))
            units = list(map(int, block.units))
            find_duplicates([known[one] for one in block.series], block.times, units, block.sources, None)
        for number, checks in checked.items():
            if closed.close_time < checks.remembered_since:
                checks.fingerprints = bytearray()
            duplicates.save(db, number, checks, ledger, closed.close_time)
        if count % _LEDGERS_AT_ONCE == 0:
            yield (progress.reached - metering.raw.watermark) / max(metering.raw.end - metering.raw.watermark, 1)
