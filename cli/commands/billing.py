"""`volume`, `statement`, `readings`, `rejected` and `series`."""

import contextlib
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any, get_args

import click
from msgspec import Struct
from msgspec.structs import asdict, replace

from headerlast.cli import options, printing, volume_tables
from headerlast.consumers import RawReading, RejectedReading, SeriesStatus, Store, Volume
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.metering.query.question import By
from headerlast.consumers.text_forms import volume_csv
from headerlast.stream.drafts import write_new
from headerlast.stream.errors import require_extra
from headerlast.stream.times import parse_zone

_LINES_AT_ONCE = 1000
# A table shows units only where the decimals are unknown, and these columns only if a row has them.
_IN_UNITS = {"value": "units", "last_value": "last_units"}
_OPTIONAL = ("register", "held", "customer")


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


@click.command()
@click.argument("meter")
@options.db
@click.option("--from", "start", metavar="TIME", required=True, help="ISO 8601 or Unix seconds; included.")
@click.option("--to", "end", metavar="TIME", required=True, help="Likewise; not included.")
@click.option("--tz", default="UTC", metavar="ZONE", help="The zone of times with no offset, and of windows (UTC).")
@options.windows
@click.option("--accept", is_flag=True, help="Write it although lines are flagged.")
@click.option("-o", "--output", default="-", metavar="FILE", help="Where to write it, in place of standard output.")
def statement(meter: str, db: str, output: str, **query: Any) -> None:
    """Close a period: write each device's dials, total and flags as CSV, once none of that can change.

    Example: headerlast statement power --from 2026-01 --to 2026-02 --tz Asia/Kolkata -o january.csv
    """
    with Store(db) as store:
        made = store.statement(meter, **query)
    if output in ("-", "/dev/stdout"):
        sys.stdout.buffer.write(made.csv)
    else:
        write_new(output, made.csv)
    flagged = sum(bool(line.flags) for line in made.lines)
    summary = f"{printing.count(len(made.lines), 'line')}, {flagged:,} flagged\nSHA-256 {made.sha256}"
    print(summary, file=sys.stderr if output in ("-", "/dev/stdout") else sys.stdout)


def _list(
    results: Sequence[Struct], kind: type[Struct], as_json: bool, as_csv: bool, tz: str, nothing: str = "none are kept"
) -> None:
    zone, columns = parse_zone(tz), kind.__struct_fields__
    rows = [
        to_json(replace(r, **{name: at.astimezone(zone) for name, at in asdict(r).items() if isinstance(at, datetime)}))
        for r in results
    ]
    if printing.for_machines(rows, columns, as_json, as_csv):
        return
    if rows:
        scaled = not any(
            row.get(units) is not None and row.get(value) is None for value, units in _IN_UNITS.items() for row in rows
        )
        hidden = [
            *(_IN_UNITS.values() if scaled else ()),
            *(c for c in _OPTIONAL if all(r.get(c) is None for r in rows)),
        ]
        printing.table(rows, [column for column in columns if column not in hidden])
    else:
        print(nothing)


@click.command()
@click.argument("devices", metavar="DEVICE...", nargs=-1, required=True)
@options.series
@options.times
@options.as_json
@options.as_csv
def readings(devices: tuple[str, ...], db: str, as_json: bool, as_csv: bool, **query: Any) -> None:
    """List a device's raw readings that are still kept, with their transactions.

    Example: headerlast readings GDEVICE… --from 2026-01-01T12:00 --csv
    """
    with Store(db) as store:
        _list(store.readings(devices, **query), RawReading, as_json, as_csv, query["tz"])


@click.command()
@click.argument("devices", metavar="[DEVICE]...", nargs=-1)
@options.series
@options.times
@options.as_json
@options.as_csv
def rejected(devices: tuple[str, ...], db: str, as_json: bool, as_csv: bool, **query: Any) -> None:
    """List the readings that did not count, and why. They are kept as long as raw readings.

    Example: headerlast rejected --meter readings
    """
    with Store(db) as store:
        _list(store.rejected(devices, **query), RejectedReading, as_json, as_csv, query["tz"])


@click.command()
@click.argument("devices", metavar="[DEVICE]...", nargs=-1)
@options.series
@click.option(
    "--silent", type=options.DURATION, help="Only those with no reading for so long before the last ledger's close."
)
@click.option("--tz", default="UTC", metavar="ZONE", help="The zone in which times are shown (UTC).")
@options.as_json
@options.as_csv
def series(devices: tuple[str, ...], db: str, tz: str, as_json: bool, as_csv: bool, **query: Any) -> None:
    """List series, with their sequence numbers and last readings.

    Example: headerlast series --meter readings --silent 2h
    """
    with Store(db) as store:
        nothing = "there are no series" if query["silent"] is None else "no series has been silent for so long"
        _list(store.series(devices, **query), SeriesStatus, as_json, as_csv, tz, nothing)
