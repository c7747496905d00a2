"""`volume`."""

import sys
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.consumers import Store, Volume
from headerlast.consumers.json_forms import to_json
from headerlast.stream.errors import require_extra
from headerlast.stream.text import printable

_COLUMNS = (
    "meter",
    "contract",
    "device",
    "from",
    "to",
    "total",
    "units",
    "count",
    "complete",
    "through_ledger",
    "seen",
    "eventless",
)
_BAR_CELLS = 30


@click.command()
@click.argument("devices", metavar="[DEVICE]...", nargs=-1)
@options.series
@options.times
@click.option(
    "--by",
    type=click.Choice(["hour", "day", "month"]),
    help="One total for each period of the zone's calendar.",
)
@click.option("--partial", is_flag=True, help="Answer even if the store saw only part of the range.")
@options.as_json
@options.as_csv
@click.option("--plot", metavar="FILE", help="Also write a chart: PNG, SVG or PDF, by the name.")
def volume(devices: tuple[str, ...], db: str, as_json: bool, as_csv: bool, plot: str | None, **query: Any) -> None:
    """Total each series' readings, exactly, or say why that can't be done.

    Example: headerlast volume --from 2026-01 --to 2026-02 --tz Asia/Kolkata --by day
    """
    if plot:
        require_extra("plot", "matplotlib")
    with Store(db) as store:
        volumes = store.volume(devices, **query)
        status = store.status()
    if plot:
        from headerlast.cli.chart import write_chart

        write_chart(volumes, plot, query["by"])
    if printing.for_machines(map(to_json, volumes), _COLUMNS, as_json, as_csv):
        return
    if not volumes:
        unmatched = f"no readings: nothing in the ledgers matched the store's meters ({', '.join(status.meters)})"
        print("no readings for this selection and range" if status.readings else unmatched)
        return
    (show_periods if query["by"] else _show_totals)(volumes)
    print(
        f"complete through ledger {volumes[0].through_ledger}, except where noted"
        if any(not v.complete for v in volumes)
        else f"complete through ledger {volumes[0].through_ledger}"
    )


def _row(volume: Volume) -> dict[str, Any]:
    note = {"all": "" if volume.count else "no readings", "part": "seen only in part", "none": "not seen"}[volume.seen]
    row = to_json(volume) | {"note": ", ".join(filter(None, [note, "classic events missing" * volume.eventless]))}
    return row | ({"total": None, "count": None} if volume.seen == "none" and not volume.count else {})


def _show_totals(volumes: Sequence[Volume]) -> None:
    for (meter, contract), group in groupby(volumes, lambda v: (v.meter, v.contract)):
        rows = list(map(_row, group))
        print(f"{meter}  {contract}\n  from {rows[0]['from']} to {rows[0]['to']}")
        printing.table(rows, ["device", "total", "count", *["note"] * any(row["note"] for row in rows)], "  ")


def show_periods(volumes: Sequence[Volume]) -> None:
    for (meter, contract, device), group in groupby(volumes, lambda v: (v.meter, v.contract, v.device)):
        periods = list(group)
        print(f"{meter}  {contract}\n  device {printable(device)}")
        largest = max(abs(period.units) for period in periods) or 1
        rows = [
            _row(p) | {"": ("█" if p.units > 0 else "░") * -(-abs(p.units) * _BAR_CELLS // largest)} for p in periods
        ]
        extras = [""] * sys.stdout.isatty() + ["note"] * any(row["note"] for row in rows)
        printing.table(rows, ["from", "total", "count", *extras], "  ")
