"""An address's history must equal a plain pass over the same ledgers."""

import functools
import json
import random
import urllib.error
import urllib.request
from itertools import islice

import pytest
import stellar_sdk as sdk

from headerlast.consumers import Store, read
from headerlast.consumers.archive import entries, paging, pieces, queries
from headerlast.consumers.archive.history import id_of
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import Chain
from headerlast.producers.emulator.transactions import invoke
from headerlast.stream import RefusedError, UsageError
from headerlast.stream.times import format_time
from headerlast.stream.xdr.pack import u32, u64
from tests.release.recorded import released_store
from tests.support.archives import history_sizes, merge, shrink
from tests.support.building import T0, Bytes, Ledgers, address, encode, key, run_ingest
from tests.support.classic import draft, gains
from tests.support.processes import cli, json_lines
from tests.support.serving import served

NAMES = ["sender", "sender", "ann", "ann", "bob", "cat", "dan"]
ANN = address("ann")


@functools.cache
def with_tokens(count):
    """Calls that move tokens, and have fee events. Some fail, and some pay a muxed id."""
    rng, chain = random.Random(1), Ledgers()

    def event():
        ends = [values.account(key(name)) for name in rng.choices(NAMES, k=2)]
        if rng.random() < 0.3:
            ends[1] = u32(18) + u32(2) + u64(rng.randrange(2)) + ends[1][-32:]
        return values.event(key(f"token {rng.randrange(2)}"), [values.symbol("transfer"), *ends], values.i128(5))

    def call():
        events = [event() for _ in range(rng.choice([0, 1, 1, 4]))]
        return invoke(key("router"), values.symbol("pay"), [], events=events, successful=rng.random() > 0.2)

    for number in range(count):
        chain.close(T0 + 5 * number, *(call() for _ in range(rng.choice([0, 0, 1, 3, 9]))))
    return chain.ledgers


@functools.cache
def without_events(count):
    """Classic payments from a core that emits no events."""
    rng, chain = random.Random(1), Chain(b"classic", 25)

    def payment():
        source, to = rng.choices(NAMES, k=2)
        paid = sdk.Payment(sdk.MuxedAccount(address(to), rng.choice([None, 0, 1])), sdk.Asset.native(), "1")
        return draft(paid, b"", gains(to, 1), memo=sdk.IdMemo(rng.getrandbits(60)), source=source)

    return [chain.close(T0 + 5 * n, [payment() for _ in range(rng.choice([0, 0, 1, 7]))]) for n in range(count)]


def muxed(transfer):
    if transfer.muxed_id is None or not transfer.recipient.startswith("G"):
        return None
    return sdk.MuxedAccount(transfer.recipient, transfer.muxed_id).account_muxed


def parties(transfer):
    return {transfer.sender, transfer.recipient, muxed(transfer)} - {None}


def concerned(tx):
    found = {tx.source, tx.fee_source}.union(*map(parties, tx.transfers()))
    for operation in tx.operations():
        body = next(iter(operation.body.values())) if isinstance(operation.body, dict) else {}
        body = {"destination": body} if operation.type == "account_merge" else body
        aimed = [body[name] for name in ("destination", "trustor", "sponsored_id", "from") if name in body]
        aimed += [one["claimant_type_v0"]["destination"] for one in body.get("claimants", [])]
        found |= {operation.source, *(sdk.MuxedAccount.from_account(one).account_id for one in aimed)}
    return found.union(*({call.contract, *call.signers} for call in tx.calls()))


def scan(source):
    """Each row of both lists, with its addresses."""
    ledgers = list(read(source))
    return {
        "transfers": [(one, parties(one)) for ledger in ledgers for one in ledger.transfers()],
        "transactions": [(tx, concerned(tx)) for ledger in ledgers for tx in ledger],
    }


