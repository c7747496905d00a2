"""How long after its close a ledger is durable: header first, as today, beside header last.

    python examples/latency.py ledgers/
    python examples/latency.py --over pipe socket --plot latency

The ledgers come from any SOURCE that `headerlast replay` takes, or else from the emulator. They are first recorded
in a temporary folder, in both forms. Then latency_producer.py plays them on core's schedule to `headerlast ingest`,
in another process. A ledger's latency runs from when its CLOSE is due to when ingest's line for it has been read.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from headerlast.producers import CoreTiming, Emulator, open_source, publish
from headerlast.stream import Close, HeaderlastError, Network, Open, Record, Request, Source

MODES = ("header-first", "one-by-one", "burst")
WINDOWS_MS = (410, 340, 270, 200, 130, 60, 0)
CORE = CoreTiming()
HEADERLAST = (sys.executable, "-m", "headerlast.cli")
# From when `ingest` has made its store to the first ledger.
STARTUP_SECONDS = 1
# With fewer samples than this, the 99th percentile would only be the maximum again.
P99_SAMPLES = 100


@dataclass
class Run:
    """For each ledger: when it opened, was written, closed and was durable."""

    ledgers: list[dict[str, float]]

    @property
    def ms(self) -> list[float]:
        return [(ledger["durable"] - ledger["close"]) * 1000 for ledger in self.ledgers]

    @property
    def p50(self) -> float:
        return statistics.median(self.ms)

    @property
    def p99(self) -> float | None:
        """By nearest rank."""
        return sorted(self.ms)[-(-99 * len(self.ms) // 100) - 1] if len(self.ms) >= P99_SAMPLES else None


async def record(source: Source, request: Request, folder: Path, most: int) -> int:
    """Write each of the first ledgers to a file as records, and to another as core's LCM. Return their number."""
    paths: list[Path] = []
    parts: list[bytes] = []
    network = request.network

    async def take(records: list[Record]) -> None:
        nonlocal network
        for one in records:
            if isinstance(one, Network):
                network = one.passphrase
            elif isinstance(one, Open):
                parts[:] = [] if request.precedes(one.sequence, one.close_time) else [one.encode()]
            elif parts and len(paths) < most:
                parts.append(one.encode())
                if isinstance(one, Close):
                    paths.append(folder / f"{one.header.sequence:010}.records")
                    paths[-1].write_bytes(b"".join(parts))
                    parts.clear()
        if len(paths) == most:
            enough.cancel()
        await trio.lowlevel.checkpoint()

    with trio.CancelScope() as enough:
        await source.produce(request, take)
    if not (paths and network):
        sys.exit("the source does not name its network: pass --network" if paths else "the source has no such ledger")
    (folder / "network").write_text(network)
    for path in paths:
        await publish(open_source(path), path.with_suffix(".lcm"), form="lcm", network=network)
    return len(paths)


def measure(
    folder: Path,
    mode: str,
    ledgers: int,
    *,
    over: str = "pipe",
    timing: CoreTiming = CORE,
    period: float = 1.5,
    db: str | None = None,
    headerlast: Sequence[str] = HEADERLAST,
) -> Run:
    pipe = subprocess.PIPE
    play = [sys.executable, str(Path(__file__).with_name("latency_producer.py")), str(folder), mode, str(ledgers)]
    play += [str(timing.apply_ms), str(timing.finish_ms), str(period), *["--socket"] * (over == "socket")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        open(f"{scratch}/log", "w+") as log,
        subprocess.Popen(play, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as producer,
    ):
        assert producer.stdin and producer.stdout and producer.stderr
        source = producer.stdout.readline().strip() if over == "socket" else "-"
        ingest = [*headerlast, "ingest", source, "--meter", "inflow", "--json"]
        ingest += ["--db", db or f"{scratch}/latency.db", "--network", (folder / "network").read_text()]
        with subprocess.Popen(ingest, stdin=producer.stdout, stdout=pipe, stderr=log, text=True) as consumer:
            assert consumer.stdout
            producer.stdout.close()
            while not (db or Path(scratch, "latency.db").exists() or consumer.poll() is not None):
                time.sleep(0.05)
            time.sleep(STARTUP_SECONDS * (3 if db else 1))
            os.write(producer.stdin.fileno(), b"\n")
            durable = [time.monotonic() for _ in consumer.stdout]
            if consumer.wait() or len(durable) != ledgers:
                producer.kill()
                sys.exit(f"ingest reported {len(durable)} of {ledgers} ledgers:\n{Path(log.name).read_text()}")
        times = json.loads(producer.stderr.read())
    return Run([ledger | {"durable": at} for ledger, at in zip(times, durable)])


def compare(title: str, runs: dict[str, Run]) -> None:
    print(f"\n{title}\n{'ms from close to durable':34}{'p50':>8}{'p99':>8}{'max':>8}{'saved at p50':>14}")
    for mode, run in runs.items():
        saved = f"{runs['header-first'].p50 - run.p50:.1f}"
        name, saved = (mode, "") if mode == "header-first" else (f"header-last, {mode}", saved)
        p99 = "-" if run.p99 is None else f"{run.p99:.1f}"
        print(f"{name:34}{run.p50:8.1f}{p99:>8}{max(run.ms):8.1f}{saved:>14}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="*", metavar="SOURCE")
    parser.add_argument("--start", type=int, metavar="LEDGER", help="the first ledger to take from SOURCE")
    parser.add_argument("--network", help="the network of SOURCE, if it can't be worked out")
    parser.add_argument("--ledgers", type=int, default=20, help="the most ledgers to play")
    parser.add_argument("--txs", type=int, default=9000, help="transactions in each emulated ledger")
    parser.add_argument("--over", nargs="+", choices=["pipe", "socket"], default=["pipe"])
    parser.add_argument("--period", type=float, default=1.5, help="seconds from one OPEN to the next")
    parser.add_argument("--windows", type=int, nargs="*", default=WINDOWS_MS, help="for --plot: ms from burst to CLOSE")
    parser.add_argument("--plot", metavar="PREFIX", help="write three charts, PREFIX-*.svg (needs matplotlib)")
    options = parser.parse_args()
    source = open_source(*options.source) if options.source else Emulator("transfers", txs=options.txs)
    with tempfile.TemporaryDirectory() as name:
        folder, period = Path(name), options.period
        ledgers = trio.run(record, source, Request.of(options.network, options.start, None), folder, options.ledgers)
        os.sync()  # so that writing the recording back doesn't slow the store's syncs
        for over in options.over:
            runs = {mode: measure(folder, mode, ledgers, over=over, period=period) for mode in MODES}
            txs = statistics.fmean(ledger["transactions"] for ledger in runs["burst"].ledgers)
            compare(f"{ledgers} ledgers of {txs:,.0f} transactions on average, over a {over}", runs)
        if options.plot:
            from latency_charts import draw

            sweep = {
                ms: measure(
                    folder, "burst", min(ledgers, 10), over=over, timing=CoreTiming(finish_ms=ms), period=period
                )
                for ms in options.windows
            }
            draw(options.plot, runs, sweep)


if __name__ == "__main__":
    try:
        main()
    except HeaderlastError as error:
        sys.exit(f"error: {error}")
