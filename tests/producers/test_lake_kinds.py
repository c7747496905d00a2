"""Lakes that are being written, that lie on a web server, that are old, or that bill their readers."""

import contextlib
import functools
import json
import threading
from datetime import UTC, datetime
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trio

from headerlast.consumers import consume
from headerlast.producers import open_source
from headerlast.producers.lake import source as lake_source
from headerlast.stream import DataError, GapError, UnavailableError, UsageError
from tests.producers.test_lake import LAKE, LCMS, part
from tests.producers.test_pipes import following
from tests.support.building import T0, run_consume
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lake_objects, write_lake


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(lake_source, "_POLL_SECONDS", 0.01)


@contextlib.contextmanager
def web(listing=True, missing=404):
    """Serves the working folder. Gives its URL, and the path and headers of each request."""
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            seen.append((self.path, self.headers))

        def log_error(self, *arguments):
            pass

        def list_directory(self, path):
            return super().list_directory(path) if listing else self.send_error(404)

        def send_error(self, code, *arguments):
            super().send_error(missing if code == 404 else code)

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def span(source, **bounds):
    summary = run_consume(open_source(source), workers=0, **bounds)
    return summary.first_ledger, summary.last_ledger


async def said(caplog, text):
    with trio.fail_after(60):
        while text not in caplog.text:
            await trio.sleep(0.005)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
async def test_follow_waits_for_a_newest_batch_that_is_not_whole(share, caplog):
    write_lake(LAKE, part(2, 4))
    key, data = list(lake_objects(part(5, 5)).items())[-1]
    (LAKE / key).write_bytes(data[: int(share * len(data))])
    async with following(LAKE) as reached:
        await said(caplog, "is not whole; waiting")
        (LAKE / key).write_bytes(data)
        await reached(5)


async def test_follow_waits_for_a_batch_that_comes_after_its_successor(caplog):
    write_lake(LAKE, part(2, 4) | part(6, 9))
    async with following(LAKE) as reached:
        await said(caplog, "lacks ledger 5; waiting")
        write_lake(LAKE, part(5, 5))
        await reached(9)


@pytest.mark.parametrize("alone", [False, True])
async def test_a_late_batch_is_waited_for_without_follow(caplog, monkeypatch, alone):
    monkeypatch.setattr(lake_source, "BRIEF_SECONDS", 60 * alone)

    async def upload():
        await said(caplog, "lacks ledger 5; waiting")
        write_lake(LAKE, part(5, 5))

    write_lake(LAKE, part(2, 4) | part(6, 9))
    with FakeRpc(part(8, 12)) as server:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(upload)
            source = open_source(LAKE) if alone else open_source(LAKE, server.url)
            assert (await consume(source, end=12)).last_ledger == (9 if alone else 12)


def test_a_batch_that_stays_missing_or_partial_is_an_error_in_the_end(monkeypatch):
    monkeypatch.setattr(lake_source, "LATE_SECONDS", 0.05)
    write_lake(LAKE, part(2, 4) | part(6, 9))
    with pytest.raises(GapError, match="ledger 5 is missing"):
        run_consume(open_source(LAKE, follow=True))
    key, data = list(lake_objects(part(5, 5)).items())[-1]
    (LAKE / key).write_bytes(data[:-9])
    with pytest.raises(DataError, match=r"--5\.xdr\.zst: .*cut short"):
        run_consume(open_source(LAKE, follow=True))


@pytest.mark.parametrize("server", [{}, {"listing": False}, {"listing": False, "missing": 403}], ids=str)
def test_a_lake_is_read_over_http(server):
    write_lake(LAKE, part(8, 39) | part(48, 55), per_batch=4, per_partition=2)
    with web(**server) as (url, _):
        assert span(f"{url}/lake", end=30) == (8, 30)
        assert span(f"{url}/lake/", start=50) == (50, 55)
        assert span(f"{url}/lake/.config.json", start=datetime.fromtimestamp(T0 + 51, UTC), end=20) == (13, 20)
        with pytest.raises(GapError, match="ledgers 40 to 47 are missing"):
            span(f"{url}/lake", start=38)


