"""The contents of real ledgers, against the Go SDK's rows, stellar-sdk's decoding and their own balances."""

import csv
import gzip
import json
import pickle
from collections import Counter
from hashlib import sha256
from itertools import islice

import pytest
from stellar_sdk import FeeBumpTransactionEnvelope, TransactionEnvelope
from stellar_sdk.xdr import TransactionResultCode

from headerlast.producers import open_source
from headerlast.stream import Ledger, Open, TxBatch, TxRun, UsageError
from headerlast.stream.wire.records import Close
from tests.support.closing import closed, holding, read, unexplained
from tests.support.forging import without_classic_events
from tests.tables.plain import agrees

METHODS = ("operations", "changes", "events", "transfers")


@pytest.fixture(scope="module")
def pubnet(ledgers):
    return closed(ledgers / "pubnet")


@pytest.fixture(scope="module")
def history(ledgers):
    return [ledger for path in sorted((ledgers / "history").iterdir()) for ledger in closed(path)]


def expected(path):
    with gzip.open(path, "rt") as file:
        columns, *rows = csv.reader(file)
    return columns, Counter(map(tuple, rows))


def texts(*values):
    return tuple("" if value is None else str(value) for value in values)


def rebuilt(ledger, records, size):
    """The ledger with these transactions, in batches of `size`."""
    header = ledger.header
    opened = Open(header.sequence, header.previous_hash, header.close_time, header.version, len(records))
    runs = {at: TxRun.join([tx.encode() for tx in records[at : at + size]]) for at in range(0, len(records), size)}
    batches = [TxBatch(run, opened, first, ledger.network) for first, run in runs.items()]
    return Ledger(ledger.network, Close(header), len(records), batches), batches


def test_transfers_equal_the_go_sdks(ledgers, pubnet, history):
    columns, rows = expected(ledgers / "token-transfers.csv.gz")
    found = [transfer for ledger in pubnet + history for transfer in ledger.transfers()]
    assert Counter(texts(*(getattr(transfer, name) for name in columns)) for transfer in found) == rows


def test_transfers_are_the_same_without_classic_events_down_to_their_ids(pubnet):
    for ledger in pubnet:
        bare, _ = rebuilt(ledger, [without_classic_events(tx.record) for tx in ledger], 100)
        assert not list(bare.events(types="fee")) and len(list(bare.events())) < len(list(ledger.events()))
        assert list(bare.transfers()) == list(ledger.transfers())


def test_changes_equal_the_go_sdks(ledgers, pubnet, history):
    def short(xdr):
        return xdr and sha256(xdr).hexdigest()[:16]

    found = Counter(
        texts(one.ledger, one.position, one.reason, one.kind, one.entry, short(one.before_xdr), short(one.after_xdr))
        for ledger in pubnet + history
        for one in ledger.changes()
    )
    assert found == expected(ledgers / "entry-changes.csv.gz")[1]


def test_each_change_of_a_balance_starts_where_the_last_one_ended(pubnet, history):
    followed = 0
    for chain in [pubnet, *([ledger] for ledger in history)]:
        balances = {}
        for change in (change for ledger in chain for change in ledger.changes(entries=("account", "trustline"))):
            owner, _ = holding(change.before or change.after)
            before, after = (entry and holding(entry)[1] for entry in (change.before, change.after))
            if owner[1]:
                followed += owner in balances
                assert balances.get(owner, before) == before, change
                balances[owner] = after
    assert followed > 10_000


def check_accounts(ledger):
    assert unexplained(ledger) == {}
    for records in (ledger.transfers(), ledger.events(types=None)):
        ids = [record.id for record in records]
        assert ids == sorted(set(ids))


def test_transfers_account_for_every_balance(ledgers, pubnet, history):
    for ledger in pubnet + history + closed(ledgers / "testnet"):
        check_accounts(ledger)


