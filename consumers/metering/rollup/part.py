"""The rollup's part of the writer. A ledger appends its readings and does its share of the pruning.

It changes no bucket: folding.py does that later, for many ledgers at once.
"""

from collections import Counter
from itertools import compress
from operator import attrgetter

from msgspec import Struct, field

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.part import Due, Part
from headerlast.consumers.db.schema.metering import Coverage
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.extract.extraction import MeterExtractor
from headerlast.consumers.metering.extract.reading import Accepted, Readings, Rejection
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup import folding, pruning
from headerlast.consumers.metering.rollup.appending import Appender
from headerlast.consumers.metering.rollup.screening import Screen
from headerlast.consumers.metering.rollup.series import SeriesCache
from headerlast.stream.wire.records import Open


class Tally(Struct):
    """What became of one ledger's readings, and whether a meter missed its classic payments."""

    accepted: int = 0
    rejected: int = 0
    uncovered: int = 0
    pruned: int = 0
    lacks_events: bool = False
    # By a meter's name; and by that and the first word of the reason.
    accepted_by_meter: Counter[str] = field(default_factory=Counter)
    rejected_by_reason: Counter[tuple[str, str]] = field(default_factory=Counter)


class Rollup(Part[Readings]):
    """Runs those of the meters that are not retired."""

    def __init__(self, db: Database, state: State, meters: dict[int, Meter]) -> None:
        self._db = db
        self._state = state
        self._metering = state.metering
        self._meters = {number: meter for number, meter in meters.items() if not state.metering.is_retired(number)}
        self.extractor = MeterExtractor(self._meters)
        self._assets: set[str] = set()
        self._series = SeriesCache(db, state)
        self._appender = Appender(db, state.metering)
        self._screen = Screen(db, state, self._meters, self._appender.flush)

    def open(self, ledger: Open) -> None:
        self._ledger = ledger
        self._appender.ledger = ledger.sequence
        self._rejections: list[Rejection] = []
        self._classic_events: set[bool | None] = set()
        self.tally = Tally()
        time = ledger.close_time
        pruning.advance_horizons(self._metering, time)
        self._series.trim()
        for number in self._meters:
            self._metering.coverage.setdefault(number, Coverage(ledger.sequence, time, time, time))

    def add(self, extract: Readings) -> None:
        self._rejections += extract.rejections
        self._classic_events.add(extract.classic_events)
        if extract.accepted:
            self._add(extract.accepted)
        if new := [row for row in extract.assets.items() if row[0] not in self._assets]:
            self._db.save("assets", new)
            self._assets.update(extract.assets)

    def _add(self, readings: Accepted) -> None:
        series = self._series.find(readings)
        readings, series = self._screen.sift(readings, series, self._rejections)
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
                seen = self._metering.coverage[number]
                seen.earliest, seen.latest = min(seen.earliest, *dated), max(seen.latest, *dated)

    def prepare(self) -> None:
        self._appender.flush()
        self._screen.save()
        self._save_rejections()
        self._note_classic_events()
        self.tally.pruned = pruning.prune(self._db, self._metering, self.tally.accepted, self.tally.rejected)

    def due(self) -> Due:
        return folding.due(self._metering.backlog)

    def tidy(self) -> None:
        folding.step(self._db, self._metering)

    def _save_rejections(self) -> None:
        log, time, ledger = self._metering.rejected, self._ledger.close_time, self._ledger.sequence
        # The sort is stable, so within a transaction those of extraction come first, however it was batched.
        rows = [
            (number, r.meter, r.contract, r.device, time, ledger, r.tx_hash, r.reason)
            for number, r in enumerate(sorted(self._rejections, key=attrgetter("position")), log.end)
        ]
        self._db.insert("rejected", rows)
        log.end += len(rows)
        self.tally.rejected = len(rows)
        reasons = ((self._meters[r.meter].name, r.reason.partition(":")[0]) for r in self._rejections)
        self.tally.rejected_by_reason.update(reasons)
        pruning.count_rejections(self._db, self._metering, len(rows))

    def _note_classic_events(self) -> None:
        metering, ledger = self._metering, self._ledger
        if True in self._classic_events:
            metering.eventless_since = None
        elif False in self._classic_events:
            first, since = metering.eventless_since = metering.eventless_since or (ledger.sequence, ledger.close_time)
            self._db.save("eventless", [(first, ledger.sequence, since, ledger.close_time)])
            self.tally.lacks_events = any(meter.needs_classic_events for meter in self._meters.values())
