"""Which record may come next. Producers and consumers share this one table.

stream = { NETWORK | ledger | GOODBYE NETWORK } [ GOODBYE ]
ledger = OPEN  TX * txCount  [ TX_SET ]  { UPGRADE }  [ EVICTION ]  [ LEGACY ]  CLOSE
"""

from headerlast.stream import limits
from headerlast.stream.errors import CutShortError, DataError
from headerlast.stream.wire.records import (
    Close,
    Eviction,
    Goodbye,
    Legacy,
    Network,
    Open,
    Record,
    TxRun,
    TxSet,
    Unknown,
    Upgrade,
    size_of,
)

# Once the transactions are in, a record may follow one of a lower rank, and an upgrade may follow another.
_RANKS: dict[type, int] = {TxSet: 1, Upgrade: 2, Eviction: 3, Legacy: 4, Close: 5}


class Order:
    """Checks the order of a stream's records, and the limits on a ledger."""

    def __init__(self) -> None:
        self.pending: Open | None = None
        self._ended = False
        self._transactions = self._rank = self._upgrades = 0
        self._bytes = self._spare = 0  # since the last CLOSE

    def check(self, record: Record) -> None:
        self._ended &= not isinstance(record, Network)
        if self._ended and not isinstance(record, Unknown):
            raise self._error(f"{record.NAME} follows GOODBYE")
        if isinstance(record, Open):
            self._open(record)
        elif isinstance(record, Goodbye):
            self.pending, self._ended = None, True
        elif isinstance(record, Unknown) or (isinstance(record, Network) and self.pending is None):
            self._count_spare()
        elif self.pending is None:
            raise self._error(f"{record.NAME} stands outside a ledger")
        else:
            self._continue(self.pending, record)
        self._bytes += size_of(record)
        if self._bytes > limits.MAX_LEDGER_BYTES:
            raise self._error("the records since the last CLOSE are over the limit of 1 GiB")
        if isinstance(record, Close):
            self.pending, self._bytes, self._spare = None, 0, 0

    def finish(self) -> None:
        """The input has ended: fail if that was inside a ledger."""
        if self.pending:
            raise CutShortError(
                f"the stream is cut short inside ledger {self.pending.sequence}, which is dropped",
                ledger=self.pending.sequence,
            )

    def _open(self, record: Open) -> None:
        if self.pending:
            if record.sequence != self.pending.sequence:
                raise self._error(f"OPEN of ledger {record.sequence} comes before this one's CLOSE")
            self._count_spare()
            self._bytes = 0
        self.pending = record
        self._transactions = self._rank = self._upgrades = 0
        if record.tx_count > limits.MAX_LEDGER_TRANSACTIONS:
            raise self._error(
                f"it claims {record.tx_count:,} transactions, over the limit of {limits.MAX_LEDGER_TRANSACTIONS:,}"
            )

    def _continue(self, pending: Open, record: Record) -> None:
        if isinstance(record, TxRun):
            self._transactions += record.count
            if self._transactions > pending.tx_count:
                raise self._error(f"it has more TX records than the {pending.tx_count} that OPEN announced")
            return
        if self._transactions < pending.tx_count:
            raise self._error(f"{record.NAME} comes after {self._transactions} of {pending.tx_count} TX records")
        rank = _RANKS.get(type(record), -1)
        if rank < self._rank or (rank == self._rank and not isinstance(record, Upgrade)):
            raise self._error(f"{record.NAME} is out of place")
        self._rank = rank
        self._upgrades += isinstance(record, Upgrade)
        if self._upgrades > limits.MAX_LEDGER_UPGRADES:
            raise self._error(f"it has more than the limit of {limits.MAX_LEDGER_UPGRADES} upgrades")

    def _count_spare(self) -> None:
        self._spare += 1
        if self._spare > limits.MAX_SPARE_RECORDS + limits.SPARE_RECORDS_PER_TRANSACTION * self._transactions:
            raise self._error(f"{self._spare - 1:,} records without ledger data are the limit between two closes")

    def _error(self, cause: str) -> DataError:
        if self.pending is None:
            return DataError(f"order check failed: {cause}")
        sequence = self.pending.sequence
        return DataError(f"ledger {sequence} fails the order check: {cause}", ledger=sequence)
