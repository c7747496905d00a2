import base64
import json
import random

import pytest
from msgspec.structs import replace
from stellar_sdk import StrKey, xdr

from headerlast.consumers.api.rpc import events as get_events
from headerlast.producers import Emulator, open_source
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import invoke
from headerlast.stream import xdr_to_json
from headerlast.stream.wire.records import TxSet
from headerlast.stream.xdr.pack import u32
from tests.support.archives import eventful, execute, scan, shrink
from tests.support.building import T0, Bytes, Ledgers, emulated, encode, key, run_ingest
from tests.support.serving import call, result, served


def plain(event):
    """What a reply says of an event, by stellar-sdk's reading of it."""
    parsed = xdr.ContractEvent.from_xdr_bytes(event.xdr)
    return {
        "id": event.id,
        "ledger": event.ledger,
        "txHash": event.tx_hash.hex(),
        "type": parsed.type.name.lower(),
        "contractId": StrKey.encode_contract(parsed.contract_id.contract_id.hash) if parsed.contract_id else "",
        "topic": [topic.to_xdr() for topic in parsed.body.v0.topics],
        "value": parsed.body.v0.data.to_xdr(),
    }


def random_filter(events, rng):
    like = rng.choices(events, k=rng.randint(1, 3))
    patterns = [
        [rng.choice(["*", topic, topic]) for topic in one["topic"][:4]] + ["**"] * rng.randrange(2) for one in like
    ]
    whole = {
        "type": like[0]["type"],
        "contractIds": [one["contractId"] for one in like if one["contractId"]],
        "topics": [pattern for pattern in patterns if pattern],
    }
    return {name: value for name, value in whole.items() if rng.random() < 0.6}


def matches(wanted, event):
    def fits(pattern, topics):
        if not pattern or pattern == ["**"]:
            return bool(pattern) or not topics
        return bool(topics) and pattern[0] in ("*", topics[0]) and fits(pattern[1:], topics[1:])

    return (
        wanted.get("type", event["type"]) == event["type"]
        and event["contractId"] in (wanted.get("contractIds") or [event["contractId"]])
        and any(fits(pattern, event["topic"]) for pattern in wanted.get("topics") or [["**"]])
    )


def paged(url, start, filters, limit):
    found, page = [], result(url, "getEvents", startLedger=start, filters=filters, pagination={"limit": limit})
    while True:
        found += page["events"]
        if page["cursor"] == f"{page['latestLedger'] << 32 | 0xFFFFFFFF:019}-4294967295":
            return found
        page = result(url, "getEvents", filters=filters, pagination={"limit": limit, "cursor": page["cursor"]})


def agree(url, events, rng, rounds):
    matched = 0
    for _ in range(rounds):
        filters, start = [random_filter(events, rng) for _ in range(rng.randint(1, 3))], rng.choice(events)["ledger"]
        expected = [one for one in events if one["ledger"] >= start and any(matches(f, one) for f in filters)]
        found = paged(url, start, filters, rng.choice([17, 100]))
        assert [{name: one[name] for name in events[0]} for one in found] == expected, (start, filters)
        matched += bool(expected)
    assert matched > rounds // 2


