"""One transaction as users see it. Nothing is decoded until it is asked for.

A transaction holds a copy of its own bytes, so keeping one does not keep its batch in memory. While the batch
lives, the transaction reads the batch's columns. After that, or once unpickled, it walks its own bytes.
"""

import struct
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from headerlast.stream.ledger.columns import HASH_BYTES, Columns
from headerlast.stream.tables.enums import enum_names
from headerlast.stream.tables.events import events_xdr
from headerlast.stream.tables.methods import Contents
from headerlast.stream.tables.rows import Memo, Rows
from headerlast.stream.wire.records import Open, Tx, TxRun
from headerlast.stream.xdr import pack

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

_BATCH = "_batch"
_CODE, _INNER_CODE = struct.Struct(">8xi"), struct.Struct(">52xi")
# txFEE_BUMP_INNER_SUCCESS and txFEE_BUMP_INNER_FAILED, which hold the inner transaction's hash and result.
_BUMPED = (1, -13)


class Transaction(Struct, Contents, frozen=True, dict=True):
    """A transaction of `ledger`, at `position` (from 0) in apply order.

    A fee bump has an `inner_hash`, and its `source`, `sequence`, `memo` and `result_code` are the inner transaction's.
    """

    ledger: int
    close_time: int
    position: int
    hash: bytes
    inner_hash: bytes | None
    successful: bool
    _body: bytes
    _network: str = ""
    _protocol: int = 0

    def __repr__(self) -> str:
        return f"<Transaction {self.hash.hex()} at {self.ledger}:{self.position}>"

    def _run(self) -> TxRun:
        return TxRun.join([pack.u32(Tx.TYPE) + pack.opaque(self._body)])

    @cached_property
    def _alone(self) -> Rows:
        ledger = Open(self.ledger, bytes(HASH_BYTES), self.close_time, self._protocol, self.position + 1)
        return Rows(Columns(self._run(), ledger, self.position, self._network, check_events=False))

    def _row(self) -> tuple[Rows, int]:
        batch = self.__dict__.get(_BATCH)
        rows = (batch and batch()) or self._alone
        return rows, self.position - rows.columns.first

    def _batches(self) -> Sequence[Rows]:
        rows, row = self._row()
        return [rows.only(row)]

    @property
    def source(self) -> str:
        rows, row = self._row()
        return rows.sources[row]

    @property
    def fee_source(self) -> str:
        """The account that paid the fee."""
        rows, row = self._row()
        return rows.fee_source(row)

    @property
    def sequence(self) -> int:
        """The source's sequence number."""
        rows, row = self._row()
        return rows.sequence(row)

    @property
    def memo(self) -> Memo:
        """A `str` for a text, an `int` for an id, `bytes` for a hash or a return hash, or None."""
        rows, row = self._row()
        return rows.memos.get(row)

    @property
    def fee_charged(self) -> int:
        rows, row = self._row()
        _, start, _ = rows.columns.results[row]
        return int.from_bytes(rows.columns.data[start : start + 8], signed=True)

    @property
    def result_code(self) -> str:
        """Such as `tx_success`, `tx_failed` or `tx_bad_seq`."""
        rows, row = self._row()
        result = rows.columns.results.slice(rows.columns.data, row)
        code = _CODE.unpack_from(result)[0]
        return enum_names("TransactionResultCode")[_INNER_CODE.unpack_from(result)[0] if code in _BUMPED else code]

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

    def events_xdr(self) -> tuple[list[list[bytes]], list[bytes], list[bytes]]:
        """Each operation's events, the transaction's own (fees), and the diagnostic ones."""
        return events_xdr(self.record.meta)


def transactions(rows: Rows) -> Iterator[Transaction]:
    columns, batch = rows.columns, weakref.ref(rows)
    ledger, inner = columns.ledger, columns.inner_hashes_by_row()
    for (row, tx_hash), body in zip(rows.hashes.items(), columns.bodies()):
        transaction = Transaction(
            ledger.sequence,
            ledger.close_time,
            columns.first + row,
            tx_hash,
            inner.get(row),
            bool(columns.successful[row]),
            body,
            columns.network,
            ledger.version,
        )
        transaction.__dict__[_BATCH] = batch
        yield transaction
