"""The transactions that a consumer is given at a time."""

from collections.abc import Iterator, Sequence

from headerlast.stream.ledger.columns import Columns
from headerlast.stream.ledger.verifier import ClassicCheck
from headerlast.stream.tables.builder import Builder, Job
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.methods import Contents, Part
from headerlast.stream.tables.transactions import Transaction, transactions
from headerlast.stream.wire.records import Open, TxRun


class TxBatch(Contents):
    """Transactions of a pending ledger that arrived together. Iterate over it for each `Transaction`.

    `ledger` is their OPEN record and `first` is the position of the first among the ledger's.
    """

    def __init__(
        self, run: TxRun, ledger: Open, first: int, network: str, *, check_events: bool = True, bytes_before: int = 0
    ) -> None:
        self.ledger, self.first = ledger, first
        self.columns = Columns(run, ledger, first, network, check_events=check_events, bytes_before=bytes_before)
        self.classic: ClassicCheck | None = None
        if check_events:
            found = Builder(network, ())
            found.add(Job.CHECK, Stage.TRANSACTIONS, self.columns, range(run.count))
            counts = found.proven_count, len(found) - found.proven_count
            self.classic = ClassicCheck(found.faults, found.has_classic_events, *counts)

    def __repr__(self) -> str:
        return f"<TxBatch of ledger {self.ledger.sequence} with {len(self)} transactions>"

    def __len__(self) -> int:
        return self.columns.count

    def __iter__(self) -> Iterator[Transaction]:
        return transactions(self.columns)

    def _parts(self) -> Sequence[Part]:
        return [(self.columns, range(len(self)))]
