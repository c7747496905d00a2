"""The command's flags, and a store that changes under it."""

import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from headerlast.consumers.api.access import parse_origin
from headerlast.producers import Emulator
from headerlast.stream import RefusedError, UsageError
from tests.release.recorded import released_store
from tests.support.building import run_ingest
from tests.support.processes import await_line, cli, freeze, listening, wait_until
from tests.support.serving import Stream, call, http, request, result, served

SITE = "https://app.example"


def test_only_the_named_sites_may_call_from_a_browser(pubnet_store):
    def allowed(reply):
        return reply.headers.get("Access-Control-Allow-Origin")

    asking = {"Origin": SITE, "Access-Control-Request-Headers": "content-type,x-client-name"}
    with served(pubnet_store) as url:
        assert (http.options(url, headers=asking).status_code, allowed(http.get(f"{url}/status", headers=asking))) == (
            405,
            None,
        )
    with served(pubnet_store, origins=(parse_origin("HTTPS://App.example:443/"),)) as url:
        preflight = http.options(url, headers=asking)
        assert (preflight.status_code, allowed(preflight)) == (204, SITE)
        assert preflight.headers["Access-Control-Allow-Headers"] == "content-type, x-client-name"
        assert allowed(http.post(url, json=request("getLatestLedger"), headers=asking)) == SITE
        assert allowed(http.get(f"{url}/volume?by=week", headers=asking)) == SITE
        with http.stream("GET", f"{url}/stream/ledgers", headers=asking) as stream:
            assert allowed(stream) == SITE
        assert allowed(http.get(f"{url}/status", headers={"Origin": f"{SITE}.org"})) is None
    with served(pubnet_store, origins=("*",)) as url:
        assert allowed(http.get(f"{url}/status", headers=asking)) == "*"
    with pytest.raises(UsageError, match="not an origin"):
        parse_origin("app.example/page")


@pytest.mark.parametrize(("max_lag", "status"), [(None, 200), (7200, 200), (60, 503)])
def test_health_fails_only_past_max_lag(max_lag, status):
    run_ingest(Emulator(ledgers=1, start_time=int(time.time()) - 3600), "store.db")
    with served("store.db", max_lag=max_lag) as url:
        assert http.get(f"{url}/health").status_code == status
        assert call(url, "getHealth").get("error", {}).get("code") == (-32603 if status == 503 else None)
        assert result(url, "getLatestLedger")["sequence"] == 2


def test_a_store_that_is_deleted_or_replaced_is_noticed(caplog):
    run_ingest(Emulator(ledgers=3), "store.db")
    run_ingest(Emulator(ledgers=5), "longer.db")
    with served("store.db") as url, Stream(url, "/stream/ledgers") as stream:
        assert result(url, "getHealth")["latestLedger"] == 4
        for suffix in ("", "-wal", "-shm"):
            os.remove(f"store.db{suffix}")
        assert http.get(f"{url}/status").status_code == http.get(f"{url}/health").status_code == 503
        assert call(url, "getHealth")["error"] == {"code": -32603, "message": "the store is unavailable"}
        assert "deleted or replaced" in caplog.text
        os.replace("longer.db", "store.db")
        assert result(url, "getHealth")["latestLedger"] == 6
        assert [next(stream)["sequence"], next(stream)["sequence"]] == [5, 6]


def test_a_hint_names_parameters_as_a_request_does(pubnet_store, monkeypatch):
    def refuse(*_):
        raise RefusedError("no", hint='Stay within `start="2026-01"` `end="2026-02"`, or pass `partial=True`.')

    monkeypatch.setattr("headerlast.consumers.api.app.volume_page", refuse)
    with served(pubnet_store) as url:
        assert http.get(f"{url}/volume").json()["hint"] == "Stay within from=2026-01 to=2026-02, or pass partial=true."


def test_a_server_that_cannot_listen_leaves_an_older_store_as_it_is():
    before = Path(released_store("977d1fc/store", "store.db")).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("serve", "--db", "store.db", "--listen", taken.getsockname()[1], expect=1)
    assert Path("store.db").read_bytes() == before


def children(process):
    listed = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    return [int(pid) for pid in re.findall(rf"(?m)^ *(\d+) +{process.pid}$", listed)]


def is_closed(url):
    with socket.socket() as peer:
        return peer.connect_ex(("127.0.0.1", httpx.URL(url).port)) != 0


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_processes_share_the_address_and_the_flags_are_replaced_and_stop_together(stop):
    run_ingest(Emulator(ledgers=1, start_time="2020-01-01"), "store.db")
    flags = ("--processes", 2, "--cors", "*", "--max-lag", "1h")
    with listening("serve", "--db", "store.db", "--listen", 0, *flags) as (server, url):
        if stop == signal.SIGTERM:
            os.kill(wait_until(lambda: children(server))[0], signal.SIGKILL)
            await_line(server.stderr, "another takes its place")
        wait_until(lambda: children(server))
        freeze(server)  # so that only the other can answer
        reply = http.get(f"{url}/health")
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (503, "*")
        server.send_signal(signal.SIGCONT)
        server.send_signal(stop)
        assert server.wait(60) == (0 if stop == signal.SIGTERM else -stop)
        wait_until(lambda: is_closed(url))
