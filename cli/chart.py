"""Draws volumes. This needs the `plot` extra. Floats are used only here, to place the bars."""

import logging
from bisect import insort
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from matplotlib import dates
from matplotlib.figure import Figure

from headerlast.consumers import Volume
from headerlast.stream import RefusedError, UnavailableError, UsageError
from headerlast.stream.kept_files import refuse_to_replace

_log = logging.getLogger("headerlast")
_MAX_PANELS, _MAX_BARS = 8, 30
_dates: Any = dates


def _label(volume: Volume) -> str:
    names = (volume.device, volume.asset or volume.contract or "no contract")
    short = (f"{name[:12]}…{name[-4:]}" if len(name) > 24 else name for name in names)
    label = "{} in {} ({})".format(
        *short, ", ".join(filter(None, [volume.meter, volume.window, "units" * (volume.total is None)]))
    )
    return label.replace("$", r"\$")  # a $ would start a formula


def _height(volume: Volume) -> float:
    return float(volume.units if volume.total is None else volume.total)


def _size(periods: list[Volume]) -> float:
    return abs(sum(_height(period) for period in periods))


class Chart:
    """Keeps the largest series of those that it watches go by. Each window of a series counts as one."""

    def __init__(self, path: str, by: str | None) -> None:
        if not path.lower().endswith((".png", ".svg", ".pdf")):
            raise UsageError(f"can't write {path}: a chart's name ends in .png, .svg or .pdf")
        refuse_to_replace(path)
        self._path, self._by = path, by
        self._largest: list[tuple[float, list[Volume]]] = []
        self._watched = 0

    def watch(self, volumes: Iterable[Volume]) -> Iterator[Volume]:
        for _, group in groupby(volumes, attrgetter("meter", "contract", "device")):
            rows = list(group)
            for window in dict.fromkeys(row.window for row in rows):
                periods = [row for row in rows if row.window == window]
                insort(self._largest, (-_size(periods), periods), key=itemgetter(0))
                self._watched += 1
            del self._largest[_MAX_PANELS if self._by else _MAX_BARS :]
            yield from rows

    def write(self) -> None:
        path, by, shown = self._path, self._by, [periods for _, periods in self._largest]
        if not shown:
            raise RefusedError("there are no readings to plot")
        if len(shown) < self._watched:
            _log.warning("the chart shows the %d largest of %d series", len(shown), self._watched)
        figure, first = Figure((10, 1.2 + len(shown) * (1.8 if by else 0.3)), layout="constrained"), shown[0][0]
        if by:
            for axes, periods in zip(figure.subplots(len(shown), squeeze=False, sharex=True)[:, 0], shown):
                _draw_periods(axes, periods)
        else:
            axes, totals = figure.subplots(), [sum(_height(row) for row in rows) for rows in shown]
            axes.barh(range(len(shown)), totals, tick_label=[_label(rows[0]) for rows in shown])
            axes.invert_yaxis()
        title = f"Total by {by} ({first.start.tzinfo}); grey is not seen in full" if by else "Total"
        figure.suptitle(f"{title}; through ledger {first.through_ledger}")
        try:
            figure.savefig(path)
        except ValueError as error:
            raise UsageError(f"can't write {path}: {error}") from None
        except OSError as error:
            raise UnavailableError(f"can't write {path}: {error.strerror}") from None


def _draw_periods(axes: Any, periods: list[Volume]) -> None:
    """Periods need not adjoin, so each is followed by a step of no height up to the next."""
    edges = _dates.date2num([edge for period in periods for edge in (period.start, period.end)])
    axes.stairs([height for period in periods for height in (_height(period), 0)][:-1], edges, fill=True)
    unseen = [height for period in periods for height in (not period.complete, 0)][:-1]
    axes.stairs(unseen, edges, fill=True, color="0.5", alpha=0.3, transform=axes.get_xaxis_transform())
    locator = _dates.AutoDateLocator(tz=periods[0].start.tzinfo)
    axes.xaxis.set(
        major_locator=locator,
        major_formatter=_dates.ConciseDateFormatter(locator, tz=periods[0].start.tzinfo),
    )
    axes.set_title(_label(periods[0]), loc="left", fontsize="medium")
