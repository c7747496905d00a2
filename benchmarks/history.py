"""An account's newest transfers among millions of transactions, and what the index of addresses adds to a store.

large_store.py builds the store from copies of 12 ledgers, so a real account comes again in every twelfth. The quiet
one is only ever paid, which is the worst case: each transfer lies in another piece. One copy of its ledger in ten keeps
its entries, so that its 100 transfers spread over most of the store. All that is read is in the system's cache.
"""

import functools
import statistics
import tempfile
from collections import Counter

from benchmarks import large_store
from benchmarks.inputs import InMemory, pubnet_records
from benchmarks.report import p99, seconds, show
from headerlast.consumers import Store, read
from tests.support.archives import history_sizes

TRANSACTIONS, ROWS, ROUNDS = 5_000_000, 100, 200


def accounts() -> dict[str, str]:
    transfers = [one for ledger in read(InMemory(pubnet_records())) for one in ledger.transfers()]
    counts = Counter(end for one in transfers for end in (one.sender, one.recipient) if end and end.startswith("G"))
    quiet = next(one.recipient for one in transfers if one.recipient and counts[one.recipient] == 1)
    return {"busy": counts.most_common(1)[0][0], "quiet": quiet}


def run() -> None:
    def newest(account: str) -> None:
        assert len(store.history(account, limit=ROWS).rows) == ROWS

    with tempfile.TemporaryDirectory() as folder:
        with_addresses, without = history_sizes(InMemory(pubnet_records()), folder)
        show("the index of addresses adds to a pubnet store", 100 * (with_addresses / without - 1), "%", at_most=10)
        wanted = accounts()
        large_store.build(path := f"{folder}/large.db", TRANSACTIONS, rare=wanted["quiet"])
        with Store(path) as store:
            for name, account in wanted.items():
                times = [1000 * seconds(functools.partial(newest, account)) for _ in range(ROUNDS + 1)][1:]
                show(f"the newest {ROWS} transfers of a {name} account, p50", statistics.median(times), "ms")
                show("  p99", p99(times), "ms", at_most=20)
