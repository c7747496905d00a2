"""The interface between the pipeline and whatever takes ledgers."""

from collections.abc import Awaitable
from typing import Any

from headerlast.consumers.cursor import Cursor, Position
from headerlast.consumers.db.part import Extractor
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.wire.records import Eviction, Open, Trailer, Upgrade

Done = Awaitable[None] | None


Shipping = list[Extractor[Any]]


class Consumer:
    """Override what you need. For each ledger the calls are:

        open, transactions..., upgrade..., eviction, prepare, and then commit or abort

    All but `extract` may be `async def`, which runs in trio, or plain `def`, which runs on the pipeline's one
    thread and may block. Calls never overlap. Nothing before `commit` is verified: stage it, and act on it only
    then. If a method raises, the pending ledger is aborted and `consume` raises the same.
    """

    # With a cursor, a run resumes after the last ledger for which `commit` returned.
    cursor: Cursor | None = None
    # Whether its commits are durable only after `_flush`.
    _shares_commits = False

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

    @property
    def _resumes(self) -> bool:
        """Whether it has a position, once it has committed a ledger."""
        return self.cursor is not None

    def _position(self) -> Position | None:
        return self.cursor._load() if self.cursor else None

    def _known_hash(self, sequence: int) -> bytes | None:
        """The hash of an earlier ledger, if this consumer remembers it."""
        return None

    def _shipping(self, until: int) -> Shipping:
        raise UsageError("a scheduler's workers can't feed a consumer of your own")

    def _trailer(self, record: Trailer) -> Done:
        if isinstance(record, Upgrade):
            return self.upgrade(record)
        return self.eviction(record) if isinstance(record, Eviction) else None

    def _flush(self) -> Done:
        """Make the committed ledgers durable. Follows `commit`, unless the next ledger is wholly read already."""
