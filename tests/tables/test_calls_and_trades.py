"""Calls, trades, fees and contract data, against a plain reading by stellar-sdk."""

import pytest
import stellar_sdk as sdk
from stellar_sdk import xdr

from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import Chain
from headerlast.producers.emulator.transactions import Draft
from headerlast.stream import Tx, UsageError, decode_xdr, scval_to_python
from headerlast.stream.xdr.pack import ONE, ZERO, array, i32, i64, u32
from headerlast.stream.xdr.scval import to_python
from tests.support import classic
from tests.support.building import NETWORK, T0, Bytes, address, contract, encode
from tests.support.closing import closed, read


@pytest.fixture(scope="module")
def real(ledgers):
    return closed(ledgers / "pubnet") + [one for path in (ledgers / "history").iterdir() for one in closed(path)]


def inner(tx):
    """stellar-sdk's transaction, and its operations' results."""
    envelope, result = tx.envelope, tx.result.result
    signed = envelope.fee_bump.tx.inner_tx.v1 if envelope.fee_bump else envelope.v1 or envelope.v0
    return signed.tx, (result.inner_result_pair.result.result if envelope.fee_bump else result).results


def text(sc_address):
    return sdk.Address.from_xdr_sc_address(sc_address).address


def python(value):
    return to_python(value.to_xdr_bytes())


def test_real_calls_are_stellar_sdks(real):
    errors = []
    for ledger in real:
        expected, invoking = [], {op.position for op in ledger.operations("invoke_host_function")}
        for tx in (tx for tx in ledger if tx.position in invoking):
            (operation,), meta = inner(tx)[0].operations, (tx.meta.v4 or tx.meta.v3).soroban_meta
            invoked = operation.body.invoke_host_function_op
            if not (call := invoked.host_function.invoke_contract):
                continue
            source = next(tx.operations()).source
            signers = (entry.credentials.address or entry.credentials.address_v2 for entry in invoked.auth)
            fees = meta and meta.ext.v1
            expected.append(
                {
                    "tx_hash": tx.hash,
                    "successful": tx.successful,
                    "source": source,
                    "contract": text(call.contract_address),
                    "function": call.function_name.sc_symbol.decode(),
                    "args": tuple(map(python, call.args)),
                    "result": python(meta.return_value) if tx.successful else None,
                    "signers": tuple(dict.fromkeys(text(one.address) if one else source for one in signers)),
                }
            )
            if fees:
                charged = fees.total_non_refundable_resource_fee_charged, fees.total_refundable_resource_fee_charged
                expected[-1]["resource_fee"] = sum(fee.int64 for fee in charged)
        calls = list(ledger.calls())
        assert [
            {name: getattr(one, name) for name in row} for one, row in zip(calls, expected, strict=True)
        ] == expected
        assert all((call.error is None) == call.successful for call in calls)
        errors += (call.error for call in calls if ledger.sequence >= 63092982)
    assert (len(errors), errors.count(None)) == (289, 129)
    assert "nonce already exists for address" in errors


def test_a_failed_call_concerns_the_contract_that_it_called(real):
    ledger = real[0]
    failed = next(call for call in ledger.calls() if not call.successful)
    assert failed in ledger.calls(failed.contract, failed.function, failed.source)
    assert failed not in ledger.calls(functions="another")
    assert failed.position in [operation.position for operation in ledger.operations(contracts=failed.contract)]
    assert failed.position in ledger.table("transactions", contracts=failed.contract)["position"].to_pylist()


def test_real_trades_are_stellar_sdks(real):
    def name(asset):
        asset = sdk.Asset.from_xdr_object(asset)
        return "native" if asset.is_native() else f"{asset.code}:{asset.issuer}"

    counts = []
    for ledger in real:
        expected = []
        for tx in (tx for tx in ledger if tx.successful):
            for operation in tx.operations():
                if "offer" not in operation.type and "path" not in operation.type:
                    continue
                outcome = xdr.OperationResult.from_xdr_bytes(operation.result_xdr).tr
                success = next(one for one in vars(outcome).values() if hasattr(one, "success")).success
                for claim in success.offers if "path" in operation.type else success.offers_claimed:
                    atom = claim.order_book or claim.liquidity_pool or claim.v0
                    if claim.liquidity_pool:
                        maker = sdk.StrKey.encode_liquidity_pool(atom.liquidity_pool_id.pool_id.hash), None
                    else:
                        owner = atom.seller_ed25519 if claim.v0 else atom.seller_id.account_id.ed25519
                        maker = sdk.StrKey.encode_ed25519_public_key(owner.uint256), atom.offer_id.int64
                    sides = (
                        name(atom.asset_sold),
                        atom.amount_sold.int64,
                        name(atom.asset_bought),
                        atom.amount_bought.int64,
                    )
                    if sides[1] or sides[3]:
                        expected.append((tx.position, operation.index, tx.hash, operation.source, *maker, *sides))
        trades = list(ledger.trades())
        assert [tuple(getattr(one, field) for field in one.__struct_fields__[3:]) for one in trades] == expected
        assert [one.id for one in trades] == sorted({one.id for one in trades})
        counts.append(len(trades))
        for trade in trades[:1]:
            assert list(ledger.trades(trade.maker, trade.sold_asset)) == [
                one
                for one in trades
                if trade.maker in (one.maker, one.taker) and trade.sold_asset in (one.sold_asset, one.bought_asset)
            ]
    assert sum(counts[:12]) == 817


