"""What classic operations move, worked out from their bodies, results and changes by the rules of CAP-67.

The movements are those that core's events tell of, in the same order, so that a ledger gives the same transfers
and ids whether or not core emitted its classic events.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any

from msgspec import Struct

from headerlast.stream.tables import assets
from headerlast.stream.tables.assets import NATIVE, name_of, payload_of
from headerlast.stream.tables.changes import Change, Wanted, applied, entry_types
from headerlast.stream.tables.movement import Movement
from headerlast.stream.tables.operations import Operation, operation_types, operations
from headerlast.stream.tables.rows import KEY_BYTES, Rows, account_before
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import ZERO, i64, u32
from headerlast.stream.xdr.values import decoder

# Up to this protocol, bugs let an operation make or destroy lumens in its source's account. A ledger whose
# protocol is unknown says 0, so the search for leaks must be right on later ledgers too.
_LAST_PROTOCOL_WITH_LEAKS = 7
_POOL_REVOKE_PREIMAGE = u32(7)
_BALANCE_ADDRESS = u32(3) + ZERO


class _Leg(Struct, frozen=True):
    """Its addresses may be muxed. With no `sender` it is a mint, and with no `recipient` a burn or a clawback."""

    asset: str
    sender: str | None
    recipient: str | None
    amount: int
    clawback: bool = False


class _Applied:
    """A successful operation. `body` and `result` are the plain values of their arms."""

    def __init__(self, rows: Rows, operation: Operation) -> None:
        self.rows, self.operation, self.source = rows, operation, operation.source
        self.row = operation.position - rows.columns.first

    @property
    def body(self) -> Any:
        return self.operation.body[self.operation.type]

    @property
    def result(self) -> Any:
        return self.operation.result["op_inner"][self.operation.type]["success"]

    @property
    def muxed_source(self) -> str:
        """The source as it was written, for an operation that pays its own source."""
        envelope = decoder("TransactionEnvelope").value(self.rows.columns.record(self.row).envelope)
        (signed,) = envelope.values()
        tx = signed["tx"]["inner_tx"]["tx"]["tx"] if "tx_fee_bump" in envelope else signed["tx"]
        written: str = tx["operations"][self.operation.index]["source_account"] or tx.get("source_account", self.source)
        return written

    @cached_property
    def _changes(self) -> list[Change]:
        changes = applied(Rows(self.rows.columns, self.row), Wanted(entry_types()))
        return [change for change in changes if change.operation == self.operation.index]

    def entries(self, entry: str) -> Iterator[tuple[Any, Any]]:
        """The fields of each entry of this type that it changed, before and after."""
        for change in self._changes:
            if change.entry == entry:
                yield change.before and change.before["data"][entry], change.after and change.after["data"][entry]

    def pool_gains(self) -> Iterator[tuple[str, str, int]]:
        """For each pool that it changed and each of the pool's assets: the pool, the asset and the gain."""
        for before, after in self.entries("liquidity_pool"):
            old, new = (pool and pool["body"]["liquidity_pool_constant_product"] for pool in (before, after))
            for side in "ab":
                gain = (new[f"reserve_{side}"] if new else 0) - (old[f"reserve_{side}"] if old else 0)
                yield (before or after)["liquidity_pool_id"], name_of((old or new)["params"][f"asset_{side}"]), gain


def _create_account(op: _Applied) -> Iterator[_Leg]:
    yield _Leg(NATIVE, op.source, op.body["destination"], op.body["starting_balance"])


def _payment(op: _Applied) -> Iterator[_Leg]:
    yield _Leg(name_of(op.body["asset"]), op.source, op.body["destination"], op.body["amount"])


def _merge(op: _Applied) -> Iterator[_Leg]:
    yield _Leg(NATIVE, op.source, op.body, op.result)


def _trades(source: str, claims: list[Any]) -> Iterator[_Leg]:
    for claim in claims:
        (atom,) = claim.values()
        seller = atom.get("seller_id") or atom.get("liquidity_pool_id")
        seller = seller or account_before(atom["seller_ed25519"], KEY_BYTES)
        yield _Leg(name_of(atom["asset_bought"]), source, seller, atom["amount_bought"])
        yield _Leg(name_of(atom["asset_sold"]), seller, source, atom["amount_sold"])


def _offer(op: _Applied) -> Iterator[_Leg]:
    # A passive offer's result has a sell offer's arm in old ledgers.
    (result,) = op.operation.result["op_inner"].values()
    return _trades(op.source, result["success"]["offers_claimed"])


def _path_payment(op: _Applied) -> Iterator[_Leg]:
    yield from _trades(op.source, op.result["offers"])
    yield _Leg(name_of(op.body["dest_asset"]), op.source, op.body["destination"], op.result["last"]["amount"])


def _inflation(op: _Applied) -> Iterator[_Leg]:
    return (_Leg(NATIVE, None, payout["destination"], payout["amount"]) for payout in op.result)


