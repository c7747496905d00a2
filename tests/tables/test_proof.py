"""What is proven, and what a source that changes a real ledger can and can't get past the checks."""

import contextlib
import json
from collections import Counter
from random import Random

import pytest
import stellar_sdk as sdk
from msgspec.structs import replace

from headerlast.consumers import Meter, Store
from headerlast.consumers import read as read_ledgers
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.producers.emulator.values import i128, mapping, string, symbol, unsigned
from headerlast.stream import DataError, UsageError
from headerlast.stream.xdr.pack import ONE, array, i64
from tests.support import classic
from tests.support.building import T0, Bytes, Ledgers, contract, emit, encode, key, run_consume, run_ingest
from tests.support.classic import account_id, draft, ledger_of
from tests.support.closing import closed, read
from tests.support.forging import PUBNET, Forger, real_ledgers
from tests.tables.plain import FROM_CHANGES
from tests.tables.test_transfers import (
    ALICE,
    BANK,
    BOB,
    CASES,
    OFFER_DELETED,
    UNITS,
    USD,
    XLM,
    muxed,
    name,
    party,
    token,
    trade,
)


def event_for(kind, asset, sender, recipient, amount, tag=None):
    ends = (sdk.Address(end).to_xdr_sc_val().to_xdr_bytes() for end in (sender, recipient) if end)
    data = mapping(amount=i128(amount), to_muxed_id=tag) if tag else i128(amount)
    return values.event(token(asset), [symbol(kind), *ends, string(name(asset))], data)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("memo", "tag"), [(None, None), (sdk.TextMemo("abcde"), string("abcde"))])
def test_an_operation_must_have_the_events_that_it_fixes(case, memo, tag):
    operation, result, changes, legs = CASES[case]
    ((kind, trades),) = {
        (op.type, sum(one.trade for one in tx.transfers()))
        for tx in ledger_of(draft(operation, result, changes))
        for op in tx.operations()
    }
    events = [
        event_for(*leg, None if n < trades or (leg[3] or "L")[0] != "G" else tag if id is None else unsigned(id))
        for n, (*leg, id) in enumerate(legs)
    ]
    fixed = kind not in FROM_CHANGES

    def closing(events):
        return ledger_of(draft(operation, result, changes, memo=memo, events=events))

    ledger = closing(events)
    moved = list(ledger.transfers(kinds=["transfer", "mint", "burn", "clawback"]))
    assert [(one.id, one.proven) for one in ledger.events()] == [(one.id, one.proven) for one in moved]
    assert all(one.proven == fixed for one in moved)
    assert (ledger.proven_transfers, ledger.unproven_transfers) == ((len(legs), 0) if fixed else (0, len(legs)))
    gift = event_for("transfer", USD, ALICE, BOB, 10**13)
    forgeries = [[*events, gift], [gift, *events[1:]], *([events[1:], events[::-1]] if len(events) > 1 else [])]
    for forged in forgeries:
        if fixed:
            with pytest.raises(DataError, match=r"classic events check: the events of transaction 0 \([0-9a-f]{64}\)"):
                closing(forged)
        else:
            assert list(closing(forged).transfers()) == list(ledger.transfers())
            assert not any(event.proven for event in closing(forged).events())


def test_nearly_all_real_transfers_are_proven(ledgers):
    pubnet = closed(ledgers / "pubnet")
    found = Counter(one.proven for ledger in pubnet for one in ledger.transfers() if one.kind != "fee")
    assert found[True] / found.total() >= 0.99
    summary = run_consume(open_source(ledgers / "pubnet"))
    assert (summary.proven_transfers, summary.unproven_transfers) == (found[True], found[False])
    for ledger in pubnet:
        events = {event.id: event.proven for event in ledger.events()}
        assert all(events[one.id] == one.proven for one in ledger.transfers() if one.kind != "fee")
        calls = {
            op.position
            for op in ledger.operations(["invoke_host_function", "extend_footprint_ttl", "restore_footprint"])
        }
        for fee in (*ledger.transfers(kinds="fee"), *ledger.events(types="fee")):
            assert fee.proven == (fee.position not in calls)


