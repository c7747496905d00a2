"""Transfers of the operations and events that the real ledgers lack. What is expected is CAP-67's."""

import warnings
from hashlib import sha256

import pytest
import stellar_sdk as sdk
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from stellar_sdk import xdr

from headerlast.producers.emulator import values
from headerlast.producers.emulator.values import i128, mapping, string, symbol, unsigned
from headerlast.stream import Open, TxBatch, TxRun
from headerlast.stream.xdr.pack import ONE, ZERO, array, i64, u32, u64
from tests.support import classic
from tests.support.building import NETWORK, T0, Ledgers, address, contract, emit, key
from tests.support.classic import account, account_id, asset_xdr, created, draft, gains, ledger_of, removed, updated
from tests.support.closing import closed, read, unexplained
from tests.tables.plain import agrees

warnings.filterwarnings("ignore", "Use `stellar_sdk.operation.set_trust_line_flags")  # AllowTrust is still in ledgers
ALICE, BOB, CAROL, BANK = map(address, ("alice", "bob", "carol", "bank"))
XLM, USD, LONG = sdk.Asset.native(), sdk.Asset("USD", BANK), sdk.Asset("LONGCODE", CAROL)
POOL, BALANCE = key("pool"), key("balance")
POOL_ADDRESS = sdk.StrKey.encode_liquidity_pool(POOL)
UNITS = "0.0000007"


def muxed(account, number):
    return sdk.MuxedAccount(account, number).account_muxed


def balance_address(balance_id):
    return sdk.StrKey.encode_claimable_balance(b"\0" + balance_id)


def name(asset):
    return "native" if asset.is_native() else f"{asset.code}:{asset.issuer}"


def revoked_id(asset):
    sender = sdk.Keypair.from_public_key(ALICE).xdr_account_id()
    parts = sender, xdr.SequenceNumber(xdr.Int64(classic.SEQUENCE)), xdr.Uint32(0), xdr.PoolID(xdr.Hash(POOL))
    revoke = xdr.HashIDPreimageRevokeID(*parts, asset.to_xdr_object())
    preimage = xdr.HashIDPreimage(xdr.EnvelopeType.ENVELOPE_TYPE_POOL_REVOKE_OP_ID, revoke_id=revoke)
    return sha256(preimage.to_xdr_bytes()).digest()


def reserves(before, after):
    entries = [pair and classic.pool(POOL, (USD, LONG), pair) for pair in (before, after)]
    return updated(*entries) if after else removed(entries[0])


def trade(seller, sold, bought):
    return seller + asset_xdr(sold[0]) + i64(sold[1]) + asset_xdr(bought[0]) + i64(bought[1])


