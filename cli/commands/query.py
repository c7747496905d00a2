"""`status` and `check`."""

import click

from headerlast.cli import options, printing
from headerlast.consumers import Store
from headerlast.consumers.json_forms import to_json
from headerlast.stream import DataError
from headerlast.stream.networks import name_of
from headerlast.stream.times import format_duration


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
