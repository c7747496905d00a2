"""A whole ledger, as `read` gives it."""

from collections.abc import Iterator, Sequence
from itertools import chain

from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.tables.batch import TxBatch
from headerlast.stream.tables.changes import Change, Wanted, of_trailers
from headerlast.stream.tables.methods import Contents
from headerlast.stream.tables.rows import Rows
from headerlast.stream.tables.token import token_of
from headerlast.stream.tables.transactions import Transaction, transactions
from headerlast.stream.wire.records import Trailer


class ClosedLedger(Contents):
    """A ledger that has closed and passed its checks, with all that it holds. Iterate over it for each `Transaction`.

    `close_time` is in Unix seconds, and `network` is the passphrase.
    """

    _WHOLE_LEDGER = True

    def __init__(self, ledger: Ledger, batches: Sequence[TxBatch], trailers: Sequence[Trailer]) -> None:
        self.network, self.header = ledger.network, ledger.header
        self.sequence, self.hash, self.close_time = ledger.sequence, ledger.hash, ledger.close_time
        self._rows = [Rows(batch.columns) for batch in batches]
        self._trailers = tuple(trailers)

    def __repr__(self) -> str:
        return f"<ClosedLedger {self.sequence} with {len(self)} transactions>"

    def __len__(self) -> int:
        return sum(len(rows.range) for rows in self._rows)

    def __bool__(self) -> bool:
        """True even without transactions, so that `if ledger:` tells a ledger from None."""
        return True

    def __iter__(self) -> Iterator[Transaction]:
        return chain.from_iterable(map(transactions, self._rows))

    def _batches(self) -> Sequence[Rows]:
        return self._rows

    def _last_changes(self, wanted: Wanted, *, evictions: bool) -> Iterator[Change]:
        return of_trailers(self.sequence, self._trailers, wanted, evictions=evictions)

    @property
    def token(self) -> str:
        """A short ASCII text. Store it with what you took from this ledger, and give it to `read` to go on after it."""
        return token_of(self.network, self.header)
