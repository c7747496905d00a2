"""From the close of a sac-9000 ledger to its durable commit, in separate processes. Draws docs/latency-*.svg."""

import sys
import tempfile
from pathlib import Path

from benchmarks.report import show
from examples.latency import WINDOWS_MS, Run, compare, measure, record
from examples.latency_charts import draw
from tests.support.servers import Postgres, postgres_folder

LEDGERS, FEW = 100, 15
MODES = ("header-first", "one-by-one", "burst")


def report(name: str, run: Run, p50: float | None = None, p99: float | None = None) -> None:
    for figure, value, target in zip(("p50", "p99", "max"), run.figures, (p50, p99, None)):
        show(f"{name}, {len(run.ledgers)} ledgers: {figure}", value, "ms", at_most=target)


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record(folder, LEDGERS, 9000)
        runs = {mode: measure(folder, mode, FEW if mode == "header-first" else LEDGERS) for mode in MODES}
        report("header first", runs["header-first"])
        report("one by one", runs["one-by-one"], 5, 20)
        report("a burst 410 ms before CLOSE", runs["burst"], 5, 20)
        show(
            "header first against that, p50",
            runs["header-first"].figures[0] / runs["burst"].figures[0],
            "times",
            at_least=20,
        )
        sweep = {ms: measure(folder, "burst", LEDGERS if ms == 270 else 8, window_ms=ms) for ms in WINDOWS_MS[1:]}
        report("a burst 270 ms before CLOSE", sweep[270], 25)
        report("a burst with CLOSE", sweep[0])
        draw(str(Path(__file__).parents[1] / "docs/latency"), runs, {410: runs["burst"]} | sweep)
        compare(
            f"{FEW} ledgers over a socket",
            {mode: measure(folder, mode, FEW, over="socket") for mode in MODES},
        )
        if not postgres_folder():
            sys.exit("PostgreSQL is not installed, so its figures are left out")
        with Postgres(settings="") as server:
            for mode in MODES[1:]:
                report(
                    f"PostgreSQL, {mode}",
                    measure(folder, mode, FEW, period=2.5, db=server.new_database()),
                    15,
                )
