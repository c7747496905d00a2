"""From the close of a sac-9000 ledger to its durable commit, in separate processes. Draws docs/latency-*.svg."""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import release
from benchmarks.inputs import recording
from benchmarks.report import show
from examples.latency import HEADERLAST, Run, measure
from examples.latency_charts import draw
from headerlast.producers import CoreTiming
from tests.support.servers import Postgres, postgres_folder

LEDGERS, FEW, TURNS = 12, 5, 3
# Only `one-by-one` has work for the store while core applies transactions, so the other modes cut that wait short.
APPLY_MS = 50
PROMPT_MS = 5


def quick(folder: Path, mode: str, ledgers: int, window_ms: float = 410, period: float = 1, **options: object) -> Run:
    return measure(
        folder, mode, ledgers, timing=CoreTiming(apply_ms=APPLY_MS, finish_ms=window_ms), period=period, **options
    )


def report(name: str, run: Run, p50: float | None = None, p99: float | None = None) -> None:
    show(f"{name}, {len(run.ledgers)} ledgers: p50", run.p50, "ms", at_most=p50)
    if run.p99 is not None:
        show("  p99", run.p99, "ms", at_most=p99)
    show("  max", max(run.ms), "ms")


def header_first(folder: Path, commands: Sequence[Sequence[str]]) -> list[Run]:
    turns = [[quick(folder, "header-first", FEW, 0, headerlast=one) for one in commands] for _ in range(TURNS)]
    return [Run([ledger for run in runs for ledger in run.ledgers]) for runs in zip(*turns)]


def shortest_windows(folder: Path, commands: Sequence[Sequence[str]]) -> list[tuple[int, dict[int, Run]]]:
    """For each command: the shortest window that kept p50 prompt, found by halving, and every run on the way."""
    sweeps = [{0: quick(folder, "burst", FEW, 0, headerlast=one)} for one in commands]
    bounds = [(0.5 * sweep[0].p50, 1.5 * sweep[0].p50) for sweep in sweeps]
    for _ in range(4):
        for index, (command, sweep, (low, high)) in enumerate(zip(commands, sweeps, bounds)):
            ms = round((low + high) / 2)
            sweep[ms] = quick(folder, "burst", FEW + 2, ms, max(0.7, ms / 1000 + 0.5), headerlast=command)
            bounds[index] = (low, ms) if sweep[ms].p50 <= PROMPT_MS else (ms, high)
    return [(min((ms for ms in sweep if sweep[ms].p50 <= PROMPT_MS), default=0), sweep) for sweep in sweeps]


def run() -> None:
    commands = [HEADERLAST, release.command()] if release.is_given() else [HEADERLAST]
    with recording(LEDGERS) as folder:
        first, *earlier = header_first(folder, commands)
        report("header first", first)
        for other in earlier:
            show("  the release's p50", other.p50, "ms")
            show("  ours against that", first.p50 / other.p50, "times", at_most=0.5)
        trickled = measure(folder, "one-by-one", LEDGERS)
        runs = {"header-first": first, "one-by-one": trickled, "burst": measure(folder, "burst", LEDGERS)}
        report("one by one", trickled, PROMPT_MS)
        report("a burst 410 ms before CLOSE", runs["burst"], PROMPT_MS)
        report("the same over a socket", quick(folder, "burst", LEDGERS, over="socket"), PROMPT_MS)
        (window, sweep), *earlier_windows = shortest_windows(folder, commands)
        report("a burst with CLOSE", sweep[0])
        show(f"the shortest window that keeps p50 at {PROMPT_MS} ms", window or float("nan"), "ms")
        for theirs, _ in earlier_windows:
            show("  the release's", theirs or float("nan"), "ms")
            show("  ours against that", window / theirs if window and theirs else float("nan"), "times", at_most=0.5)
        draw(
            str(Path(__file__).parents[1] / "docs/latency"), runs, dict(sorted((sweep | {410: runs["burst"]}).items()))
        )
        if not postgres_folder():
            sys.exit("PostgreSQL is not installed, so its figures are left out")
        with Postgres(settings="") as server:
            into_postgres = quick(folder, "burst", LEDGERS, db=server.new_database())
        report("PostgreSQL, a burst 410 ms before CLOSE", into_postgres, 15)
        show("  the first ledger", into_postgres.ms[0], "ms", at_most=200)