def agree(db, scanned, rng, rounds, held=range(1 << 32)):
    found = 0
    with Store(db) as store:
        for of, rows in [*scanned.items()] * rounds:
            rows = [(row, own) for row, own in rows if row.ledger in held]
            like, own = rng.choice(rows)
            account, newest_first, wanted = rng.choice(sorted(own)), rng.random() < 0.5, {}
            expected = [row for row, own in rows if account in own][:: -1 if newest_first else 1]
            if of == "transfers" and rng.random() < 0.4:
                wanted = {"contracts": like.contract, "kinds": like.kind}
                expected = [row for row in expected if (row.contract, row.kind) == (like.contract, like.kind)]
            if rng.random() < 0.4:
                wanted["after"] = expected[at := rng.randrange(len(expected))]
                expected = expected[at + 1 :]
            if rng.random() < 0.4:
                wanted["start"], wanted["end"] = sorted(row.ledger for row, _ in rng.choices(rows, k=2))
                expected = [row for row in expected if wanted["start"] <= row.ledger <= wanted["end"]]
            assert list(getattr(store, of)(account, newest_first=newest_first, **wanted)) == expected, (account, wanted)
            found += bool(expected)
    assert found > rounds


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(queries, "_PAGE_ROWS", 23)
    monkeypatch.setattr(paging, "_STEP_PLACES", 32)
    monkeypatch.setattr(paging, "_STEP_LEDGERS", 20)


@pytest.mark.parametrize("make", [with_tokens, without_events])
def test_random_queries_agree_with_a_scan_across_merges_and_expiry(db, make, monkeypatch):
    shrink(monkeypatch)
    rng, chain = random.Random(1), make(100)
    scanned = scan(Bytes(encode(chain)))
    for done, count in [(0, 9), (9, 45), (45, 100)]:
        run_ingest(Bytes(encode(chain[done:count])), db, ledger_retention="250s")
        merge(db, rng.choice([0, 2, 5, 1000]))
        monkeypatch.setattr(paging, "PAGE_SECONDS", -1 if count == 45 else 1)
        agree(db, scanned, rng, 6, range(count - 49, count + 2))
    with Store(db) as store:
        assert store.check() == []


def test_real_ledgers_agree_with_a_scan(ledgers, pubnet_store):
    scanned = scan(open_source(ledgers / "pubnet"))
    agree(pubnet_store, scanned, random.Random(1), 40)
    with Store(pubnet_store) as store:
        for first in "GCLB":  # each kind of address, and some that traded
            paid = [(one, own) for one, owns in scanned["transfers"] for own in owns if own[0] == first]
            for transfer, account in [*paid[:2], *[pair for pair in paid if pair[0].trade][:4]]:
                assert transfer in store.transfers(account)
                assert transfer.tx_hash in [tx.hash for tx in store.transactions(account)]
            assert paid


def test_a_real_ledger_without_classic_events_agrees_with_a_scan(ledgers):
    oldest = min((ledgers / "history").glob("*26154623*"))
    run_ingest(open_source(oldest), "store.db")
    agree("store.db", scan(open_source(oldest)), random.Random(1), 10)


@pytest.mark.parametrize("name", ["075aa00/store", "977d1fc/upgraded"])
def test_released_stores_are_answered_rightly(db, name):
    with Store(released_store(name, db)) as store:
        scanned = scan(store.source())
    agree(db, scanned, random.Random(1), 6)


@pytest.mark.parametrize("of", ["transfers", "transactions"])
def test_a_cursor_neither_repeats_nor_skips_while_ledgers_arrive(of):
    chain = with_tokens(100)[:40]
    expected = [row for row, own in scan(Bytes(encode(chain)))[of] if ANN in own]
    run_ingest(Bytes(encode(chain[:20])), "store.db")
    with Store("store.db") as store:
        older, newer = store.history(ANN, of, limit=3), store.history(ANN, of, limit=999, newest_first=False)
        begun = getattr(store, of)(ANN)
        first = list(islice(begun, 2))
        assert older.more and not newer.more and (newer.first_ledger, newer.last_ledger) == (2, 21)
        run_ingest(Bytes(encode(chain)), "store.db")
        rest = list(getattr(store, of)(ANN, after=older.cursor))
        assert older.rows + rest == first + list(begun) == newer.rows[::-1]
        assert newer.rows + list(getattr(store, of)(ANN, after=newer.cursor, newest_first=False)) == expected