@pytest.mark.slow
def test_transfers_account_for_every_balance_in_cores_tests(ledgers):
    kinds = Counter()
    for name, facts in json.loads((ledgers / "expected.json").read_text()).items():
        if name.startswith("core-tests/"):
            for ledger in read(open_source(ledgers / name), network=facts["network"]):
                check_accounts(ledger)
                agrees(ledger)
                kinds.update((change.reason, change.kind) for change in ledger.changes(evictions=True))
                for change in ledger.changes():
                    assert (change.before is None) == (change.kind in ("created", "restored"))
                    assert (change.after is None) == (change.key is not None) == (change.kind == "removed")
                    assert change.entry in (change.before or change.after)["data"]
            assert kinds.pop(("eviction", "removed"), 0) == facts["evicted_keys"]
    assert kinds["operation", "restored"] and kinds["upgrade", "updated"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "only"), [("apply-load/v27.xdr.zstd", None), ("spliced/v24.xdr.zstd", 63), ("spliced/v24.xdr.zstd", 66)]
)
def test_transfers_account_for_every_balance_under_load(ledgers, name, only):
    """The spliced ledgers form no chain, and the one before these two can't be read even without the hash checks."""
    facts = json.loads((ledgers / "expected.json").read_text())[name]
    found = read(open_source(ledgers / name), network=facts["network"], verify=not only, start=only, end=only)
    assert any(map(len, found))
    for ledger in found:
        check_accounts(ledger)


def test_a_transactions_fields_and_operations_are_stellar_sdks(pubnet, history):
    bumps = 0
    for ledger in [pubnet[0], *history]:
        for tx in islice(ledger, 120):
            xdr = tx.envelope.to_xdr()
            bumped = FeeBumpTransactionEnvelope.is_fee_bump_transaction_envelope(xdr)
            outer = (FeeBumpTransactionEnvelope if bumped else TransactionEnvelope).from_xdr(xdr, ledger.network)
            inner = (outer.transaction.inner_transaction_envelope if bumped else outer).transaction
            payer = outer.transaction.fee_source if bumped else inner.source
            result = (tx.result.result.inner_result_pair.result if bumped else tx.result).result
            memo = next(iter(vars(inner.memo).values()), None)
            assert (tx.source, tx.fee_source, tx.sequence) == (
                inner.source.account_id,
                payer.account_id,
                inner.sequence,
            )
            assert (tx.memo.encode() if isinstance(tx.memo, str) else tx.memo) == memo
            assert tx.result_code == "tx_" + TransactionResultCode(result.code).name[2:].lower()
            results = [one.to_xdr_bytes() for one in result.results or ()] or [None] * len(inner.operations)
            assert [(op.index, op.source, op.body_xdr, op.result_xdr, op.successful) for op in tx.operations()] == [
                (n, (op.source or inner.source).account_id, op.to_xdr_object().body.to_xdr_bytes(), xdr, tx.successful)
                for n, (op, xdr) in enumerate(zip(inner.operations, results))
            ]
            assert all(op.body == op.type or list(op.body) == [op.type] for op in tx.operations())
            bumps += bumped
    assert bumps > 20


@pytest.mark.parametrize("method", METHODS)
def test_a_ledger_its_batches_and_its_transactions_agree(pubnet, history, method):
    for ledger in [pubnet[0], history[0]]:
        whole = list(getattr(ledger, method)())
        cut, batches = rebuilt(ledger, [tx.record for tx in ledger], 37)
        assert list(getattr(cut, method)()) == whole
        by_position = sorted(whole, key=lambda record: record.position)
        for parts in (batches, cut, pickle.loads(pickle.dumps(list(ledger)))):
            found = [record for part in parts for record in getattr(part, method)()]
            assert sorted(found, key=lambda record: record.position) == by_position
        assert pickle.loads(pickle.dumps(whole[:50])) == whole[:50]


def test_events_have_stellar_rpcs_ids(pubnet):
    ledger, batches = rebuilt(pubnet[0], [tx.record for tx in pubnet[0]], 37)
    before, during, after = [], [], []
    for tx in ledger:
        for n, operation in enumerate(tx.meta.v4.operations):
            place = (ledger.sequence << 32) + (tx.position + 1 << 12) + n
            during += [(f"{place:019}-{i:010}", one.to_xdr_bytes()) for i, one in enumerate(operation.events)]
        for own in tx.meta.v4.events:
            listed, place = (after, 1048575 << 12) if own.stage else (before, 0)
            listed.append((f"{(ledger.sequence << 32) + place:019}-{len(listed):010}", own.event.to_xdr_bytes()))
    assert [(event.id, event.xdr) for event in ledger.events(types=None)] == before + during + after
    assert [(event.id, event.xdr) for event in ledger.events()] == during
    alone = [event for batch in batches for event in batch.events(types="fee")]
    assert len(alone) == len(before + after) and all(int(event.id[20:]) == event.position for event in alone)