async def test_a_lake_on_the_web_is_followed_with_the_users_headers():
    write_lake(LAKE, part(2, 4))
    with web(listing=False) as (url, seen):
        async with following(f"{url}/lake", headers={"X-Key": "k"}) as reached:
            await reached(4)
            write_lake(LAKE, part(5, 9))
            await reached(9)
    assert {headers["x-key"] for _, headers in seen} == {"k"}


async def test_a_server_that_shuts_us_out_is_neither_a_gap_nor_a_quiet_lake(caplog):
    write_lake(LAKE, part(2, 4))
    with web(listing=False, missing=403) as (url, _):
        async with following(f"{url}/lake") as reached:
            await reached(4)
            LAKE.rename("away")
            await said(caplog, "any more: HTTP 403; trying again")
            write_lake(Path("away"), part(5, 6)).rename(LAKE)
            await reached(6)


async def test_a_batch_that_a_server_misses_for_a_moment_is_no_gap_however_old(caplog, monkeypatch):
    monkeypatch.setattr(lake_source, "_LATE_LEDGERS", 0)
    monkeypatch.setattr(lake_source, "BRIEF_SECONDS", 60)
    write_lake(LAKE, part(2, 4) | part(6, 40))
    with web() as (url, _):
        async with following(f"{url}/lake") as reached:
            await said(caplog, "lacks ledger 5; waiting")
            write_lake(LAKE, part(5, 5))
            await reached(40)


def test_a_url_of_neither_kind_is_refused():
    with web() as (url, _), pytest.raises(UnavailableError, match=r"HTTP 501(.|\n)*If it is a lake"):
        span(f"{url}/nothing")


@pytest.mark.parametrize("layout", [{}, {"per_batch": 4, "per_partition": 3, "suffix": ".xdr.zstd"}], ids=str)
def test_a_lake_with_no_config_shows_its_layout_in_its_keys(layout):
    (write_lake(LAKE, LCMS, **layout) / ".config.json").unlink()
    sizes = f"ledgers_per_batch={layout.get('per_batch', 1)}&batches_per_partition={layout.get('per_partition', 8)}"
    with web() as (listed, _), web(listing=False) as (unlisted, _):
        for name in (LAKE, f"{listed}/lake", f"{unlisted}/lake?{sizes}"):
            assert span(name, start=58) == (58, 63)
        with pytest.raises(UnavailableError, match=r"add \?ledgers_per_batch"):
            span(f"{unlisted}/lake/.config.json")


def first_request(url, seen):
    with pytest.raises(UnavailableError):  # the web server is no bucket, but it shows what was asked
        span(url)
    return next(headers for path, headers in seen if path.endswith(".config.json"))


def test_a_requester_that_pays_says_so(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    with web(missing=400) as (url, seen):
        headers = first_request(f"s3://lakes/a?endpoint={url}&requester_pays=true", seen)
        assert headers["x-amz-request-payer"] == "requester" and "x-amz-request-payer" in headers["authorization"]
        with pytest.raises(UsageError, match="project=ID"):
            open_source(f"gs://lakes/a?endpoint={url}&requester_pays=true")


def test_an_eks_pods_identity_signs_requests(monkeypatch):
    keys = {"AccessKeyId": "PODKEY", "SecretAccessKey": "dummy", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    Path("credentials").write_text(json.dumps(keys))
    Path("token").write_text("pod-token")
    with web(missing=400) as (url, seen):
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", url)  # so that no failure of this test leaves the machine
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{url}/credentials")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(Path("token").resolve()))
        assert "Credential=PODKEY/" in first_request(f"s3://lakes/a?endpoint={url}", seen)["authorization"]
