"""Every movement of value, whatever core was set to emit.

An operation's movements are read from its events, and derived for a transaction that has none. Fees and refunds
are read from the balances that they changed, which every version of the meta holds.
"""

import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from heapq import merge
from operator import attrgetter

from msgspec import Struct

from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.assets import NATIVE, contract_of
from headerlast.stream.tables.classic import derived
from headerlast.stream.tables.ids import Stage, event_id, in_stage, place_of
from headerlast.stream.tables.movement import Movement, from_event
from headerlast.stream.tables.rows import KEY_BYTES, Memo, Rows, account_before
from headerlast.stream.xdr.addresses import contract_text
from headerlast.stream.xdr.plan import Plan

_BALANCE = "*.state|updated.data.account.balance"
_BALANCES = Plan("LedgerEntryChanges", _BALANCE)
_BALANCES_AFTER = Plan("TransactionMeta", f"v3|v4.txChangesAfter.{_BALANCE}")
# A change of an account, up to the end of its balance: the kind of change, the account's key and the balance.
_ACCOUNT_CHANGE = struct.Struct(">I12x32sq")
_STATE = 3
# Under these protocols, a refund came right after its transaction. 0 may be any of them: it stands for the unknown
# protocol before an upgrade, where a reader starts with the upgrade's ledger.
_PROTOCOLS_WITH_EARLY_REFUNDS = (0, 20, 21, 22)


class Transfer(Struct, frozen=True, gc=False):
    """A movement of `amount` units of the token `contract`.

    `kind` is `transfer`, `mint`, `burn`, `clawback` or `fee`, and a refund is a negative fee. A mint has no `sender`,
    and only a transfer or a mint has a `recipient`. `asset` is `native` or `CODE:ISSUER` if the contract is that
    asset's own, and otherwise None. `muxed_id` is a muxed recipient's, and `memo` is the transaction's. `id` is
    unique in the chain, and sorts in apply order.
    """

    id: str
    ledger: int
    position: int
    operation: int | None
    tx_hash: bytes
    kind: str
    contract: str
    asset: str | None
    sender: str | None
    recipient: str | None
    amount: int
    muxed_id: int | None
    memo: Memo


class Wanted(Struct, frozen=True):
    kinds: Container[str]
    contracts: Container[bytes] | None = None
    accounts: Container[str] | None = None


def movements(
    columns: Columns, contracts: Container[bytes] | None = None, row: int | None = None
) -> Iterable[Movement]:
    """What the operations of a batch, or of one row, move, in order. That is all transfers but the fees."""
    return _movements(Rows(columns, row), contracts)


def _movements(rows: Rows, contracts: Container[bytes] | None) -> Iterable[Movement]:
    columns = rows.columns
    data, network, found = columns.data, columns.network, []
    for event in in_stage(rows, Stage.TRANSACTIONS, fees=False):
        if contracts is not None and data[event.start + 8 : event.start + 40] not in contracts:
            continue
        assert event.operation is not None
        if movement := from_event(network, data, event.start, event.row, event.operation, event.index):
            if movement.muxed_id is not None and movement.muxed_id == rows.memos.get(event.row):
                _tell_from_memo(movement, columns)
            found.append(movement)
    others = [one for one in _of_eventless(rows) if contracts is None or one.contract in contracts]
    return merge(found, others, key=attrgetter("row")) if found and others else found or others


def eventless_movements(columns: Columns) -> Iterable[Movement]:
    """The part of `movements` that is derived, since no event tells of it."""
    return _of_eventless(Rows(columns))


def _of_eventless(rows: Rows) -> Iterable[Movement]:
    told = set(rows.pick(rows.columns.fee_events).rows())
    if len(told) < len(rows.range):
        told.update(rows.pick(rows.columns.events).rows())
    return derived(rows, told) if len(told) < len(rows.range) else ()


def _tell_from_memo(movement: Movement, columns: Columns) -> None:
    """A classic event writes an id memo just as it does a muxed id, so only the operation can tell them apart."""
    for own in derived(Rows(columns, movement.row)):
        if own.operation == movement.operation:
            movement.muxed_id = own.muxed_id  # which only an operation's last movements have


def _of_operations(rows: Rows, wanted: Wanted) -> Iterator[Transfer]:
    sequence, first, kinds, accounts = rows.columns.ledger.sequence, rows.columns.first, wanted.kinds, wanted.accounts
    for one in _movements(rows, wanted.contracts):
        if one.kind in kinds and (accounts is None or one.sender in accounts or one.recipient in accounts):
            yield Transfer(
                event_id(place_of(sequence, first + one.row, one.operation), one.index),
                sequence,
                first + one.row,
                one.operation,
                rows.hashes[one.row],
                one.kind,
                contract_text(one.contract),
                one.asset,
                one.sender,
                one.recipient,
                one.amount,
                one.muxed_id,
                rows.memos.get(one.row),
            )


def _fees(rows: Rows, stage: Stage, wanted: Wanted) -> Iterator[Transfer]:
    columns = rows.columns
    native = contract_of(columns.network, NATIVE)
    if not native or "fee" not in wanted.kinds or (wanted.contracts is not None and native not in wanted.contracts):
        return
    if stage is Stage.TRANSACTIONS:
        (balances,) = rows.walk(_BALANCES_AFTER, columns.metas)
    else:
        (balances,) = rows.walk(_BALANCES, columns.fee_changes if stage is Stage.FEES else columns.refunds)
    data, sequence, contract, accounts = columns.data, columns.ledger.sequence, contract_text(native), wanted.accounts
    known, before = b"", 0
    for row, end in zip(balances.rows(), balances.ends()):
        kind, key, balance = _ACCOUNT_CHANGE.unpack_from(data, end - _ACCOUNT_CHANGE.size)
        if kind == _STATE:
            known, before = key, balance
        elif key == known and balance != before:
            payer, position = account_before(key, KEY_BYTES), columns.first + row
            if accounts is None or payer in accounts:
                yield Transfer(
                    event_id(place_of(sequence, position, None, stage), 0 if stage is Stage.TRANSACTIONS else position),
                    sequence,
                    position,
                    None,
                    rows.hashes[row],
                    "fee",
                    contract,
                    NATIVE,
                    payer,
                    None,
                    before - balance,
                    None,
                    rows.memos.get(row),
                )


def transfers(batches: Sequence[Rows], wanted: Wanted) -> Iterator[Iterator[Transfer]]:
    yield from (_fees(rows, Stage.FEES, wanted) for rows in batches)
    for rows in batches:
        if rows.columns.ledger.version in _PROTOCOLS_WITH_EARLY_REFUNDS:
            yield merge(_of_operations(rows, wanted), _fees(rows, Stage.TRANSACTIONS, wanted), key=attrgetter("id"))
        else:
            yield _of_operations(rows, wanted)
    yield from (_fees(rows, Stage.REFUNDS, wanted) for rows in batches)
