"""From the close of a ledger of 6,000 transfers to its durable commit, in separate processes. Draws docs/latency-*.svg.

A ledger comes every 600 ms. With the header first, its first byte is written at the close.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import release
from benchmarks.inputs import PERIOD_SECONDS, TRANSFERS, recording
from benchmarks.report import show
from examples.latency import HEADERLAST, Run, measure
from examples.latency_charts import draw
from examples.latency_producer import MEASURED_TRANSACTIONS
from headerlast.producers import CoreTiming
from tests.support.servers import Postgres, postgres_folder

LEDGERS, FEW, TURNS = 15, 7, 3
# Only `one-by-one` has work for the store while core applies transactions, so the other modes cut that wait short.
APPLY_MS = 50
PROMPT_MS, WINDOW_MS, WINDOWS_MS = 5, 100, (0, 50, 150, 200)


def quick(folder: Path, mode: str, ledgers: int, window_ms: float, **options: object) -> Run:
    timing = CoreTiming(apply_ms=APPLY_MS, finish_ms=window_ms * MEASURED_TRANSACTIONS / TRANSFERS)
    return measure(folder, mode, ledgers, timing=timing, period=PERIOD_SECONDS, **options)


def report(name: str, run: Run, p50: float | None = None) -> None:
    show(f"{name}, {len(run.ledgers)} ledgers: p50", run.p50, "ms", at_most=p50)


def header_first(folder: Path, commands: Sequence[Sequence[str]]) -> list[Run]:
    turns = [[quick(folder, "header-first", FEW, 0, headerlast=one) for one in commands] for _ in range(TURNS)]
    return [Run([ledger for run in runs for ledger in run.ledgers]) for runs in zip(*turns)]


def run() -> None:
    with recording(LEDGERS) as folder:
        first, *earlier = header_first(folder, [HEADERLAST, release.command()] if release.is_given() else [HEADERLAST])
        report("header first", first)
        for other in earlier:
            show("  the release's", other.p50, "ms")
            show("  ours against that", first.p50 / other.p50, "times", at_most=0.6)
        runs = {"header-first": first} | {
            mode: measure(folder, mode, FEW, period=1) for mode in ("one-by-one", "burst")
        }
        report("one by one, on core's schedule", runs["one-by-one"], PROMPT_MS)
        report("a burst on core's schedule", runs["burst"], PROMPT_MS)
        sweep = {ms: quick(folder, "burst", LEDGERS if ms == WINDOW_MS else FEW, ms) for ms in (WINDOW_MS, *WINDOWS_MS)}
        sweep = dict(sorted(sweep.items()))
        for ms, burst in sweep.items():
            report(f"a burst {ms} ms before CLOSE", burst, PROMPT_MS if ms == WINDOW_MS else None)
        draw(str(Path(__file__).parents[1] / "docs/latency"), runs, sweep)
        report(
            "a burst on core's schedule over a socket",
            measure(folder, "burst", FEW, period=1, over="socket"),
            PROMPT_MS,
        )
        if not postgres_folder():
            sys.exit("PostgreSQL is not installed, so its figures are left out")
        with Postgres(settings="") as server:
            report("the same into PostgreSQL", measure(folder, "burst", FEW, period=1, db=server.new_database()), 15)
