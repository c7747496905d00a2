"""`volume`."""

import contextlib
import sys
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, get_args

import click

from headerlast.cli import options, printing, volume_tables
from headerlast.consumers import Store, Volume
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.metering.query.periods import By
from headerlast.consumers.text_forms import volume_csv
from headerlast.stream.errors import require_extra

_LINES_AT_ONCE = 1000


@click.command()
@click.argument("devices", metavar="[DEVICE]...", nargs=-1)
@options.series
@options.times
@click.option("--by", type=click.Choice(get_args(By)), help="One total for each period of the zone's calendar.")
@options.windows
@click.option("--partial", is_flag=True, help="Answer even if the store saw only part of the range.")
@click.option("--final", is_flag=True, help="Refuse unless no later ledger can change any total.")
@click.option("--all", "in_full", is_flag=True, help="List every series, however many contracts there are.")
@options.as_json
@options.as_csv
@click.option("--plot", metavar="FILE", help="Also write a chart: PNG, SVG or PDF, by the name.")
def volume(
    devices: tuple[str, ...], db: str, in_full: bool, as_json: bool, as_csv: bool, plot: str | None, **query: Any
) -> None:
    """Total each series' readings, exactly, or say why that can't be done.

    Example: headerlast volume --from 2026-01 --to 2026-02 --tz Asia/Kolkata --window peak=mon-fri/07:00-22:00
    """
    printing.check_one_format(as_json, as_csv)
    chart = None
    if plot:
        require_extra("plot", "matplotlib")
        from headerlast.cli.chart import Chart

        chart = Chart(plot, query["by"])
    with Store(db) as store, contextlib.closing(store.iter_volume(devices, **query)) as found:
        first = list(islice(found, 1))  # so that a refusal comes before any output
        volumes: Iterable[Volume] = chain(first, found)
        if chart:
            volumes = chart.watch(volumes)
        if as_json:
            printing.json_lines(map(to_json, volumes))
        elif as_csv:
            lines = volume_csv(volumes)
            while text := "".join(islice(lines, _LINES_AT_ONCE)):
                sys.stdout.write(text)
        elif first:
            volume_tables.show(volumes, by_period=bool(query["by"]), in_full=in_full or bool(devices))
        elif (status := store.status()).readings:
            print("no readings for this selection and range")
        else:
            print(f"no readings: nothing in the ledgers matched the store's meters ({', '.join(status.meters)})")
    if chart:
        chart.write()
