"""`readings`, `rejected` and `series`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click
from msgspec import Struct
from msgspec.structs import asdict, replace

from headerlast.cli import options, printing
from headerlast.consumers import RawReading, RejectedReading, SeriesStatus, Store
from headerlast.consumers.json_forms import to_json
from headerlast.stream.times import parse_zone

# A table shows units only where the decimals are unknown, and these columns only if a row has them.
_IN_UNITS = {"value": "units", "last_value": "last_units"}
_OPTIONAL = ("register", "held", "customer")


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
