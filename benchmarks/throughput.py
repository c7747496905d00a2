"""`verify` and `ingest` flat out, against stellar-sdk's bare decode and against more workers."""

import functools
import statistics
import tempfile
import time

import trio
from stellar_sdk.xdr import LedgerCloseMeta

from benchmarks.inputs import InMemory, pubnet_lcms, pubnet_records, sac_records
from benchmarks.report import median_seconds, seconds, show
from headerlast.consumers import consume, ingest


def verify_seconds(data: bytes, workers: int, runs: int) -> float:
    return median_seconds(lambda: trio.run(functools.partial(consume, InMemory(data), workers=workers)), runs)


def ingest_seconds(data: bytes) -> float:
    """From the first byte to the last durable commit, into a new store."""
    source, commits = InMemory(data), []
    with tempfile.TemporaryDirectory() as folder:
        note = {"meters": ["transfers"], "on_commit": lambda _: commits.append(time.perf_counter())}
        trio.run(functools.partial(ingest, source, f"{folder}/bench.db", **note))
    return commits[-1] - source.began


def decode_all() -> None:
    for lcm in pubnet_lcms():
        LedgerCloseMeta.from_xdr_bytes(lcm)


def run() -> None:
    records = pubnet_records()
    baseline = sum(map(len, pubnet_lcms())) / seconds(decode_all)
    verified = len(records) / verify_seconds(records, 1, 41)
    ingested = len(records) / statistics.median(ingest_seconds(records) for _ in range(15))
    show("pubnet: stellar-sdk's LedgerCloseMeta.from_xdr_bytes", baseline / 1e6, "MB/s")
    show("pubnet: verify, 1 worker", verified / 1e6, "MB/s")
    show("pubnet: ingest", ingested / 1e6, "MB/s")
    show("verify against stellar-sdk", verified / baseline, "times", at_least=250)
    show("ingest against stellar-sdk", ingested / baseline, "times", at_least=80)
    sac = sac_records(5)
    one, two = (verify_seconds(sac, workers, 9) for workers in (1, 2))
    show("sac-9000: verify, 1 worker", len(sac) / one / 1e6, "MB/s")
    show("sac-9000: verify, 2 workers against 1", one / two, "times", at_least=1.4)
    show("sac-9000: ingest, for each ledger", ingest_seconds(sac) / 5 * 1000, "ms")
