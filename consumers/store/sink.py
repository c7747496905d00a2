"""The store as the pipeline's sink. It reports durable ledgers, and outlasts the loss of a database server.

It keeps each ledger that is not durable yet. After a lost connection it takes the lock again, and stages those
that lie past the stored tip once more. So it doesn't matter whether a COMMIT got through, and the source need not
be read again. An older store's first ledger waits in the same way, since only its close sets off the migration.

Any other failure drops what is kept: nothing that was staged under other rules is ever committed.
"""

import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import trio
from msgspec.structs import replace

from headerlast.consumers.db.database import ConnectionLostError, LockedError
from headerlast.consumers.db.part import Due
from headerlast.consumers.pipeline.threads import in_trio
from headerlast.consumers.sink import Buffered, Remote, Sink
from headerlast.consumers.store.writer import Committed, Writer
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UnavailableError
from headerlast.stream.ledger.chain import Position, check_repeat
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.wire.records import Open, Trailer

_log = logging.getLogger("headerlast")
_RETRY_SECONDS = 0.5


async def stand_by(open_writer: Callable[[], Writer]) -> Writer:
    """Wait until the server answers and the lock is free."""
    said = ""
    while True:
        try:
            return open_writer()
        except (LockedError, ConnectionLostError) as error:
            if error.message != said:
                said = error.message
                _log.warning("%s; standing by", said)
        await in_trio(trio.sleep(_RETRY_SECONDS))


class _Kept(Buffered[Sequence[Any]]):
    """`committed` is set if our writer, and not another, committed the ledger."""

    prepared: bool = False
    committed: Committed | None = None


class _Remote(Remote):
    def __init__(self, extractors: Sequence[Callable[[Columns], object]]) -> None:
        self._extractors = extractors

    def extract(self, batch: TxBatch) -> Sequence[Any]:
        return [extract(batch.columns) for extract in self._extractors]


