"""A meter-only backfill of a local lake on Dask, and the most that its one writer can take."""

import contextlib
import logging
import pickle
import statistics
import tempfile
import time
from pathlib import Path

import trio
from distributed import LocalCluster

from benchmarks.inputs import ledgers_in, pubnet_lcms
from benchmarks.report import seconds, show
from headerlast.consumers import Meter, Summary
from headerlast.consumers.pipeline.cluster import Job
from headerlast.consumers.pipeline.engine import Engine
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.store.settings import Settings
from headerlast.consumers.store.sink import StoreSink
from headerlast.consumers.store.writer import Writer
from headerlast.producers import Emulator, open_source
from headerlast.stream import Request
from headerlast.stream.lcm.from_lcm import Lcm
from tests.support.building import run_ingest
from tests.support.lakes import lcms_of, write_lake

# Ledgers of about pubnet's size, with one reading for each transaction.
LEDGERS, TXS = 1000, 270


def backfill_seconds(lake: Path, workers: int) -> float:
    """On a cluster that is up, and whose workers have imported what they need."""
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=logging.CRITICAL, **options) as cluster,
        tempfile.TemporaryDirectory() as folder,
    ):
        flags = {"meters": ["transfers"], "archive": False, "scheduler": cluster.scheduler_address}
        run_ingest(open_source(lake), f"{folder}/warm.db", end=30, **flags)
        return seconds(lambda: run_ingest(open_source(lake), f"{folder}/bench.db", **flags))


def rates(lake: Path, ledgers: range) -> tuple[float, float, float]:
    """Ledgers a second for a worker alone and for the writer alone, and the KB that pass between them for each."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Writer(f"{folder}/bench.db", [Meter("transfers")], Settings(archive=False))) as writer,
    ):
        summary = Summary()
        sink = StoreSink(writer, None, summary, lambda _: None)
        job = Job(open_source(lake), Request(), ledgers.start, True, [sink.remote(0)])
        began = time.perf_counter()
        sent = pickle.dumps(job.read(ledgers)[0])
        worker = time.perf_counter() - began
        engine = Engine(Resumption([sink], Request()), True, summary)
        engine.closes_read, engine.network = len(ledgers), pickle.loads(sent)[0].ledger.network
        written = seconds(lambda: trio.run(Threads(0).drive, engine.apply(pickle.loads(sent))))
        assert summary.last_ledger == ledgers[-1]
    return len(ledgers) / worker, len(ledgers) / written, len(sent) / len(ledgers) / 1000


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lake = Path(folder, "emulated")
        for ledger in ledgers_in(Emulator("transfers", ledgers=LEDGERS, txs=TXS).records()):
            write_lake(lake, lcms_of([ledger]), per_partition=64_000)
        one, two = map(statistics.median, zip(*([backfill_seconds(lake, n) for n in (1, 2)] for _ in range(2))))
        show(f"{LEDGERS:,} ledgers of {TXS} transfers, 1 worker", LEDGERS / one, "ledgers/s")
        show("2 workers against 1", one / two, "times", at_least=1.6)
        real = {Lcm(lcm).header.sequence: lcm for lcm in pubnet_lcms()}
        pubnet = write_lake(Path(folder, "pubnet"), real, network="pubnet"), range(min(real), max(real) + 1)
        for name, inputs, runs in [("those ledgers", (lake, range(2, 502)), 3), ("pubnet", pubnet, 11)]:
            worker, writer, size = map(statistics.median, zip(*(rates(*inputs) for _ in range(runs))))
            show(f"{name}: a worker alone", worker, "ledgers/s")
            show(f"{name}: the writer alone", writer, "ledgers/s")
            show(f"{name}: sent to the writer for each ledger", size, "KB")
