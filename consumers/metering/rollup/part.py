"""The rollup's part of the writer: it stages a ledger's readings, their buckets and their share of the pruning."""

from operator import attrgetter

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.part import Part
from headerlast.consumers.db.schema.metering import Coverage
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import LAST_RAW
from headerlast.consumers.metering.extract.extraction import MeterExtractor, Reading, Readings, Rejection
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup import pruning
from headerlast.consumers.metering.rollup.cache import RowCache
from headerlast.stream.wire.records import Open


class Tally(Struct):
    """What became of one ledger's readings, and whether a meter missed its classic payments."""

    accepted: int = 0
    rejected: int = 0
    uncovered: int = 0
    pruned: int = 0
    lacks_events: bool = False


class Rollup(Part[Readings]):
    def __init__(self, db: Database, state: State, meters: dict[int, Meter]) -> None:
        self._db = db
        self._state = state
        self._meters = meters
        self.extractor = MeterExtractor(meters)
        self._cache = RowCache(db, state)

    def open(self, ledger: Open) -> None:
        self._ledger = ledger
        self._rejections: list[Rejection] = []
        self._classic_events: set[bool | None] = set()
        self.tally = Tally()
        time = ledger.close_time
        pruning.advance_horizons(self._state, time)
        self._cache.open(time)
        for meter in self._meters.keys() - self._state.metering.coverage.keys():
            self._state.metering.coverage[meter] = Coverage(ledger.sequence, time, time, time)

    def add(self, extract: Readings) -> None:
        self._rejections += extract.rejections
        self._classic_events.add(extract.classic_events)
        if extract.accepted:
            self._add(extract.accepted)

    def _add(self, readings: list[Reading]) -> None:
        state, ledger, close_time = self._state, self._ledger.sequence, self._ledger.close_time
        raw, raw_id, horizon, add = [], state.metering.raw.end, state.metering.raw_horizon, buckets.add
        accepted = covered = 0
        for reading, (series, counter, day, hour) in zip(readings, self._cache.rows([r.place for r in readings])):
            time = reading.timestamp
            if full := add(day, hour, time, reading.units):
                reason = f"overflow: its {full}'s total would leave i128"
                self._rejections.append(Rejection(*reading.place[:3], reading.position, reading.tx_hash, reason))
                continue
            if hour and time >= horizon:
                raw.append(
                    (
                        raw_id,
                        hour[LAST_RAW],
                        series,
                        counter[1],
                        time,
                        reading.units,
                        reading.source,
                        ledger,
                        reading.tx_hash,
                    )
                )
                hour[LAST_RAW] = raw_id
                raw_id += 1
            if time != close_time:
                seen = state.metering.coverage[reading.place[0]]
                seen.earliest, seen.latest = min(seen.earliest, time), max(seen.latest, time)
            counter[1] += 1
            accepted += 1
            covered += reading.covered
        self._db.insert("raw", raw)
        state.metering.raw.end = raw_id
        state.metering.readings += accepted
        self.tally.accepted += accepted
        self.tally.uncovered += accepted - covered

    def prepare(self) -> None:
        db, state, tally = self._db, self._state, self.tally
        self._cache.save()
        self._save_rejections()
        self._note_classic_events()
        tally.pruned = pruning.prune_log(db, "raw", state.metering.raw, state.metering.raw_horizon, tally.accepted)
        pruning.prune_log(db, "rejected", state.metering.rejected, state.metering.raw_horizon, tally.rejected)
        pruning.prune_hours(db, state.metering.hour_horizon, tally.accepted)

    def _save_rejections(self) -> None:
        log, time, ledger = self._state.metering.rejected, self._ledger.close_time, self._ledger.sequence
        rows = [
            (number, r.meter, r.contract, r.device, time, ledger, r.tx_hash, r.reason)
            for number, r in enumerate(sorted(self._rejections, key=attrgetter("position")), log.end)
        ]
        self._db.insert("rejected", rows)
        log.end += len(rows)
        self.tally.rejected = len(rows)

    def _note_classic_events(self) -> None:
        state, ledger = self._state, self._ledger
        if True in self._classic_events:
            state.metering.eventless_since = None
        elif False in self._classic_events:
            first, since = state.metering.eventless_since = state.metering.eventless_since or (
                ledger.sequence,
                ledger.close_time,
            )
            self._db.save("eventless", [(first, ledger.sequence, since, ledger.close_time)])
            self.tally.lacks_events = any(meter.needs_classic_events for meter in self._meters.values())
