"""The transactions that a consumer is given at a time."""

from collections.abc import Iterator

from headerlast.stream.contents.transaction import Transaction
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.wire.records import Open, TxRun


class TxBatch:
    """Transactions of a pending ledger that arrived together. Iterate over it for each `Transaction`.

    `ledger` is their OPEN record and `first` is the position of the first among the ledger's.
    """

    def __init__(self, run: TxRun, ledger: Open, first: int, network: str, *, check_events: bool = True) -> None:
        self.ledger = ledger
        self.first = first
        self.columns = Columns(run, ledger, first, network, check_events=check_events)

    def __len__(self) -> int:
        return self.columns.count

    def __iter__(self) -> Iterator[Transaction]:
        columns, sequence, close_time = self.columns, self.ledger.sequence, self.ledger.close_time
        inner = columns.inner_hashes_by_row()
        for row, body in enumerate(columns.run.bodies().slices(columns.run.buffer)):
            successful = bool(columns.successful[row])
            yield Transaction(
                sequence, close_time, self.first + row, columns.hash(row), inner.get(row), successful, body
            )
