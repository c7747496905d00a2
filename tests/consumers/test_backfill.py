import logging
import os
import re
import signal
from pathlib import Path

import pytest
from distributed import LocalCluster

from headerlast.consumers.pipeline import cluster as spreading
from headerlast.producers import open_source
from headerlast.stream import DataError, UsageError
from tests.support.building import Bytes, emulated, run_consume, run_ingest
from tests.support.lakes import lcms_of, write_lake
from tests.support.processes import cli, json_lines, started, without_progress
from tests.support.stores import contents, status

pytestmark = pytest.mark.slow
CHAIN = emulated(198, interval=7200, txs=5)
LCMS = lcms_of(CHAIN)
BOTH = {"meters": ["readings", "transfers"]}


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **options) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """Ranges of two ledgers, so that one begins at the protocol upgrade in ledger 20."""
    monkeypatch.setattr(spreading, "_FIRST_TASK_LEDGERS", 2)
    monkeypatch.setattr(spreading, "_MAX_TASK_LEDGERS", 2)


@pytest.fixture
def lake(tmp_path):
    return write_lake(tmp_path / "lake", LCMS, per_batch=2)


def test_a_backfill_with_a_worker_killed_equals_a_plain_run(cluster, lake, db):
    run_ingest(open_source(lake), "plain.db", **BOTH)
    killed = []

    def kill_a_worker(committed):
        if not killed:
            killed.append(next(iter(cluster.workers.values())).pid)
            os.kill(killed[0], signal.SIGKILL)

    summary = run_ingest(open_source(lake), db, scheduler=cluster.scheduler_address, on_commit=kill_a_worker, **BOTH)
    assert (summary.ledgers, len(killed)) == (198, 1)
    assert contents(db) == contents("plain.db")
    assert status(db).archive_first_ledger == 199 - 84


def test_a_corrupt_batch_stops_it_at_the_ledger_before_and_it_resumes(cluster, lake):
    options = {"ledger_retention": "30d", "end": 60}
    run_ingest(open_source(lake), "plain.db", **options)
    (batch,) = lake.glob("*/*--40-41.xdr.zst")
    sound = batch.read_bytes()
    batch.write_bytes(sound[: len(sound) // 3])
    with pytest.raises(DataError, match="--40-41"):
        run_ingest(open_source(lake), "spread.db", scheduler=cluster.scheduler_address, **options)
    assert status("spread.db").last_ledger == 39
    with pytest.raises(DataError, match="--40-41"):  # also where it is the last
        run_ingest(open_source(lake), "last.db", scheduler=cluster.scheduler_address, end=41)
    assert status("last.db").last_ledger == 39
    batch.write_bytes(sound)
    for new in (21, 0):
        assert run_ingest(open_source(lake), "spread.db", scheduler=cluster.scheduler_address, **options).ledgers == new
    assert contents("spread.db") == contents("plain.db")


def test_the_writer_checks_the_chain_across_ranges(cluster):
    other = lcms_of(emulated(10, interval=7200, txs=5, seed=2))
    lake = write_lake(Path("spliced"), {n: (LCMS if n < 8 else other)[n] for n in range(2, 12)}, per_batch=2)
    with pytest.raises(DataError, match="ledger 8 fails the chain check"):
        run_consume(open_source(lake), scheduler=cluster.scheduler_address)
    with pytest.raises(UsageError, match="one data lake or store"):
        run_consume(Bytes(b""), scheduler=cluster.scheduler_address)


def test_verify_runs_on_local_processes(lake):
    trust = f"150:{CHAIN[148][-1].header.hash.hex()}"
    done = cli("verify", lake, "--scheduler", "local", "--workers", 2, "--trust", trust, "--json")
    assert json_lines(done.stdout) == json_lines(cli("verify", lake, "--end", 150, "--json").stdout)
    assert without_progress(done.stderr) == ""


def test_ctrl_c_stops_local_workers_quietly(lake):
    flags = "--scheduler", "local", "--workers", 1, "--json"
    # Its reports don't fit the pipe, so it can't finish before the signal.
    with started("ingest", lake, *flags, process_group=0, pipesize=4096) as ingest:
        ingest.stdout.readline()
        assert ingest.poll() is None
        os.killpg(ingest.pid, signal.SIGINT)
        said = ingest.communicate(timeout=60)[1].decode()
    assert ingest.returncode == 0 and re.fullmatch(r"ingested .*\n", without_progress(said)), said
    assert contents("headerlast.db")["status"].last_ledger < 199


def test_a_scheduler_address_that_is_none_is_refused(lake):
    assert "Dask scheduler" in cli("verify", lake, "--scheduler", "127.0.0.1:1x", expect=1).stderr


def test_a_followed_lake_is_read_on_when_the_cluster_has_reached_its_end(cluster):
    lake = write_lake(Path("growing").absolute(), {n: LCMS[n] for n in range(2, 8)}, per_batch=2)

    def grow(committed):
        if committed.ledger.sequence == 7:
            write_lake(lake, {n: LCMS[n] for n in range(8, 12)}, per_batch=2)

    options = {"scheduler": cluster.scheduler_address, "on_commit": grow, "end": 11}
    assert run_ingest(open_source(lake, follow=True), "store.db", **options).ledgers == 10
