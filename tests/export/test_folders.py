"""Folders of Parquet files: resuming, following, buckets and clusters."""

import functools
import itertools
import logging
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from obstore.store import S3Store

from headerlast.cli.commands import reading as command
from headerlast.consumers.export import folder
from headerlast.consumers.export.storage import Bucket, Local
from headerlast.producers import Emulator
from headerlast.stream import DataError, GapError, HeaderlastError, UnavailableError, UsageError
from tests.support.building import address, emulated, encode
from tests.support.exports import export, files, query, ranges, rows, saved
from tests.support.lakes import lcms_of, write_lake
from tests.support.processes import cli, started, wait_until
from tests.support.servers import S3_KEYS

# Ledgers 2 to 31, of which 20 upgrades the protocol.
CHAIN = emulated(30, txs=3)
OTHER = emulated(30, txs=3, seed=7)
TABLES = "ledgers,changes,transfers"


@pytest.fixture
def small_files(monkeypatch):
    """Makes --file-size count in units of 4 KB."""
    monkeypatch.setattr(command, "MIB", 4000)
    return "--file-size", 1


@functools.cache
def plain(ledgers=30):
    export(TABLES, saved(CHAIN[:ledgers], "plain.bin"), "-o", f"plain{ledgers}")
    return rows(f"plain{ledgers}")


def test_a_second_run_goes_on_and_a_new_table_begins_where_the_folder_did():
    export("ledgers,changes", saved(CHAIN), "-o", "out", "--start", 2, "--end", 10)
    assert "(11 to 20)" in export("changes", "ledgers.bin", "-o", "out", "--start", 2, "--end", 20)
    export(TABLES, "ledgers.bin", "-o", "out")
    assert ranges("out/changes") == [(2, 10), (11, 20), (21, 31)] and ranges("out/transfers") == [(2, 31)]
    before = files("out")
    assert export(TABLES, "ledgers.bin", "-o", "out") == "exported no new ledger\n"
    assert files("out") == before and rows("out") == plain()


def test_a_run_that_stops_at_any_step_resumes_to_the_same_bytes(small_files, monkeypatch):
    """Each file appears by one move, so the folder before each move is all that a kill can leave."""
    move, snapshots = Local.publish, itertools.count()

    def copy_first(*arguments):
        shutil.copytree("out", f"killed{next(snapshots)}")
        move(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Local, "publish", copy_first)
        export(TABLES, saved(CHAIN[:6]), "-o", "out", *small_files)
    assert len({len(ranges(f"out/{table}")) for table in TABLES.split(",")}) > 1
    for number in range(count := next(snapshots)):
        export(TABLES, "ledgers.bin", "-o", f"killed{number}", *small_files)
        assert files(f"killed{number}") == files("out")
    assert count > 10 and rows("out") == plain(6)


@pytest.mark.slow
def test_an_export_that_is_killed_and_resumed_equals_an_undisturbed_one(ledgers):
    arguments = "all", ledgers / "pubnet", "--file-size", 1, "-o"
    export(*arguments, "calm")
    for goal in sorted(random.Random(1).sample(range(1, 9), 2)):
        with started("export", *arguments, "out") as process:
            wait_until(lambda: len(ranges("out/changes")) >= goal)  # noqa: B023
            process.kill()
    export(*arguments, "out")
    assert files("out") == files("calm")


def test_another_chain_a_gap_and_other_filters_are_refused():
    export("changes", saved(CHAIN[:5]), "-o", "out")
    before = files("out")
    for source, flags, error, message in [
        (OTHER, [], DataError, "ledger 6 fails the chain check"),
        (OTHER[5:], [], DataError, "ledger 7 fails the chain check(.|\n)*a folder of its own"),
        (CHAIN[7:], [], GapError, "ledgers 7 to 8 are missing(.|\n)*`fill_from=`"),
        (CHAIN, ["--start", 9], GapError, "ledgers 7 to 8 are missing(.|\n)*`start=7`"),
        (CHAIN, ["--network", "testnet"], DataError, "out belongs to standalone"),
        (CHAIN, ["--account", address("bob")], UsageError, "other contracts or accounts"),
    ]:
        with pytest.raises(error, match=message):
            export("changes", saved(source), "-o", "out", *flags)
    with pytest.raises(DataError, match="ledger 2 fails the chain check"):
        export("events", saved(OTHER), "-o", "out")
    assert files("out") == before


def test_bad_input_keeps_the_ledgers_before_it():
    with pytest.raises(DataError, match="ledger 8 "):
        export(TABLES, saved([*CHAIN[:6], *OTHER[6:]]), "-o", "out")
    assert rows("out") == plain(6)


