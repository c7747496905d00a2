"""The tables `transfers` and `trades`. transfers.pxi and classic.pxi say where their rows come from."""

from typing import Literal, get_args

from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.cells import Form
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.table import CONTRACT, ID, IN_OPERATION, MEMO, MEMO_TYPE, PROVEN, Column, Row, Table

Kind = Literal["transfer", "mint", "burn", "clawback", "fee"]
MemoType = Literal["text", "id", "hash", "return", "bytes"]


class Transfer(Row, frozen=True, gc=False):
    """A movement of `amount` units of the token `contract`.

    A refund is a negative fee. A mint has no `sender`, and only a transfer or a mint has a `recipient`. `asset` is
    `native` or `CODE:ISSUER` if the contract is that asset's own, and otherwise None. `muxed_id` is a muxed
    recipient's, and `memo` is the transaction's, unless this is a leg of a `trade`. It is `proven` if it follows from
    bytes that the header's hashes cover. `id` is unique in the chain, and sorts in apply order.
    """

    id: str
    ledger: int
    position: int
    operation: int | None
    tx_hash: bytes
    kind: Kind
    contract: str
    asset: str | None
    sender: str | None
    recipient: str | None
    amount: int
    muxed_id: int | None
    memo: str | int | bytes | None
    memo_type: MemoType | None
    close_time: int
    operation_type: str | None
    trade: bool
    proven: bool


class Trade(Row, frozen=True, gc=False):
    """An offer or a pool that an operation of `taker` crossed, as its `maker` sees it. A pool has no `offer_id`."""

    id: str
    ledger: int
    close_time: int
    position: int
    operation: int
    tx_hash: bytes
    taker: str
    maker: str
    offer_id: int | None
    sold_asset: str
    sold_amount: int
    bought_asset: str
    bought_amount: int


TRANSFERS = Table(
    "transfers",
    Job.TRANSFERS,
    (
        ID,
        *IN_OPERATION,
        Column("kind", Form.NAME, get_args(Kind)),
        CONTRACT,
        Column("asset", Form.TEXT),
        Column("sender", Form.ADDRESS),
        Column("recipient", Form.ADDRESS),
        Column("amount", Form.DECIMAL),
        Column("muxed_id", Form.DIGITS),
        MEMO_TYPE,
        MEMO,
        Column("amount_text", Form.DIGITS, of="amount"),
        Column("operation_type", Form.NAME, "OperationType"),
        Column("trade", Form.BOOLEAN),
        PROVEN,
    ),
    stages=tuple(Stage),
    named_by="kind",
    what_names="a kind of transfer",
)
# The same without fees, which saves two of the three stages.
PAYMENTS = Table("transfers", Job.PAYMENTS, TRANSFERS.columns, named_by="kind")
TRADES = Table(
    "trades",
    Job.TRADES,
    (
        ID,
        *IN_OPERATION,
        Column("taker", Form.ADDRESS, of="source"),
        Column("maker", Form.ADDRESS),
        Column("offer_id", Form.INTEGER),
        Column("sold_asset", Form.TEXT),
        Column("sold_amount", Form.DECIMAL),
        Column("bought_asset", Form.TEXT),
        Column("bought_amount", Form.DECIMAL),
    ),
)
