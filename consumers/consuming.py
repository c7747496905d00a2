"""From a source to your own consumers: the class that users subclass, and the sink that stands for one."""

import functools
import os
from typing import Any, Unpack

from headerlast.consumers.cursor import Cursor, CursorSink
from headerlast.consumers.pipeline.run import Run, RunOptions
from headerlast.consumers.pipeline.threads import in_trio
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UsageError
from headerlast.stream.source import Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.tasks import require_trio, uninterrupted
from headerlast.stream.wire.records import Eviction, Open, Trailer, Upgrade

# What a method returns is awaited if it can be, and otherwise ignored.
Done = object


class Consumer:
    """Override what you need. For each ledger the calls are:

        open, transactions..., upgrade..., eviction, prepare, and then commit or abort

    All but `extract` may be `async def`, which runs in trio, or plain `def`, which runs on the pipeline's one
    thread and may block. Calls never overlap. Nothing before `commit` is verified: stage it, and act on it only
    then. If a method raises, the pending ledger is aborted and `consume` raises the same.
    """

    # With a cursor, a run resumes after the last ledger for which `commit` returned. It is read when the run begins.
    cursor: Cursor | None = None

    def open(self, ledger: Open, /) -> Done:
        """A ledger has opened."""

    def extract(self, batch: TxBatch, /) -> Any:
        """Optional work on a batch, on any worker thread and in any order. `transactions` gets the result."""
        return batch

    def transactions(self, batch: Any, /) -> Done:
        """The next transactions in apply order: a `TxBatch`, unless `extract` is overridden."""

    def upgrade(self, upgrade: Upgrade, /) -> Done:
        """The ledger applied an upgrade."""

    def eviction(self, eviction: Eviction, /) -> Done:
        """The ledger evicted entries."""

    def prepare(self) -> Done:
        """All transactions are in: finish what can be done before the close. Comes again after late records."""

    def commit(self, ledger: Ledger, /) -> Done:
        """The ledger has closed and is verified. It has all its contents, and its `token`."""

    def abort(self) -> Done:
        """The pending ledger is void. It may open again."""


class Adapter(CursorSink):
    """A `Consumer` as a sink. It calls the documented methods and reads `cursor`, and touches nothing else."""

    def __init__(self, consumer: Consumer, token: str | None) -> None:
        if not isinstance(consumer, Consumer):
            raise UsageError(f"{consumer!r:.80} is not a consumer", hint="Pass an instance of a subclass of Consumer.")
        cursor: object = consumer.cursor
        if isinstance(cursor, str | os.PathLike):
            raise UsageError(f"{type(consumer).__name__}.cursor is only a name", hint=f"Write Cursor({cursor!r}).")
        # Anything else under that name, such as a database's cursor, is the consumer's own business.
        super().__init__(cursor if isinstance(cursor, Cursor) else None, token)
        self._consumer = consumer
        self.reads_contents = getattr(consumer.commit, "__func__", None) is not Consumer.commit

    def extract(self, batch: TxBatch) -> Any:
        return self._consumer.extract(batch)

    async def open(self, ledger: Open) -> None:
        await in_trio(self._consumer.open(ledger))

    async def add(self, extract: Any) -> None:
        await in_trio(self._consumer.transactions(extract))

    async def trailer(self, record: Trailer) -> None:
        if isinstance(record, Upgrade):
            await in_trio(self._consumer.upgrade(record))
        elif isinstance(record, Eviction):
            await in_trio(self._consumer.eviction(record))

    async def prepare(self) -> None:
        await in_trio(self._consumer.prepare())

    async def commit(self, ledger: Ledger) -> None:
        await in_trio(self._consumer.commit(ledger))
        self.move_past(ledger.network, ledger.header)

    async def abort(self) -> None:
        await in_trio(self._consumer.abort())


async def consume(source: Source, *consumers: Consumer, **options: Unpack[RunOptions]) -> Summary:
    """Read a source to its end, verify each ledger, and tell the consumers. With none, this only verifies.

    `RunOptions` explains the options. A failure, cancellation or Ctrl-C aborts the pending ledger, and keeps all that
    closed before it. Where a consumer resumes, a cancelled run first takes the whole ledgers that a pipe still holds.
    """
    require_trio("consume")
    run = Run(source, options)
    await uninterrupted(functools.partial(run.into, [Adapter(one, options.get("after")) for one in consumers]))
    return run.summary
