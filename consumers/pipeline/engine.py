"""Takes each ledger through its checks and its sinks.

The engine does no I/O and never awaits: it yields what a sink waits for to its driver. Its invariants:

- `commit` follows only a CLOSE that passed every check.
- A sink that was told `open` is told `commit` or `abort`, whatever fails.
- Committed ledgers wait to be flushed only while the next one's CLOSE is already read. So a durable commit
  never waits on the source. They wait only where a store is the one sink: no other may get ahead of it.
- The summary counts a ledger once it is durable.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.sink import Sink, Waits
from headerlast.consumers.summary import Summary, count_ledger
from headerlast.stream.ledger.selection import Repeat
from headerlast.stream.ledger.verifier import Begin, Verifier, at_once
from headerlast.stream.tables.batch import TxBatch
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.records import Close, Goodbye, Open, Trailer, TxRun, TxSet

# While catching up, ledgers share a flush for this long.
_FLUSH_SECONDS = 1
# A batch, and what each sink extracted from it.
Digest = tuple[TxBatch, list[Any]]


class TimedClose(Struct, frozen=True):
    record: Close
    received: float


class Work(Struct, frozen=True):
    """A run of transactions, which a worker may be digesting already."""

    result: Callable[[], Digest]


class Shipped(Struct, frozen=True):
    """A whole ledger that a worker elsewhere has verified, with what it extracted for the one sink."""

    opened: Open
    extracts: list[Any]
    trailers: list[Trailer]
    ledger: Ledger


Step = Shipped | Open | Work | Trailer | TimedClose | Goodbye | Repeat


class Engine:
    """Whoever queues the steps keeps `network` and `closes_read` up to date."""

    def __init__(self, resumption: Resumption, verify: bool, summary: Summary, begin: Begin = at_once) -> None:
        self.resumption, self.verify, self.summary = resumption, verify, summary
        self.network = summary.network = resumption.request.network
        self.previous = resumption.request.after
        self.vouch: Callable[[Ledger], None] = lambda ledger: None
        self.closes_read = self._closes_done = 0
        self.unflushed: deque[Ledger] = deque()
        self._begin = begin
        self._sinks = sinks = resumption.sinks
        self._shares_flushes = len(sinks) == 1 and sinks[0].shares_flushes
        self._flush_due: float | None = None
        self._verifier: Verifier | None = None
        self._pending: list[Sink] = []  # told of the open ledger, and not yet of its end
        self._awaited = 0  # transactions still to come
        self._prepared = self._awaits_tx_set = self._untidy = False
        self._had_tx_set = True
        self._batches: list[TxBatch] | None = None
        self._trailers: list[Trailer] = []

    def digest(self, run: TxRun, ledger: Open, first: int) -> Digest:
        """The part of a run's processing that any thread can do."""
        batch = TxBatch(run, ledger, first, str(self.network), check_events=self.verify)
        return batch, [sink.extract(batch) for sink in self.resumption.audience(ledger.sequence)]

    def apply(self, steps: list[Step]) -> Waits:
        for step in steps:
            if isinstance(step, Work):
                yield from self._add(*step.result())
            elif isinstance(step, Open):
                yield from self._abort()
                yield from self._open(step)
            elif isinstance(step, TimedClose):
                yield from self._commit(self._close(step))
            elif isinstance(step, Shipped):
                yield from self._shipped(step)
            elif isinstance(step, Goodbye):
                yield from self._abort()
            elif isinstance(step, Repeat):
                self.resumption.check_known(step.header)
                self.summary.skipped += 1
                self.summary.predating += self.resumption.predates(step.header.sequence)
            else:
                yield from self._trailer(step)
        # Input has run dry. TX_SET is waited for if the last ledger had one, so that one `prepare` will do.
        if self._verifier and not (self._awaited or self._awaits_tx_set or self._prepared):
            yield from self._prepare()
            for sink in self._pending if self._closes_done >= self.closes_read else ():
                yield from sink.presync()

    @property
    def may_tidy(self) -> bool:
        return self._untidy and not self._verifier

    def tidy(self) -> None:
        self._untidy = any(sink.tidy() for sink in self._sinks)

    def stopping(self) -> list[Waits]:
        """What ends a run: abort the pending ledger, and keep those before it. Run each even if another fails."""
        pending, self._pending = self._pending, []
        self.summary.aborted += self._verifier is not None
        return [*map(_abort_of, pending), *map(self._flush, self._sinks)]

    def _open(self, ledger: Open) -> Waits:
        if self.previous is None:
            self.resumption.check_first(ledger)
        self._verifier = Verifier(ledger, self.previous, str(self.network), hashes=self.verify, begin=self._begin)
        self._awaited, self._prepared, self._awaits_tx_set = ledger.tx_count, False, self._had_tx_set
        self._had_tx_set = False
        self._opened, self._trailers = ledger, []
        self._batches = [] if any(sink.reads_contents for sink in self._sinks) else None
        for sink in self.resumption.audience(ledger.sequence):
            self._pending.append(sink)
            yield from sink.open(ledger)

    def _add(self, batch: TxBatch, extracts: list[Any]) -> Waits:
        assert self._verifier
        self._verifier.add(batch.columns)
        self._awaited -= len(batch)
        if self._batches is not None:
            self._batches.append(batch)
        for sink, extract in zip(self._pending, extracts):
            yield from sink.add(extract)

    def _trailer(self, record: Trailer) -> Waits:
        assert self._verifier
        self._verifier.note(record)
        self._trailers.append(record)
        self._had_tx_set |= isinstance(record, TxSet)
        self._prepared = self._awaits_tx_set = False
        for sink in self._pending:
            yield from sink.trailer(record)

    def _prepare(self) -> Waits:
        if not self._prepared:
            self._prepared = True
            for sink in self._pending:
                yield from sink.prepare()

    def _close(self, step: TimedClose) -> Ledger:
        assert self._verifier
        self._verifier.close(step.record.header)
        batches, self._batches = self._batches, None
        return Ledger(
            str(self.network),
            step.record,
            self._opened.tx_count,
            batches,
            self._trailers,
            unproven_transactions=self._verifier.unproven_transactions,
            tx_set_checked=self._verifier.tx_set_checked,
            received=step.received,
        )

    def _shipped(self, shipped: Shipped) -> Waits:
        yield from self._open(shipped.opened)  # which checks the chain across ranges
        for sink in self._pending:
            for extract in shipped.extracts:
                yield from sink.add(extract)
            for record in shipped.trailers:
                yield from sink.trailer(record)
        shipped.ledger.received = time.monotonic()
        yield from self._commit(shipped.ledger)

    def _commit(self, ledger: Ledger) -> Waits:
        self.vouch(ledger)
        if len(self._pending) < len(self._sinks):
            self.resumption.check_known(ledger.header)
        yield from self._prepare()
        self._closes_done += 1
        now = time.monotonic()
        self._flush_due = self._flush_due or now + _FLUSH_SECONDS
        flush = not self._shares_flushes or self._closes_done >= self.closes_read or now >= self._flush_due
        self.resumption.before_commit(ledger.sequence)
        while self._pending:
            sink = self._pending[0]
            yield from sink.commit(ledger)
            del self._pending[0]
            if self._pending:  # so that the next can't get ahead of it
                yield from sink.flush()
        self._verifier, self.previous = None, ledger.header
        self.unflushed.append(ledger)
        if flush:
            self._flush_due, self._untidy = None, bool(self._sinks)
            yield from self._flush(*self._sinks)

    def _flush(self, *sinks: Sink) -> Waits:
        try:
            for sink in sinks:
                yield from sink.flush()
        except Exception:  # a failure after the commit, such as in a report, leaves the ledgers durable
            self._count_durable()
            raise
        self._count_durable()

    def _count_durable(self) -> None:
        while self.unflushed and all(sink.is_durable(self.unflushed[0].sequence) for sink in self._sinks):
            count_ledger(self.summary, self.unflushed.popleft())

    def _abort(self) -> Waits:
        if self._verifier:
            self._verifier = None
            self.summary.aborted += 1
        while self._pending:
            yield from self._pending.pop(0).abort()


def _abort_of(sink: Sink) -> Waits:
    """As a generator, so that even a plain `abort` is called on the pipeline's thread."""
    yield from sink.abort()
