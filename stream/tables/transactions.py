"""Transactions as users see them: one, and a batch of them.

A transaction holds a copy of its own bytes, so keeping one does not keep its batch in memory. While the batch
lives, the transaction reads the batch's columns. After that, or once unpickled, it walks its own bytes.
"""

import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING

from headerlast.stream.ledger.columns import HASH_BYTES, Columns
from headerlast.stream.ledger.verifier import ClassicCheck
from headerlast.stream.tables.builder import Builder, Job
from headerlast.stream.tables.catalog import TRANSACTIONS
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.methods import Contents, Part
from headerlast.stream.tables.table import Row
from headerlast.stream.tables.transfers import MemoType
from headerlast.stream.wire.records import Open, Tx, TxRun
from headerlast.stream.xdr import pack

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

_BATCH = "_batch"


class Transaction(Row, Contents, frozen=True, dict=True, gc=True):
    """A transaction of `ledger`, at `position` (from 0) in apply order.

    A fee bump has an `inner_hash`, and its `source`, `sequence`, `memo` and `result_code` are the inner transaction's.
    `fee_source` paid `fee_charged`, in stroops. A `memo` is a `str` for a text, an `int` for an id, or else `bytes`.
    """

    ledger: int
    close_time: int
    position: int
    hash: bytes
    inner_hash: bytes | None
    successful: bool
    result_code: str
    source: str
    sequence: int
    fee_source: str
    fee_charged: int
    memo: str | int | bytes | None
    memo_type: MemoType | None
    _body: bytes
    # The network, the protocol, and whether its ledger's hashes are checked.
    _context: tuple[str, int, bool]

    def __repr__(self) -> str:
        return f"<Transaction {self.hash.hex()} at {self.ledger}:{self.position}>"

    def _run(self) -> TxRun:
        return TxRun.join([pack.u32(Tx.TYPE) + pack.opaque(self._body)])

    @cached_property
    def _alone(self) -> Columns:
        network, protocol, verified = self._context
        ledger = Open(self.ledger, bytes(HASH_BYTES), self.close_time, protocol, self.position + 1)
        return Columns(self._run(), ledger, self.position, network, check_events=verified)

    def _parts(self) -> Sequence[Part]:
        batch = self.__dict__.get(_BATCH)
        columns = (batch and batch()) or self._alone
        return [(columns, range(row := self.position - columns.first, row + 1))]

    @cached_property
    def record(self) -> Tx:
        """Its parts, as XDR."""
        (record,) = self._run()
        return record

    @cached_property
    def envelope(self) -> "sdk.TransactionEnvelope":
        from stellar_sdk import xdr as sdk

        return sdk.TransactionEnvelope.from_xdr_bytes(self.record.envelope)

    @cached_property
    def result(self) -> "sdk.TransactionResult":
        from stellar_sdk import xdr as sdk

        return sdk.TransactionResult.from_xdr_bytes(self.record.result)

    @cached_property
    def meta(self) -> "sdk.TransactionMeta":
        from stellar_sdk import xdr as sdk

        return sdk.TransactionMeta.from_xdr_bytes(self.record.meta)


def transactions(columns: Columns) -> Iterator[Transaction]:
    cells, batch = RowFilter().select(TRANSACTIONS, TRANSACTIONS.columns_of(Transaction), columns), weakref.ref(columns)
    context = repeat((columns.network, columns.ledger.version, columns.verified))
    for transaction in TRANSACTIONS.rows(Transaction, cells, columns.record_bodies(), context):
        transaction.__dict__[_BATCH] = batch
        yield transaction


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