@pytest.mark.slow
def test_no_honest_ledger_is_refused(ledgers):
    facts = json.loads((ledgers / "expected.json").read_text())
    honest = [path for path in facts if not path.startswith("spliced/")]
    for path in honest:
        assert run_consume(open_source(ledgers / path), network=facts[path]["network"]).ledgers
    assert len(honest) > 100


def test_a_forged_classic_fee_changes_no_transfer():
    honest = draft(sdk.BumpSequence(9), b"", [])
    forged = replace(honest, record=replace(honest.record, fee_changes=array(classic.gains("bob", -5))))
    assert list(ledger_of(forged).transfers()) == list(ledger_of(honest).transfers())


def test_deposits_are_what_others_provably_paid():
    memo, gains = sdk.IdMemo(4711), classic.gains("bob", 7)
    filled = array([trade(ONE + account_id("bob") + i64(12), (USD, 500), (XLM, 500))])
    to_itself = sdk.PathPaymentStrictSend(ALICE, XLM, "1", USD, "1", [])
    claim = CASES["claim"]
    ledger = ledger_of(
        draft(sdk.Payment(muxed(BOB, 3), XLM, UNITS), b"", gains, memo=memo),
        draft(sdk.Payment(BOB, USD, UNITS, BANK), b"", gains, memo=memo),
        draft(sdk.ManageSellOffer(XLM, USD, "1", "1"), filled + OFFER_DELETED, gains, memo=memo),
        draft(to_itself, filled + account_id("alice") + classic.asset_xdr(USD) + i64(500), gains, memo=memo),
        draft(sdk.Payment(BOB, XLM, UNITS, BOB), b"", [], memo=memo),
        draft(sdk.Payment(ALICE, XLM, UNITS, BOB), b"", [], memo=memo),
        draft(sdk.CreateAccount(BOB, "0"), b"", [], memo=memo),
        draft(*claim[:3], memo=memo),
    )
    assert [(one.position, one.kind, one.amount, one.muxed_id, one.memo) for one in ledger.deposits(BOB)] == [
        (0, "transfer", 7, 3, 4711),
        (1, "mint", 7, None, 4711),
    ]
    assert [one.position for one in ledger.deposits({BOB}, contracts=name(USD))] == [1]
    assert [(one.position, one.recipient) for one in ledger.deposits({ALICE, BOB})] == [(0, BOB), (1, BOB), (5, ALICE)]
    assert {(one.memo, one.memo_type) for one in ledger.transfers() if one.trade} == {(None, None)}


def paying_chain():
    """Each ledger has a classic payment and a token's transfer from the same account, which is returned too."""
    chain = Ledgers()
    sender = chain.account.key
    topics = [symbol("transfer"), values.account(sender), values.account(key("b"))]
    for n in range(4):
        payment = chain.builder.payment(chain.chain.sequence, chain.account, chain.account, 5)
        chain.close(T0 + n, payment, emit(topics, i128(1)))
    return chain.ledgers, sdk.StrKey.encode_ed25519_public_key(sender)


def test_a_store_calls_nothing_proven_that_came_in_unverified(db):
    ledgers, sender = paying_chain()
    for count, verify in (1, True), (3, False), (4, True):
        run_ingest(Bytes(encode(ledgers[:count])), db, verify=verify)
    sequences = [ledger[0].sequence for ledger in ledgers]
    with Store(db) as store:
        events = list(store.events())
        for rows in (
            [one for one in events if one.type != "fee"],
            store.transfers(sender, kinds="transfer"),
            [one for event in events for one in store.transaction(event.tx_hash).transfers(kinds="transfer")],
            [one for tx in store.transactions(sender) for one in tx.transfers(kinds="transfer")],
        ):
            assert {(one.ledger, one.proven) for one in rows} == set(zip(sequences, [True, False, False, True]))
        with pytest.raises(UsageError, match="not verified"):
            next(store.transactions(sender, end=sequences[1])).deposits(sender)


