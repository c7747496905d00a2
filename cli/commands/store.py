"""`status`, `check`, `backup` and `restore`."""

import click

from headerlast import consumers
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


@click.command()
@click.argument("file")
@options.db
def backup(file: str, db: str) -> None:
    """Copy a store to a file while it is in use.

    The copy is of one moment, is checked, and appears whole or not at all. It replaces only an earlier backup of
    the same store, and only if that has no ledger that the store lacks.

    Example: headerlast backup nightly.db --db headerlast.db
    """
    print(f"backed up {_ledgers(consumers.backup(file, db))}")


@click.command()
@click.argument("file")
@options.db
@click.option("--replace", is_flag=True, help="Overwrite the store that is there, and say which ledgers it loses.")
def restore(file: str, db: str, replace: bool) -> None:
    """Check a backup, and make a store from it.

    FILE may also be another store, so this moves a store with all its totals between SQLite and PostgreSQL.

    Example: headerlast restore nightly.db --db headerlast.db --replace
    """
    print(f"restored {_ledgers(consumers.restore(file, db, replace=replace))}")


def _ledgers(status: consumers.Status) -> str:
    return f"ledgers {status.first_ledger} to {status.last_ledger}" if status.last_ledger else "an empty store"
