"""Whether the 1,000th sac-9000 ledger costs what the 20th did.

It is long and needs 5 GB of temporary disk, so it runs only by itself: python -m benchmarks.long_run
"""

import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator

import trio

from benchmarks.inputs import ledgers_in
from benchmarks.paired import Feed, Records, in_turn
from benchmarks.report import show
from headerlast.cli.running import tune_memory
from headerlast.stream import Framer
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


if __name__ == "__main__":
    tune_memory()
    with tempfile.TemporaryDirectory() as folder:
        young, old = trio.run(compare, folder)
        show("ingest of the 20th ledger (median of 15 to 25), with its checkpoint", young * 1000, "ms")
        show("the 1,000th (995 to 1,005) against it", old / young, "times", at_most=1.5)
        show("store size for each sac-9000 ledger", os.path.getsize(f"{folder}/old.db") / LEDGERS / 1e6, "MB")
