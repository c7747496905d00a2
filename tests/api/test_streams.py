import contextlib
import random
import shutil
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from headerlast.consumers.api import connections, streams
from headerlast.producers import Emulator
from tests.conftest import missing
from tests.support.archives import eventful, scan
from tests.support.building import Bytes, contract, emulated, encode, run_ingest
from tests.support.processes import free_port, started, wait_until
from tests.support.serving import Stream, drained, http, result, sent, served


def commit(db, *ledgers, **options):
    run_ingest(Bytes(encode(ledgers)), db, **options)


def test_a_stream_that_is_cut_at_random_or_whose_server_restarts_gives_each_event_once(db, monkeypatch):
    monkeypatch.setattr(streams, "PAGE_MESSAGES", 5)
    chain, rng, port = eventful(30), random.Random(1), free_port()
    events, _ = scan(Bytes(encode(chain)))
    commit(db, *chain[:5])
    found, last_id, committed, restarts = [], None, 5, 0
    while len(found) < len(events):
        restarts += 1
        with served(db, port) as url:
            for _ in range(3):
                with Stream(url, "/stream/events?start=2", last_id) as stream:
                    if new := chain[committed : committed + rng.randrange(4)]:
                        commit(db, *new)
                        committed += len(new)
                    due = sum(event.ledger < committed + 2 for event in events) - len(found)
                    found += [event["id"] for event in islice(stream, min(due, rng.randrange(40)))]
                    last_id = stream.last_id
    assert found == [event.id for event in events] and restarts > 3


def test_a_stream_that_its_server_cuts_while_it_sends_gives_each_event_once():
    commit("store.db", *(chain := emulated(4, workload="transfers", txs=300)))
    found, last_id, cuts = [], None, 0
    expected = [event.id for event in scan(Bytes(encode(chain)))[0]]
    while len(found) < len(expected):
        with served("store.db") as url:
            stream = Stream(url, "/stream/events?start=2", last_id)
            found.append(next(stream)["id"])
        with stream:
            found += [event["id"] for event in stream]
        last_id, cuts = stream.last_id, cuts + 1
    assert found == expected and cuts > 1


@pytest.mark.parametrize("page_seconds", [60, -1])
def test_streams_with_many_filters_get_what_get_events_gives(monkeypatch, page_seconds):
    monkeypatch.setattr("headerlast.consumers.archive.paging.PAGE_SECONDS", page_seconds)
    chain = eventful(30)
    commit("store.db", chain[0])
    wanted = [{}, {"topic": "transfer"}, {"topic": ["*", "7"]}, {"xdrFormat": "json"}]
    wanted += [{"contract": [contract(f"contract {n}"), contract(f"contract {n + 1}")]} for n in range(1, 8)]
    with served("store.db") as url, contextlib.ExitStack() as stack:
        paths = [http.build_request("GET", f"{url}/stream/events", params=one).url.raw_path.decode() for one in wanted]
        opened = [stack.enter_context(Stream(url, path)) for path in paths]
        for at in range(1, 30, 5):
            commit("store.db", *chain[at : at + 5])
        events = [event for event in scan(Bytes(encode(chain)))[0] if event.ledger > 2]
        rules = [lambda _: True, lambda e: e.topics[:1] == ("transfer",), lambda e: e.topics[1:2] in [(7,), ("7",)]]
        rules += [rules[0], *(lambda e, one=one: e.contract in one["contract"] for one in wanted[4:])]
        for one, stream, rule in zip(wanted, opened, rules):
            page = result(url, "getEvents", startLedger=3, xdrFormat=one.get("xdrFormat"), pagination={"limit": 9999})
            pairs = zip(page["events"], events, strict=True)
            expected = [reply | {"proven": event.proven} for reply, event in pairs if rule(event)]
            assert list(islice(stream, len(expected))) == expected != []


def test_only_committed_ledgers_are_sent(monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.1)
    first, second = emulated(2)
    commit("store.db", first)
    with (
        served("store.db") as url,
        Stream(url, "/stream/events") as stream,
        started("ingest", "-", "--db", "store.db") as ingest,
    ):
        ingest.stdin.write(encode([second[:-1]]))
        wait_until(lambda: http.get(f"{url}/status").json()["last_ledger"] == 2)
        assert all("data" not in stream.block() for _ in range(15))
        assert stream.last_id == "0000000012884901887-4294967295"
        ingest.stdin.write(second[-1].encode())
        assert next(stream)["ledger"] == 3


