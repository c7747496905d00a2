"""What passes is waited out, and what lasts is reported."""

import itertools
import random
from datetime import UTC, datetime

import pytest
import trio

from headerlast.producers import open_source, retrying
from headerlast.producers.rpc import Polling
from headerlast.stream import DataError, GapError, UnavailableError, UsageError
from tests.producers.test_rpc import LCMS, part
from tests.support.building import T0, Bytes, emulated, encode, run_consume, run_ingest
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of
from tests.support.processes import listening


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Notes the least time of each wait between tries, and skips the wait."""
    asked = []

    async def wait(self, at_least=0):
        self.failures += 1
        asked.append(at_least)
        await trio.lowlevel.checkpoint()

    monkeypatch.setattr(retrying.Backoff, "wait", wait)
    monkeypatch.setattr(Polling, "found", lambda self, asked_at: asked_at)
    monkeypatch.setattr(Polling, "missed", lambda self, asked_at: asked_at)
    return asked


def read(server, **options):
    return run_consume(open_source(server.url, **options), start=2, end=30, workers=0).ledgers


def page_sizes(server):
    return [page["pagination"]["limit"] for _, page in server.pages]


@pytest.mark.parametrize("code", [-32003, -32000, -32603, -31999, 19, "BUSY"])
def test_a_server_error_is_tried_again_however_often(code):
    with FakeRpc(LCMS, faults=[(code, "could not process")] * 9) as server:
        assert read(server) == 29


@pytest.mark.parametrize(
    "error",
    [
        (-32005, "limit exceeded"),
        (429, "slow down"),
        (-32600, "Rate limit reached"),
        (-32007, "15/second request limit reached"),
    ],
    ids=str,
)
def test_a_rate_limit_inside_a_200_is_waited_on_with_the_same_page(error, waits):
    with FakeRpc(LCMS, faults=[error] * 5) as server:
        assert read(server) == 29
    assert page_sizes(server)[:6] == [8] * 6 and waits == [1] * 5


@pytest.mark.parametrize("status", [400, 404, 405, 410, 421, 501])
def test_any_status_passes_once_the_server_has_answered(status):
    with FakeRpc(LCMS, faults=[None, *[status] * 9]) as server:
        assert read(server) == 29


@pytest.mark.parametrize("status", [401, 403])
def test_a_key_that_is_refused_again_and_again_ends_the_run(status):
    with FakeRpc(LCMS, faults=[None, status, status]) as server:
        assert read(server) == 29
        server.faults = [None, *[status] * 9]
        with pytest.raises(UnavailableError, match=f"can't read the RPC server .*: HTTP {status}"):
            read(server)


@pytest.mark.parametrize("odd", [{"result": None}, {"error": {"code": None, "message": None}}, {"error": []}], ids=str)
def test_a_reply_of_another_shape_passes_once_the_server_has_shown_the_right_one(odd):
    class Odd(FakeRpc):
        def answer(self, *call):
            return odd if len(self.pages) in self.odd_pages else super().answer(*call)

    with Odd(LCMS) as server:
        server.odd_pages = (2, 3, 4)
        assert read(server) == 29
        server.pages, server.odd_pages = [], (1,)
        with pytest.raises(UnavailableError, match="does not answer getLedgers as Stellar RPC does"):
            read(server)


@pytest.mark.parametrize("path", ["", "/.config.json"])
@pytest.mark.parametrize(("name", "value"), [("all_proxy", "ftp://SECRET@127.0.0.1:1"), ("SSL_CERT_FILE", "none")])
def test_an_environment_that_httpx_can_not_use_is_explained(path, name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(UsageError, match=name.upper()) as raised:
        run_consume(open_source(f"http://127.0.0.1:1{path}"))
    assert "SECRET" not in str(raised.value)


def test_a_proxy_that_refuses_large_replies_gets_smaller_pages():
    with FakeRpc(LCMS) as server:
        server.max_bytes = 3 * max(map(len, LCMS.values()))
        assert read(server) == 29


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_followed_and_credentials_stay_with_their_server(status):
    with FakeRpc(LCMS) as first, FakeRpc(LCMS) as second:
        first.url = first.url.replace("//", "//user:password@")
        for target in ("/moved", second.url):
            first.redirect = status, target
            assert read(first, headers={"X-Api-Key": "SECRET"}) == 29
        first.redirect = status, "/"
        with pytest.raises(UnavailableError, match="redirects more than 5 times"):
            read(first)
    assert all(seen["x-api-key"] and seen["authorization"] for seen in first.headers[:6])
    assert second.pages and not any(seen["x-api-key"] or seen["authorization"] for seen in second.headers)


def test_a_replica_with_a_shorter_history_is_outlasted():
    short = -32600, "start ledger must be between the oldest ledger: 50 and the latest ledger: 63 for this rpc instance"
    with FakeRpc(LCMS, faults=[short] * 5 + [None] + [short] * 30) as server:
        assert read(server) == 29


@pytest.mark.parametrize("length", [3, 30])
def test_a_reset_while_following_is_another_chain(length):
    def reset(committed):
        if committed.ledger.sequence == 20:
            server.lcms = lcms_of(emulated(length, seed=2, txs=2, start_time=T0 + 9999))

    with FakeRpc(part(2, 20)) as server, pytest.raises(DataError, match="another chain"):
        run_ingest(open_source(server.url), "store.db", start=2, on_commit=reset)


def test_a_replica_that_lags_is_not_another_chain():
    views = itertools.chain([part(2, 20)] * 5, [part(2, 15)] * 9, itertools.repeat(LCMS))

    class Balanced(FakeRpc):
        def answer(self, *call):
            self.lcms = next(views)
            return super().answer(*call)

    with Balanced(LCMS) as server:
        assert read(server) == 29


@pytest.mark.slow
def test_a_store_with_no_archive_is_a_lasting_error():
    run_ingest(Bytes(encode(emulated(3))), "store.db", archive=False)
    with listening("serve", "--db", "store.db", "--listen", "127.0.0.1:0") as (_, url):
        with pytest.raises(UsageError, match="keeps no archive(.|\n)*archive=False"):
            run_consume(open_source(url), start=2, end=4)


def test_a_date_is_found_before_an_archive_servers_oldest_ledger():
    class Archival(FakeRpc):
        def answer(self, *call):
            reply = super().answer(*call)
            if "oldestLedger" in reply.get("result", ()):
                reply["result"]["oldestLedger"] = 50
            return reply

    with Archival(part(10, 63)) as server:
        assert run_consume(open_source(server.url), start=datetime.fromtimestamp(T0 + 99, UTC), end=30).ledgers == 9
        with pytest.raises(GapError, match="which starts at ledger 10"):
            run_consume(open_source(server.url), start=datetime.fromtimestamp(T0, UTC))


def test_a_header_that_http_does_not_allow_is_refused():
    for headers in ({"X Key": "a"}, {"X-Key": "a\r\nHost: b"}, {"X-Key": "é"}):
        with pytest.raises(UsageError, match="HTTP does not allow"):
            open_source("http://127.0.0.1:1", headers=headers)


@pytest.mark.parametrize(("shortest", "longest"), [(5, 5), (5, 6.2), (1, 1)])
def test_polls_come_when_a_ledger_is_due(shortest, longest, monkeypatch):
    monkeypatch.undo()
    rng, polling, now, arrival, polls, delays = random.Random(1), Polling(), 0, 0, 0, []
    for _ in range(1000):
        arrival += rng.uniform(shortest, longest)
        while (polls := polls + 1) and now < arrival:
            now = polling.missed(now)
        delays.append(now - arrival)
        polling.closed(int(arrival))
        now = polling.found(now)
    assert polls < 2500 and sum(delays) / len(delays) < 0.5
    assert max(polling.missed(now + second) - (now + second) for second in range(100)) == pytest.approx(5)
