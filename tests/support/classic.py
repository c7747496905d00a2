"""Builds ledgers of classic operations, with stellar-sdk's envelopes and any version of the meta."""

import stellar_sdk as sdk

from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import Chain
from headerlast.producers.emulator.transactions import BASE_FEE, Draft
from headerlast.stream import Tx
from headerlast.stream.xdr.pack import ONE, ZERO, array, i64, u32
from tests.support.building import NETWORK, T0, Bytes, address, encode, key
from tests.support.closing import read

SEQUENCE = 42


def account_id(name):
    return ZERO + key(name)


def asset_xdr(asset):
    return asset.to_xdr_object().to_xdr_bytes()


def account(name, balance):
    return values.account_entry(1, key(name), balance, 1)


def _entry(kind, *fields):
    """An entry with no extensions."""
    return ONE + u32(kind) + b"".join(fields) + ZERO


def trustline(name, asset, balance):
    return _entry(1, account_id(name), asset_xdr(asset), i64(balance), i64(10**9), ONE, ZERO)


def balance(balance_id, asset, amount):
    return _entry(4, ZERO, balance_id, ONE, ZERO, account_id("bob"), ZERO, asset_xdr(asset), i64(amount), ZERO)


def pool(pool_id, assets, reserves):
    return _entry(5, pool_id, ZERO, *map(asset_xdr, assets), u32(30), *map(i64, reserves), i64(10), i64(1))


def created(entry):
    return [values.CREATED + entry]


def updated(before, after):
    return list(values.update(before, after))


def removed(entry):
    """For an account, a claimable balance or a pool, whose keys are their first fields."""
    return [values.STATE + entry, values.REMOVED + entry[4 : 40 if entry[7] == 5 else 44]]


def gains(name, amount, asset=None):
    entries = (trustline(name, asset, n) if asset else account(name, n) for n in (1000, 1000 + amount))
    return updated(*entries)


def _meta(version, changes, events):
    if version == 4:
        return u32(4) + ZERO + ZERO + ONE + ZERO + array(changes) + array(events) + ZERO * 4
    before, after = [(0, 0), (1, 0), (1, 1), (2, 2)][version]
    return u32(version) + ZERO * before + ONE + array(changes) + ZERO * after


def draft(operation, result, changes, *, meta=4, memo=None, events=(), source="alice"):
    """A transaction of one operation. `result` is what follows the operation's code of success."""
    tx = sdk.Transaction(address(source), SEQUENCE, BASE_FEE, [operation], memo)
    envelope = sdk.TransactionEnvelope(tx, NETWORK)
    body = operation.to_xdr_object().body.to_xdr_bytes()
    outcome = i64(BASE_FEE) + ZERO + ONE + ZERO + body[:4] + ZERO + result + ZERO
    fee = array(gains(source, -BASE_FEE))
    xdr = envelope.to_xdr_object().to_xdr_bytes()
    return Draft(envelope.hash(), Tx(xdr, outcome, BASE_FEE, fee, _meta(meta, changes, events)), False)


def ledger_of(*drafts, protocol=25):
    (ledger,) = read(Bytes(encode([Chain(b"classic", protocol).close(T0, drafts)])))
    return ledger