def test_contract_data_comes_as_python_objects(real):
    changes = [change for ledger in real[:3] for change in ledger.changes()]
    for change in changes:
        before, after = (entry and entry["data"].get("contract_data") for entry in (change.before, change.after))
        if data := before or after:
            values = (fields and scval_to_python(fields["val"]) for fields in (before, after))
            assert (change.contract, change.data_key) == (data["contract"], scval_to_python(data["key"]))
            assert (change.data_before, change.data_after) == tuple(values)
        else:
            assert change.contract is change.data_key is change.data_before is change.data_after is None
    assert sum(change.contract is not None for change in changes) > 50


def test_any_plain_contract_value_becomes_the_object_that_an_event_has():
    deep = (u32(16) + ONE + ONE) * 1400 + values.VOID
    odd = u32(2) + ZERO + ONE, u32(14) + ONE + b"\xff\0\0\0", u32(16) + ZERO, values.i128(-(2**127)), u32(20)
    for value in (*odd, values.mapping(a=values.blob(b"\0"), b=values.vector(*odd))):
        assert scval_to_python(decode_xdr("SCVal", value)) == to_python(value)
    assert isinstance(scval_to_python(decode_xdr("SCVal", deep)), tuple)
    for wrong in (5, {"u32": "five"}, {"map": [1]}, "voids"):
        with pytest.raises(UsageError, match="is not a plain SCVal"):
            scval_to_python(wrong)


def bumped_call(charged, code, diagnostics=(), protocol=21):
    """A failed call in a fee bump, whose payer gave 500 stroops and got 300 back."""
    call = xdr.InvokeContractArgs(sdk.Address(contract()).to_xdr_sc_address(), xdr.SCSymbol(b"f"), [])
    operation = sdk.InvokeHostFunction(xdr.HostFunction(xdr.HostFunctionType(0), invoke_contract=call))
    tx = sdk.TransactionEnvelope(sdk.Transaction(address("alice"), 1, 100, [operation]), NETWORK)
    bump = sdk.FeeBumpTransactionEnvelope(sdk.FeeBumpTransaction(address("bob"), 500, tx), NETWORK)
    result = i64(charged) + i32(-13) + tx.hash() + i64(0) + i32(-1) + ONE + code + ZERO + ZERO
    soroban = ONE + ZERO + ZERO + values.VOID + array([ZERO + event for event in diagnostics])
    meta = u32(3) + ZERO * 3 + array(classic.gains("bob", 300)) + soroban
    record = Tx(bump.to_xdr_object().to_xdr_bytes(), result, 100, array(classic.gains("bob", -500)), meta)
    ledger = Chain(b"bump", protocol).close(T0, [Draft(bump.hash(), record, True)])
    ((found,),) = read(Bytes(encode([ledger])))
    return found


TRAPPED = ZERO + u32(24) + i32(-2)


@pytest.mark.parametrize(("protocol", "stated"), [(20, 500), (21, 200)])
def test_a_fee_bump_is_charged_less_its_refund_whatever_its_result_says(protocol, stated):
    tx = bumped_call(stated, TRAPPED, protocol=protocol)
    assert tx.fee_charged == sum(fee.amount for fee in tx.transfers()) == 200


def test_a_calls_error_is_the_first_in_the_diagnostics_or_else_its_code():
    def error(kind, data):
        return values.event(None, [values.symbol("error"), u32(2) + u32(kind) + u32(7)], data, u32(2))

    entered = values.event(None, [values.symbol("fn_call")], values.VOID, u32(2))
    low = error(0, values.vector(values.string("too low"), values.unsigned(1)))
    for code, diagnostics, expected in [
        (TRAPPED, [], "trapped"),
        (i32(-1), [entered], "op_bad_auth"),
        (TRAPPED, [entered, error(9, values.VOID), error(9, values.string("no\x1b")), low], r"no\x1b"),
        (TRAPPED, [low], "too low (contract error 7)"),
    ]:
        (call,) = bumped_call(200, code, diagnostics).calls()
        assert (call.error, call.result, call.successful) == (expected, None, False)
