"""Changes to ledger entries.

Core writes a change as the entry's STATE and then what became of it. Where it has just restored an entry, that
RESTORED stands in for the STATE. A transaction's record holds its fee, its own changes and its refund side by
side, but core applied all fees first and all refunds last, and only in that order does each change of an entry
start where the one before it ended.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import repeat

from msgspec import Struct

from headerlast.stream.contents.plain import Decoded, enum_names
from headerlast.stream.contents.rows import Rows, account_before
from headerlast.stream.wire.records import Eviction, Trailer, Upgrade
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.walker import Spans

_CREATED, _UPDATED, _REMOVED, _STATE, _RESTORED = range(5)
_KINDS = {_CREATED: "created", _UPDATED: "updated", _REMOVED: "removed", _RESTORED: "restored"}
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


# A change's row and operation, its kind and its entry's type, and the XDR of its before, its after and its key.
_Pair = tuple[int, int, str, str, bytes | None, bytes | None, bytes | None]


def _pairs(data: bytes, changes: Spans, operations: Iterable[int], wanted: Wanted) -> Iterator[_Pair]:
    entries, everyone = wanted.entries, wanted.accounts is None
    state_start = state_end = 0
    for row, start, end, kind, operation in zip(
        changes.rows(), changes.starts(), changes.ends(), changes.words(data), operations
    ):
        if kind != _STATE:
            fields = start + 8 if kind == _REMOVED else start + 12
            entry = entries.get(data[fields - 1])
            if entry and (everyone or wanted.admits(entry, data, fields, is_key=kind == _REMOVED)):
                paired = state_end == start and kind in (_UPDATED, _REMOVED)
                before = data[state_start + 4 : start] if paired else None
                if kind == _REMOVED:
                    yield row, operation, "removed", entry, before, None, data[start + 4 : end]
                else:
                    yield row, operation, _KINDS[kind], entry, before, data[start + 4 : end], None
            if kind != _RESTORED:
                continue
        state_start, state_end = start, end


def _of_lists(rows: Rows, column: Spans, reason: str, wanted: Wanted) -> Iterator[Change]:
    columns, hashes = rows.columns, rows.hashes
    sequence, first = columns.ledger.sequence, columns.first
    (changes,) = rows.walk(_LIST, column)
    for row, _, kind, entry, before, after, key in _pairs(columns.data, changes, repeat(-1), wanted):
        yield Change(sequence, first + row, None, hashes[row], reason, kind, entry, before, after, key)


def applied(rows: Rows, wanted: Wanted) -> Iterator[Change]:
    """The changes in the transactions' metas."""
    columns, hashes = rows.columns, rows.hashes
    sequence, first, successful = columns.ledger.sequence, columns.first, columns.successful
    (changes,) = rows.walk(_META, columns.metas)
    operations = changes.within(rows.pick(columns.operations), by_row=True)
    for row, operation, kind, entry, before, after, key in _pairs(columns.data, changes, operations, wanted):
        if operation < 0:
            yield Change(sequence, first + row, None, hashes[row], "transaction", kind, entry, before, after, key)
        elif successful[row]:  # up to protocol 12, an internal error left changes in the meta that never applied
            yield Change(sequence, first + row, operation, hashes[row], "operation", kind, entry, before, after, key)


def of_transactions(batches: Sequence[Rows], wanted: Wanted) -> Iterator[Iterator[Change]]:
    yield from (_of_lists(rows, rows.columns.fee_changes, "fee", wanted) for rows in batches)
    yield from (applied(rows, wanted) for rows in batches)
    yield from (_of_lists(rows, rows.columns.refunds, "refund", wanted) for rows in batches)


def of_trailers(sequence: int, trailers: Sequence[Trailer], wanted: Wanted, *, evictions: bool) -> Iterator[Change]:
    for data in (record.changes for record in trailers if isinstance(record, Upgrade)):
        (changes,) = _LIST.walk(data)
        for _, _, kind, entry, before, after, key in _pairs(data, changes, repeat(-1), wanted):
            yield Change(sequence, None, None, None, "upgrade", kind, entry, before, after, key)
    for evicted in (key for record in trailers if evictions and isinstance(record, Eviction) for key in record.keys):
        if (name := wanted.entries.get(evicted[3])) and wanted.admits(name, evicted, 4, is_key=True):
            yield Change(sequence, None, None, None, "eviction", "removed", name, None, None, evicted)