def test_filters_give_what_filtering_afterwards_does(pubnet):
    ledger = pubnet[1]
    operations, changes, events, transfers = (list(getattr(ledger, method)()) for method in METHODS)
    paid = next(op.body["payment"]["destination"] for op in operations if op.type == "payment" and op.successful)
    some = {paid, operations[0].source}
    many = some | {str(n) for n in range(2000)}
    tokens = sorted({transfer.contract for transfer in transfers})[:3]
    stored = next(c.after["data"]["contract_data"]["contract"] for c in changes if c.entry == "contract_data")
    pool = next(c.after["data"]["liquidity_pool"]["liquidity_pool_id"] for c in changes if c.entry == "liquidity_pool")

    def owner(change):
        fields = (change.before or change.after)["data"][change.entry]
        return next(
            (fields[name] for name in ("account_id", "seller_id", "contract", "liquidity_pool_id") if name in fields),
            None,
        )

    for found, every, keep in [
        (ledger.operations(types="payment"), operations, lambda op: op.type == "payment"),
        (
            ledger.operations("payment", paid),
            operations,
            lambda op: op.type == "payment" and paid in (op.source, op.body["payment"]["destination"]),
        ),
        (ledger.changes(entries=["offer", "ttl"]), changes, lambda c: c.entry in ("offer", "ttl")),
        (ledger.changes(accounts=[*some, stored, pool]), changes, lambda c: owner(c) in {*some, stored, pool}),
        (ledger.events(contract=iter(tokens)), events, lambda e: e.contract in tokens),
        (ledger.events(topics="transfer"), events, lambda e: e.topics[0] == "transfer"),
        (ledger.events(topics=[None, None, paid]), events, lambda e: e.topics[2:3] == (paid,)),
        (ledger.transfers(contracts=tokens), transfers, lambda t: t.contract in tokens),
        (ledger.transfers(accounts=some), transfers, lambda t: {t.sender, t.recipient} & some),
        (ledger.transfers(accounts=many), transfers, lambda t: {t.sender, t.recipient} & some),
        (ledger.transfers(kinds=("mint", "fee")), transfers, lambda t: t.kind in ("mint", "fee")),
    ]:
        kept = list(filter(keep, every))
        assert list(found) == kept and 0 < len(kept) < len(every)
    assert not list(ledger.transfers(accounts=[])) and not list(ledger.events(contract=[]))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("operations", {"types": "pay"}, "not a type of operation\nChoose from: create_account, payment"),
        ("changes", {"entries": ["account", "trust_line"]}, "'trust_line' is not a type of entry"),
        ("changes", {"accounts": "GABC"}, "not a valid address"),
        ("events", {"types": "diagnostic"}, "not a type of event"),
        ("transfers", {"contracts": "USD"}, "not a valid contract address"),
        ("transfers", {"kinds": [1]}, "as a str"),
        ("transfers", {"accounts": "MA7QYNF7SOWQ3GLR2BGMZEHXAVIRZA4KVWLTJJFC7MGXUA74P7UJUAAAAAAAAAAAACJUQ"}, "muxed"),
    ],
)
def test_a_wrong_filter_is_refused_at_the_call(pubnet, method, options, message):
    with pytest.raises(UsageError, match=message):
        getattr(pubnet[0], method)(**options)


def test_the_compiled_builders_agree_with_plain_python(pubnet, history):
    assert sum(map(agrees, [*pubnet[:2], *history])) > 10_000


def test_rows_are_short_to_show_and_have_columns_in_a_data_frame(pubnet):
    import pandas
    import polars

    ledger = pubnet[0]
    for method in (*METHODS, "calls", "trades"):
        rows = list(getattr(ledger, method)())
        assert max(map(len, map(repr, rows))) < 800 and "\\x" not in repr(rows[0])
        assert list(pandas.DataFrame(rows[:50])["position"]) == [row.position for row in rows[:50]]
    table, frame = ledger.table("transfers", contracts="native"), pandas.DataFrame(ledger.transfers("native"))
    assert set(frame["asset"]) == {"native"} and frame["amount"].sum() == sum(table["amount"].to_pylist()) > 0
    assert polars.DataFrame(list(ledger.trades())).shape == ledger.table("trades").shape
    assert list(pandas.DataFrame(iter(ledger))["hash"]) == [tx.hash for tx in ledger]
    assert max(len(repr(one)) for one in (ledger, ledger.header, next(iter(ledger)).record)) < 250
