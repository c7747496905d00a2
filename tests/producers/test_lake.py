import itertools
import json
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest
from obstore.store import S3Store

from headerlast.producers import open_source
from headerlast.producers.lake.layout import Layout
from headerlast.stream import DataError, GapError, UnavailableError
from tests.support.building import T0, emulated, run_consume, run_ingest
from tests.support.lakes import lake_objects, lcms_of, write_lake
from tests.support.processes import await_line, started
from tests.support.servers import S3_KEYS, Proxy
from tests.support.stores import contents, status

LCMS = lcms_of(emulated(62, txs=2))
LAKE = Path("lake")


def part(first, last):
    return {sequence: LCMS[sequence] for sequence in range(first, last + 1)}


def test_keys_are_those_of_the_standards_example():
    assert Layout("n", 2, 8).stems(19) == ["FFFFFFEF--16-31/FFFFFFED--18-19"]
    assert Layout("n", 1, 1).stems(2) == ["FFFFFFFD--2"]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"per_batch": 2, "suffix": ".xdr.zstd"},
        {"per_batch": 16, "per_partition": 1},
        {"per_batch": 4, "per_partition": 3},
    ],
    ids=str,
)
def test_any_layout_is_read_whole_or_by_ledger_or_by_date(layout):
    write_lake(LAKE, LCMS, **layout)
    (LAKE / "0-notes.txt").write_text("a stray file")

    def read(**bounds):
        summary = run_consume(open_source(LAKE), **bounds)
        return summary.first_ledger, summary.last_ledger

    assert read() == (2, 63)
    assert read(start=21, end=37) == (21, 37)
    assert read(start=datetime.fromtimestamp(T0 + 51, UTC), end=datetime.fromtimestamp(T0 + 100, UTC)) == (
        13,
        21,
    )


def test_a_missing_batch_is_a_named_gap():
    write_lake(LAKE, part(10, 20) | part(30, 40))
    with pytest.raises(
        GapError, match=r"ledgers 21 to 29 are missing: .* has no FFFFFFEF--16-23/FFFFFFEA--21\.xdr\.zst"
    ):
        run_ingest(open_source(LAKE), "store.db")
    assert (status("store.db").first_ledger, status("store.db").last_ledger) == (10, 20)
    assert run_consume(open_source(LAKE), start=datetime.fromtimestamp(T0 + 150, UTC)).first_ledger == 32
    with pytest.raises(GapError, match="ledgers 5 to 9 are missing"):
        run_consume(open_source(LAKE), start=5)
    with pytest.raises(GapError, match="ledgers 21 to 29 are missing"):  # some of them closed before this end
        run_consume(open_source(LAKE), end=datetime.fromtimestamp(T0 + 120, UTC))
    write_lake(LAKE, part(21, 29), suffix=".xdr.zstd")
    assert run_ingest(open_source(LAKE), "store.db").last_ledger == 40


def test_a_lake_that_is_not_what_it_says_is_refused():
    write_lake(LAKE, part(2, 5), per_partition=1)
    (LAKE / "FFFFFFFB--4.xdr.zst").write_bytes((LAKE / "FFFFFFFA--5.xdr.zst").read_bytes())
    with pytest.raises(DataError, match=r"--4\.xdr\.zst: it does not hold the ledgers"):
        run_consume(open_source(LAKE))
    with pytest.raises(DataError, match="wrong network: the source is standalone, not pubnet"):
        run_consume(open_source(LAKE), network="pubnet")
    (LAKE / ".config.json").write_text('{"networkPassphrase": "n", "ledgersPerBatch": 0}')
    with pytest.raises(DataError, match="does not describe a lake.*ledgersPerBatch"):
        run_consume(open_source(LAKE))