HELD = balance_address(BALANCE)
CLAIM = (ZERO + BALANCE).hex()
OFFER_DELETED = u32(2)
# The operation, its result, its changes, and its transfers: kind, asset, sender, recipient, amount and muxed id.
CASES = {
    "create account": (
        sdk.CreateAccount(BOB, UNITS),
        b"",
        created(account("bob", 7)) + gains("alice", -7),
        [("transfer", XLM, ALICE, BOB, 7, None)],
    ),
    "payment between muxed accounts": (
        sdk.Payment(muxed(BOB, 2**64 - 1), LONG, UNITS, muxed(BANK, 1)),
        b"",
        gains("bob", 7, LONG) + gains("bank", -7, LONG),
        [("transfer", LONG, BANK, BOB, 7, 2**64 - 1)],
    ),
    "payment by the issuer": (
        sdk.Payment(muxed(BOB, 0), USD, UNITS, BANK),
        b"",
        gains("bob", 7, USD),
        [("mint", USD, None, BOB, 7, 0)],
    ),
    "payment to the issuer": (
        sdk.Payment(muxed(BANK, 5), USD, UNITS),
        b"",
        gains("alice", -7, USD),
        [("burn", USD, ALICE, None, 7, None)],
    ),
    "the issuer pays itself": (sdk.Payment(BANK, USD, UNITS, BANK), b"", [], [("transfer", USD, BANK, BANK, 7, None)]),
    "merge": (
        sdk.AccountMerge(muxed(BOB, 3)),
        i64(900),
        gains("bob", 900) + removed(account("alice", 900)),
        [("transfer", XLM, ALICE, BOB, 900, 3)],
    ),
    "inflation": (
        sdk.Inflation(),
        array([account_id("bob") + i64(5), account_id("carol") + i64(6)]),
        gains("bob", 5) + gains("carol", 6),
        [("mint", XLM, None, BOB, 5, None), ("mint", XLM, None, CAROL, 6, None)],
    ),
    "passive offer that meets the issuer's": (
        sdk.CreatePassiveSellOffer(XLM, USD, UNITS, "1"),
        array([trade(ZERO + key("bank") + i64(1), (USD, 3), (XLM, 7))]) + OFFER_DELETED,
        gains("alice", -7) + gains("bank", 7) + gains("alice", 3, USD),
        [("transfer", XLM, ALICE, BANK, 7, None), ("mint", USD, None, ALICE, 3, None)],
    ),
    "path through an offer and a pool": (
        sdk.PathPaymentStrictReceive(muxed(BOB, 9), XLM, "1", LONG, UNITS, [USD]),
        array([trade(ONE + account_id("bob") + i64(1), (USD, 4), (XLM, 2)), trade(u32(2) + POOL, (LONG, 7), (USD, 4))])
        + account_id("bob")
        + asset_xdr(LONG)
        + i64(7),
        gains("alice", -2) + gains("bob", 2) + gains("bob", -4, USD) + gains("bob", 7, LONG),
        [
            ("transfer", XLM, ALICE, BOB, 2, None),
            ("transfer", USD, BOB, ALICE, 4, None),
            ("transfer", USD, ALICE, POOL_ADDRESS, 4, None),
            ("transfer", LONG, POOL_ADDRESS, ALICE, 7, None),
            ("transfer", LONG, ALICE, BOB, 7, 9),
        ],
    ),
    "balance made by the issuer": (
        sdk.CreateClaimableBalance(USD, UNITS, [sdk.Claimant(BOB)], BANK),
        ZERO + BALANCE,
        created(classic.balance(BALANCE, USD, 7)),
        [("mint", USD, None, HELD, 7, None)],
    ),
    "claim": (
        sdk.ClaimClaimableBalance(CLAIM, muxed(BOB, 4)),
        b"",
        removed(classic.balance(BALANCE, USD, 7)) + gains("bob", 7, USD),
        [("transfer", USD, HELD, BOB, 7, 4)],
    ),
    "claim by the issuer": (
        sdk.ClaimClaimableBalance(CLAIM, BANK),
        b"",
        removed(classic.balance(BALANCE, USD, 7)),
        [("burn", USD, HELD, None, 7, None)],
    ),
    "clawback": (
        sdk.Clawback(USD, muxed(BOB, 1), UNITS, BANK),
        b"",
        gains("bob", -7, USD),
        [("clawback", USD, BOB, None, 7, None)],
    ),
    "clawback of a balance": (
        sdk.ClawbackClaimableBalance(CLAIM, BANK),
        b"",
        removed(classic.balance(BALANCE, USD, 7)),
        [("clawback", USD, HELD, None, 7, None)],
    ),
    "deposit by one asset's issuer": (
        sdk.LiquidityPoolDeposit(POOL.hex(), "1", "1", "1", "1", BANK),
        b"",
        reserves((10, 20), (13, 26)) + gains("bank", -6, LONG),
        [("mint", USD, None, POOL_ADDRESS, 3, None), ("transfer", LONG, BANK, POOL_ADDRESS, 6, None)],
    ),
    "withdrawal by one asset's issuer": (
        sdk.LiquidityPoolWithdraw(POOL.hex(), "1", "0", "0", CAROL),
        b"",
        reserves((10, 20), (7, 14)) + gains("carol", 3, USD),
        [("transfer", USD, POOL_ADDRESS, CAROL, 3, None), ("burn", LONG, POOL_ADDRESS, None, 6, None)],
    ),
    "revoked trustline that empties a pool": (
        sdk.SetTrustLineFlags(BOB, USD, sdk.TrustLineFlags.AUTHORIZED_FLAG, source=BANK),
        b"",
        reserves((10, 20), None)
        + created(classic.balance(revoked_id(LONG), LONG, 20))
        + created(classic.balance(revoked_id(USD), USD, 10)),
        [
            ("transfer", USD, POOL_ADDRESS, balance_address(revoked_id(USD)), 10, None),
            ("transfer", LONG, POOL_ADDRESS, balance_address(revoked_id(LONG)), 20, None),
        ],
    ),
    "revoked trustline of the other issuer": (
        sdk.AllowTrust(CAROL, "USD", False, BANK),
        b"",
        reserves((10, 20), (7, 14)) + created(classic.balance(revoked_id(USD), USD, 3)),
        [
            ("transfer", USD, POOL_ADDRESS, balance_address(revoked_id(USD)), 3, None),
            ("burn", LONG, POOL_ADDRESS, None, 6, None),
        ],
    ),
    "revoked shares of two pools, whose changes are in no order": (
        sdk.AllowTrust(CAROL, "USD", False, BANK),
        b"",
        updated(*(classic.pool(b"\xff" * 32, (USD, LONG), (5, size)) for size in (9, 1))) + reserves((7, 7), (7, 4)),
        [
            ("burn", LONG, POOL_ADDRESS, None, 3, None),
            ("burn", LONG, sdk.StrKey.encode_liquidity_pool(b"\xff" * 32), None, 8, None),
        ],
    ),
    "revoked shares that round to nothing": (
        sdk.AllowTrust(BOB, "USD", False, BANK),
        b"",
        reserves((1, 1), (1, 1)),
        [],
    ),
    "an operation that moves nothing": (sdk.BumpSequence(99), b"", gains("alice", 0), []),
}


