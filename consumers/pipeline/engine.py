"""Takes each ledger through its checks and its consumers.

The engine does no I/O and never awaits: where a consumer's method is async, it yields the awaitable to its
driver and goes on once that is done. Its invariants:

- `commit` follows only a CLOSE that passed every check.
- A consumer that was told `open` is told `commit` or `abort`, whatever fails.
- Closed ledgers wait to be flushed only while the next one's CLOSE is already read. So a durable commit
  never waits on the source. They wait only where a store is the one consumer: no other may get ahead of it.
- The summary counts a ledger once it is flushed.
"""

import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.consumer import Consumer, Done
from headerlast.consumers.cursor import Cursor, Position
from headerlast.consumers.summary import Summary
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.selection import Repeat, check_repeat
from headerlast.stream.ledger.verifier import Ledger, Verifier, check_chain
from headerlast.stream.networks import name_of
from headerlast.stream.source import Request
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Goodbye, Open, Trailer, TxRun, TxSet

# While catching up, closed ledgers share a durable commit for this long.
_FLUSH_SECONDS = 1
Calls = Iterator[Awaitable[None]]


class Closed(Struct, frozen=True):
    """A CLOSE record, and when it was read."""

    record: Close
    received: float


class Work(Struct, frozen=True):
    """A run of transactions. `result` gives its batch, and what each consumer extracted from that."""

    result: Callable[[], tuple[TxBatch, list[Any]]]


class Shipped(Struct, frozen=True):
    """A whole ledger that a worker elsewhere has verified, with what it extracted for the one consumer."""

    opened: Open
    extracts: list[Any]
    trailers: list[Trailer]
    ledger: Ledger


Step = Shipped | Open | Work | Trailer | Closed | Goodbye | Repeat


def _wait(done: Done) -> Calls:
    if done is not None:
        yield done


