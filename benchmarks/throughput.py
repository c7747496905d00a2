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
    rounds = []
    for _ in range(5):  # in turn, since the machine's speed drifts
        baseline = sum(map(len, pubnet_lcms())) / seconds(decode_all)
        verified = len(records) / verify_seconds(records, 1, 41)
        ingested = len(records) / statistics.median(ingest_seconds(records) for _ in range(11))
        rounds.append((baseline, verified, ingested, verified / baseline, ingested / baseline))
    baseline, verified, ingested, verify_ratio, ingest_ratio = map(statistics.median, zip(*rounds))
    show("pubnet: stellar-sdk's LedgerCloseMeta.from_xdr_bytes", baseline / 1e6, "MB/s")
    show("pubnet: verify, 1 worker", verified / 1e6, "MB/s")
    show("pubnet: ingest", ingested / 1e6, "MB/s")
    show("verify against stellar-sdk", verify_ratio, "times", at_least=250)
    show("ingest against stellar-sdk", ingest_ratio, "times", at_least=80)
    sac = sac_records(5)
    pairs = [[verify_seconds(sac, workers, 1) for workers in (1, 2)] for _ in range(11)]
    show("sac-9000: verify, 1 worker", len(sac) / statistics.median(one for one, _ in pairs) / 1e6, "MB/s")
    show(
        "sac-9000: verify, 2 workers against 1",
        statistics.median(one / two for one, two in pairs),
        "times",
        at_least=1.4,
    )