def test_ledgers_without_rows_are_not_read_again():
    flags = "-o", "out", "--account", address("nobody")
    export("transfers", saved(CHAIN[:4]), *flags)
    export("transfers", saved(CHAIN[4:]), *flags)
    assert ranges("out/transfers") == [(2, 5), (6, 31)] and rows("out") == {"transfers": []}


def test_a_folder_that_was_tampered_with_says_what_to_do():
    for end in (3, 5, 7):
        export("ledgers", saved(CHAIN), "-o", "sound", "--end", end)
    first, middle, last = (Path("out", name) for name in sorted(files("sound")) if name.endswith(".parquet"))
    for damage, message in [
        (middle.unlink, "0000000006-0000000007.parquet does not continue"),
        (lambda: last.write_bytes(last.read_bytes()[:-9]), "not a whole Parquet file\nRemove it"),
        (lambda: last.write_bytes(bytes(40) + last.read_bytes()[-60:]), "can't go on from"),
        (lambda: shutil.copy(first, last), "it ends with ledger 3"),
        (lambda: export("ledgers", "ledgers.bin", "-o", last), "another program wrote it"),
        (Path("out/_headerlast/ledgers.json").unlink, "lacks its _headerlast/ledgers.json"),
        (lambda: Path("out/_headerlast/ledgers.json").write_text("{"), "ledgers.json is damaged"),
    ]:
        shutil.copytree("sound", "out", dirs_exist_ok=True)
        damage()
        with pytest.raises(HeaderlastError, match=message):
            export("ledgers", "ledgers.bin", "-o", "out")
    shutil.copytree("sound", "out", dirs_exist_ok=True)
    first.unlink()
    last.unlink()
    export("ledgers", "ledgers.bin", "-o", "out")
    assert ranges("out/ledgers") == [(4, 5), (6, 31)]


@pytest.mark.slow
def test_following_closes_files_by_age_and_on_a_signal_and_keeps_a_second_writer_out():
    with started("export", TABLES, "-", "-o", "out", "--file-age", "1s") as process:
        process.stdin.write(encode(CHAIN[:1]))
        wait_until(lambda: ranges("out/transfers") == [(2, 2)])
        with pytest.raises(UnavailableError, match="another export is writing to out"):
            export(TABLES, saved(CHAIN), "-o", "out")
    with started("export", TABLES, "-", "-o", "out") as process:
        process.stdin.write(encode(CHAIN[1:6]))
        wait_until(lambda: len(list(Path("out/_headerlast").glob("*.partial"))) == 3)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert rows("out") == plain(6)


@pytest.fixture
def bucket(s3, monkeypatch, request):
    """A folder's URL, and a function that downloads it."""
    for name, value in S3_KEYS.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    prefix = f"exports/{request.node.name}"

    def download():
        store = S3Store("lakes", prefix=prefix, endpoint=s3, client_options={"allow_http": True}, **S3_KEYS)
        for key in (item["path"] for item in store.list().collect()):
            Path("got", key).parent.mkdir(parents=True, exist_ok=True)
            Path("got", key).write_bytes(store.get(key).bytes())
        return "got"

    return f"s3://lakes/{prefix}?endpoint={s3}", download


@pytest.mark.slow
def test_a_bucket_gets_the_same_files_as_a_folder(bucket, small_files):
    url, download = bucket
    for target in (url, "out"):
        for end in (5, 9):
            export(TABLES, saved(CHAIN), "-o", target, "--end", end, *small_files)
    assert {name: data for name, data in files(download()).items() if not name.endswith(".claim")} == files("out")
    with pytest.raises(DataError, match="ledger 9 fails the chain check"):
        export(TABLES, saved(OTHER), "-o", url)
    with pytest.raises(UnavailableError, match="can't write to s3://lakes/exports/(.|\n)*credentials"):
        export("events", saved(CHAIN), "-o", f"{url}&anonymous=true")
    one = url.replace("?", "/one.csv?")
    with pytest.raises(UnavailableError, match="can't write"):  # before the source, which is broken, is read
        export("ledgers", saved([CHAIN[0], CHAIN[5]]), "-o", f"{one}&anonymous=true")
    export("ledgers", saved(CHAIN), "-o", one)
    assert query(f"SELECT count(*) FROM '{download()}/one.csv'") == [(30,)] and not list(Path("got").rglob("*.partial"))


