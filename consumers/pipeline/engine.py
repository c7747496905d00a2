"""Takes each ledger through its checks and its sinks.

The engine does no I/O, and runs on the sinks' thread. Its invariants:

- `commit` follows only a CLOSE that passed every check.
- A sink that was told `open` is told `commit` or `abort`, whatever fails.
- Sinks hear of a ledger as its records arrive. Behind a gate they hear nothing until the gate lets the ledger go.
- Committed ledgers wait to be flushed only while the next one's CLOSE is already read. So a durable commit
  never waits on the source. They wait only where a store is the one sink: no other may get ahead of it.
- The summary counts a ledger once it is durable.
"""

import functools
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct

from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.sink import Buffered, Sink
from headerlast.consumers.summary import Summary, count_ledger
from headerlast.stream.ledger.chain import check_chain
from headerlast.stream.ledger.selection import Repeat
from headerlast.stream.ledger.verifier import Begin, Verifier, at_once
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.wire.records import Close, Goodbye, Network, Open, Trailer, TxRun, TxSet, size_of
from headerlast.stream.wire.waiting import frame_of

# While catching up, ledgers share a flush for this long.
_FLUSH_SECONDS = 1
# A sink's number, and what it extracted from a batch.
Extract = tuple[int, Any]
Digest = tuple[TxBatch, list[Extract]]


class TimedClose(Struct, frozen=True):
    record: Close
    received: float


class Work(Struct, frozen=True):
    """A run of transactions of `size` bytes, which a worker may be digesting already."""

    result: Callable[[], Digest]
    size: int


# A buffered ledger as a step is one that a cluster's worker has verified.
Step = Buffered[Extract] | Network | Open | Work | Trailer | TimedClose | Goodbye | Repeat


class Gate:
    """Stands between the checks and the sinks. Once it is `done`, the run needs no more ledgers."""

    done = False
    # The sink that keeps the waiting ledgers for the next run, if the source can't send them again.
    keeper: Sink | None = None

    def admit(self, ledger: Ledger, buffered: Buffered[Extract]) -> list[Buffered[Extract]]:
        """The next ledger has passed its checks. Return those that the sinks may have now, in order."""
        raise NotImplementedError

    def waiting(self) -> list[Buffered[Extract]]:
        """The ledgers that it still holds."""
        return []


