"""The rollup's part of the writer. A ledger appends its readings and does its share of the pruning.

It changes no bucket: folding.py does that later, for many ledgers at once.
"""

import functools
import logging
from collections import Counter
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct, field

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.part import Due, Part
from headerlast.consumers.db.schema.tables import Coverage, MeteringState
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks, fleet
from headerlast.consumers.metering.blocks import Block
from headerlast.consumers.metering.buckets import QUARTER
from headerlast.consumers.metering.extract.extraction import MeterExtractor
from headerlast.consumers.metering.extract.reading import Accepted, Carryover, Findings, Rises
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup import folding, pruning
from headerlast.consumers.metering.rollup.loops import SeriesState, take_numbers
from headerlast.consumers.metering.rollup.screening import Screen
from headerlast.stream.wire.records import Open

_log = logging.getLogger("headerlast")
# A large ledger is written as it arrives, so that little is left for its close.
_READINGS_AT_ONCE = 1024
# What is said, once in a run, when a meter rejects a reading for a reason that its definition could mend.
_ADVICE = {
    "source": 'If that is a gateway of yours, add its address to the meter\'s sources, beside "device", and restart.',
    "unlisted": "If the device is yours, add it to the meter's devices, and restart.",
}


class Tally(Struct):
    """What became of one ledger's readings."""

    accepted: int = 0
    rejected: int = 0
    uncovered: int = 0
    pruned: int = 0
    # By a meter's name; and by that and the first word of the reason.
    accepted_by_meter: Counter[str] = field(default_factory=Counter)
    rejected_by_reason: Counter[tuple[str, str]] = field(default_factory=Counter)


class Rollup(Part[Findings]):
    """Runs those of the meters that are not retired."""

    def __init__(self, db: Database, state: State, meters: dict[int, Meter]) -> None:
        self._db, self._state, self._metering = db, state, state.metering
        self._meters = {number: meter for number, meter in meters.items() if not state.metering.is_retired(number)}
        self.extract = MeterExtractor(self._meters, {n: self._carryover(n) for n in self._meters}).extract
        self._assets: set[str] = set()
        self._said: set[tuple[int, str]] = set()
        self._appender = _Appender(db, state.metering)
        fleets = functools.cache(lambda number: fleet.Fleet.load(db, state, number, meters[number]))
        self._screen = Screen(db, state, fleets, self._appender.flush)

    def _carryover(self, number: int) -> Carryover:
        coverage, tip = self._metering.coverage.get(number), self._state.tip
        removals = fleet.removals(self._db, number, tip.close_time + 1 if tip else 0)
        return Carryover(coverage.kept_until if coverage else 0, removals)

    def open(self, ledger: Open) -> None:
        self._ledger = ledger
        self._appender.ledger = ledger.sequence
        self._classic_events: set[bool | None] = set()
        self.tally = Tally()
        time = ledger.close_time
        pruning.advance_horizons(self._metering, time)
        for number in self._meters.keys() - self._metering.coverage.keys():
            self._metering.coverage[number] = Coverage(ledger.sequence, time, time, time)
        self._screen.open(ledger, self._meters)

    def add(self, extract: Findings) -> None:
        self._screen.rejections += extract.rejections
        self._classic_events.add(extract.classic_events)
        if extract.accepted:
            self._add(*self._screen.sift(extract.accepted))
        if new := [row for row in extract.assets.items() if row[0] not in self._assets]:
            self._db.save("assets", new)
            self._assets.update(extract.assets)

    def _add(self, readings: Accepted, series: list[SeriesState]) -> None:
        self._appender.add(readings, series)
        self._metering.readings += len(readings)
        self.tally.accepted += len(readings)
        self.tally.uncovered += len(readings) - readings.covered.count(True)
        numbers = set(readings.meters)
        for number in numbers:
            own = map(number.__eq__, readings.meters)
            times = list(compress(readings.times, own)) if len(numbers) > 1 else readings.times
            self.tally.accepted_by_meter[self._meters[number].name] += len(times)
            if dated := set(times) - {self._ledger.close_time}:
                coverage = self._metering.coverage[number]
                coverage.earliest, coverage.latest = min(coverage.earliest, *dated), max(coverage.latest, *dated)

    def prepare(self) -> None:
        self._appender.flush()
        self._screen.save()
        if self._screen.rejections:
            self._save_rejections()
        self._note_classic_events()
        self.tally.pruned = pruning.prune(self._db, self._metering, self.tally.accepted, self.tally.rejected)

    def due(self) -> Due:
        return folding.due(self._metering.backlog)

    def tidy(self) -> None:
        folding.step(self._db, self._metering)

    def _save_rejections(self) -> None:
        log, time, ledger = self._metering.rejected, self._ledger.close_time, self._ledger.sequence
        # The order within a transaction must not depend on how the ledger was batched.
        rejections = sorted(self._screen.rejections, key=attrgetter("position"))
        rows = [
            (n, r.meter, r.contract, r.device, time, ledger, r.tx_hash, r.reason)
            for n, r in enumerate(rejections, log.end)
        ]
        self._db.insert("rejected", rows)
        counts = Counter((r.device or "", r.contract, r.meter, time - time % QUARTER) for r in rejections)
        merge = "count = rejection_counts.count + excluded.count"
        self._db.save("rejection_counts", [(*key, count) for key, count in counts.items()], merge)
        log.end += len(rows)
        self.tally.rejected = len(rows)
        for one in rejections:
            meter, (word, _, cause) = self._meters[one.meter], one.reason.partition(": ")
            self.tally.rejected_by_reason[meter.name, word] += 1
            if word in _ADVICE and not meter.counts_payments and self._first_time(one.meter, word):
                _log.warning(
                    "the meter %s rejects a reading of %s: %s. %s", meter.name, one.device, cause, _ADVICE[word]
                )

    def _note_classic_events(self) -> None:
        """A ledger that shows neither way ends a run at a new quarter, so that no run grows over a closed period."""
        ledger, tip = self._ledger, self._state.tip
        same_quarter = tip and tip.close_time // QUARTER == ledger.close_time // QUARTER
        for number in (number for number, meter in self._meters.items() if meter.needs_classic_events):
            coverage = self._metering.coverage[number]
            if True in self._classic_events or not (False in self._classic_events or same_quarter):
                coverage.eventless_since = None
            elif False in self._classic_events:
                coverage.eventless_since = coverage.eventless_since or (ledger.sequence, ledger.close_time)
                first, since = coverage.eventless_since
                self._db.save("eventless_runs", [(number, since, ledger.close_time, first, ledger.sequence)])
                if self._first_time(number, "eventless"):
                    _log.warning(
                        "ledger %d has no events for classic operations, so the meter %s misses its classic payments."
                        " Core needs EMIT_CLASSIC_EVENTS=true.",
                        *(ledger.sequence, self._meters[number].name),
                    )

    def _first_time(self, meter: int, topic: str) -> bool:
        first = (meter, topic) not in self._said
        self._said.add((meter, topic))
        return first


