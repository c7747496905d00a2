"""The arms of Stellar's unions that this version of headerlast was written for.

Most of what a protocol adds needs only a newer stellar-sdk, since the walker takes its types from there. But where
a path picks arms by name, or code reads at fixed offsets, a new arm would be well-formed and hold nothing that we
look for: a ledger of `TransactionMeta` V5 would commit with no events. So the walker gets those unions without
their newer arms, and stops at one. Every byte is walked before anything else reads it, so no other code checks.
"""

import functools
from collections.abc import Container

from headerlast.stream.xdr.schema import VOID, Choice, Fields, Type, definitions

# Each type, or field of a struct, with the values that are covered.
COVERED: dict[str, Container[int]] = {
    # What an LCM is taken apart by, and put together from.
    "LedgerCloseMeta": range(3),
    "LedgerCloseMetaExt": range(2),
    "LedgerCloseMetaExtV1.ext": [0],
    "LedgerHeaderHistoryEntry.ext": [0],
    "StellarValue.ext": range(5),
    "GeneralizedTransactionSet": [1],
    "TransactionPhase": range(2),
    "TxSetComponent": [0],
    "TransactionResultMetaV1.ext": [0],
    # What is hashed, and where sources, memos and operations lie.
    "TransactionEnvelope": [0, 2, 5],
    "FeeBumpTransaction.innerTx": [2],
    "Transaction.ext": range(2),
    "MuxedAccount": [0, 0x100],
    "PublicKey": [0],
    "Memo": range(5),
    # What tells of success, and what holds the hash of the events.
    "TransactionResult.result": [1, 0, -1, -13],
    "TransactionResult.ext": [0],
    "InnerTransactionResult.result": [0, -1],
    "OperationResult": [0],
    "InvokeHostFunctionResult": [0],
    # Where events and changes lie, and how they start.
    "TransactionMeta": range(5),
    "TransactionMetaV3.ext": [0],
    "TransactionMetaV4.ext": [0],
    "OperationMetaV2.ext": [0],
    "TransactionEventStage": range(3),
    "ContractEvent.ext": [0],
    "ContractEvent.body": [0],
    "ContractEventType": range(3),
    "LedgerEntryChange": range(5),
    "ContractDataEntry.ext": [0],
    "ExtensionPoint": [0],
    # What fee statistics are read from.
    "SorobanTransactionMetaExt": range(2),
    # What transfers, trades and calls are read from.
    "Operation.body": range(27),
    "Asset": range(3),
    "ClaimAtom": range(3),
    "Claimant": [0],
    "SCAddress": range(6),
    "SorobanCredentials": range(4),
    "ClaimableBalanceID": [0],
    "LiquidityPoolEntry.body": [0],
}


class Narrowed(Choice, frozen=True):
    """A union or an enum to which a newer stellar-sdk can add nothing."""


def _narrow(kind: Type, values: Container[int]) -> Narrowed:
    while isinstance(kind, str):
        kind = definitions()[kind]
    assert isinstance(kind, Choice)
    # A negative code with nothing after it is one more way to fail, which needs no path.
    arms = ((value, name, arm) for value, name, arm in kind.arms if value in values or (value < 0 and arm == VOID))
    return Narrowed(kind.label, tuple(arms))


@functools.cache
def covered_definitions() -> dict[str, Type]:
    """Every named type, less the arms that are not covered."""
    types = dict(definitions())
    for place, values in COVERED.items():
        name, _, field = place.partition(".")
        if not field:
            types[name] = _narrow(name, values)
            continue
        struct = types[name]
        assert isinstance(struct, Fields)
        fields = dict(struct.fields)
        types[name] = Fields(tuple((fields | {field: _narrow(fields[field], values)}).items()))
    return types
