"""The charts of latency.py: the distributions, one ledger's timeline, and latency as the window shrinks."""

from typing import TYPE_CHECKING

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

if TYPE_CHECKING:
    from latency import Run

NAMES = {
    "header-first": "header first (today)",
    "one-by-one": "header last, one by one",
    "burst": "header last, one burst",
}
COLOURS = {"header-first": "#d55e00", "one-by-one": "#009e73", "burst": "#0072b2"}


def distributions(axes: Axes, runs: dict[str, "Run"]) -> None:
    for mode, run in runs.items():
        axes.ecdf(run.ms, color=COLOURS[mode], label=f"{NAMES[mode]}: p50 {run.p50:.1f} ms")
    axes.set(xscale="log", xlabel="ms from the close to a durable commit", ylabel="share of ledgers")
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.legend(loc="lower center", frameon=False)


def timeline(axes: Axes, runs: dict[str, "Run"]) -> None:
    """The ledger with the median latency in each run. Core takes as long in all, though a run may skip that wait."""
    shown = {
        mode: sorted(run.ledgers, key=lambda one: one["durable"] - one["close"])[len(run.ledgers) // 2]
        for mode, run in runs.items()
    }
    closing = max(ledger["close"] - ledger["open"] for ledger in shown.values()) * 1000
    for row, (mode, ledger) in enumerate(shown.items()):
        at = {name: (time - ledger["close"]) * 1000 for name, time in ledger.items()}
        first = row == 0
        axes.barh(row, closing, 0.6, -closing, color="0.88", label="core closes the ledger" if first else None)
        sending = at["last_write"] - at["first_write"]
        axes.barh(
            row,
            sending,
            0.2,
            at["first_write"],
            color="0.3",
            zorder=3,
            label="transactions are sent" if first else None,
        )
        axes.barh(
            row,
            at["durable"],
            0.6,
            0,
            color="#d55e00",
            label="the wait for a durable commit" if first else None,
        )
        axes.annotate(f"{at['durable']:.1f} ms", (at["durable"], row), (5, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(row + 1), [*map(NAMES.get, list(runs)[:row]), NAMES[mode]])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="ms from the close", xmargin=0.12)
    axes.invert_yaxis()
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3, frameon=False)


def windows(axes: Axes, runs: dict[str, "Run"], sweep: dict[int, "Run"]) -> None:
    axes.plot(
        list(sweep),
        [run.p50 for run in sweep.values()],
        "o-",
        color=COLOURS["burst"],
        label=NAMES["burst"],
    )
    axes.axhline(runs["header-first"].p50, color=COLOURS["header-first"], label=NAMES["header-first"])
    axes.set(xlabel="ms from the burst of transactions to CLOSE", ylabel="p50, ms from close to durable")
    axes.invert_xaxis()
    axes.legend(loc="center left", frameon=False)


def draw(prefix: str, runs: dict[str, "Run"], sweep: dict[int, "Run"]) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figures = {name: Figure((9, 3), layout="constrained") for name in ("distribution", "timeline", "window")}
    distributions(figures["distribution"].subplots(), runs)
    timeline(figures["timeline"].subplots(), runs)
    windows(figures["window"].subplots(), runs, sweep)
    for name, figure in figures.items():
        figure.savefig(f"{prefix}-{name}.svg", metadata={"Date": None, "Creator": None})
        print(f"wrote {prefix}-{name}.svg")