class Engine:
    def __init__(self, consumers: Sequence[Consumer], verify: bool, summary: Summary) -> None:
        self._consumers = consumers
        self.verify = verify
        self._positions: list[Position | None] = []
        self._new_cursors: list[Cursor] = []
        self._verifier: Verifier | None = None
        self._pending: list[Consumer] = []  # told of the open ledger, and not yet of its end
        self._awaited = 0  # transactions still to come
        self._prepared = self._awaits_tx_set = False
        self._had_tx_set = True
        self._flush_due: float | None = None
        self._shares_commits = len(consumers) == 1 and consumers[0]._shares_commits
        self.unflushed: list[Ledger] = []
        self._closes_done = 0
        self.closes_read = 0
        self.network: str | None = None
        self.previous: Header | None = None
        self.vouch: Callable[[Ledger], None] = lambda ledger: None
        self.summary = summary

    def resume(self, request: Request) -> Request:
        """Find where the consumers stand. The run goes on from the one that is furthest behind."""
        network, self._positions = request.network, [consumer._position() for consumer in self._consumers]
        for position in filter(None, self._positions):
            if network not in (None, position.network):
                raise DataError(
                    f"wrong network: the store or cursor belongs to {name_of(position.network)},"
                    f" not {name_of(str(network))}",
                    hint="Check --network, and give each network a store of its own.",
                )
            network = position.network
            if self.previous is None or position.header.sequence < self.previous.sequence:
                self.previous = position.header
        new = [c for c, position in zip(self._consumers, self._positions) if c._resumes and not position]
        self._new_cursors = [consumer.cursor for consumer in new if consumer.cursor]
        owed = min(filter(None, (cursor._owed() for cursor in self._new_cursors)), default=None)
        if request.start is None and owed and self.previous and owed <= self.previous.sequence:
            request = replace(request, start=owed)
        if request.start is not None and new:
            self.previous = None  # a new store or cursor begins at the start
        self.network = self.summary.network = network
        return replace(request, network=network, after=self.previous)

    def known_hashes(self, sequence: int) -> set[bytes]:
        known = {p.header.hash for p in self._positions if p and p.header.sequence == sequence}
        return known | set(filter(None, (consumer._known_hash(sequence) for consumer in self._consumers)))

    def work(self, run: TxRun, ledger: Open, first: int) -> Callable[[], tuple[TxBatch, list[Any]]]:
        """The part of a run's processing that any thread can do."""
        return functools.partial(self._digest, run, ledger, first)

    def _digest(self, run: TxRun, ledger: Open, first: int) -> tuple[TxBatch, list[Any]]:
        batch = TxBatch(run, ledger, first, str(self.network), check_events=self.verify)
        return batch, [consumer.extract(batch) for consumer in self._audience(ledger.sequence)]

    def _audience(self, sequence: int) -> list[Consumer]:
        return [c for c, at in zip(self._consumers, self._positions) if at is None or at.header.sequence < sequence]

    def apply(self, steps: list[Step]) -> Calls:
        for step in steps:
            if isinstance(step, Work):
                yield from self._transactions(*step.result())
            elif isinstance(step, Open):
                yield from self._abort()
                yield from self._open(step)
            elif isinstance(step, Closed):
                assert self._verifier
                yield from self._commit(self._verifier.close(step.record, step.received))
            elif isinstance(step, Shipped):
                yield from self._shipped(step)
            elif isinstance(step, Goodbye):
                yield from self._abort()
            elif isinstance(step, Repeat):
                self._check_repeat(step.header)
                self.summary.skipped += 1
                self.summary.predating += any(step.header.sequence < p.first_ledger for p in self._positions if p)
            else:
                yield from self._trailer(step)
        # Input has run dry. TX_SET is waited for if the last ledger had one, so that one `prepare` will do.
        if self._verifier and not self._awaited and not self._awaits_tx_set:
            yield from self._prepare()

    def _open(self, ledger: Open) -> Calls:
        for position in filter(None, self._positions):
            if self.previous is None and position.header.sequence < ledger.sequence:
                check_chain(position.header, ledger.sequence, ledger.previous_hash)
        self._verifier = Verifier(ledger, self.previous, str(self.network), hashes=self.verify)
        self._awaited, self._prepared, self._awaits_tx_set = ledger.tx_count, False, self._had_tx_set
        self._had_tx_set = False
        for consumer in self._audience(ledger.sequence):
            self._pending.append(consumer)
            yield from _wait(consumer.open(ledger))

    def _transactions(self, batch: TxBatch, extracts: list[Any]) -> Calls:
        assert self._verifier
        self._verifier.add(batch.columns)
        self._awaited -= len(batch)
        for consumer, extract in zip(self._pending, extracts):
            yield from _wait(consumer.transactions(extract))

    def _trailer(self, record: Trailer) -> Calls:
        assert self._verifier
        self._verifier.note(record)
        self._had_tx_set |= isinstance(record, TxSet)
        self._prepared = self._awaits_tx_set = False
        for consumer in self._pending:
            yield from _wait(consumer._trailer(record))

    def _prepare(self) -> Calls:
        if not self._prepared:
            self._prepared = True
            for consumer in self._pending:
                yield from _wait(consumer.prepare())

    def _shipped(self, shipped: Shipped) -> Calls:
        yield from self._open(shipped.opened)  # which checks the chain across ranges
        for consumer in self._pending:
            for extract in shipped.extracts:
                yield from _wait(consumer.transactions(extract))
            for record in shipped.trailers:
                yield from _wait(consumer._trailer(record))
        yield from self._commit(replace(shipped.ledger, received=time.monotonic()))

    def _commit(self, ledger: Ledger) -> Calls:
        self.vouch(ledger)
        if len(self._pending) < len(self._consumers):
            self._check_repeat(ledger.header)
        yield from self._prepare()
        self._closes_done += 1
        now = time.monotonic()
        self._flush_due = self._flush_due or now + _FLUSH_SECONDS
        flush = not self._shares_commits or self._closes_done >= self.closes_read or now >= self._flush_due
        while self._new_cursors:
            self._new_cursors.pop()._owe(ledger.sequence)
        while self._pending:
            consumer = self._pending[0]
            yield from _wait(consumer.commit(ledger))
            del self._pending[0]
            if consumer.cursor:
                consumer.cursor._move(ledger)
            if flush:
                yield from self._flush(consumer)
        self._verifier, self.previous = None, ledger.header
        if flush:
            self._flush_due = None
            self.summary._add(ledger)
        else:
            self.unflushed.append(ledger)

    def _flush(self, consumer: Consumer) -> Calls:
        with self._losing_unflushed():
            yield from _wait(consumer._flush())
        for ledger in self.unflushed:
            self.summary._add(ledger)
        self.unflushed = []

    @contextlib.contextmanager
    def _losing_unflushed(self) -> Iterator[None]:
        """A store that fails to flush or to abort rolls back all that was not flushed."""
        try:
            yield
        except Exception:
            self.unflushed = []
            raise

    def _check_repeat(self, header: Header) -> None:
        for known in self.known_hashes(header.sequence):
            check_repeat(header, known, header)

    def _abort(self) -> Calls:
        if self._verifier:
            self._verifier = None
            self.summary.aborted += 1
        while self._pending:
            yield from self._tell_abort(self._pending.pop(0))

    def _tell_abort(self, consumer: Consumer) -> Calls:
        with self._losing_unflushed():
            yield from _wait(consumer.abort())

    def stopping(self) -> list[Calls]:
        """What ends a run: abort the pending ledger, and keep those before it. Run each even if another fails."""
        pending, self._pending = self._pending, []
        self.summary.aborted += self._verifier is not None
        return [*map(self._tell_abort, pending), *map(self._flush, self._consumers)]
