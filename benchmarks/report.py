"""How benchmarks measure and print."""

import statistics
import time
from collections.abc import Callable, Sequence

# What was shown with a target.
MET: list[str] = []
MISSED: list[str] = []
# The last line that was not indented, which says what the indented ones are about.
_subject = [""]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work: Callable[[], object], runs: int) -> float:
    """After one run to warm up."""
    work()
    return statistics.median(seconds(work) for _ in range(runs))


def p99(values: Sequence[float]) -> float:
    assert len(values) >= 100, "a p99 of fewer samples is only their maximum"
    return sorted(values)[-(-99 * len(values) // 100) - 1]


def show(what: str, value: float, unit: str, *, at_least: float | None = None, at_most: float | None = None) -> None:
    if not what.startswith(" "):
        _subject[0] = what
    verdict, name = "", f"{_subject[0]};{what[1:]}" if what.startswith(" ") else what
    if at_least is not None or at_most is not None:
        met = value <= at_most if at_least is None else value >= at_least
        target = f"<= {at_most:g}" if at_least is None else f">= {at_least:g}"
        verdict = f"target {target}: {'met' if met else 'MISSED'}"
        (MET if met else MISSED).append(f"{name}: {value:,.2f} {unit}, {verdict}")
    print(f"  {what:70}{value:11,.2f} {unit:10}{verdict}".rstrip(), flush=True)