class Engine:
    """Whoever queues the steps keeps `network`, `runs_read` and `closes_read` up to date."""

    def __init__(
        self, resumption: Resumption, verify: bool, summary: Summary, gate: Gate | None = None, begin: Begin = at_once
    ) -> None:
        self.resumption, self.verify, self.summary = resumption, verify, summary
        self.network = summary.network = resumption.request.network
        self.previous = resumption.request.after
        self.closes_read = self._closes_done = self.runs_read = self.runs_done = 0
        self.unflushed: deque[Ledger] = deque()
        self._gate, self._begin = gate, begin
        self._sinks = sinks = resumption.sinks
        self._keeper, self._last_kept = gate.keeper if gate else None, 0
        self._keeps_batches = any(sink.reads_contents for sink in sinks) or self._keeper is not None
        self._shares_flushes = len(sinks) == 1 and sinks[0].shares_flushes
        self._flush_due: float | None = None
        self._pending: tuple[Verifier, Buffered[Extract]] | None = None
        self._told: list[Sink] = []  # of a ledger's OPEN, and not yet of its end
        self._awaited = 0  # transactions still to come
        self._begun = self._prepared = self._awaits_tx_set = self._untidy = False
        self._had_tx_set = True

    def digest(self, run: TxRun, ledger: Open, first: int, bytes_before: int) -> Digest:
        """The part of a run's processing that any thread can do."""
        batch = TxBatch(run, ledger, first, str(self.network), check_events=self.verify, bytes_before=bytes_before)
        return batch, [(n, self._sinks[n].extract(batch)) for n in self.resumption.audience(ledger.sequence)]

    @property
    def done(self) -> bool:
        return self._gate is not None and self._gate.done

    async def apply(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Work):
                await self._add(*step.result(), step.size)
                self.runs_done += 1
            elif isinstance(step, Open):
                await self._open(step)
            elif isinstance(step, TimedClose):
                await self._deliver(self._close(step), told=not self._gate)
            elif isinstance(step, Buffered):
                assert step.ledger
                step.ledger.received = time.monotonic()
                self._follow_on(step.opened)
                await self._deliver(step, told=False)
            elif isinstance(step, Network):
                for sink in self._sinks:
                    await sink.announce(step)
            elif isinstance(step, Goodbye):
                await self._abort()
            elif isinstance(step, Repeat):
                self.resumption.check_known(step.header)
                self.summary.skipped += 1
                self.summary.predating += self.resumption.predates(step.header.sequence)
            else:
                await self._trailer(step)
            if self.done:
                return
        # Input has run dry. TX_SET is waited for if the last ledger had one, so that one `prepare` will do.
        if self._told and not (self._awaited or self._awaits_tx_set or self._prepared):
            await self._prepare()
            for sink in self._told if self._closes_done >= self.closes_read else ():
                await sink.presync()

    @property
    def may_tidy(self) -> bool:
        return self._untidy and not self._told

    async def tidy(self) -> None:
        if self._keeper and not (self._keeper.lags or self.unflushed):
            await self._keep_waiting()
        self._untidy = any(sink.tidy() for sink in self._sinks)

    def stopping(self) -> list[Callable[[], Coroutine[Any, Any, None]]]:
        """What ends a run: abort the pending ledger, and keep those before it. Run each even if another fails."""
        told, self._told = self._told, []
        self.summary.aborted += self._pending is not None
        flushes = (functools.partial(self._flush, sink) for sink in self._sinks)
        return [*(sink.abort for sink in told), *flushes, self._keep_waiting]

    async def _keep_waiting(self) -> None:
        if self._gate and self._keeper:
            new = (held for held in self._gate.waiting() if held.opened.sequence > self._last_kept)
            if frames := {held.opened.sequence: frame_of(held.records()) for held in new}:
                await self._keeper.keep_waiting(frames)
                self._last_kept = max(frames)

    def _follow_on(self, ledger: Open) -> None:
        check_chain(self.previous, ledger.sequence, ledger.previous_hash)
        if not self._begun:
            self.resumption.begin(str(self.network), ledger)
            self._begun = True

    async def _open(self, ledger: Open) -> None:
        await self._abort()
        self._follow_on(ledger)
        verifier = Verifier(ledger, self.previous, str(self.network), hashes=self.verify, begin=self._begin)
        self._pending = verifier, Buffered(ledger)
        self._awaited, self._awaits_tx_set, self._had_tx_set = ledger.tx_count, self._had_tx_set, False
        if not self._gate:
            await self._tell_open(ledger)

    async def _add(self, batch: TxBatch, extracts: list[Extract], size: int) -> None:
        assert self._pending
        verifier, buffered = self._pending
        verifier.add(batch.columns, batch.classic)
        self._awaited -= len(batch)
        buffered.size += size
        if self._keeps_batches:
            buffered.batches.append(batch)
        if self._gate:
            buffered.extracts += extracts
        else:
            await self._tell_extracts(extracts)

    async def _trailer(self, record: Trailer) -> None:
        assert self._pending
        verifier, buffered = self._pending
        verifier.note(record)
        buffered.trailers.append(record)
        buffered.size += size_of(record)
        self._had_tx_set |= isinstance(record, TxSet)
        self._awaits_tx_set = False
        await self._tell_trailer(record)

    def _close(self, close: TimedClose) -> Buffered[Extract]:
        assert self._pending
        verifier, buffered = self._pending
        verifier.close(close.record.header)
        buffered.ledger = Ledger(
            str(self.network),
            close.record,
            buffered.opened.tx_count,
            buffered.batches if self._keeps_batches else None,
            buffered.trailers,
            unproven_transactions=verifier.unproven_transactions,
            proven_transfers=verifier.proven_transfers,
            unproven_transfers=verifier.unproven_transfers,
            tx_set_checked=verifier.tx_set_checked,
            received=close.received,
        )
        return buffered

    async def _deliver(self, verified: Buffered[Extract], *, told: bool) -> None:
        """`told` means that the sinks have had all of this ledger but its end."""
        assert verified.ledger
        self._closes_done += 1
        for buffered in self._gate.admit(verified.ledger, verified) if self._gate else [verified]:
            assert buffered.ledger
            if not told:
                await self._tell_open(buffered.opened)
                await self._tell_extracts(buffered.extracts)
                for record in buffered.trailers:
                    await self._tell_trailer(record)
            await self._commit(buffered.ledger)
        self._pending, self.previous = None, verified.ledger.header
        now = time.monotonic()
        self._flush_due = self._flush_due or now + _FLUSH_SECONDS
        if not self._shares_flushes or self._closes_done >= self.closes_read or now >= self._flush_due or self.done:
            self._flush_due, self._untidy = None, bool(self._sinks)
            await self._flush(*self._sinks)

    async def _tell_open(self, ledger: Open) -> None:
        self._prepared = False
        for n in self.resumption.audience(ledger.sequence):
            self._told.append(self._sinks[n])
            await self._sinks[n].open(ledger)

    async def _tell_extracts(self, extracts: list[Extract]) -> None:
        for n, extract in extracts:
            await self._sinks[n].add(extract)

    async def _tell_trailer(self, record: Trailer) -> None:
        self._prepared = False
        for sink in self._told:
            await sink.trailer(record)

    async def _prepare(self) -> None:
        if not self._prepared:
            self._prepared = True
            for sink in self._told:
                await sink.prepare()

    async def _commit(self, ledger: Ledger) -> None:
        if len(self._told) < len(self._sinks):
            self.resumption.check_known(ledger.header)
        await self._prepare()
        while self._told:
            sink = self._told[0]
            await sink.commit(ledger)
            del self._told[0]
            if self._told:  # so that the next can't get ahead of it
                await sink.flush()
        self.unflushed.append(ledger)

    async def _flush(self, *sinks: Sink) -> None:
        try:
            for sink in sinks:
                await sink.flush()
        finally:  # a failure after the commit, such as in a report, leaves the ledgers durable
            while self.unflushed and all(sink.is_durable(self.unflushed[0].sequence) for sink in self._sinks):
                count_ledger(self.summary, self.unflushed.popleft())

    async def _abort(self) -> None:
        self.summary.aborted += self._pending is not None
        self._pending = None
        while self._told:
            await self._told.pop(0).abort()
