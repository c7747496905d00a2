import json
import logging
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest

from headerlast.producers import open_source, retrying, web
from headerlast.stream import DataError, GapError, UnavailableError
from tests.support.building import T0, Bytes, emulated, encode, run_consume, run_ingest
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of, write_lake
from tests.support.processes import cli, free_port, started
from tests.support.stores import contents, status

LCMS = lcms_of(emulated(62, txs=2))


def part(first, last):
    return {sequence: LCMS[sequence] for sequence in range(first, last + 1)}


def test_a_faulty_server_gives_the_same_store(pubnet_lcms, pubnet_contents, monkeypatch):
    monkeypatch.setattr(web, "TIMEOUT_SECONDS", 2)
    with FakeRpc(pubnet_lcms, "pubnet", ["stall", 429, 503, None, "cut", "html", 504]) as server:
        run_ingest(
            open_source(server.url),
            "store.db",
            meters=["transfers"],
            start=min(pubnet_lcms),
            end=max(pubnet_lcms),
        )
    assert contents("store.db") == pubnet_contents
    times, pages = zip(*server.pages)
    assert [page["pagination"]["limit"] for page in pages[:2]] == [8, 4]
    assert times[2] - times[1] >= 1  # Retry-After
    assert "startLedger" in pages[0] and "cursor" in pages[-1]["pagination"]


def test_an_empty_store_begins_at_the_latest_ledger_and_polls_at_the_tip():
    with FakeRpc(part(2, 20)) as server, started("ingest", server.url, "--json") as ingest:
        assert json.loads(ingest.stdout.readline())["ledger"] == 20
        server.lcms = part(2, 22)
        assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(2)] == [21, 22]
        ingest.send_signal(signal.SIGTERM)
        assert ingest.wait() == 0


@pytest.mark.slow
def test_a_start_is_found_by_date_or_is_outside_the_retention():
    with FakeRpc(part(20, 63), max_limit=3) as server:
        summary = run_consume(open_source(server.url), start=datetime.fromtimestamp(T0 + 141, UTC), end=60)
        assert (summary.first_ledger, summary.ledgers) == (31, 30)
        with pytest.raises(
            GapError, match="ledgers 5 to 19 are missing: .*outside the retention.*holds ledgers 20 to 63"
        ):
            run_consume(open_source(server.url), start=5)
        with pytest.raises(GapError, match="2026-01-01T00:00:00Z is outside the retention"):
            run_consume(open_source(server.url), start=datetime.fromtimestamp(T0, UTC))


@pytest.mark.slow
def test_one_command_catches_up_follows_and_recovers_from_a_long_outage():
    lake = write_lake(Path("lake"), part(2, 20))
    with FakeRpc(part(15, 30)) as server:
        command = "ingest", lake, server.url, "--start", "2026-01-01T00:00:30"
        assert "(8 to 30)" in cli(*command, "--end", 30).stdout
        server.lcms = part(50, 63)
        assert "ledgers 31 to 49 are missing" in cli(*command, "--end", 63, expect=3).stderr
        write_lake(lake, part(21, 55))
        assert "(31 to 63)" in cli(*command, "--end", 63).stdout
    assert contents("headerlast.db")["status"].first_ledger == 8


def test_a_reset_network_is_noticed():
    run_ingest(Bytes(encode(emulated(62, txs=2))), "store.db")
    with FakeRpc(lcms_of(emulated(5, seed=2))) as server, pytest.raises(DataError, match="another chain"):
        run_ingest(open_source(server.url), "store.db")
    assert status("store.db").last_ledger == 63


@pytest.mark.slow
def test_api_keys_reach_no_log_error_or_store(caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(retrying, "_TRIES", 2)
    said = []
    with FakeRpc(part(2, 9), faults=[500]) as server:
        url = server.url.replace("//", "//user:SECRET1@") + "/v1/SECRET2?apikey=SECRET3"
        run_ingest(open_source(url), "store.db", start=2, end=9)
        server.redirect = 307, "/moved/SECRET4?signature=SECRET5"
        run_consume(open_source(server.url), start=2, end=3)
        for bad in (url.replace("v1", "revoked"), url.replace(str(server.server_port), str(free_port()))):
            with pytest.raises(UnavailableError, match=r"RPC server http://127\.0\.0\.1:") as raised:
                run_consume(open_source(bad))
            said.append(str(raised.value))
    assert "HTTP 500" in caplog.text and "HTTP Request" in caplog.text
    assert "SECRET" not in caplog.text + "".join(said)
    assert b"SECRET" not in Path("store.db").read_bytes()


@pytest.mark.slow
def test_a_full_queue_is_waited_out_and_counted():
    with FakeRpc(LCMS, faults=["queue"] * 4) as server:
        source = open_source(write_lake(Path("lake"), part(2, 4)), server.url)
        assert run_consume(source, end=20).ledgers == 19
    assert source.reconnects == 4
    assert [page["pagination"]["limit"] for _, page in server.pages[:5]] == [8] * 5


@pytest.mark.slow
def test_a_date_is_found_while_the_server_drops_ledgers():
    class Full(FakeRpc):
        def answer(self, method, params, path):
            reply = super().answer(method, params, path)
            if method == "getLedgers" and len(self.pages) == 1:
                self.lcms = part(45, 63)
            return reply

    with Full(part(10, 63)) as server:
        assert run_consume(open_source(server.url), start=datetime.fromtimestamp(T0 + 239, UTC), end=60).ledgers == 11
    with Full(part(10, 63)) as server, pytest.raises(GapError, match="which starts at ledger 45"):
        run_consume(open_source(server.url), start=datetime.fromtimestamp(T0 + 100, UTC))


def test_a_range_of_dates_that_ends_in_the_lake_asks_nothing_of_the_server():
    dates = {"start": datetime.fromtimestamp(T0, UTC), "end": datetime.fromtimestamp(T0 + 90, UTC)}
    lake = write_lake(Path("lake"), part(2, 50))
    with FakeRpc(part(40, 63)) as server:
        assert [run_ingest(open_source(lake, server.url), "store.db", **dates).ledgers for _ in range(2)] == [18, 0]
    assert server.pages == []
