"""The class that users subclass to take ledgers."""

from typing import Any

from headerlast.consumers.cursor import Cursor
from headerlast.stream.tables.batch import TxBatch
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.records import Eviction, Open, Upgrade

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
        """The ledger has closed and is verified."""

    def abort(self) -> Done:
        """The pending ledger is void. It may open again."""