def _create_balance(op: _Applied) -> Iterator[_Leg]:
    yield _Leg(name_of(op.body["asset"]), op.source, op.result, op.body["amount"])


def _end_balance(op: _Applied) -> Iterator[_Leg]:
    claimant = op.muxed_source if op.operation.type == "claim_claimable_balance" else None
    for balance, after in op.entries("claimable_balance"):
        if balance and not after:
            yield _Leg(name_of(balance["asset"]), balance["balance_id"], claimant, balance["amount"], not claimant)


def _clawback(op: _Applied) -> Iterator[_Leg]:
    yield _Leg(name_of(op.body["asset"]), op.body["from"], None, op.body["amount"], clawback=True)


def _deposit(op: _Applied) -> Iterator[_Leg]:
    return (_Leg(asset, op.source, pool, gain) for pool, asset, gain in op.pool_gains())


def _withdraw(op: _Applied) -> Iterator[_Leg]:
    return (_Leg(asset, pool, op.muxed_source, -gain) for pool, asset, gain in op.pool_gains())


def _revoke(op: _Applied) -> Iterator[_Leg]:
    """A revoked trustline's pool shares become claimable balances, but what the trustor itself issued is burnt."""
    for pool, asset, gain in op.pool_gains():
        if gain and assets.is_issuer(op.body["trustor"], asset):
            yield _Leg(asset, pool, None, -gain)
        elif gain:
            # Nothing in a balance names its pool, but its id is a hash of the pool's (CAP-38).
            source, sequence = payload_of(op.rows.sources[op.row]), op.rows.sequence(op.row)
            preimage = _POOL_REVOKE_PREIMAGE + ZERO + source + i64(sequence) + u32(op.operation.index)
            preimage += payload_of(pool) + (assets.asset_xdr(asset) or b"")
            yield _Leg(asset, pool, address_text(_BALANCE_ADDRESS + sha256(preimage).digest()), -gain)


_RULES: dict[str, Callable[[_Applied], Iterator[_Leg]]] = {
    "create_account": _create_account,
    "payment": _payment,
    "account_merge": _merge,
    "manage_sell_offer": _offer,
    "manage_buy_offer": _offer,
    "create_passive_sell_offer": _offer,
    "path_payment_strict_receive": _path_payment,
    "path_payment_strict_send": _path_payment,
    "inflation": _inflation,
    "create_claimable_balance": _create_balance,
    "claim_claimable_balance": _end_balance,
    "clawback_claimable_balance": _end_balance,
    "clawback": _clawback,
    "liquidity_pool_deposit": _deposit,
    "liquidity_pool_withdraw": _withdraw,
    "allow_trust": _revoke,
    "set_trust_line_flags": _revoke,
}


def _unmuxed(address: str | None) -> tuple[str | None, int | None]:
    if not (address and address.startswith("M")):
        return address, None
    payload = payload_of(address)
    return account_before(payload, KEY_BYTES), int.from_bytes(payload[KEY_BYTES:])


def _with_leak(op: _Applied, legs: list[_Leg]) -> list[_Leg]:
    """Add what the source gained or lost beyond the legs: a mint before them, or a burn after."""
    gains: dict[str | None, int] = defaultdict(int)
    for before, after in op.entries("account"):
        gains[(before or after)["account_id"]] += (after["balance"] if after else 0) - (
            before["balance"] if before else 0
        )
    for leg in legs:
        if leg.asset == NATIVE:
            gains[leg.sender] += leg.amount
            gains[_unmuxed(leg.recipient)[0]] -= leg.amount
    if (leak := gains[op.source]) > 0:
        return [_Leg(NATIVE, None, op.source, leak), *legs]
    return [*legs, _Leg(NATIVE, op.source, None, -leak)] if leak else legs


def derived(rows: Rows, but: Container[int] = ()) -> Iterator[Movement]:
    """The movements of these rows' classic operations, `but` for some rows."""
    columns = rows.columns
    leaks = columns.ledger.version <= _LAST_PROTOCOL_WITH_LEAKS
    for operation in operations(rows, {n: name for n, name in operation_types().items() if leaks or name in _RULES}):
        if not operation.successful or operation.position - columns.first in but:
            continue
        op, rule = _Applied(rows, operation), _RULES.get(operation.type)
        legs = list(rule(op)) if rule else []
        for index, leg in enumerate(_with_leak(op, legs) if leaks else legs):
            (sender, _), (recipient, muxed_id) = _unmuxed(leg.sender), _unmuxed(leg.recipient)
            kind = "clawback" if leg.clawback else "mint" if not sender else "burn" if not recipient else "transfer"
            if contract := assets.contract_of(columns.network, leg.asset):
                movement = Movement(
                    op.row, operation.index, index, kind, contract, leg.asset, sender, recipient, leg.amount, muxed_id
                )
                movement.mind_issuer()
                yield movement