@pytest.mark.slow
def test_a_bucket_keeps_the_ledger_of_a_pipe_that_nothing_vouches_for_yet(bucket):
    (url, download), chain = bucket, emulated(9, signed=True)
    Path("validators.toml").write_text(Emulator().validators())
    for tables, first in (("ledgers,events", 0), ("events,ledgers", 3), ("events,ledgers", 6)):
        cli("export", tables, "-", "-o", url, "--trust", "validators.toml", stdin=encode(chain[first : first + 3]))
    assert ranges(f"{download()}/ledgers") == [(2, 3), (4, 6), (7, 9)]


@pytest.mark.slow
@pytest.mark.parametrize("step", ["keep", "rename"])
@pytest.mark.parametrize("other_end", [9, 31])
def test_two_exports_to_one_bucket_never_double_a_row(bucket, monkeypatch, step, other_end):
    """A whole second export runs while the first uploads its file, or is about to move it into the table."""
    (url, download), ran = bucket, []
    expected = plain()["ledgers"]

    def overtake(key):
        if key.endswith(".partial") and Bucket(url).names("_headerlast").count("ledgers.json") and next(drafts) == 1:
            ran.append(cli("export", "ledgers", "ledgers.bin", "-o", url, "--end", other_end))

    class Store:
        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            return getattr(self.real, name)

        def put(self, key, *arguments, **options):
            if step == "keep":
                overtake(key)
            return self.real.put(key, *arguments, **options)

        def rename(self, draft, key):
            if step == "rename":
                overtake(draft)
            return self.real.rename(draft, key)

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="another export is writing"):
        drafts, real_open = itertools.count(), Bucket._open
        patch.setattr(Bucket, "_open", lambda *arguments: Store(real_open(*arguments)))
        export("ledgers", saved(CHAIN), "-o", url, "--end", 20)
    export("ledgers", "ledgers.bin", "-o", url)
    assert ran and rows(download()) == {"ledgers": expected} and not list(Path("got").rglob("*.partial"))
    assert ranges("got/ledgers")[0] == (2, 20 if step == "rename" else other_end)


@pytest.fixture(scope="module")
def cluster():
    """Its workers are threads of this process, which is much cheaper and still pickles each task."""
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    with LocalCluster(silence_logs=logging.CRITICAL, **options, **local) as cluster:
        yield cluster


@pytest.fixture
def spread(cluster, monkeypatch):
    """Short ranges, so that one begins at the upgrade."""
    from headerlast.consumers.pipeline import cluster as spreading

    monkeypatch.setattr(folder._TableSink, "range_scale", 1)
    monkeypatch.setattr(spreading, "_FIRST_TASK_LEDGERS", 2)
    monkeypatch.setattr(spreading, "_MAX_TASK_LEDGERS", 2)
    return "--scheduler", cluster.scheduler_address


def lake(ledgers, name="lake"):
    return write_lake(Path(name).absolute(), lcms_of(ledgers), per_batch=4)


@pytest.mark.slow
def test_a_cluster_writes_the_same_rows_from_wherever_each_table_stands(spread):
    export("changes", lake(CHAIN), "-o", "out", "--end", 9)
    export("ledgers", "lake", "-o", "out", "--end", 13)
    assert "30 ledgers" in export(TABLES, "lake", "-o", "out", *spread)
    assert rows("out") == plain() and ranges("out/changes")[:5] == [(2, 9), (10, 11), (12, 15), (16, 19), (20, 23)]
    assert export(TABLES, "lake", "-o", "out", *spread) == "exported no new ledger\n"
    assert not list(Path("out").rglob("*.partial"))


@pytest.mark.slow
def test_a_range_counts_only_if_it_follows_the_one_before(spread, bucket):
    url, download = bucket
    for target in ("out", url):
        with pytest.raises(DataError, match="ledger 8 fails the chain check"):
            export(TABLES, lake([*CHAIN[:6], *OTHER[6:10]], "spliced"), "-o", target, *spread)
    assert rows("out") == rows(download()) == plain(6)
    for tables, ledger in ((TABLES, 8), ("events", 2)):
        with pytest.raises(DataError, match=f"ledger {ledger} fails the chain check"):
            export(tables, lake(OTHER[:10], "other"), "-o", "out", *spread)
    assert rows("out") == plain(6)
    export(TABLES, lake(CHAIN), "-o", url, *spread)
    assert rows(download()) == plain()


@pytest.mark.slow
def test_scheduler_local_from_the_command_line():
    cli("export", TABLES, lake(CHAIN), "-o", "out", "--scheduler", "local", "--workers", 1)
    assert rows("out") == plain() and len(os.listdir("out/_headerlast")) == 3
