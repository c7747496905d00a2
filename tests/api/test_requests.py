import base64
import csv
import socket
import threading
import urllib.parse

import httpx
import pytest
from stellar_sdk import SorobanServer, xdr
from stellar_sdk.exceptions import SorobanRpcErrorResponse

from headerlast.consumers.api import app
from headerlast.producers import Emulator, open_source
from headerlast.stream.networks import PASSPHRASES
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.processes import cli, json_lines, listening, wait_until
from tests.support.serving import call, http, served
from tests.support.stores import contents

FIRST, LAST = 63092982, 63092993


@pytest.fixture(scope="module")
def url(pubnet_store):
    with served(pubnet_store) as address:
        yield address


def test_the_sdks_client_reads_ledgers_equal_to_the_files(url, pubnet_lcms):
    with SorobanServer(url) as server:
        health, network, latest = server.get_health(), server.get_network(), server.get_latest_ledger()
        assert (
            health.status,
            health.oldest_ledger,
            health.latest_ledger,
            health.ledger_retention_window,
        ) == ("healthy", FIRST, LAST, 120_960)
        assert (network.passphrase, network.protocol_version) == (PASSPHRASES["pubnet"], 26)
        assert (latest.sequence, base64.b64decode(latest.metadata_xdr)) == (LAST, pubnet_lcms[LAST])
        assert xdr.LedgerHeader.from_xdr(latest.header_xdr).scp_value.close_time.time_point.uint64 == latest.close_time
        first = server.get_ledgers(start_ledger=FIRST, limit=5)
        rest = server.get_ledgers(cursor=first.cursor)
        assert {one.sequence: base64.b64decode(one.metadata_xdr) for one in first.ledgers + rest.ledgers} == pubnet_lcms
        assert (
            xdr.LedgerHeaderHistoryEntry.from_xdr(rest.ledgers[-1].header_xdr).hash.hash.hex()
            == rest.ledgers[-1].hash
            == latest.id
        )
        with pytest.raises(SorobanRpcErrorResponse) as raised:
            server.get_ledger_entries([])
        assert raised.value.code == -32601


