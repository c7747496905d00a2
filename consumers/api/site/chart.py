"""Lays out a bar chart, in percent of its plot. So it fits any width, and its text keeps its size."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

_LABELS, _GRID_STEPS = 5, 5
# So that labels fall on like hours, or on like days of the week.
_LABEL_STEPS = (1, 2, 3, 6, 7, 12, 24, 48, 96, 168, 336)
_LEGEND = {
    "earlier": "month before",
    "silent": "silent",
    "held": "held",
    "reset": "reset",
    "rejected": "rejected",
    "unseen": "not seen",
}


class Bar(NamedTuple):
    """`marks` are the names of the styles that it gets."""

    label: str
    title: str
    value: Decimal | int
    marks: Sequence[str] = ()
    link: str | None = None


class Chart:
    def __init__(self, bars: Sequence[Bar]) -> None:
        self.bars, self.width = bars, 100 / max(len(bars), 1)
        values = [0, *(float(bar.value) for bar in bars)]
        least = (max(values) - min(values) or 1) / _GRID_STEPS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        steps = range(math.floor(min(values) / step), math.ceil((max(values) or step * (not min(values))) / step) + 1)
        self._low, self._high = steps[0] * step, steps[-1] * step
        self.grid = [(self.y(number * step), _rounded(number * step)) for number in steps]
        self.legend = [(mark, text) for mark, text in _LEGEND.items() if any(mark in bar.marks for bar in bars)]
        self.label_every = next((step for step in _LABEL_STEPS if step * _LABELS >= len(bars)), len(bars))

    def y(self, value: Decimal | float) -> float:
        return round(100 * (self._high - float(value)) / (self._high - self._low), 2)


def _rounded(value: float) -> str:
    for size, suffix in ((1e15, ""), (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.3g}{suffix}" if suffix else f"{value:.2g}"
    return f"{value:.3g}"