class _Appender:
    """Writes the readings that count, by whole columns: to `unfolded`, and from the raw horizon on to `blocks`."""

    def __init__(self, db: Database, state: MeteringState) -> None:
        self._db, self._state = db, state
        # The columns of a block, for the readings that are not written yet.
        self._waiting: list[list[Any]] = [[], [], [], [], [], [], []]
        self.ledger = 0

    def add(self, readings: Accepted, series: list[SeriesState]) -> None:
        shown = readings.shown if isinstance(readings, Rises) else []
        given: list[list[Any]] = [readings.times, readings.units, readings.sources, readings.tx_hashes, shown]
        for waiting, column in zip(self._waiting, [*take_numbers(series), *given]):
            waiting += column
        if len(self._waiting[0]) >= _READINGS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, [[] for _ in self._waiting]
        for at in range(0, len(waiting[0]), _READINGS_AT_ONCE):
            self._write(*(column[at : at + _READINGS_AT_ONCE] for column in waiting))

    def _write(self, ids: list[int], sequences: list[int], times: list[int], units: list[Any], *rest: Any) -> None:
        units, backlog, most = blocks.storable(units), self._state.backlog, blocks.MAX_BLOCK_READINGS
        text = msgspec.json.encode(list(zip(ids, times, units))).decode()
        self._db.insert("unfolded", [(backlog.appended.end, text)])
        backlog.appended.end += 1
        backlog.readings += len(ids)
        columns: list[list[Any]] = [ids, sequences, times, units, *rest]
        if min(times) < self._state.raw_horizon:
            kept = list(map(self._state.raw_horizon.__le__, times))
            columns = [list(compress(column, kept)) for column in columns]
        starts = range(0, len(columns[0]), most)
        self._db.insert("blocks", [self._block(*(column[at : at + most] for column in columns)) for at in starts])

    def _block(self, *columns: list[Any]) -> tuple[int, int, bytes]:
        ids, sequences, times, units, sources, hashes, shown = columns
        block = Block(self.ledger, ids, sequences, times, units, sources, b"".join(hashes), shown if any(shown) else [])
        return blocks.numbered(block, self._state.raw)