def test_random_filters_agree_with_a_scan(db, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(get_events, "MAX_SCANNED_LEDGERS", 13)
    run_ingest(Bytes(encode(eventful(30))), db)
    with served(db) as url:
        agree(url, list(map(plain, scan(Bytes(encode(eventful(30))))[0])), random.Random(1), 25)


def test_a_search_ends_before_end_ledger_or_when_its_time_is_up(monkeypatch):
    run_ingest(Emulator("transfers", ledgers=6, txs=2), "store.db")
    with served("store.db") as url:
        page = result(url, "getEvents", startLedger=3, endLedger=5)
        assert {one["ledger"] for one in page["events"]} == {3, 4}
        assert page["cursor"] == "0000000021474836479-4294967295"
        everything = paged(url, 2, [], 100)
        monkeypatch.setattr("headerlast.consumers.archive.paging.PAGE_SECONDS", -1)
        monkeypatch.setattr("headerlast.consumers.archive.paging._STEP_LEDGERS", 1)
        assert result(url, "getEvents", startLedger=2)["events"] == everything
        assert result(url, "getEvents", startLedger=2, pagination={"limit": 7})["events"] == everything[:7]
        monkeypatch.setattr(get_events, "SEARCH_SECONDS", -1)
        assert {one["ledger"] for one in result(url, "getEvents", startLedger=2)["events"]} == {2}
        assert paged(url, 2, [], 100) == everything


def test_transactions_are_paged_across_empty_ledgers_and_the_last_cursor_waits_for_more():
    chain, found, hashes = eventful(30), [], [tx.hash.hex() for tx in scan(Bytes(encode(eventful(30))))[1]]
    run_ingest(Bytes(encode(chain[:20])), "store.db")
    with served("store.db") as url:
        page = result(url, "getTransactions", startLedger=2, pagination={"limit": 1})
        assert page["cursor"] == str(page["transactions"][0]["ledger"] << 32 | 1 << 12 | 1)
        for more in (chain[20:], []):
            while True:
                found += [tx["txHash"] for tx in page["transactions"]]
                page = result(url, "getTransactions", pagination={"cursor": page["cursor"], "limit": 9})
                if not page["transactions"]:
                    break
            if more:
                run_ingest(Bytes(encode(more)), "store.db")
    assert found == hashes


def test_a_transaction_that_is_not_found_has_stellar_rpcs_zeros(pubnet_store):
    with served(pubnet_store) as url:
        found = result(url, "getTransaction", hash="00" * 32)
    assert {name: value for name, value in found.items() if "Ledger" not in name} == {
        "status": "NOT_FOUND",
        "txHash": "00" * 32,
        "applicationOrder": 0,
        "feeBump": False,
        "events": {},
        "ledger": 0,
        "createdAt": "0",
    }


def test_in_v3_meta_only_a_soroban_transaction_has_a_list_of_events(ledgers):
    run_ingest(open_source(ledgers / "history/FCD285FF--53312000.xdr.zstd"), "store.db")
    with served("store.db") as url:
        found = result(url, "getTransactions", startLedger=53312000, pagination={"limit": 200})["transactions"]
    kinds = set()
    for tx in found:
        envelope = xdr.TransactionEnvelope.from_xdr(tx["envelopeXdr"])
        body = envelope.fee_bump.tx.inner_tx.v1 if envelope.fee_bump else envelope.v1
        soroban, meta = bool(body and body.tx.ext.v), xdr.TransactionMeta.from_xdr(tx["resultMetaXdr"]).v3.soroban_meta
        events = [event.to_xdr() for event in meta.events] if meta else []
        assert tx["events"] == ({"contractEventsXdr": [events]} if soroban else {})
        kinds.add((soroban, tx["status"]))
    assert kinds >= {(False, "SUCCESS"), (False, "FAILED")}


def test_before_v3_meta_no_transaction_has_a_list_of_events(ledgers):
    run_ingest(open_source(ledgers / "history/ledger-26154623.base64"), "store.db")
    with served("store.db") as url:
        found = result(url, "getTransactions", startLedger=26154623)["transactions"]
    assert found and all(tx["events"] == {} for tx in found)


def test_in_v3_meta_a_failed_call_has_an_empty_list_of_events():
    chain = Ledgers(version=21)
    draft = chain.draft(invoke(key("contract"), values.symbol("fail"), [], successful=False))
    draft = replace(draft, record=replace(draft.record, meta=u32(3) + bytes(20)))
    run_ingest(Bytes(encode([chain.chain.close(T0, [draft])])), "store.db")
    with served("store.db") as url:
        assert result(url, "getTransaction", hash=draft.hash.hex())["events"] == {"contractEventsXdr": [[]]}


def test_a_damaged_latest_ledger_is_not_given_as_an_empty_one():
    run_ingest(Emulator(ledgers=1), "store.db")
    execute("store.db", "DELETE FROM pieces")
    with served("store.db") as url:
        assert "damaged" in call(url, "getLatestLedger")["error"]["message"]


def test_a_latest_ledger_without_its_transaction_set_still_gives_its_header():
    (ledger,) = emulated(1)
    run_ingest(Bytes(encode([[record for record in ledger if not isinstance(record, TxSet)]])), "store.db")
    with served("store.db") as url:
        meta = xdr.LedgerCloseMeta.from_xdr(result(url, "getLatestLedger")["metadataXdr"]).v2
    assert (meta.ledger_header.hash.hash, meta.tx_processing) == (ledger[-1].header.hash, [])


TYPES = {
    "envelopeXdr": "TransactionEnvelope",
    "resultXdr": "TransactionResult",
    "resultMetaXdr": "TransactionMeta",
    "diagnosticEventsXdr": "DiagnosticEvent",
    "transactionEventsXdr": "TransactionEvent",
    "contractEventsXdr": "ContractEvent",
    "metadataXdr": "LedgerCloseMeta",
    "topic": "SCVal",
    "value": "SCVal",
}


def as_json(reply, types, type_name=None):
    """A base64 reply, with each field of XDR renamed and decoded."""
    if isinstance(reply, list):
        return [as_json(one, types, type_name) for one in reply]
    if isinstance(reply, dict):
        names = {name: name.removesuffix("Xdr") + "Json" if name in types else name for name in reply}
        return {names[name]: as_json(value, types, types.get(name)) for name, value in reply.items()}
    return json.loads(xdr_to_json(type_name, base64.b64decode(reply))) if type_name else reply


def test_every_method_writes_xdr_as_json():
    run_ingest(Emulator("transfers", ledgers=2, txs=2), "store.db")
    with served("store.db") as url:
        tx_hash = result(url, "getTransactions", startLedger=2)["transactions"][0]["txHash"]
        calls = dict.fromkeys(("getHealth", "getNetwork", "getVersionInfo", "getFeeStats", "getLatestLedger"), {})  # noqa: RUF024
        calls |= {name: {"startLedger": 2} for name in ("getLedgers", "getTransactions", "getEvents")}
        for method, params in (calls | {"getTransaction": {"hash": tx_hash}}).items():
            types = TYPES | {"headerXdr": "LedgerHeaderHistoryEntry" if method == "getLedgers" else "LedgerHeader"}
            found = result(url, method, xdrFormat="json", **params)
            assert found == as_json(result(url, method, **params), types) and "Xdr" not in json.dumps(found)
        assert found["events"]["contractEventsJson"][0][0]["body"]["v0"]["topics"][0] == {"symbol": "transfer"}


@pytest.mark.parametrize("method", ["getEvents", "getTransactions", "getLedgers", "getFeeStats"])
def test_a_method_that_needs_the_archive_says_so(method):
    run_ingest(Emulator(ledgers=1), "store.db", archive=False)
    with served("store.db") as url:
        error = call(url, method, {} if method == "getFeeStats" else {"startLedger": 2})["error"]
    assert error == {"code": -32603, "message": "the store keeps no archive"}