def test_a_lake_of_a_reset_network_is_not_taken_for_one_that_is_behind():
    run_ingest(open_source(write_lake(LAKE, LCMS)), "store.db")
    assert run_ingest(open_source(write_lake(Path("behind"), part(2, 9))), "store.db").ledgers == 0
    with pytest.raises(DataError, match="another chain"):
        run_ingest(open_source(write_lake(Path("reset"), lcms_of(emulated(8, seed=2)))), "store.db")


def test_follow_waits_for_new_batches():
    write_lake(LAKE, part(2, 7))
    with started("ingest", LAKE, "--follow", "--json") as ingest:
        assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(6)][-1] == 7
        write_lake(LAKE, part(8, 9))
        assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(2)] == [8, 9]
        ingest.send_signal(signal.SIGINT)
        assert ingest.wait() == 0


def test_a_local_lake_gives_the_same_store(pubnet_lcms, pubnet_contents):
    run_ingest(
        open_source(write_lake(LAKE, pubnet_lcms, network="pubnet", per_batch=2)),
        "store.db",
        meters=["transfers"],
    )
    assert contents("store.db") == pubnet_contents


def upload(endpoint, prefix, objects):
    store = S3Store("lakes", prefix=prefix, endpoint=endpoint, client_options={"allow_http": True}, **S3_KEYS)
    for key, data in objects.items():
        store.put(key, data)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_behind_a_flaky_network_gives_the_same_store(s3, scheme, pubnet_lcms, pubnet_contents):
    """Google's XML API reads as S3's does, so the one server stands for both."""
    upload(s3, f"public/{scheme}", lake_objects(pubnet_lcms, "pubnet", per_partition=5))
    requests, replies = [], itertools.count(1)

    def flaky(connection, upstream, data):
        if upstream:
            requests.append(data)
        return (
            (data[:20], True) if not upstream and data.startswith(b"HTTP") and next(replies) % 7 == 0 else (data, False)
        )

    with Proxy(int(s3.rpartition(":")[2]), flaky) as proxy:
        source = open_source(f"{scheme}://lakes/public/{scheme}?endpoint=http://127.0.0.1:{proxy.port}&anonymous=true")
        run_ingest(source, "store.db", meters=["transfers"], start=min(pubnet_lcms))
    assert contents("store.db") == pubnet_contents
    assert len(requests) > 15 and sum(b"list-type" in request for request in requests) <= 3
    assert not any(b"authorization" in request.lower() for request in requests)


def test_a_private_bucket_needs_credentials(s3, monkeypatch):
    upload(s3, "private", lake_objects(part(20, 39), per_batch=4, per_partition=2))
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3)
    with pytest.raises(UnavailableError, match="can't read s3://lakes/private(.|\n)*credentials"):
        run_consume(open_source("s3://lakes/private?anonymous=true"))
    for name, value in S3_KEYS.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    summary = run_consume(open_source("s3://lakes/private"))
    assert (summary.first_ledger, summary.last_ledger) == (20, 39)
    with pytest.raises(UnavailableError, match=r"has no \.config\.json"):
        run_consume(open_source("s3://lakes/elsewhere"))


def test_a_bucket_has_an_end_unless_it_is_followed():
    url = "s3://lakes/public?endpoint=http://127.0.0.1:1&anonymous=true"
    assert [open_source(url, follow=follow).finite for follow in (False, True)] == [True, False]


@pytest.mark.slow
def test_follow_outlasts_an_outage(s3):
    upload(s3, "public/outage", lake_objects(part(2, 4)))
    away = False

    with Proxy(int(s3.rpartition(":")[2]), lambda *seen: (b"", True) if away else (seen[2], False)) as proxy:
        url = f"s3://lakes/public/outage?endpoint=http://127.0.0.1:{proxy.port}&anonymous=true"
        with started("ingest", url, "--follow", "--end", 6, "--json") as ingest:
            assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(3)] == [2, 3, 4]
            away = True
            await_line(ingest.stderr, "trying again")
            upload(s3, "public/outage", lake_objects(part(5, 6)))
            away = False
            assert ingest.wait() == 0
    assert status("headerlast.db").last_ledger == 6