def brief(transfers):
    return [(t.kind, t.asset, t.sender, t.recipient, t.amount, t.muxed_id) for t in transfers if t.kind != "fee"]


@pytest.mark.parametrize("case", CASES)
def test_a_classic_operation_on_every_version_of_the_meta(case):
    operation, result, changes, expected = CASES[case]
    ledger = ledger_of(*(draft(operation, result, changes, meta=n, memo=sdk.IdMemo(n)) for n in range(5)))
    assert unexplained(ledger) == {} and agrees(ledger)
    for tx in ledger:
        fee, *moved = tx.transfers()
        assert (fee.kind, fee.sender, fee.recipient, fee.amount, fee.operation) == ("fee", ALICE, None, 100, None)
        assert brief(moved) == [(kind, name(asset), *rest) for kind, asset, *rest in expected]
        assert [transfer.contract for transfer in moved] == [asset.contract_id(NETWORK) for _, asset, *_ in expected]
        assert all((one.tx_hash, one.operation, one.close_time) == (tx.hash, 0, T0) for one in moved)
        assert all((one.memo_type, one.memo) == ((None, None) if one.trade else ("id", tx.position)) for one in moved)
        assert {(change.reason, change.operation) for change in tx.changes()} <= {("fee", None), ("operation", 0)}
        assert [op.result_xdr[12:] for op in tx.operations()] == [result]


