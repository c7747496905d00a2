"""No client can exhaust the server, or hold up the others."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx
import pytest

from headerlast.consumers.api import app, connections
from headerlast.consumers.api.pools import Pool, Pools
from headerlast.consumers.archive import lookup
from headerlast.consumers.db import sqlite
from headerlast.consumers.db.locations import connect
from headerlast.consumers.store.opening import StoreReaders
from headerlast.producers import Emulator
from headerlast.stream.limits import MIB
from tests.support.building import run_ingest
from tests.support.processes import listening, wait_until
from tests.support.serving import call, drained, http, request, result, sent, served

ENDLESS = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT count(*) FROM c"


def test_replies_that_are_never_read_are_bounded_and_then_dropped(pubnet_store, monkeypatch):
    monkeypatch.setattr(connections, "MAX_UNSENT_BYTES", 16 * MIB)
    monkeypatch.setattr(connections, "CROWDED_WRITE_SECONDS", 600)
    monkeypatch.setattr(connections, "WRITE_SECONDS", 600)
    with served(pubnet_store) as url:
        params = {"startLedger": result(url, "getHealth")["oldestLedger"], "pagination": {"limit": 6}}
        size = len(http.post(url, json=request("getLedgers", params)).content)
        peers = [sent(url, body=request("getLedgers", params)) for _ in range(app.MAX_REQUESTS)]
        waiting = [peer for peer in peers if b" 200 " in peer.recv(20)]
        assert len(waiting) == -(-16 * MIB // size)
        assert result(url, "getHealth")["status"] == "healthy"
        monkeypatch.setattr(connections, "CROWDED_WRITE_SECONDS", 0.1)
        wait_until(lambda: "result" in call(url, "getLedgers", params | {"pagination": {"limit": 1}}))
        assert min(len(drained(peer)) for peer in waiting) < size - 1000
        for peer in peers:
            peer.close()


def test_costly_calls_delay_only_their_kind_and_stop_when_their_clients_leave(db, monkeypatch):
    running = []

    def endless(connection, *_):
        running.append(connection)
        try:
            connection.query(ENDLESS if connection.name.endswith(".db") else "SELECT pg_sleep(600)")
        finally:
            running.remove(connection)

    run_ingest(Emulator(ledgers=2), db)
    monkeypatch.setattr(app, "volume_page", endless)
    with served(db) as url:
        with sent(url, "/volume"), sent(url, "/volume"), sent(url, "/volume"):
            wait_until(lambda: len(running) == 2)
            assert result(url, "getLatestLedger")["sequence"] == http.get(f"{url}/status").json()["last_ledger"]
        wait_until(lambda: not running)
        waiting = sent(url, "/volume")
        wait_until(lambda: running)
    assert (running, drained(waiting)) == ([], b"")


@pytest.mark.slow
def test_sigterm_during_costly_calls_exits_0():
    run_ingest(Emulator(ledgers=3, interval=10 * 86_400, txs=40, devices=40), "store.db")
    with listening("serve", "--db", "store.db", "--listen", "0") as (server, url):
        peers = [sent(url, "/volume?by=hour&limit=10000&partial=1") for _ in range(20)]
        assert b" 200 " in peers[0].recv(20)
        server.send_signal(signal.SIGTERM)
        assert (server.wait(60), b"Traceback" in server.stderr.read()) == (0, False)
        assert b"" in list(map(drained, peers))


def test_a_lookup_that_waits_for_the_disk_stalls_nobody(pubnet_store, monkeypatch):
    entered, done = threading.Event(), threading.Event()
    monkeypatch.setattr(lookup, "find_transaction", lambda *_, **__: entered.set() or (done.wait(60) and None))
    with served(pubnet_store) as url:
        cold = sent(url, body=request("getTransaction", {"hash": "00" * 32}))
        assert entered.wait(60) and result(url, "getHealth")["status"] == "healthy"
        done.set()
        assert b"NOT_FOUND" in drained(cold)


def test_a_lookup_that_waits_for_the_disk_holds_up_none_that_are_queued_behind_it():
    async def both(pools):
        second = threading.Event()
        return await asyncio.gather(*(pools.run(Pool.LOOKUPS, job) for job in (lambda: second.wait(60), second.set)))

    with contextlib.closing(Pools("store.db")) as pools:
        assert asyncio.run(both(pools)) == [True, None]


def test_a_request_past_its_time_is_dropped_and_frees_its_place(pubnet_store, monkeypatch):
    done = threading.Event()
    monkeypatch.setattr(lookup, "find_transaction", lambda *_, **__: done.wait(60) and None)
    monkeypatch.setattr(app, "MAX_REQUESTS", 1)
    with served(pubnet_store) as url:
        with monkeypatch.context() as patch:
            patch.setattr(connections, "REQUEST_SECONDS", 0.1)
            assert drained(sent(url, body=request("getTransaction", {"hash": "00" * 32}))) == b""
        done.set()
        assert result(url, "getHealth")["status"] == "healthy"


def test_an_idle_connection_is_kept_for_longer_than_a_proxy_keeps_it(pubnet_store, monkeypatch):
    with served(pubnet_store) as url, contextlib.closing(HTTPConnection(url.removeprefix("http://"))) as proxy:
        for seconds in (0, 3600):
            clock = SimpleNamespace(monotonic=lambda seconds=seconds: time.monotonic() + seconds)
            monkeypatch.setattr(connections, "time", clock)
            monkeypatch.setattr(app, "time", clock)
            time.sleep(2 * connections._CHECK_SECONDS if seconds else 0)
            proxy.request("GET", "/health")
            assert b"healthy" in proxy.getresponse().read()


def test_idle_connections_make_way_and_time_out(pubnet_store, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 8)
    with served(pubnet_store) as url:
        idle = [socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60) for _ in range(20)]
        assert http.get(f"{url}/status").status_code == 200
        streams = []
        for _ in range(6):
            streams.append(sent(url, "/stream/ledgers"))
            assert streams[-1].recv(12).endswith(b"200")
        assert all(b"retry: 1000\n: too many streams at once\n" in drained(peer) for peer in streams[4:])
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.1)
        assert set(map(drained, idle)) == {b""}
        for peer in streams:
            peer.close()


def test_two_slow_readers_that_overlap_do_not_stall_the_writer(monkeypatch):
    """On a clock of its own: a commit of 1 MiB each second, and a reader of 30 s that starts every 15."""
    now, paused, largest = [0.0], [], 0
    monkeypatch.setattr(sqlite, "_WAL_LIMIT_BYTES", 4 * MIB)
    clock = SimpleNamespace(monotonic=lambda: now[0] + sum(paused), sleep=lambda _: paused.append(0.25))
    monkeypatch.setattr(sqlite, "time", clock)
    with contextlib.ExitStack() as stack:
        db, *readers = (stack.enter_context(contextlib.closing(connect("store.db", write=not n))) for n in range(3))
        for number in range(100):
            if number % 15 == 0 or number >= 90:
                (reader := readers[number // 15 % 2 if number < 90 else number % 2]).rollback()
                if number < 90:
                    reader.begin(write=False)
                    reader.query("SELECT * FROM state")
            with db.transaction(write=True):
                db.insert("pieces", [(number, bytes(MIB))])
            db.tidy()
            now[0], largest = now[0] + 1, max(largest, os.path.getsize("store.db-wal"))
        assert sum(paused) <= 1 and largest > 90 * MIB > 6 * MIB > os.path.getsize("store.db-wal")


@pytest.mark.parametrize("seconds", [0.01, pytest.param(1.5, marks=pytest.mark.slow)])
def test_the_wal_stays_bounded_beside_three_readers_that_always_overlap(seconds):
    """The writer adds rows as fast as a catching-up ingest does, and tidies after each commit as that does."""
    run_ingest(Emulator(ledgers=1), "store.db")
    done, largest, piece = threading.Event(), 0, os.urandom(MIB)

    def read(number):
        done.wait(seconds * number / 3)
        while not done.is_set():
            with readers.snapshot():
                done.wait(seconds)

    with (
        contextlib.closing(StoreReaders("store.db")) as readers,
        contextlib.closing(connect("store.db", write=True)) as writer,
        ThreadPoolExecutor(3) as pool,
    ):
        reading = pool.map(read, range(3))
        try:
            for number in range(140):
                with writer.transaction(write=True):
                    writer.insert("pieces", [(number, piece)])
                writer.tidy()
                largest = max(largest, os.path.getsize("store.db-wal"))
                time.sleep(seconds / 50)
        finally:
            done.set()
        list(reading)
    assert largest < 100 * MIB


@pytest.mark.slow
def test_the_wal_stays_bounded_while_an_ingest_catches_up_beside_three_busy_clients(monkeypatch):
    monkeypatch.setattr(sqlite, "_CHECKPOINT_BYTES", MIB // 8)
    monkeypatch.setattr(sqlite, "_WAL_LIMIT_BYTES", MIB)
    monkeypatch.setattr(sqlite, "_WAIT_SECONDS", 30)
    # The WAL holds a whole commit, and how many ledgers share one would depend on the machine's speed.
    monkeypatch.setattr("headerlast.consumers.pipeline.engine._FLUSH_SECONDS", 0)
    run_ingest(Emulator("transfers", ledgers=1, txs=200), "store.db", meters=["transfers"])
    done, sizes = threading.Event(), []

    def ask(_):
        while not done.is_set():
            result(url, "getEvents", startLedger=2, pagination={"limit": 500})

    with served("store.db") as url, ThreadPoolExecutor(3) as pool:
        asking = pool.map(ask, range(3))
        try:
            source = Emulator("transfers", ledgers=60, txs=200)
            run_ingest(source, "store.db", on_commit=lambda _: sizes.append(os.path.getsize("store.db-wal")))
        finally:
            done.set()
        list(asking)
    assert max(sizes) < 1.5 * MIB < os.path.getsize("store.db") / 4