def test_keys_that_collide_bring_no_rows_of_others(monkeypatch):
    run_ingest(Bytes(encode(with_tokens(100)[:20])), "store.db")
    key_of = entries.address_key
    monkeypatch.setattr(entries, "address_key", lambda role, _: key_of(role, key("ann")))
    with Store("store.db") as store:
        for stranger in (address("eve"), sdk.MuxedAccount(ANN, 9).account_muxed):
            assert list(store.transfers(stranger)) == list(store.transactions(stranger)) == []


def test_the_check_notices_addresses_that_are_not_indexed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pieces.entries, "of_addresses", lambda *_: b"")
        run_ingest(Bytes(encode(without_events(100)[:9])), "store.db")
    with Store("store.db") as store:
        assert "the index does not agree" in store.check()[0]


def test_what_can_not_be_answered_in_full_is_refused():
    run_ingest(Bytes(encode(with_tokens(100)[:20])), "store.db", ledger_retention="70s")
    run_ingest(Bytes(encode(with_tokens(100)[:2])), "off.db", archive=False)
    expired, future = (str(paging.EventId.end_of(ledger)) for ledger in (3, 99))
    with Store("store.db") as store:
        for wanted in ({"start": 6}, {"start": format_time(T0)}, {"after": expired, "newest_first": False}):
            with pytest.raises(RefusedError, match="ledgers? 7"):
                store.transfers(ANN, **wanted)
        with pytest.raises(RefusedError, match="has not reached ledger 99"):
            store.transfers(ANN, after=future)
        page = store.history(ANN, after=expired)
        assert (page.rows, page.more, page.first_ledger, page.first_close_time) == ([], False, 7, T0 + 25)
        secret = sdk.Keypair.from_raw_ed25519_seed(bytes(32)).secret
        with pytest.raises(UsageError, match="not a valid address") as caught:
            store.transfers(secret)
        assert secret not in str(caught.value)
    with Store("off.db") as store, pytest.raises(RefusedError, match="keeps no archive"):
        store.transactions(ANN)


def test_the_routes_and_the_command_give_the_same_rows():
    def get(path):
        try:
            with urllib.request.urlopen(f"{url}/accounts/{path}") as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, json.load(error).get("parameter")

    chain = without_events(100)[:30]
    run_ingest(Bytes(encode(chain)), "headerlast.db")
    with served("headerlast.db") as url:
        for of, rows in scan(Bytes(encode(chain))).items():
            found = [get(f"{ANN}/{of}?limit=7")]
            while found[-1]["more"]:
                found.append(get(f"{ANN}/{of}?limit=7&cursor={found[-1]['cursor']}"))
            given = [row for page in found for row in page[of]]
            assert [row["id"] for row in given] == [id_of(row) for row, own in rows if ANN in own][::-1]
            assert found[0]["archive"] == {"first_ledger": 2, "first_close_time": format_time(T0), "last_ledger": 31}
            done = cli("history", ANN, "--json", *["--transactions"] * (of == "transactions"))
            assert json_lines(done.stdout) == given and "goes back to ledger 2" in done.stderr
        (first,) = get(f"{ANN}/transfers?order=asc&kind=transfer&contract=native&limit=1&start=2&end=31")["transfers"]
        assert (first["amount"], first["proven"], first["kind"]) == ("10000000", True, "transfer")
        for name in ("order", "limit", "cursor", "start", "end", "contract", "kind", "other"):
            assert get(f"{ANN}/transfers?{name}=x") == (400, name)
        assert get("GABC/transfers") == (400, "account") and get(f"{ANN}/transactions?kind=fee") == (400, "kind")
        assert get(f"{ANN}/transfers?start=1") == (410, None)
    (line,) = cli("history", ANN, "--oldest-first", "--kind", "transfer", "--limit", 1).stdout.splitlines()
    assert line.startswith(f"{first['id']} {first['close_time']} transfer 1.0000000 native from {first['sender']}")


def test_the_index_adds_at_most_10_percent_on_pubnet(ledgers):
    with_addresses, without = history_sizes(open_source(ledgers / "pubnet"), ".")
    assert without < with_addresses <= without * 1.1