@pytest.mark.parametrize(
    ("loss", "leak"), [(2, ("mint", "native", None, ALICE, 5, None)), (9, ("burn", "native", ALICE, None, 2, None))]
)
def test_lumens_that_a_bug_made_or_destroyed_before_protocol_8(loss, leak):
    paid = ("transfer", "native", ALICE, BOB, 7, None)
    buggy = draft(sdk.Payment(BOB, XLM, UNITS), b"", gains("alice", -loss) + gains("bob", 7), meta=0)
    ledger = ledger_of(buggy, protocol=7)
    assert brief(ledger.transfers()) == ([leak, paid] if leak[0] == "mint" else [paid, leak])
    assert unexplained(ledger) == {}


def test_a_reader_that_starts_at_an_upgrade_and_so_knows_no_protocol_gets_the_same_transfers(ledgers):
    """Such a ledger opens with the version 0. Under protocol 21, refunds lie in the transactions' metas."""
    (real,) = closed(ledgers / "history" / "FCD285FF--53312000.xdr.zstd")
    assert any(transfer.amount < 0 for transfer in real.transfers(kinds="fee"))
    drafts = [draft(*case[:3]) for case in CASES.values()] + [draft(sdk.Payment(muxed(ALICE, 1), XLM, UNITS), b"", [])]
    for ledger in (real, ledger_of(*drafts)):
        run, opened = (
            TxRun.join([tx.record.encode() for tx in ledger]),
            Open(ledger.sequence, bytes(32), ledger.close_time, 0, len(ledger)),
        )
        assert list(TxBatch(run, opened, 0, ledger.network).transfers()) == list(ledger.transfers())


@pytest.mark.parametrize(
    ("destination", "memo", "tag", "muxed_id"),
    [
        (BOB, sdk.IdMemo(5), unsigned(5), None),
        (muxed(BOB, 5), sdk.IdMemo(5), unsigned(5), 5),
        (muxed(BOB, 6), sdk.IdMemo(5), unsigned(6), 6),
        (muxed(BOB, 0), sdk.TextMemo(b"\xff\n"), unsigned(0), 0),
        (BOB, sdk.TextMemo("5"), string("5"), None),
        (BOB, sdk.ReturnHashMemo(POOL), values.blob(POOL), None),
    ],
)
def test_a_memo_in_a_classic_event_is_not_a_muxed_id(destination, memo, tag, muxed_id):
    topics = symbol("transfer"), party("alice"), party("bob"), string("native")
    event = values.event(token(XLM), topics, mapping(amount=i128(7), to_muxed_id=tag))
    ledger = ledger_of(draft(sdk.Payment(destination, XLM, UNITS), b"", [], memo=memo, events=[event]))
    (transfer,) = ledger.transfers(kinds="transfer")
    (written,) = vars(memo).values()
    shown = "5" if written == b"5" else written
    assert (transfer.recipient, transfer.muxed_id, transfer.memo) == (BOB, muxed_id, shown)


def party(who):
    return values.account(key(who))


def token(asset):
    return sdk.StrKey.decode_contract(asset.contract_id(NETWORK))


def batch_of(*events):
    chain = Ledgers()
    operation = replace(emit([], values.VOID), events=events)
    run = TxRun.join([chain.draft(operation).record.encode()])
    return TxBatch(run, Open(2, bytes(32), T0, 25, 1), 0, NETWORK)


MUXED_CONTRACT = u32(18) + u32(5) + u64(8) + key("meter")
MUXED_BOB = u32(18) + u32(2) + u64(8) + key("bob")


@pytest.mark.parametrize(
    ("kind", "parties", "data", "expected"),
    [
        ("mint", ["bob"], i128(7), ("mint", None, BOB, 7, None)),
        ("mint", ["carol", "bob"], i128(7), ("mint", None, BOB, 7, None)),
        ("clawback", ["bob"], i128(7), ("clawback", BOB, None, 7, None)),
        ("clawback", ["carol", "bob"], i128(7), ("clawback", BOB, None, 7, None)),
        ("burn", ["bob"], i128(2**127 - 1), ("burn", BOB, None, 2**127 - 1, None)),
        ("transfer", ["bank", "bob"], i128(7), ("mint", None, BOB, 7, None)),
        ("transfer", ["bob", "bank"], i128(7), ("burn", BOB, None, 7, None)),
        (
            "transfer",
            ["alice", "bob"],
            mapping(amount=i128(7), to_muxed_id=unsigned(8)),
            ("transfer", ALICE, BOB, 7, 8),
        ),
    ],
)
def test_an_assets_contract_in_its_old_and_new_forms(kind, parties, data, expected):
    event = values.event(token(USD), [symbol(kind), *map(party, parties), string(name(USD))], data)
    assert brief(batch_of(event).transfers()) == [(expected[0], name(USD), *expected[1:])]


