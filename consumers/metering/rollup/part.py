"""The rollup's consumer: it stages a ledger's readings, their buckets and their share of the pruning."""

from operator import attrgetter

from msgspec import Struct

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import Coverage, State
from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import LAST_RAW
from headerlast.consumers.metering.extract.extraction import Reading, Rejection
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup import pruning
from headerlast.consumers.metering.rollup.cache import RowCache
from headerlast.consumers.store.parcel import Parcel
from headerlast.stream.wire.records import Open


class Tally(Struct):
    """What became of one ledger's readings, and whether a meter missed its classic payments."""

    accepted: int = 0
    rejected: int = 0
    uncovered: int = 0
    pruned: int = 0
    lacks_events: bool = False


class Rollup(Consumer):
    """Writes inside the transaction that its owner holds, and changes `state` as it goes.

    It can't undo a ledger: after an abort, its owner makes a new one.
    """

    def __init__(self, db: Database, state: State, meters: dict[int, Meter]) -> None:
        self._db = db
        self._state = state
        self._meters = meters
        self._cache = RowCache(db, state)

    def open(self, ledger: Open) -> None:
        self._ledger = ledger
        self._rejections: list[Rejection] = []
        self._classic_events: set[bool | None] = set()
        self._staged = False
        self.tally = Tally()
        time = ledger.close_time
        pruning.advance_horizons(self._state, time)
        self._cache.open(time)
        for meter in self._meters.keys() - self._state.coverage.keys():
            self._state.coverage[meter] = Coverage(ledger.sequence, time, time, time)

    def transactions(self, parcel: Parcel) -> None:
        self._rejections += parcel.rejections
        self._classic_events.add(parcel.classic_events)
        if parcel.readings:
            self._add(parcel.readings)

    def _add(self, readings: list[Reading]) -> None:
        state, ledger, close_time = self._state, self._ledger.sequence, self._ledger.close_time
        raw, raw_id, horizon, add = [], state.raw.end, state.raw_horizon, buckets.add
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
                seen = state.coverage[reading.place[0]]
                seen.earliest, seen.latest = min(seen.earliest, time), max(seen.latest, time)
            counter[1] += 1
            accepted += 1
            covered += reading.covered
        self._db.insert("raw", raw)
        state.raw.end = raw_id
        state.readings += accepted
        self.tally.accepted += accepted
        self.tally.uncovered += accepted - covered

    def prepare(self) -> None:
        if self._staged:
            return
        self._staged = True
        db, state, tally = self._db, self._state, self.tally
        self._cache.save()
        self._save_rejections()
        self._note_classic_events()
        tally.pruned = pruning.prune_log(db, "raw", state.raw, state.raw_horizon, tally.accepted)
        pruning.prune_log(db, "rejected", state.rejected, state.raw_horizon, tally.rejected)
        pruning.prune_hours(db, state.hour_horizon, tally.accepted)

    def _save_rejections(self) -> None:
        log, time, ledger = self._state.rejected, self._ledger.close_time, self._ledger.sequence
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
            state.eventless_since = None
        elif False in self._classic_events:
            first, since = state.eventless_since = state.eventless_since or (
                ledger.sequence,
                ledger.close_time,
            )
            self._db.save("eventless", [(first, ledger.sequence, since, ledger.close_time)])
            self.tally.lacks_events = any(meter._needs_classic_events for meter in self._meters.values())
