"""Draws volumes. This needs the `plot` extra. Floats are used only here, to place the bars."""

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from matplotlib import dates
from matplotlib.figure import Figure

from headerlast.consumers import Volume
from headerlast.stream import RefusedError, UnavailableError, UsageError

_log = logging.getLogger("headerlast")
_MAX_PANELS, _MAX_BARS = 8, 30
_dates: Any = dates


def _label(volume: Volume) -> str:
    short = (f"{name[:6]}…{name[-4:]}" if len(name) > 24 else name for name in (volume.device, volume.contract))
    return "{} in {} ({})".format(*short, volume.meter).replace("$", r"\$")  # a $ would start a formula


def write_chart(volumes: Sequence[Volume], path: str, by: str | None) -> None:
    if not path.lower().endswith((".png", ".svg", ".pdf")):
        raise UsageError(f"can't write {path}: a chart's name ends in .png, .svg or .pdf")
    if not volumes:
        raise RefusedError("there are no readings to plot")
    series = [list(group) for _, group in groupby(volumes, lambda v: (v.meter, v.contract, v.device))]
    series.sort(key=lambda periods: -abs(sum(float(period.total) for period in periods)))
    shown = series[: _MAX_PANELS if by else _MAX_BARS]
    if len(shown) < len(series):
        _log.warning("the chart shows the %d largest of %d series", len(shown), len(series))
    figure = Figure((10, 1.2 + len(shown) * (1.8 if by else 0.3)), layout="constrained")
    if by:
        for axes, periods in zip(figure.subplots(len(shown), squeeze=False, sharex=True)[:, 0], shown):
            _draw_periods(axes, periods)
    else:
        axes = figure.subplots()
        axes.barh(range(len(shown)), [float(v.total) for (v,) in shown], tick_label=[_label(v) for (v,) in shown])
        axes.invert_yaxis()
    title = f"Total by {by} ({volumes[0].start.tzinfo}); grey is not seen in full" if by else "Total"
    figure.suptitle(f"{title}; through ledger {volumes[0].through_ledger}")
    try:
        figure.savefig(path)
    except ValueError as error:
        raise UsageError(f"can't write {path}: {error}") from None
    except OSError as error:
        raise UnavailableError(f"can't write {path}: {error.strerror}") from None


def _draw_periods(axes: Any, periods: list[Volume]) -> None:
    edges = _dates.date2num([period.start for period in periods] + [periods[-1].end])
    axes.stairs([float(period.total) for period in periods], edges, fill=True)
    axes.stairs(
        [not p.complete for p in periods],
        edges,
        fill=True,
        color="0.5",
        alpha=0.3,
        transform=axes.get_xaxis_transform(),
    )
    locator = _dates.AutoDateLocator(tz=periods[0].start.tzinfo)
    axes.xaxis.set(
        major_locator=locator,
        major_formatter=_dates.ConciseDateFormatter(locator, tz=periods[0].start.tzinfo),
    )
    axes.set_title(_label(periods[0]), loc="left", fontsize="medium")