def test_a_token_that_only_claims_to_be_an_asset_gets_none():
    claims = ["native", name(USD), f"USD:{BANK[:-1]}A", f"{'X' * 13}:{BANK}", "USD:", "", "\u00e9" * 60]
    events = [emit([symbol("transfer"), party("bank"), MUXED_BOB, string(claim)], i128(-7), "fake") for claim in claims]
    (ledger,) = read(Ledgers().close(T0, *events).source())
    assert brief(ledger.transfers(contracts=contract("fake"))) == [("transfer", None, BANK, BOB, -7, 8)] * len(claims)
    elsewhere = sdk.StrKey.decode_contract(USD.contract_id("another network"))
    event = values.event(elsewhere, [symbol("burn"), party("bob"), string(name(USD))], i128(1))
    assert brief(batch_of(event).transfers()) == [("burn", None, BOB, None, 1, None)]


def test_events_that_only_look_like_transfers_are_passed_over():
    topics = [symbol("transfer"), party("alice"), party("bob")]
    batch = batch_of(
        values.event(None, topics, i128(1), ZERO),
        values.event(token(XLM), topics, i128(1), ZERO),
        values.event(token(XLM), topics[:2], party("bob")),
        values.event(token(XLM), topics[:2], i128(1)),
        values.event(token(XLM), [], symbol("transfer")),
        values.event(token(XLM), [string("transfer"), *topics[1:]], i128(1)),
        values.event(token(XLM), [symbol("fee"), party("alice")], i128(1)),
        values.event(token(XLM), topics, unsigned(1)),
        values.event(token(XLM), topics, mapping(value=i128(1))),
        values.event(token(XLM), topics, i128(9)),
    )
    (transfer,) = batch.transfers(kinds="transfer")
    assert (transfer.amount, transfer.id) == (9, list(batch.events())[-1].id)
    assert [(event.type, event.contract) for event in batch.events(types="system")] == [
        ("system", None),
        ("system", XLM.contract_id(NETWORK)),
    ]


ODD = [
    *map(symbol, ["transfer", "mint", "burn", "clawback", "amount"]),
    *(party("bank"), MUXED_BOB, MUXED_CONTRACT, u32(18) + u32(3) + ZERO + BALANCE, u32(18) + u32(4) + POOL),
    *(string(name(USD)), u32(14) + u32(1) + b"\xff\0\0\0", values.VOID, i128(-(2**127)), unsigned(1)),
    *(
        u32(17) + ZERO,
        u32(16) + ZERO,
        mapping(),
        mapping(amount=mapping()),
        mapping(amount=i128(1), to_muxed_id=i128(1)),
    ),
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(ODD[:4]), st.lists(st.sampled_from(ODD), min_size=1, max_size=5)), max_size=30)
)
def test_an_odd_event_never_raises(shapes):
    batch = batch_of(*(values.event(token(USD), [kind, *rest[:-1]], rest[-1]) for kind, rest in shapes))
    assert agrees(batch, NETWORK)
    assert len(list(batch.events())) == len(shapes)
    for transfer in batch.transfers():
        assert isinstance(transfer.amount, int) and (transfer.sender or transfer.recipient)
        assert all(end[0] in "GCBL" for end in (transfer.sender, transfer.recipient) if end)
