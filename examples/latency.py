"""How long after its close a ledger is durable: header first, as today, beside header last.

    python examples/latency.py --over pipe socket --plot latency

The ledgers are recorded first (90 MB each, in a temporary folder). Then latency_producer.py plays them on
core's schedule to `headerlast ingest`, in another process. A ledger's latency runs from when its CLOSE is due
to when ingest's line for it has been read.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import trio

from headerlast.producers import Emulator, open_source, publish
from headerlast.stream import Close

WINDOWS_MS = (410, 340, 270, 200, 130, 60, 0)
STARTUP_SECONDS = 2


@dataclass
class Run:
    """For each ledger: when it opened, was written, closed and was durable."""

    ledgers: list[dict[str, float]]

    @property
    def ms(self) -> list[float]:
        return sorted((ledger["durable"] - ledger["close"]) * 1000 for ledger in self.ledgers)

    @property
    def figures(self) -> tuple[float, float, float]:
        """p50, p99 (by nearest rank) and the maximum."""
        return statistics.median(self.ms), self.ms[-(-99 * len(self.ms) // 100) - 1], self.ms[-1]


def record(folder: Path, ledgers: int, txs: int) -> None:
    """Write each ledger to a file as records, and to another as core's LCM."""
    records = Emulator("transfers", ledgers=ledgers, txs=txs).records()
    (folder / "network").write_bytes(next(records).encode())
    parts = []
    for one in records:
        parts.append(one.encode())
        if isinstance(one, Close):
            path = folder / f"{one.header.sequence:06}.records"
            path.write_bytes(b"".join(parts))
            parts = []
            trio.run(convert, path)
    os.sync()  # so that writing the recording back doesn't slow the store's syncs


async def convert(path: Path) -> None:
    await publish(open_source(path), path.with_suffix(".lcm"), form="lcm", network="standalone")


def measure(
    folder: Path,
    mode: str,
    ledgers: int,
    *,
    over: str = "pipe",
    window_ms: float = 410,
    period: float = 1.5,
    db: str | None = None,
) -> Run:
    pipe = subprocess.PIPE
    play = [
        sys.executable,
        str(Path(__file__).with_name("latency_producer.py")),
        str(folder),
        mode,
        str(ledgers),
    ]
    play += [str(window_ms), str(period), *["--socket"] * (over == "socket")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(play, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as producer,
    ):
        assert producer.stdin and producer.stdout and producer.stderr
        source = producer.stdout.readline().strip() if over == "socket" else "-"
        ingest = [sys.executable, "-m", "headerlast.cli", "ingest", source, "--meter", "transfers", "--json"]
        ingest += ["--db", db or f"{scratch}/latency.db"]
        with subprocess.Popen(ingest, stdin=producer.stdout, stdout=pipe, stderr=pipe, text=True) as consumer:
            assert consumer.stdout and consumer.stderr
            producer.stdout.close()
            time.sleep(STARTUP_SECONDS)
            print(file=producer.stdin, flush=True)
            durable = [time.monotonic() for _ in consumer.stdout]
            if consumer.wait() or len(durable) != ledgers:
                producer.kill()
                sys.exit(f"ingest reported {len(durable)} of {ledgers} ledgers: {consumer.stderr.read()}")
        times = json.loads(producer.stderr.read())
    return Run([ledger | {"durable": at} for ledger, at in zip(times, durable)])


def compare(title: str, runs: dict[str, Run]) -> None:
    print(f"\n{title}\n{'ms from close to durable':34}{'p50':>8}{'p99':>8}{'max':>8}{'saved at p50':>14}")
    baseline = runs["header-first"].figures[0]
    for mode, run in runs.items():
        p50, p99, worst = run.figures
        name, saved = (mode, "") if mode == "header-first" else (f"header-last, {mode}", f"{baseline - p50:.1f}")
        print(f"{name:34}{p50:8.1f}{p99:8.1f}{worst:8.1f}{saved:>14}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--over", nargs="+", choices=["pipe", "socket"], default=["pipe"])
    parser.add_argument("--ledgers", type=int, default=20)
    parser.add_argument("--txs", type=int, default=9000)
    parser.add_argument("--period", type=float, default=1.5, help="seconds from one OPEN to the next")
    parser.add_argument("--windows", type=int, nargs="*", default=WINDOWS_MS, help="for --plot: ms from burst to CLOSE")
    parser.add_argument("--plot", metavar="PREFIX", help="write three charts, PREFIX-*.svg (needs matplotlib)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, ledgers, period = Path(name), options.ledgers, options.period
        record(folder, ledgers, options.txs)
        for over in options.over:
            runs = {
                mode: measure(folder, mode, ledgers, over=over, period=period)
                for mode in ("header-first", "one-by-one", "burst")
            }
            compare(f"{ledgers} ledgers of {options.txs:,} transactions over a {over}", runs)
        if options.plot:
            from latency_charts import draw

            few = min(ledgers, 10)
            sweep = {
                ms: measure(folder, "burst", few, over=over, window_ms=ms, period=period) for ms in options.windows
            }
            draw(options.plot, runs, sweep)


if __name__ == "__main__":
    main()
