"""A store's one writer: it takes each ledger through the parts, inside one database transaction.

A transaction holds any number of closed ledgers and at most one pending one. Where it holds both, the pending
one lies behind a savepoint, so that it can be undone alone.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from headerlast.consumers.archive.part import Archive
from headerlast.consumers.db.database import replaced
from headerlast.consumers.db.locations import Location
from headerlast.consumers.db.part import Due, Part
from headerlast.consumers.db.state import State, stored_text
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.registry import change_meters, with_meters
from headerlast.consumers.metering.rollup.part import Rollup
from headerlast.consumers.store.migration.steps import migrate, preview
from headerlast.consumers.store.opening import lock
from headerlast.consumers.store.settings import Settings
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.chain import check_chain
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.wire.records import Open, Trailer

_log = logging.getLogger("headerlast")


class Committed(Struct, frozen=True):
    """A ledger that is durable in the store, `latency` seconds after its CLOSE was read.

    The last two count its readings by their meter's name, and its rejections by that and the reason's first word.
    """

    ledger: Ledger
    readings: int
    rejected_readings: int
    uncovered_readings: int
    pruned_readings: int
    latency: float
    readings_by_meter: Mapping[str, int] = {}
    rejected_by_reason: Mapping[tuple[str, str], int] = {}

    def __hash__(self) -> int:
        return hash(self.ledger)


class Writer:
    """Holds the store's lock until it is closed.

    The settings and any new meters are saved with the first ledger, so a run on the wrong store changes nothing.
    For the same reason an older store stays as it is until `migrate` is called, and takes no ledger before that.
    """

    def __init__(self, location: Location, meters: Sequence[Meter], settings: Settings) -> None:
        self.db = lock(location)
        self._settings = settings
        self._unflushed = self._pending = self._prepared = False
        self._unsaved = True
        self._until = self._last_waiting = 0
        try:
            with preview(self.db):
                stored = State.load(self.db)
                self.meters = with_meters(self.db, stored, meters, settings.yes)
            settings.review(stored)
            self._reload()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.db.close()

    def _reload(self) -> None:
        """Forget all that is in memory, and go on from what the database shows."""
        with preview(self.db):
            self._stored = stored_text(self.db)
            self.state = state = State.parse(self.db, self._stored)
            self._settings.apply(state)
            self.tip = state.tip.header if state.tip else None
            self._rollup = Rollup(self.db, state, self.meters)
            self._parts: list[Part[Any]] = [self._rollup, Archive(self.db, state, self._until)]
        self.extractors = [part.extract for part in self._parts]

    def migrate(self) -> None:
        if self.db.outdated:
            migrate(self.db, yes=self._settings.yes)
            self._reload()

    def rules(self) -> object:
        """What extracts depend on. They can go to another writer only if this is equal."""
        return self.meters, list(filter(self.state.metering.is_retired, self.meters)), self.state.archive.enabled

    def expect_until(self, close_time: int) -> None:
        """The run will reach a ledger of this time, so parts may leave out what would expire by then."""
        self._until = close_time
        self._reload()

    def _begin(self) -> None:
        self.db.begin(write=True)
        try:
            if stored_text(self.db) != self._stored:  # we hold the lock, so only a restore can have changed it
                raise replaced(self.db.name)
            if self._unsaved:
                change_meters(self.db, self.state, self.meters)
        except BaseException:
            self.db.rollback()
            raise

    def _end(self) -> None:
        try:
            self.db.check_in_place()
            self.db.query("COMMIT")
        except BaseException:
            self.db.rollback()
            raise
        self._unsaved = False

    def save_settings(self) -> None:
        """For a run that ends well without a new ledger."""
        if self._unsaved:
            self.migrate()
            self._begin()
            self._stored = self.state.save(self.db)
            self._end()

    def note_start(self, network: str, sequence: int) -> None:
        """Make a store that has no ledger yet remember where it begins. Nothing else of this run is saved."""
        self.migrate()
        with self.db.transaction(write=True):
            state = State.load(self.db)
            state.began = network, sequence
            state.save(self.db)
        self._reload()

    def keep_waiting(self, frames: Mapping[int, bytes]) -> None:
        self.migrate()
        with self.db.transaction(write=True):
            self.db.query("DELETE FROM waiting WHERE sequence = ANY(?)", list(frames))
            self.db.insert("waiting", list(frames.items()))
        self._last_waiting = max(self._last_waiting, *frames)

    def waiting(self) -> Mapping[int, bytes]:
        frames = {} if self.db.outdated else dict(self.db.query("SELECT * FROM waiting"))
        self._last_waiting = max(frames, default=0)
        return frames

    def check_next(self, ledger: Open) -> None:
        check_chain(self.tip, ledger.sequence, ledger.previous_hash)
        if ledger.close_time >= LAST_SECOND:
            raise DataError(f"ledger {ledger.sequence} claims a close time after the year 9998", ledger=ledger.sequence)
        if self.tip and ledger.close_time < self.tip.close_time:
            raise DataError(f"ledger {ledger.sequence} claims to close before the last one", ledger=ledger.sequence)

    def open(self, ledger: Open) -> None:
        self.check_next(ledger)
        if self._unflushed:
            self.db.query("SAVEPOINT ledger")
        else:
            self._begin()
        self._pending, self._prepared = True, False
        for part in self._parts:
            part.open(ledger)

    def add(self, extracts: Sequence[Any]) -> None:
        for part, extract in zip(self._parts, extracts):
            part.add(extract)

    def trailer(self, record: Trailer) -> None:
        for part in self._parts:
            part.trailer(record)

    def prepare(self) -> None:
        if not self._prepared:
            self._prepared = True
            for part in self._parts:
                part.prepare()

    def commit(self, ledger: Ledger, verified: bool) -> Committed:
        """What to report once the ledger is flushed."""
        for part in self._parts:
            part.commit(ledger)
        state, tally = self.state, self._rollup.tally
        if ledger.sequence <= self._last_waiting:
            self.db.query("DELETE FROM waiting WHERE sequence <= ?", ledger.sequence)
        if not verified:
            state.archive.note_unverified(ledger.sequence)
        if not state.first_ledger:
            state.network, state.first_ledger, state.first_hash = ledger.network, ledger.sequence, ledger.hash
            state.identity = os.urandom(8)
        state.transactions, state.began = state.transactions + ledger.transactions, None
        self._stored = state.save(self.db)
        if self._unflushed:
            self.db.query("RELEASE SAVEPOINT ledger")
        self.tip, self._pending, self._unflushed = ledger.header, False, True
        counts = tally.accepted, tally.rejected, tally.uncovered, tally.pruned
        return Committed(ledger, *counts, 0, tally.accepted_by_meter, tally.rejected_by_reason)

    def abort(self) -> None:
        if not self._pending:
            return
        self._pending, closed, self._unflushed = False, self._unflushed, False
        try:
            if closed:
                self.db.rollback_to("ledger")
                self._unflushed = closed
        finally:
            if not self._unflushed:  # none to keep, or a failure took the whole transaction with it
                self.db.rollback()
        self._reload()

    def flush(self) -> None:
        if self._unflushed:
            self._unflushed = False
            self._end()

    def tidy(self, urgency: Due) -> bool:
        """One step of housekeeping for the first part that needs it this much, if there is one."""
        if self._unsaved or self._pending or self._unflushed:
            return False
        part = next((part for part in self._parts if part.due() >= urgency), None)
        if part:
            self._step(part)
        self.db.tidy()
        return part is not None

    def fold(self) -> None:
        """Leave no reading unfolded."""
        while self.state.metering.backlog.readings:
            self._step(self._rollup)

    def _step(self, part: Part[Any]) -> None:
        self._begin()
        try:
            part.tidy()
            self._stored = self.state.save(self.db)
        except BaseException:
            self.db.rollback()
            raise
        self._end()
