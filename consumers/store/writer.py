"""The consumer that owns a store: archive, rollup and cursor in one database transaction.

A transaction holds any number of closed ledgers and at most one pending one. Where it holds both, the pending
one lies behind a savepoint, so that it can be undone alone. A ledger is reported only after COMMIT returns.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.archive.part import Archive
from headerlast.consumers.consumer import Consumer, Shipping
from headerlast.consumers.cursor import Position
from headerlast.consumers.db.locations import Location, connect
from headerlast.consumers.db.part import Due, Part
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.registry import save_meters, with_meters
from headerlast.consumers.metering.rollup.part import Rollup
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.verifier import Ledger, check_chain
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.wire.records import Open, Trailer

_log = logging.getLogger("headerlast")


class Committed(Struct, frozen=True):
    """A ledger that is durable in the store, `latency` seconds after its CLOSE was read."""

    ledger: Ledger
    readings: int
    rejected_readings: int
    uncovered_readings: int
    pruned_readings: int
    latency: float


class Writer(Consumer):
    """Holds the store's lock until it is closed. `settings` are fields of the state to change.

    They and any new meters are saved with the first ledger, so that a run on the wrong store changes nothing.
    """

    _shares_commits = True

    def __init__(
        self,
        location: Location,
        meters: Sequence[Meter],
        settings: dict[str, Any],
        report: Callable[[Committed], None],
    ) -> None:
        self.db = connect(location, write=True)
        self._report = report
        self._compressor = ThreadPoolExecutor(1, "headerlast-compressor")
        self._closed: list[Committed] = []
        self._pending = self._warned = False
        self._settings = settings
        self._unsaved = True
        self.until = 0
        try:
            self.meters = with_meters(self.db, State.load(self.db), meters)
            self._reload()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._compressor.shutdown(cancel_futures=True)
        self.db.close()

    def save_settings(self) -> None:
        """For a run that ends well without a new ledger."""
        if self._unsaved:
            with self.db.transaction(write=True):
                save_meters(self.db, self.meters)
                self.state.save(self.db)

    def _reload(self) -> None:
        """Forget all that is in memory, and go on from what the database shows."""
        self.state = State.load(self.db)
        for name, value in self._settings.items():
            part, field = {"archive": ("archive", "enabled"), "ledger_retention": ("archive", "retention")}.get(
                name, ("metering", name)
            )
            setattr(getattr(self.state, part), field, value)
        self._tip = self.state.tip.header if self.state.tip else None
        self._rollup = Rollup(self.db, self.state, self.meters)
        self._parts: list[Part[Any]] = [self._rollup, Archive(self.db, self.state, self._compressor, self.until)]

    @property
    def _resumes(self) -> bool:
        return True

    def _position(self) -> Position | None:
        return Position(str(self.state.network), self._tip, self.state.first_ledger or 0) if self._tip else None

    def _known_hash(self, sequence: int) -> bytes | None:
        ledger = self.state.ledger(self.db, sequence)
        return ledger.header.hash if ledger else None

    def _shipping(self, until: int) -> Shipping:
        self.until = until
        self._reload()
        return [part.extractor for part in self._parts]

    def extract(self, batch: TxBatch) -> list[Any]:
        return [part.extractor.extract(batch.columns) for part in self._parts]

    def open(self, ledger: Open) -> None:
        check_chain(self._tip, ledger.sequence, ledger.previous_hash)
        if ledger.close_time >= LAST_SECOND:
            raise DataError(f"ledger {ledger.sequence} claims a close time after the year 9998", ledger=ledger.sequence)
        if self._tip and ledger.close_time < self._tip.close_time:
            raise DataError(f"ledger {ledger.sequence} claims to close before the last one", ledger=ledger.sequence)
        if self._closed:
            self.db.query("SAVEPOINT ledger")
        else:
            self.db.begin(write=True)
        self._pending = True
        if self._unsaved and not self._closed:
            save_meters(self.db, self.meters)
        self._prepared = False
        for part in self._parts:
            part.open(ledger)

    def transactions(self, extracts: list[Any]) -> None:
        for part, extract in zip(self._parts, extracts):
            part.add(extract)

    def _trailer(self, record: Trailer) -> None:
        for part in self._parts:
            part.trailer(record)

    def prepare(self) -> None:
        if not self._prepared:
            self._prepared = True
            for part in self._parts:
                part.prepare()
        if not self._closed:  # else this is catching up, and nobody waits on the close
            self.db.presync()

    def commit(self, ledger: Ledger) -> None:
        for part in self._parts:
            part.commit(ledger)
        state = self.state
        state.network, state.first_ledger = ledger.network, state.first_ledger or ledger.sequence
        state.transactions += ledger.transactions
        state.save(self.db)
        if self._closed:
            self.db.query("RELEASE SAVEPOINT ledger")
        self._tip, self._pending = ledger.header, False
        tally = self._rollup.tally
        self._closed.append(Committed(ledger, tally.accepted, tally.rejected, tally.uncovered, tally.pruned, 0))
        if tally.lacks_events and not self._warned:
            self._warned = True
            _log.warning(
                "ledger %d has no events for classic operations, so its classic payments are not metered."
                " Core needs EMIT_CLASSIC_EVENTS=true.",
                ledger.sequence,
            )

    def abort(self) -> None:
        if not self._pending:
            return
        self._pending, closed, self._closed = False, self._closed, []
        try:
            if closed:
                self.db.rollback_to("ledger")
                self._closed = closed
        finally:
            if not self._closed:  # none to keep, or a failure took the whole transaction with it
                self.db.rollback()
        self._reload()

    def _flush(self) -> None:
        closed, self._closed = self._closed, []
        if not closed:
            return
        try:
            self.db.query("COMMIT")
        except BaseException:
            self.db.rollback()
            raise
        self._unsaved = False
        for committed in closed:
            self.report(committed)
        for part in self._parts:
            while part.due() >= Due.NOW:
                with self.db.transaction(write=True):
                    part.tidy()
                    self.state.save(self.db)
        self.db.tidy()

    def report(self, committed: Committed) -> None:
        self._report(replace(committed, latency=time.monotonic() - committed.ledger.received))
