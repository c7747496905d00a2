"""Some transactions of a batch, with the columns that no check needs. Each is walked when it is first asked for."""

from functools import cached_property

from msgspec import Struct

from headerlast.stream.ledger.columns import HASH_BYTES, Columns
from headerlast.stream.xdr.pack import read_opaque
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.walker import Spans, strkey

Memo = str | int | bytes | None
KEY_BYTES = 32
_ACCOUNT_STRKEY = 0x30
_MEMO_TEXT, _MEMO_ID = 1, 2
_MEMO_TYPES = {str: "text", int: "id", bytes: "hash"}


def in_transaction(*paths: str) -> str:
    """The paths to fields of a transaction, in every kind of envelope."""
    return " ".join(f"v0|v1.tx.{path} feeBump.tx.innerTx.v1.tx.{path}" for path in paths)


class Envelopes(Struct, frozen=True):
    """One span for each transaction, but `fee_sources` only for fee bumps."""

    sources: Spans
    fee_sources: Spans
    sequences: Spans
    memos: Spans


_ENVELOPES = Plan(
    "TransactionEnvelope",
    in_transaction("sourceAccount|sourceAccountEd25519"),
    "feeBump.tx.feeSource",
    in_transaction("seqNum"),
    in_transaction("memo"),
)


def account_before(data: bytes, end: int) -> str:
    """The strkey of the account that ends at `end`. Muxed or not, an account ends with its key."""
    return strkey(_ACCOUNT_STRKEY, data[end - KEY_BYTES : end])


class Rows:
    """The rows in `range` of `columns`: all of them, or just `row`. Rows keep the numbers that they have there."""

    def __init__(self, columns: Columns, row: int | None = None, batch: "Rows | None" = None) -> None:
        self.columns = columns
        self._batch = batch
        self.range = range(columns.count) if row is None else range(row, row + 1)

    def only(self, row: int) -> "Rows":
        return Rows(self.columns, row, self._batch or self)

    def indexes(self, column: Spans) -> range:
        """Which of a column's spans belong to these rows."""
        return range(len(column)) if len(self.range) == self.columns.count else column.of_row(self.range.start)

    def pick(self, column: Spans) -> Spans:
        return column if len(self.range) == self.columns.count else column.pick(self.indexes(column))

    def walk(self, plan: Plan, column: Spans) -> list[Spans]:
        """Walk these rows' spans of a column again, for other paths."""
        data = self.columns.envelope_data if column is self.columns.envelopes else self.columns.data
        return plan.walk(data, self.pick(column), keep_rows=True)

    @cached_property
    def hashes(self) -> dict[int, bytes]:
        hashes = self.columns.hashes
        return {row: hashes[row * HASH_BYTES : (row + 1) * HASH_BYTES] for row in self.range}

    @cached_property
    def heads(self) -> dict[int, tuple[int, int | None, bytes | None]]:
        """Each row's ledger, position and hash."""
        sequence, first = self.columns.ledger.sequence, self.columns.first
        return {row: (sequence, first + row, tx_hash) for row, tx_hash in self.hashes.items()}

    @cached_property
    def envelopes(self) -> Envelopes:
        return Envelopes(*self.walk(_ENVELOPES, self.columns.envelopes))

    @cached_property
    def sources(self) -> dict[int, str]:
        data = self.columns.envelope_data
        return {row: account_before(data, end) for row, end in zip(self.range, self.envelopes.sources.ends())}

    def fee_source(self, row: int) -> str:
        spans = self.envelopes.fee_sources
        bumped = spans.of_row(row)
        return account_before(self.columns.envelope_data, spans[bumped.start][2]) if bumped else self.sources[row]

    def sequence(self, row: int) -> int:
        xdr = self.envelopes.sequences.slice(self.columns.envelope_data, row - self.range.start)
        return int.from_bytes(xdr, signed=True)

    @cached_property
    def memos(self) -> dict[int, Memo]:
        """The memo of each row that has one."""
        if self._batch:
            return self._batch.memos
        memos = self.envelopes.memos.slices(self.columns.envelope_data)
        return {row: _memo(xdr) for row, xdr in zip(self.range, memos) if xdr[3]}


def _memo(xdr: bytes) -> Memo:
    if xdr[3] == _MEMO_TEXT:
        return read_opaque(xdr, 4).decode(errors="backslashreplace")
    return int.from_bytes(xdr[4:]) if xdr[3] == _MEMO_ID else xdr[4:]


def memo_type(memo: str | int | bytes) -> str:
    return _MEMO_TYPES[type(memo)]


def memo_text(memo: str | int | bytes) -> str:
    return memo.hex() if isinstance(memo, bytes) else str(memo)
