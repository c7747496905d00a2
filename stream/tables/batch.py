"""The transactions that a consumer is given at a time."""

from collections.abc import Iterator, Sequence

from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.methods import Contents
from headerlast.stream.tables.rows import Rows
from headerlast.stream.tables.transactions import Transaction, transactions
from headerlast.stream.wire.records import Open, TxRun


class TxBatch(Contents):
    """Transactions of a pending ledger that arrived together. Iterate over it for each `Transaction`.

    `ledger` is their OPEN record and `first` is the position of the first among the ledger's.
    """

    def __init__(self, run: TxRun, ledger: Open, first: int, network: str, *, check_events: bool = True) -> None:
        self.ledger = ledger
        self.first = first
        self.columns = Columns(run, ledger, first, network, check_events=check_events)
        self._rows = Rows(self.columns)

    def __len__(self) -> int:
        return self.columns.count

    def __iter__(self) -> Iterator[Transaction]:
        return transactions(self._rows)

    def _batches(self) -> Sequence[Rows]:
        return [self._rows]
