"""`backup` and `restore`."""

import click

from headerlast import consumers
from headerlast.cli import options


@click.command()
@click.argument("file")
@options.db
def backup(file: str, db: str) -> None:
    """Copy a store to a file while it is in use.

    The copy is of one moment, is checked, and appears whole or not at all. It replaces only an earlier backup, and
    only if that has no ledger that the store lacks.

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