def test_the_sdks_client_reads_transactions_equal_to_the_files(url, ledgers, pubnet_lcms):
    meta = xdr.LedgerCloseMeta.from_xdr_bytes(pubnet_lcms[FIRST]).v2
    with (ledgers / "pubnet-transactions.csv").open() as file, SorobanServer(url) as server:
        for position, (row, tx) in enumerate(zip(csv.DictReader(file), meta.tx_processing)):
            found, v4 = server.get_transaction(row["inner_hash"] or row["hash"]), tx.tx_apply_processing.v4
            assert (found.status.value, found.fee_bump) == (
                ["FAILED", "SUCCESS"][int(row["successful"])],
                bool(row["inner_hash"]),
            )
            assert (found.ledger, found.application_order) == (FIRST, position + 1)
            assert (found.result_xdr, found.result_meta_xdr) == (
                tx.result.result.to_xdr(),
                tx.tx_apply_processing.to_xdr(),
            )
            assert base64.b64decode(found.envelope_xdr) in pubnet_lcms[FIRST]
            assert found.events.transaction_events_xdr == [event.to_xdr() for event in v4.events]
            assert (found.events.contract_events_xdr or []) == [
                [event.to_xdr() for event in op.events] for op in v4.operations
            ]
            assert (found.diagnostic_events_xdr or []) == [event.to_xdr() for event in v4.diagnostic_events]
        assert server.get_transaction("00" * 32).status.value == "NOT_FOUND"
    reply = call(url, "getTransaction", {"hash": row["hash"]})["result"]
    assert all(isinstance(reply[name], str) for name in ("createdAt", "latestLedgerCloseTime", "oldestLedgerCloseTime"))


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("getTransaction", {"hash": "abc"}, -32602),
        ("getTransaction", None, -32602),
        ("getTransaction", {"hash": "00" * 32, "xdrFormat": "hex"}, -32602),
        ("getLedgers", {"startLedger": FIRST - 1}, -32600),
        ("getLedgers", {"startLedger": FIRST, "pagination": {"limit": 201}}, -32600),
        ("getLedgers", {"startLedger": FIRST, "pagination": {"cursor": str(FIRST)}}, -32600),
        ("getLedgers", {"pagination": {"cursor": str(LAST)}}, -32602),
        ("getLedgers", {"pagination": {"cursor": "²"}}, -32602),
        ("getLedgers", {"startLedger": "soon"}, -32602),
        ("getTransactions", {"startLedger": LAST + 1}, -32600),
        ("getTransactions", {"startLedger": FIRST, "pagination": {"limit": 201}}, -32600),
        ("getTransactions", {"pagination": {"cursor": "4097"}}, -32602),
        ("getEvents", {}, -32602),
        ("getEvents", {"startLedger": FIRST - 1}, -32600),
        ("getEvents", {"startLedger": LAST + 1}, -32600),
        ("getEvents", {"startLedger": FIRST, "pagination": {"limit": 10_001}}, -32602),
        ("getEvents", {"endLedger": LAST, "pagination": {"cursor": f"{FIRST << 32:019}-0000000000"}}, -32602),
        ("getEvents", {"pagination": {"cursor": "soon"}}, -32602),
        *(
            ("getEvents", {"startLedger": FIRST, "filters": filters}, -32602)
            for filters in (
                [{}] * 6,
                [{"type": "diagnostic"}],
                [{"contractIds": ["C1"]}],
                [{"topics": [[]]}],
                [{"topics": [["*"]] * 6}],
                [{"topics": [["*"] * 5]}],
                [{"topics": [["**", "*"]]}],
                [{"topics": [["transfer"]]}],
                [{"topics": [["AAAAAQAAAAE="]]}],
                [{"topics": [["é"]]}],
            )
        ),
        ("getHealth", {"verbose": True}, -32602),
        ("sendTransaction", {}, -32601),
    ],
)
def test_errors_have_stellar_rpcs_codes(url, method, params, code):
    reply = call(url, method, params)
    assert (reply["id"], reply["error"]["code"]) == ("x", code)


def test_requests_are_json_rpc_and_bounded(url):
    health = {"jsonrpc": "2.0", "method": "getHealth"}
    assert http.post(url, content=b"{").json()["error"]["code"] == -32700
    assert http.post(url, json={"method": "getHealth", "id": 1}).json()["error"]["code"] == -32600
    assert [reply["id"] for reply in http.post(url, json=[health | {"id": 1}, health, health | {"id": 2}]).json()] == [
        1,
        2,
    ]
    assert http.post(url, json=health).status_code == 204
    assert http.post(url, json=[health | {"id": 1}] * 101).json()["error"]["code"] == -32600
    assert http.post(url, content=b" " * (app.MAX_BODY_BYTES + 1)).status_code == 413
    assert (http.put(url).status_code, http.post(f"{url}/status").status_code) == (405, 405)
    peers = [socket.create_connection(("127.0.0.1", httpx.URL(url).port)) for _ in range(app.MAX_REQUESTS)]
    for peer in peers:
        peer.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
    wait_until(lambda: http.get(f"{url}/status").status_code == 503, 8)
    for peer in peers:
        peer.close()
    wait_until(lambda: http.get(f"{url}/status").status_code == 200)


def test_a_body_may_come_late_but_not_too_late(url, monkeypatch):
    body = b'{"jsonrpc": "2.0", "id": 1, "method": "getHealth"}'
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60) as peer:
        peer.sendall(head)
        assert b"100 Continue" in peer.recv(99)
        peer.sendall(body)
        assert b"healthy" in peer.recv(9999)
        monkeypatch.setattr(app, "BODY_SECONDS", 0.05)
        peer.sendall(head)
        assert b" 408 " in next(
            line for line in peer.makefile("rb") if line.startswith(b"HTTP") and b" 100 " not in line
        )
    assert http.post(url).json()["error"]["code"] == -32700