def test_ledgers_are_pushed_and_resumed_with_no_archive(db):
    chain = emulated(5)
    commit(db, *chain[:2], archive=False)
    with served(db) as url, Stream(url, "/stream/ledgers") as live:
        commit(db, *chain[2:])
        pushed = list(islice(live, 3))
        assert [(one["sequence"], one["hash"]) for one in pushed] == [
            (ledger[0].sequence, ledger[-1].header.hash.hex()) for ledger in chain[2:]
        ]
        with Stream(url, "/stream/ledgers?start=2", last_id=4) as resumed:
            assert list(islice(resumed, 2)) == pushed[1:] and resumed.last_id == "6"
        assert "no archive" in http.get(f"{url}/stream/events").json()["error"]


def test_an_event_source_outlasts_a_store_that_is_away_when_it_connects():
    """Node's `EventSource` follows the same standard as a browser's."""
    if not shutil.which("node"):
        missing("node is not installed")
    script = """
        const stream = new EventSource(process.argv[1]);
        stream.onerror = () => console.log(stream.readyState == EventSource.CLOSED ? "closed" : "again");
        stream.onmessage = (message) => { console.log(message.lastEventId); process.exit() };
        setTimeout(() => {}, 60_000);  // Node does not stay for a reconnection alone.
    """
    commit("store.db", *emulated(2))
    commit("later.db", *emulated(3))
    with served("store.db") as url:
        for path in Path().glob("store.db*"):
            path.unlink()
        refused = http.get(f"{url}/stream/ledgers", headers={"Last-Event-ID": "3"})
        assert (refused.status_code, refused.text) == (200, "retry: 1000\n: the store is unavailable\nid: 3\n\n")
        command = ["node", "--experimental-eventsource", "--no-warnings", "-e", script, f"{url}/stream/ledgers?start=4"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            try:
                assert client.stdout.readline() == "again\n"
                Path("later.db").rename("store.db")
                assert client.communicate(timeout=60)[0].split()[-1] == "4"
            finally:
                client.kill()


def test_a_start_that_is_no_longer_held_is_named():
    run_ingest(Emulator(ledgers=30, interval=3600), "store.db", ledger_retention="5h")
    with served("store.db") as url:
        oldest = result(url, "getHealth")["oldestLedger"]
        for asked in ({"params": {"start": 3}}, {"headers": {"Last-Event-ID": f"{3 << 32:019}-0000000000"}}):
            reply = http.get(f"{url}/stream/events", **asked)
            assert (reply.status_code, reply.json()["ledger"], reply.json()["oldestLedger"]) == (410, 3, oldest)
        with Stream(url, f"/stream/events?start={oldest}") as stream:
            assert next(stream)["ledger"] == oldest


def test_a_client_that_falls_behind_the_archive_is_told_so():
    chain = emulated(3, workload="transfers", txs=600, interval=3600)
    commit("store.db", *chain[:2], ledger_retention="2h")
    with served("store.db") as url, Stream(url, "/stream/events?start=2") as stream:
        next(stream)
        run_ingest(Emulator("transfers", ledgers=4, txs=600, interval=3600, first=4), "store.db")
        *events, last = stream
    assert "no longer held" in last["error"] and events[-1]["ledger"] <= last["ledger"] < last["oldestLedger"]


def test_a_slow_client_is_dropped_and_holds_up_nobody(monkeypatch):
    dropped, drop = [], connections.Connections.drop
    monkeypatch.setattr(connections.Connections, "drop", lambda *both: dropped.append(drop(*both)))
    chain = emulated(4, workload="transfers", txs=300)
    count = len(scan(Bytes(encode(chain)))[0])
    commit("store.db", chain[0])
    with served("store.db") as url, Stream(url, "/stream/events?start=2") as quick:
        slow = sent(url, "/stream/events?start=2")
        commit("store.db", *chain[1:])
        assert len(list(islice(quick, count))) == count and not dropped
        monkeypatch.setattr(connections, "WRITE_SECONDS", 0.1)
        wait_until(lambda: dropped)
        assert drained(slow).count(b"\ndata: ") < count


@pytest.mark.parametrize(
    "query",
    ["events?contract=C1", "events?start=0", "events?cursor=7", "events?xdrFormat=hex", "ledgers?topic=a",
     "ledgers?cursor=3&start=3", "events?" + "topic=a&" * 9, "events?topic=" + "G" * 56],
)  # fmt: skip
def test_a_bad_parameter_is_named(pubnet_store, query):
    with served(pubnet_store) as url:
        reply = http.get(f"{url}/stream/{query}")
    assert (reply.status_code, reply.json()["parameter"]) == (400, query.partition("?")[2].partition("=")[0])
