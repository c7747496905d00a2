"""`verify` and `ingest` flat out, against stellar-sdk's bare decode and against more workers."""

import functools
import gc
import statistics
import tempfile
import time

import trio
from stellar_sdk.xdr import LedgerCloseMeta

from benchmarks.inputs import InMemory, pubnet_lcms, pubnet_records, sac_records
from benchmarks.report import seconds, show
from headerlast.consumers import consume, ingest

PYTHONS_THRESHOLDS = gc.get_threshold()


def decode_seconds(lcm: bytes) -> float:
    """With the garbage collector as Python sets it up."""
    ours = gc.get_threshold()
    gc.set_threshold(*PYTHONS_THRESHOLDS)
    took = seconds(functools.partial(LedgerCloseMeta.from_xdr_bytes, lcm))
    gc.set_threshold(*ours)
    return took


def verify_seconds(data: bytes, workers: int) -> float:
    return seconds(lambda: trio.run(functools.partial(consume, InMemory(data), workers=workers)))


def ingest_seconds(data: bytes) -> float:
    """From the first byte to the last durable commit, into a new store."""
    source, commits = InMemory(data), []
    with tempfile.TemporaryDirectory() as folder:
        note = {"meters": ["transfers"], "on_commit": lambda _: commits.append(time.perf_counter())}
        trio.run(functools.partial(ingest, source, f"{folder}/bench.db", **note))
    return commits[-1] - source.began


def one_round(records: bytes) -> tuple[float, ...]:
    """The machine's speed drifts, so we read all the ledgers after each one that the baseline decodes."""
    turns = [
        (
            decode_seconds(lcm),
            statistics.fmean(verify_seconds(records, 1) for _ in range(5)),
            ingest_seconds(records),
        )
        for lcm in pubnet_lcms()
    ]
    decoding, verifying, ingesting = zip(*turns)
    baseline = sum(map(len, pubnet_lcms())) / sum(decoding)
    verified, ingested = (len(records) / statistics.fmean(times) for times in (verifying, ingesting))
    return baseline, verified, ingested, verified / baseline, ingested / baseline


def run() -> None:
    records = pubnet_records()
    rounds = [one_round(records) for _ in range(5)]
    baseline, verified, ingested, verify_ratio, ingest_ratio = map(statistics.median, zip(*rounds))
    show("pubnet: stellar-sdk's LedgerCloseMeta.from_xdr_bytes", baseline / 1e6, "MB/s")
    show("pubnet: verify, 1 worker", verified / 1e6, "MB/s")
    show("pubnet: ingest", ingested / 1e6, "MB/s")
    show("verify against stellar-sdk", verify_ratio, "times", at_least=250)
    show("ingest against stellar-sdk", ingest_ratio, "times", at_least=80)
    sac = sac_records(5)
    pairs = [[verify_seconds(sac, workers) for workers in (1, 2)] for _ in range(11)]
    show("sac-9000: verify, 1 worker", len(sac) / statistics.median(one for one, _ in pairs) / 1e6, "MB/s")
    show(
        "sac-9000: verify, 2 workers against 1",
        statistics.median(one / two for one, two in pairs),
        "times",
        at_least=1.4,
    )
