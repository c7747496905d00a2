"""`status`, `tx`, `readings`, `rejected`, `series` and `check`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click
from msgspec import Struct
from msgspec.structs import replace

from headerlast.cli import options, printing
from headerlast.consumers import RawReading, RejectedReading, SeriesCursor, Store
from headerlast.consumers.json_forms import to_json
from headerlast.stream import DataError, RefusedError
from headerlast.stream.networks import name_of
from headerlast.stream.text import printable
from headerlast.stream.times import format_duration, parse_zone


@click.command()
@options.db
@options.as_json
def status(db: str, as_json: bool) -> None:
    """Show what a store holds.

    Example: headerlast status --json
    """
    with Store(db) as store:
        found = store.status()
    row = to_json(found)
    if as_json:
        printing.json_line(row)
        return
    meters = (
        f"{name} (from {f'ledger {first}' if first else 'the next ledger'})" for name, first in found.meters.items()
    )
    row |= {"network": found.network and name_of(found.network), "meters": ", ".join(meters)}
    printing.fields(row | {name: format_duration(row[name]) for name in row if name.endswith("retention")})


@click.command()
@click.argument("tx_hash", metavar="HASH")
@options.db
@options.as_json
def tx(tx_hash: str, db: str, as_json: bool) -> None:
    """Show an archived transaction, by its hash or a fee bump's inner hash.

    Example: headerlast tx d37d9a452a610f3772d970282c1628cb169a659ef531ddbf8216fda6c9d6dc03
    """
    with Store(db) as store:
        found = store.transaction(tx_hash)
        if found is None:
            held = store.status()
            first, last = held.archive_first_ledger, held.last_ledger
            hint = f"The archive holds ledgers {first} to {last}." if first else "The store's archive is empty or off."
            raise RefusedError(f"no transaction has the hash {tx_hash}", hint=hint)
    row = to_json(found)
    if as_json:
        printing.json_line(row)
        return
    printing.fields({name: value for name, value in row.items() if not name.endswith("_xdr")})
    for event in found.events():
        try:
            shown = f"{event.topics!r} {event.data!r}"
        except RecursionError:
            shown = "(nested too deeply to show)"
        print(f"event {event.contract} {printable(shown)}")
    print("For its XDR, pass --json.")


def _list(results: Sequence[Struct], kind: type[Struct], as_json: bool, as_csv: bool, tz: str = "UTC") -> None:
    zone, columns = parse_zone(tz), kind.__struct_fields__
    times = [name for name in columns if results and isinstance(getattr(results[0], name), datetime)]
    rows = [to_json(replace(r, **{name: getattr(r, name).astimezone(zone) for name in times})) for r in results]
    if printing.for_machines(rows, columns, as_json, as_csv):
        return
    if rows:
        printing.table(rows, [column for column in columns if column != "units"])
    else:
        print("none are kept")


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
@options.as_json
@options.as_csv
def series(devices: tuple[str, ...], db: str, as_json: bool, as_csv: bool, **query: Any) -> None:
    """List series, with the oldest sequence number that is still kept raw and the next one.

    Example: headerlast series --meter readings
    """
    with Store(db) as store:
        _list(store.series(devices, **query), SeriesCursor, as_json, as_csv)


@click.command()
@options.db
def check(db: str) -> None:
    """Verify a store's archive again, and compare its days, hours and raw readings.

    Example: headerlast check --db headerlast.db
    """
    with Store(db) as store:
        problems = store.check()
    if problems:
        raise DataError(
            "the store fails its check",
            hint="\n".join([*problems, "Restore a backup, or ingest into a new store."]),
        )
    print("the store is sound: its archive verifies, and its days, hours and raw readings agree")
