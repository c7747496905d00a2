"""Ledgers of 6,000 transfers, header first and one every 600 ms, while the archive expires and its index merges.

A ledger's latency runs from when its first byte is due until `ingest` has reported it as durable. The archive keeps
a quarter of the run. Recording 1,000 ledgers takes 5 minutes and 3 GB of temporary disk, and playing them 10 minutes
and 2 GB more. So this runs only by itself: python -m benchmarks.long_run
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import PERIOD_SECONDS, TRANSFERS, ledgers_in
from benchmarks.report import p99, show
from headerlast.producers import Emulator
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.to_lcm import mark, to_lcm
from headerlast.stream.networks import PASSPHRASES
from tests.support.processes import COMMAND

# How long before a ledger is due it is read from the recording, and how long `ingest` gets to start.
_LOADING_SECONDS, _STARTUP_SECONDS = 0.15, 3


def record(folder: Path, ledgers: int) -> Iterator[Path]:
    for ledger in ledgers_in(Emulator("transfers", ledgers=ledgers, txs=TRANSFERS, interval=1).records()):
        path = folder / f"{ledger[0].sequence}.zst"
        path.write_bytes(zstd.compress(mark(to_lcm(ledger, PASSPHRASES["standalone"])), 1))
        yield path


def megabytes(process: int, field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6


def play(paths: list[Path], db: Path) -> tuple[list[float], list[float], float]:
    """Each ledger's latency in ms and the memory in use after it, and the peak of that memory."""
    flags = f"--network standalone --meter inflow --ledger-retention {len(paths) // 4}s --yes --json"
    latencies, memory, pipe = [], [], subprocess.PIPE
    with subprocess.Popen([*COMMAND, "ingest", "-", "--db", db, *flags.split()], stdin=pipe, stdout=pipe) as ingest:
        began = time.monotonic() + _STARTUP_SECONDS
        for number, path in enumerate(paths):
            due = began + number * PERIOD_SECONDS
            time.sleep(max(due - _LOADING_SECONDS - time.monotonic(), 0))
            lcm = zstd.decompress(path.read_bytes())
            time.sleep(max(due - time.monotonic(), 0))
            ingest.stdin.write(lcm)
            ingest.stdin.flush()
            assert ingest.stdout.readline(), "ingest has failed"
            latencies.append((time.monotonic() - due) * 1000)
            memory.append(megabytes(ingest.pid, "VmRSS"))
        return latencies, memory, megabytes(ingest.pid, "VmHWM")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.long_run", description=__doc__)
    parser.add_argument("--ledgers", type=int, default=1000, help="how many to play; a p99 needs 100")
    count = parser.parse_args().ledgers
    with tempfile.TemporaryDirectory() as name:
        paths = list(record(Path(name), count))
        os.sync()
        latencies, memory, peak = play(paths, Path(name, "bench.db"))
    median, quarter = statistics.median(latencies), count // 4
    show(f"{count:,} ledgers, from the first byte to durable: p50", median, "ms")
    if count >= 100:
        show("  p99", p99(latencies), "ms")
        show("  p99 against p50", p99(latencies) / median, "times", at_most=1.5)
    show("  the first ledger, which creates every series", latencies[0], "ms")
    show("  the slowest of the others", max(latencies[1:]), "ms")
    show("peak memory", peak, "MB", at_most=300)
    growth = statistics.median(memory[-quarter:]) / statistics.median(memory[quarter : 2 * quarter])
    show("  memory in the last quarter against the second", growth, "times", at_most=1.1)


if __name__ == "__main__":
    main()