def test_what_one_store_has_proven_is_not_proven_in_another(monkeypatch):
    monkeypatch.setattr("headerlast.consumers.archive.events._LARGE_BYTES", 0)  # whose rows are kept between queries
    for verify in True, False:
        run_ingest(Bytes(encode(paying_chain()[0][:1])), f"{verify}.db", verify=verify)
        with Store(f"{verify}.db") as store:
            assert {event.proven for event in store.events(types="contract")} == {verify}


def test_check_finds_an_invented_payment_in_the_archive():
    events = [event_for("transfer", XLM, ALICE, BOB, 10**13)]
    forged = draft(sdk.Payment(BOB, XLM, UNITS), b"", classic.gains("bob", 7), events=events)
    run_ingest(Bytes(encode([classic.Chain(b"classic").close(T0, [forged])])), "store.db", verify=False)
    with Store("store.db") as store:
        (problem,) = store.check()
    assert "fails the classic events check: the events of transaction 0" in problem


@pytest.mark.parametrize("verify", [True, False])
def test_a_reading_from_an_event_is_covered_where_the_event_is_proven(verify):
    meter = Meter("paid", topics=["transfer"], device="topics[1]", value="data")
    summary = run_ingest(Bytes(encode(paying_chain()[0])), "store.db", meters=[meter], verify=verify)
    assert (summary.readings, summary.uncovered_readings) == (8, 0 if verify else 8)


def test_a_token_is_a_deposit_only_where_it_is_named_and_nothing_is_without_the_checks():
    topics = [symbol("transfer"), party("alice"), party("bob"), string(name(USD))]
    data = encode(Ledgers().close(T0, emit(topics, i128(5), "fake"), emit(topics, i128(-5), "fake")).ledgers)
    (ledger,) = read(Bytes(data))
    assert not list(ledger.deposits(BOB))
    assert [(one.amount, one.asset) for one in ledger.deposits(BOB, contract("fake"))] == [(5, None)]
    (unchecked,) = read(Bytes(data), verify=False)
    assert not any(one.proven for one in (*unchecked.transfers(), *unchecked.events()))
    with pytest.raises(UsageError, match="not verified"):
        unchecked.deposits(BOB)


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_no_forged_deposit_is_delivered_under_the_validators(pubnet_lcms, seeds):
    chain = real_ledgers(list(pubnet_lcms.values())[:4])
    honest = read(Bytes(encode(chain, PUBNET)))
    watched = {BOB} | {one.recipient for ledger in honest for one in ledger.transfers() if one.recipient}
    true = {ledger.sequence: list(ledger.deposits(watched)) for ledger in honest}
    usdc = sdk.Asset("USDC", "GA5ZSEJYB37JRC5AVCIA5MOP4RHTM335X2KGX3IHOJAPP5RE34K4KZVN")
    topics = [symbol("transfer"), party("alice"), party("bob"), string(name(usdc))]
    gift = values.event(sdk.StrKey.decode_contract(usdc.contract_id(PUBNET)), topics, i128(10**13))

    def fools(forged, **options):
        """For each ledger that is delivered, whether its deposits differ from the true ones."""
        found = []
        with contextlib.suppress(DataError):
            found += (
                list(ledger.deposits(watched)) != true[ledger.sequence]
                for ledger in read_ledgers(Bytes(encode(forged, PUBNET)), **options)
            )
        return found

    assert fools(chain, trust="validators") == [False] * 3
    without_trust = delivered = 0
    for seed in seeds:
        forged = Forger(Random(seed), gift).forge(chain)
        found = fools(forged, trust="validators")
        assert not any(found), f"seed {seed}"
        delivered += len(found)
        without_trust += any(fools(forged))
    # The forger is good enough to fool the checks alone, and the true ledgers before a forgery still count.
    assert without_trust and delivered
