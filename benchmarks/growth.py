"""What a lookup and a ledger cost in a store that holds a week of pubnet, and what the event index adds to a store.

large_store.py builds the week, and says how it differs from a real one. All that is read is in the system's cache.
"""

import functools
import random
import statistics
import tempfile

import trio

from benchmarks import large_store
from benchmarks.inputs import InMemory, ledgers_in, pubnet_records, sac_records
from benchmarks.paired import Feed, in_turn
from benchmarks.report import p99, seconds, show
from headerlast.consumers import Store, read
from headerlast.consumers.archive.lookup import indexed_places
from headerlast.stream import Framer
from tests.support.archives import store_sizes
from tests.support.building import run_ingest
from tests.support.stores import rows, snapshot

TRANSACTIONS, LOOKUPS = 30_000_000, 3000


def lookups(path: str, hashes: list[bytes], *, held: bool = True) -> list[float]:
    """Milliseconds for each, after one to warm up."""

    def find(tx_hash: bytes) -> None:
        assert (store.transaction(tx_hash) is not None) == held

    # A few start like a generated hash, in a copy that has no pieces to look into.
    with snapshot(path) as (db, state):
        alone = [tx_hash for tx_hash in hashes if len(list(indexed_places(db, state, tx_hash))) == held]
    assert len(alone) >= len(hashes) - 5
    with Store(path) as store:
        find(alone[0])
        wanted = random.Random(1).sample(alone, min(LOOKUPS, len(alone)))
        return [seconds(functools.partial(find, tx_hash)) * 1000 for tx_hash in wanted]


async def ingest_in_turn(*paths: str) -> list[float]:
    """Each store's median seconds for the real ledgers that follow its tip."""
    _, *ledgers = ledgers_in(Framer().feed(pubnet_records()))
    async with trio.open_nursery() as nursery:
        feeds = [Feed(nursery, path, "pubnet", meters=["transfers"]) for path in paths]
        return await in_turn(feeds, [ledgers] * len(feeds))


def run() -> None:
    rng = random.Random(2)
    with tempfile.TemporaryDirectory() as folder:
        with_events, without = store_sizes(InMemory(pubnet_records()), folder)
        show("store size for each pubnet ledger", with_events / 12 / 1e6, "MB")
        show("what the event index adds to it", 100 * (with_events / without - 1), "%", at_most=15)

        week, young, sac = (f"{folder}/{name}.db" for name in ("week", "young", "sac"))
        built = large_store.build(week, TRANSACTIONS, hashes_only=True)
        show("segments in the index of 30 million transactions", len(rows(week, "SELECT id FROM segments")), "")
        run_ingest(InMemory(sac_records(2)), sac, meters=["transfers"])
        small, large = lookups(f"{folder}/with.db", built.hashes), lookups(week, built.hashes)
        absent = lookups(week, [rng.randbytes(32) for _ in range(LOOKUPS)], held=False)
        wide = lookups(sac, [tx.hash for ledger in read(InMemory(sac_records(2))) for tx in ledger])
        show("tx lookup in 12 pubnet ledgers, p50", statistics.median(small), "ms")
        ratio = statistics.median(wide) / statistics.median(small)
        show("in a ledger of 6,000 transfers against that", ratio, "times", at_most=2)
        show("in a ledger of 6,000 transfers, p99", p99(wide), "ms", at_most=2)
        show("among 30 million transactions, p50", statistics.median(large), "ms")
        show("among 30 million transactions, p99", p99(large), "ms", at_most=2)
        show("a hash that is not among them, p99", p99(absent), "ms", at_most=2)

        run_ingest(InMemory(pubnet_records()), young, end=built.ledgers[-1], meters=["transfers"])
        new, old = trio.run(ingest_in_turn, young, week)
        show("ingest of a pubnet ledger into a new store, p50", new * 1000, "ms")
        show("into the week's against that", old / new, "times", at_most=1.5)
