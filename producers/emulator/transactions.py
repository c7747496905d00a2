"""Builds whole transactions: envelope, result, fees and V4 meta."""

from collections.abc import Callable, Sequence
from hashlib import sha256

from msgspec import Struct

from headerlast.producers.emulator import values
from headerlast.stream.wire.records import Tx
from headerlast.stream.xdr.pack import ONE, ZERO, array, i32, i64, opaque, u32

BASE_FEE = 100
_RESOURCE_FEE, _REFUND = 60_000, 9_500
_TX, _FEE_BUMP = u32(2), u32(5)
_PAYMENT, _INVOKE, _RESTORE = u32(1), u32(24), u32(26)
_BEFORE_ALL_TXS, _AFTER_ALL_TXS = ZERO, u32(2)
_FEE, _TRANSFER, _NATIVE = values.symbol("fee"), values.symbol("transfer"), values.string("native")


class Account(Struct):
    key: bytes
    sign: Callable[[bytes], bytes]
    balance: int = 10**15
    sequence: int = 1 << 32
    modified: int = 1

    def change(self, ledger: int, balance: int = 0, sequence: int = 0) -> tuple[bytes, bytes]:
        """Add to the balance and sequence number, and return the entry changes for that."""
        before = values.account_entry(self.modified, self.key, self.balance, self.sequence)
        self.balance += balance
        self.sequence += sequence
        self.modified = ledger
        return values.update(before, values.account_entry(ledger, self.key, self.balance, self.sequence))


class Operation(Struct, frozen=True):
    """An operation's body, its result, and its effects. A Soroban one has a footprint."""

    body: bytes
    result: bytes
    changes: Sequence[bytes] = ()
    events: Sequence[bytes] = ()
    footprint: bytes | None = None
    return_value: bytes | None = None
    successful: bool = True


class Draft(Struct, frozen=True):
    """A transaction that is ready to go into a ledger."""

    hash: bytes
    record: Tx
    soroban: bool


def invoke(
    contract: bytes,
    function: bytes,
    arguments: Sequence[bytes],
    *,
    writes: Sequence[bytes] = (),
    changes: Sequence[bytes] = (),
    events: Sequence[bytes] = (),
    successful: bool = True,
) -> Operation:
    """A call of a contract's function, named by a symbol, that the source account authorizes."""
    call = ONE + contract + function[4:] + array(arguments)
    body = _INVOKE + ZERO + call + ONE + ZERO + ZERO + call + ZERO
    footprint = ONE + values.data_key(contract, u32(20)) + array(writes)  # it reads the contract's instance
    if not successful:
        return Operation(body, _INVOKE + i32(-2), footprint=footprint, successful=False)  # trapped
    result = _INVOKE + ZERO + sha256(values.VOID + array(events)).digest()
    return Operation(body, result, changes, events, footprint, values.VOID)


def restore(key: bytes, changes: Sequence[bytes]) -> Operation:
    return Operation(_RESTORE + ZERO, _RESTORE + ZERO, changes, footprint=ZERO + ONE + key)


class Builder:
    """Turns operations into transactions of one network."""

    def __init__(self, network: str) -> None:
        self._network_id = sha256(network.encode()).digest()
        self.token = values.native_token(self._network_id)

    def transfer_event(self, sender: Account, recipient: Account, amount: int) -> bytes:
        topics = _TRANSFER, values.account(sender.key), values.account(recipient.key), _NATIVE
        return values.event(self.token, topics, values.i128(amount))

    def payment(self, ledger: int, sender: Account, recipient: Account, amount: int) -> Operation:
        changes = *recipient.change(ledger, amount), *sender.change(ledger, -amount)
        body = _PAYMENT + ZERO + recipient.key + ZERO + i64(amount)
        return Operation(body, _PAYMENT + ZERO, changes, [self.transfer_event(sender, recipient, amount)])

    def transaction(
        self,
        ledger: int,
        source: Account,
        operation: Operation,
        *,
        sponsor: Account | None = None,
        diagnostics: bytes = ZERO,
    ) -> Draft:
        """A transaction of one operation, inside a fee bump if it has a sponsor."""
        soroban = operation.footprint is not None
        resource_fee, refund = (_RESOURCE_FEE, _REFUND) if soroban else (0, 0)
        fee = BASE_FEE + resource_fee
        resources = ZERO
        if operation.footprint is not None:  # instructions, bytes read, bytes written
            resources = ONE + ZERO + operation.footprint + u32(400_000) + u32(288) + u32(512) + i64(resource_fee)
        # No preconditions, no memo, one operation with no source of its own.
        tx = b"".join(
            (
                ZERO,
                source.key,
                u32(fee),
                i64(source.sequence + 1),
                ZERO,
                ZERO,
                ONE,
                ZERO,
                operation.body,
                resources,
            )
        )
        tx_hash, envelope = self._sign(_TX, tx, source)
        outcome = i32(0 if operation.successful else -1) + ONE + ZERO + operation.result + ZERO
        result = i64(fee - refund) + outcome
        if sponsor:
            fee += BASE_FEE
            result = i64(fee - refund) + i32(1 if operation.successful else -13) + tx_hash + result + ZERO
            tx_hash, envelope = self._sign(_FEE_BUMP, ZERO + sponsor.key + i64(fee) + envelope + ZERO, sponsor)

        payer = sponsor or source
        fee_changes = array(payer.change(ledger, -fee))
        fee_topics = _FEE, values.account(payer.key)
        fee_events = [_BEFORE_ALL_TXS + values.event(self.token, fee_topics, values.i128(fee))]
        soroban_meta = ZERO
        if soroban:
            fee_events.append(_AFTER_ALL_TXS + values.event(self.token, fee_topics, values.i128(-refund)))
            returned = ZERO if operation.return_value is None else ONE + operation.return_value
            soroban_meta = ONE + ONE + ZERO + i64(resource_fee - refund - 500) + i64(500) + i64(0) + returned
        operations = ONE + ZERO + array(operation.changes) + array(operation.events) if operation.successful else ZERO
        before = array(source.change(ledger, sequence=1))
        meta = b"".join((u32(4), ZERO, before, operations, ZERO, soroban_meta, array(fee_events), diagnostics))
        refund_changes = array(payer.change(ledger, refund)) if refund else ZERO
        return Draft(tx_hash, Tx(envelope, result, BASE_FEE, fee_changes, meta, refund_changes), soroban)

    def _sign(self, kind: bytes, tx: bytes, signer: Account) -> tuple[bytes, bytes]:
        tx_hash = sha256(self._network_id + kind + tx).digest()
        return tx_hash, kind + tx + ONE + signer.key[-4:] + opaque(signer.sign(tx_hash))
