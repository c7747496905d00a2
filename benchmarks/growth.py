"""Whether the 1,000th sac-9000 ledger costs what the 20th did, and what a lookup costs."""

import functools
import itertools
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterator

import trio

from benchmarks.inputs import InMemory, ledgers_in, pubnet_records, sac_records
from benchmarks.paired import Feed, Records, in_turn
from benchmarks.report import p99, seconds, show
from headerlast.consumers import Store
from headerlast.consumers.archive import lookup
from headerlast.stream import Framer, TxBatch, TxRun
from tests.support.building import run_ingest
from tests.support.processes import COMMAND

LEDGERS, COMPARED = 1005, 11


def emulated() -> Iterator[Records]:
    command = [*COMMAND, "emulate", "--workload", "transfers", "--speed", "max", "--ledgers", str(LEDGERS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulator:
        framer, chunks = Framer(), iter(lambda: emulator.stdout.read(1 << 20), b"")
        yield from ledgers_in(record for chunk in chunks for record in framer.feed(chunk))


async def compare(folder: str) -> list[float]:
    ledgers = emulated()
    early = list(itertools.islice(ledgers, 20 + COMPARED // 2))
    async with trio.open_nursery() as nursery:
        young, old = (Feed(nursery, f"{folder}/{name}.db", meters=["transfers"]) for name in ("young", "old"))
        await young.take(early[:-COMPARED])
        await old.take(itertools.chain(early, itertools.islice(ledgers, LEDGERS - COMPARED - len(early))))
        return await in_turn([young, old], [early[-COMPARED:], list(ledgers)])


def some_hashes(store: Store, rng: random.Random) -> list[bytes]:
    hashes = []
    with store._snapshot() as state:
        for sequence in rng.sample(state.archived, min(len(state.archived), 20)):
            opened, *records = lookup.ledger_records(store._db, state, sequence)
            for run in rng.choices([record for record in records if isinstance(record, TxRun)], k=20):
                hashes += TxBatch(run, opened, 0, state.network)._hashes
    return rng.choices(hashes, k=2000)


def lookups(*paths: str) -> list[list[float]]:
    stores = list(map(Store, paths))
    wanted = zip(*(some_hashes(store, random.Random(1)) for store in stores))
    rounds = [[seconds(functools.partial(s.transaction, h)) * 1000 for s, h in zip(stores, turn)] for turn in wanted]
    return list(map(list, zip(*rounds)))


def row_sizes(path: str) -> None:
    with Store(path) as store:
        for table in ("raw", "hours", "days"):
            size = store._db.value("SELECT pgsize FROM dbstat WHERE name = ? AND aggregate = 1", table)
            show(f"a row of {table}", size / store._db.value(f"SELECT count(*) FROM {table}"), "bytes")


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        young, old = trio.run(compare, folder)
        show("ingest of the 20th ledger (median of 15 to 25), with its checkpoint", young * 1000, "ms")
        show("the 1,000th (995 to 1,005) against it", old / young, "times", at_most=1.5)
        show("store size for each sac-9000 ledger", os.path.getsize(f"{folder}/old.db") / LEDGERS / 1e6, "MB")
        row_sizes(f"{folder}/old.db")
        for name, data in {"pubnet": pubnet_records(), "sac": sac_records(5)}.items():
            run_ingest(InMemory(data), f"{folder}/{name}.db", meters=["transfers"])
        show("store size for each pubnet ledger", os.path.getsize(f"{folder}/pubnet.db") / 12 / 1e6, "MB")
        pubnet, sac, large = lookups(*(f"{folder}/{name}.db" for name in ("pubnet", "sac", "old")))
    show("tx lookup in a pubnet ledger, p50", statistics.median(pubnet), "ms")
    show(
        "in a sac-9000 ledger against that",
        statistics.median(sac) / statistics.median(pubnet),
        "times",
        at_most=2,
    )
    show("in a sac-9000 ledger, p99", p99(sac), "ms", at_most=2)
    show("among 9 million transactions, p50", statistics.median(large), "ms")
    show("among 9 million transactions, p99", p99(large), "ms", at_most=2)
