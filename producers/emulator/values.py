"""The XDR of the values, entries and events that the workloads use. Built by hand, for speed."""

import struct
from collections.abc import Sequence
from hashlib import sha256

from headerlast.stream.xdr import scval
from headerlast.stream.xdr.pack import ONE, ZERO, array, opaque, u32, u64

VOID = u32(scval.VOID)
CREATED, UPDATED, REMOVED, STATE, RESTORED = map(u32, range(5))
PERSISTENT = ONE
_CONTRACT_DATA, _TTL = u32(6), u32(9)
CONTRACT_EVENT, DIAGNOSTIC_EVENT = ONE, u32(2)


def symbol(text: str) -> bytes:
    return u32(scval.SYMBOL) + opaque(text.encode())


def string(text: str) -> bytes:
    return u32(scval.STRING) + opaque(text.encode())


def blob(data: bytes) -> bytes:
    return u32(scval.BYTES) + opaque(data)


def unsigned(value: int) -> bytes:
    return u32(scval.U64) + u64(value)


def i128(value: int) -> bytes:
    return u32(scval.I128) + value.to_bytes(16, signed=True)


def account(key: bytes) -> bytes:
    return u32(scval.ADDRESS) + ZERO + ZERO + key


def vector(*items: bytes) -> bytes:
    return u32(scval.VEC) + ONE + array(items)


def mapping(**fields: bytes) -> bytes:
    return u32(scval.MAP) + ONE + array([symbol(name) + fields[name] for name in sorted(fields)])


def event(contract: bytes | None, topics: Sequence[bytes], data: bytes, kind: bytes = CONTRACT_EVENT) -> bytes:
    return b"".join((ZERO, ONE + contract if contract else ZERO, kind, ZERO, u32(len(topics)), *topics, data))


def account_key(key: bytes) -> bytes:
    return ZERO + ZERO + key


# An account with a master weight of 1 and extensions 1 to 3, and zeros for all that it doesn't use.
_ACCOUNT = struct.Struct(">I8x32sqq16xB7xI16xI12xI4xI12x")


def account_entry(ledger: int, key: bytes, balance: int, sequence: int) -> bytes:
    return _ACCOUNT.pack(ledger, key, balance, sequence, 1, 1, 2, 3, ledger)


def data_key(contract: bytes, key: bytes) -> bytes:
    return _CONTRACT_DATA + ONE + contract + key + PERSISTENT


def data_entry(ledger: int, contract: bytes, key: bytes, value: bytes) -> bytes:
    return u32(ledger) + _CONTRACT_DATA + ZERO + ONE + contract + key + PERSISTENT + value + ZERO


def ttl_key(ledger_key: bytes) -> bytes:
    return _TTL + sha256(ledger_key).digest()


def ttl_entry(ledger: int, ledger_key: bytes, live_until: int) -> bytes:
    return u32(ledger) + ttl_key(ledger_key) + u32(live_until) + ZERO


def update(before: bytes, after: bytes) -> tuple[bytes, bytes]:
    return STATE + before, UPDATED + after


def native_token(network_id: bytes) -> bytes:
    """The id of the contract that stands for lumens: the hash of its `HashIDPreimage`."""
    return sha256(u32(8) + network_id + ONE + ZERO).digest()
