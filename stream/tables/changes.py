"""Changes to ledger entries.

Core writes a change as the entry's STATE and then what became of it. Where it has just restored an entry, that
RESTORED stands in for the STATE. A transaction's record holds its fee, its own changes and its refund side by
side, but core applied all fees first and all refunds last, and only in that order does each change of an entry
start where the one before it ended.
"""

from array import array
from collections.abc import Container, Iterator, Sequence

from msgspec import Struct

from headerlast.stream.tables.change_list import paired
from headerlast.stream.tables.decoded import Decoded
from headerlast.stream.tables.enums import enum_names
from headerlast.stream.tables.rows import Rows, account_before
from headerlast.stream.wire.records import Eviction, Trailer, Upgrade
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.walker import Spans

_LIST = Plan("LedgerEntryChanges", "*")
_META = Plan(
    "TransactionMeta",
    "operations.*.changes.* v1|v2|v3|v4.operations.*.changes.* v1|v2|v3|v4.txChanges|txChangesBefore|txChangesAfter.*",
)
# An entry and its key start alike, with an account or with an id that an `SCAddress` of this type holds.
_OF_ACCOUNTS = ("account", "trustline", "offer", "data")
_ADDRESS_TYPES = {"claimable_balance": u32(3), "liquidity_pool": u32(4), "contract_data": b""}


class Change(Struct, frozen=True, dict=True):
    """One ledger entry, before and after. A created or restored entry has no `before`, and a removed one no `after`.

    `reason` is `fee`, `transaction`, `operation`, `refund`, `upgrade` or `eviction`. `kind` is `created`, `updated`,
    `removed` or `restored`. `entry` is the entry's type, such as `trustline`. Only a removal has a `key`.
    """

    ledger: int
    position: int | None
    operation: int | None
    tx_hash: bytes | None
    reason: str
    kind: str
    entry: str
    before_xdr: bytes | None
    after_xdr: bytes | None
    key_xdr: bytes | None

    before = Decoded("LedgerEntry")
    after = Decoded("LedgerEntry")
    key = Decoded("LedgerKey")


class Wanted(Struct, frozen=True):
    """`entries` has the name of each wanted type of entry, by its number."""

    entries: dict[int, str]
    accounts: Container[str] | None = None

    def admits(self, entry: str, data: bytes, at: int, *, is_key: bool) -> bool:
        """Whether the entry or key whose fields start at `at` belongs to one of the accounts."""
        if self.accounts is None:
            return True
        if entry in _OF_ACCOUNTS:
            return account_before(data, at + 36) in self.accounts
        if entry not in _ADDRESS_TYPES:
            return False
        at += 4 if entry == "contract_data" and not is_key else 0  # the entry starts with an extension point
        return address_text(_ADDRESS_TYPES[entry] + data[at : at + 44]) in self.accounts


def entry_types() -> dict[int, str]:
    return enum_names("LedgerEntryType")


def _changes(
    data: bytes,
    changes: Spans,
    heads: dict[int, tuple[int, int | None, bytes | None]],
    reason: str,
    wanted: Wanted,
    operations: "array[int] | None" = None,
) -> Iterator[Change]:
    admits = None if wanted.accounts is None else wanted.admits
    return paired(Change, data, changes, operations, heads, reason, wanted.entries, admits)


def _of_lists(rows: Rows, column: Spans, reason: str, wanted: Wanted) -> Iterator[Change]:
    return _changes(rows.columns.data, rows.walk(_LIST, column)[0], rows.heads, reason, wanted)


def applied(rows: Rows, wanted: Wanted) -> Iterator[Change]:
    """The changes in the transactions' metas."""
    columns = rows.columns
    (changes,) = rows.walk(_META, columns.metas)
    of_operations = rows.pick(columns.operations)
    operations = changes.within(of_operations, by_row=True)
    found = _changes(columns.data, changes, rows.heads, "transaction", wanted, operations)
    # Up to protocol 12, an internal error left changes in the meta that never applied.
    failed = {columns.first + row for row in of_operations.rows() if not columns.successful[row]}
    return (one for one in found if one.operation is None or one.position not in failed) if failed else found


def of_transactions(batches: Sequence[Rows], wanted: Wanted) -> Iterator[Iterator[Change]]:
    yield from (_of_lists(rows, rows.columns.fee_changes, "fee", wanted) for rows in batches)
    yield from (applied(rows, wanted) for rows in batches)
    yield from (_of_lists(rows, rows.columns.refunds, "refund", wanted) for rows in batches)


def of_trailers(sequence: int, trailers: Sequence[Trailer], wanted: Wanted, *, evictions: bool) -> Iterator[Change]:
    for data in (record.changes for record in trailers if isinstance(record, Upgrade)):
        yield from _changes(data, _LIST.walk(data)[0], {0: (sequence, None, None)}, "upgrade", wanted)
    for evicted in (key for record in trailers if evictions and isinstance(record, Eviction) for key in record.keys):
        if (name := wanted.entries.get(evicted[3])) and wanted.admits(name, evicted, 4, is_key=True):
            yield Change(sequence, None, None, None, "eviction", "removed", name, None, None, evicted)