class StoreSink(Sink):
    """`reopen` is None for a store that has no connection to lose."""

    shares_flushes = True

    def __init__(
        self,
        writer: Writer,
        reopen: Callable[[], Writer] | None,
        summary: Summary,
        report: Callable[[Committed], object],
        *,
        verified: bool = True,
    ) -> None:
        self.writer, self._verified = writer, verified
        self._reopen, self._summary, self._report = reopen, summary, report
        self._kept: list[_Kept] = []
        self._unreported: deque[Committed] = deque()
        self._durable = writer.tip.sequence if writer.tip else 0
        self._until = 0
        self._lost = self._failed = False

    def close(self) -> None:
        self.writer.close()

    def position(self) -> Position:
        state, tip = self.writer.state, self.writer.tip
        network, first = (state.network, state.first_ledger) if tip else state.began or (None, None)
        return Position(network, tip, first)

    def begin(self, position: Position) -> None:
        assert position.network and position.first_ledger
        with self._noticing_loss():
            self.writer.note_start(position.network, position.first_ledger)

    def known_hash(self, sequence: int) -> bytes | None:
        try:
            ledger = None if self._lost else self.writer.state.ledger(self.writer.db, sequence)
        except ConnectionLostError:  # the next new ledger recovers, and is checked against the tip
            return None
        return ledger.header.hash if ledger else None

    def remote(self, until: int) -> Callable[[], Remote]:
        self._until = until
        self.writer.expect_until(until)
        return functools.partial(_Remote, self.writer.extractors)

    def extract(self, batch: TxBatch) -> Sequence[Any]:
        return [extract(batch.columns) for extract in self.writer.extractors]

    async def open(self, ledger: Open) -> None:
        self._kept.append(_Kept(ledger))
        await self._stage(lambda: self.writer.open(ledger))

    async def add(self, extract: Sequence[Any]) -> None:
        if self._reopen or self.writer.db.outdated:
            self._kept[-1].extracts.append(extract)
        await self._stage(lambda: self.writer.add(extract))

    async def trailer(self, record: Trailer) -> None:
        self._kept[-1].trailers.append(record)
        await self._stage(lambda: self.writer.trailer(record))

    async def prepare(self) -> None:
        self._kept[-1].prepared = True
        await self._stage(lambda: self.writer.prepare())

    async def presync(self) -> None:
        await self._stage(lambda: self.writer.db.presync())

    async def commit(self, ledger: Ledger) -> None:
        kept = self._kept[-1]
        kept.ledger = ledger
        if ledger.sequence <= self._durable:  # another writer got there while we were away
            check_repeat(ledger.header, self.known_hash(ledger.sequence))
        await self._stage(lambda: self._commit(kept, ledger))

    async def abort(self) -> None:
        del self._kept[-1:]
        try:
            if not (self._lost or self._failed):
                self.writer.abort()
        except ConnectionLostError:
            self._lost = True
        except BaseException:
            self._fail()
            raise

    async def flush(self) -> None:
        if self._kept:
            try:
                await self._persist(lambda: self.writer.flush())
            except Exception:
                self._fail()
                raise
            self._durable = max(self._durable, self._kept[-1].opened.sequence)
            for committed in filter(None, (kept.committed for kept in self._kept)):
                self._summary.readings += committed.readings
                self._summary.rejected_readings += committed.rejected_readings
                self._summary.uncovered_readings += committed.uncovered_readings
                self._unreported.append(committed)
            self._kept = []
        if self._unreported:
            await self._report_all()
            while self._tidy(Due.NOW):
                pass

    async def keep_waiting(self, frames: Mapping[int, bytes]) -> None:
        await self._persist(lambda: self.writer.keep_waiting(frames))

    def waiting(self) -> Mapping[int, bytes]:
        return self.writer.waiting()

    def is_durable(self, sequence: int) -> bool:
        return sequence <= self._durable

    def tidy(self) -> bool:
        return self._tidy(Due.WHEN_IDLE)

    async def save_settings(self) -> None:
        await self._persist(lambda: self.writer.save_settings())

    async def fold(self) -> None:
        await self._persist(lambda: self.writer.fold())

    def _commit(self, kept: _Kept, ledger: Ledger) -> None:
        kept.committed = self.writer.commit(ledger, self._verified)

    async def _report_all(self) -> None:
        try:
            while self._unreported:
                committed = self._unreported.popleft()
                await in_trio(self._report(replace(committed, latency=time.monotonic() - committed.ledger.received)))
        except Exception:
            self._unreported.clear()
            raise

    def _tidy(self, urgency: Due) -> bool:
        with self._noticing_loss():
            return not self._lost and self.writer.tidy(urgency)
        return False

    async def _stage(self, step: Callable[[], None]) -> None:
        """Do a step of the pending ledger. It is in what is kept already, so a recovery does it too."""
        if not self._lost and self._kept[-1].opened.sequence > self._durable:
            with self._noticing_loss():
                self._stage_again() if self.writer.db.outdated else step()
        await self._recover()

    async def _persist(self, step: Callable[[], object]) -> None:
        while True:
            await self._recover()
            with self._noticing_loss():
                step()
                return

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except ConnectionLostError as error:
            _log.warning("%s; reconnecting", error.message)
            self._lost = True

    def _fail(self) -> None:
        self._kept, self._lost, self._failed = [], False, True
        self.writer.db.rollback()

    async def _recover(self) -> None:
        while self._lost:
            assert self._reopen
            old = self.writer
            old.close()
            try:
                self.writer = await stand_by(self._reopen)
                if self.writer.rules() != old.rules():
                    self.writer.close()
                    raise UnavailableError("another writer changed the store's settings", hint="Run the command again.")
                self.writer.expect_until(self._until)
                self._stage_again()
                self._lost = False
            except ConnectionLostError:
                await in_trio(trio.sleep(_RETRY_SECONDS))
            except Exception:
                self._fail()
                raise

    def _stage_again(self) -> None:
        writer = self.writer
        stored = writer.tip.sequence if writer.tip else 0
        if stored < self._durable:
            raise UnavailableError(
                f"the store has lost its ledgers from {stored + 1} on, as after a restore or a failover",
                hint="Run the command again.",
            )
        for kept in self._kept:
            if kept.opened.sequence <= stored:  # it is there: our COMMIT got through, or another writer's
                if kept.ledger:
                    known = writer.state.ledger(writer.db, kept.opened.sequence)
                    check_repeat(kept.ledger.header, known.header.hash if known else None)
                continue
            if writer.db.outdated:
                writer.check_next(kept.opened)
                if not kept.ledger:
                    break
                writer.migrate()
            writer.open(kept.opened)
            for extract in kept.extracts:
                writer.add(extract)
            for record in kept.trailers:
                writer.trailer(record)
            if kept.prepared:
                writer.prepare()
            if kept.ledger:
                self._commit(kept, kept.ledger)
        self._durable = stored