def pages(url, **params):
    found, cursor = [], {}
    while True:
        page = http.get(f"{url}/volume", params=params | cursor).raise_for_status().json()
        found += page["volumes"]
        if page["cursor"] is None:
            return found
        cursor = {"cursor": page["cursor"]}


def test_volume_and_status_are_the_command_lines(url, pubnet_store):
    def same(rows, *flags):
        return sorted(rows, key=str) == sorted(
            json_lines(cli("volume", "--db", pubnet_store, "--json", *flags).stdout), key=str
        )

    assert [http.get(f"{url}/status").json()] == json_lines(cli("status", "--db", pubnet_store, "--json").stdout)
    rows = pages(url, limit=331)
    assert len(rows) == 993 and same(rows)
    device, span = (
        rows[0]["device"],
        {"from": "2026-06-18T22:00", "to": "2026-06-19T09:00", "tz": "Asia/Kolkata", "by": "hour"},
    )
    flags = [part for name, value in span.items() for part in (f"--{name}", value)]
    assert same(pages(url, device=device, partial="true", limit=4, **span), device, "--partial", *flags)
    refused = http.get(f"{url}/volume", params=span)
    assert refused.status_code == 422 and "reaches outside" in refused.json()["error"]
    assert (
        http.get(f"{url}/volume?from=2026-06-19T05:51:00+05:30&limit=1").json()["volumes"][0]["from"]
        == "2026-06-19T00:21:00Z"
    )


@pytest.mark.parametrize(
    "query",
    [
        "from=soon",
        "to=",
        "by=week",
        "tz=Mars",
        "tz=../x",
        "partial=maybe",
        "limit=0",
        "cursor=x",
        "contract=C1",
        "device=G" + "A" * 54,
        "colour=red",
        "by=day&by=hour",
        "meter=nope",
    ],
)
def test_a_bad_parameter_is_a_400_that_names_it(url, query):
    reply = http.get(f"{url}/volume?{query}")
    assert (reply.status_code, reply.json()["parameter"]) == (400, urllib.parse.parse_qsl(query, True)[0][0])


def test_a_second_headerlast_ingests_an_equal_store(url, pubnet_contents):
    run_ingest(open_source(url), "copy.db", meters=["transfers"], start=FIRST, end=LAST)
    assert contents("copy.db") == pubnet_contents


def test_a_page_is_bounded_in_bytes():
    run_ingest(Emulator("transfers", ledgers=4, txs=1800), "big.db")
    with served("big.db") as url:
        page = call(url, "getLedgers", {"startLedger": 2})["result"]
    assert (len(page["ledgers"]), page["cursor"], page["latestLedger"]) == (2, "3", 5)


@pytest.mark.slow
def test_no_reader_sees_part_of_a_ledger(db):
    chain, seen, done = emulated(60, workload="transfers", txs=50, devices=4), set(), threading.Event()
    run_ingest(Bytes(encode(chain[:1])), db, meters=["transfers"])

    def write():
        try:
            for ledger in chain[1:]:
                run_ingest(Bytes(encode([ledger]), 20_000), db)
        finally:
            done.set()

    with listening("serve", "--db", db, "--listen", "0") as (_, url), httpx.Client(base_url=url) as client:
        threading.Thread(target=write).start()
        while not done.is_set():
            volumes, status = client.get("/volume").json()["volumes"], client.get("/status").json()
            assert sum(volume["count"] for volume in volumes) == 50 * (volumes[0]["through_ledger"] - 1)
            assert status["transactions"] == status["raw_readings"] == 50 * (status["last_ledger"] - 1)
            seen.add(status["last_ledger"])
    assert len(seen) > 3
