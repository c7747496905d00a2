"""The table `changes`.

A transaction's record holds its fee, its own changes and its refund side by side, but core applied all fees first and
all refunds last. Only in that order does each change of an entry start where the one before it ended.
"""

from typing import Literal, get_args

from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.cells import Form
from headerlast.stream.tables.decoded import Decoded
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.table import CONTRACT, IN_OPERATION, Column, Row, Table

Reason = Literal["fee", "transaction", "operation", "refund", "upgrade", "eviction"]


class Change(Row, frozen=True, dict=True, gc=True):
    """One ledger entry, before and after. A created or restored entry has no `before`, and a removed one no `after`.

    `entry` is the entry's type, such as `trustline`. Only a removal has a `key`. Contract data also has its
    `contract`, and its key and values as Python objects: `data_key`, `data_before` and `data_after`.
    """

    ledger: int
    position: int | None
    operation: int | None
    tx_hash: bytes | None
    reason: Reason
    kind: Literal["created", "updated", "removed", "restored"]
    entry: str
    before_xdr: bytes | None
    after_xdr: bytes | None
    key_xdr: bytes | None
    contract: str | None
    data_key_xdr: bytes | None
    data_before_xdr: bytes | None
    data_after_xdr: bytes | None

    before = Decoded("LedgerEntry")
    after = Decoded("LedgerEntry")
    key = Decoded("LedgerKey")
    data_key = Decoded()
    data_before = Decoded()
    data_after = Decoded()


CHANGES = Table(
    "changes",
    Job.CHANGES,
    (
        *IN_OPERATION,
        Column("reason", Form.NAME, get_args(Reason)),
        Column("kind", Form.NAME, ("created", "updated", "removed", "", "restored")),
        Column("entry", Form.NAME, "LedgerEntryType"),
        Column("before", Form.JSON, "LedgerEntry"),
        Column("after", Form.JSON, "LedgerEntry"),
        Column("key", Form.JSON, "LedgerKey"),
        Column("before_xdr", Form.BYTES, of="before"),
        Column("after_xdr", Form.BYTES, of="after"),
        CONTRACT,
        Column("data_key", Form.JSON, "SCVal"),
        Column("data_before", Form.JSON, "SCVal"),
        Column("data_after", Form.JSON, "SCVal"),
    ),
    stages=tuple(Stage),
    named_by="entry",
    what_names="a type of entry",
)
