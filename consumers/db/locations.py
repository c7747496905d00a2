"""From where a user says that a store is to a connection."""

import contextlib
import os
from collections.abc import Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.tables import FORMAT, TABLES
from headerlast.consumers.db.state import State
from headerlast.stream.errors import UnavailableError, require_extra

DEFAULT_DB = "headerlast.db"
Location = str | os.PathLike[str]


def is_postgres(location: Location) -> bool:
    return os.fspath(location).startswith(("postgresql://", "postgres://"))


def connect(location: Location, *, write: bool, outdated: bool = False) -> Database:
    """Open a store. To write is to take its lock, and to create it if need be.

    One that needs a migration is refused, unless the caller is ready for an `outdated` one.
    """
    db: Database
    if is_postgres(location):
        require_extra("postgres", "psycopg")
        from headerlast.consumers.db.postgres import Postgres

        db = Postgres(os.fspath(location), write=write)
    else:
        from headerlast.consumers.db.sqlite import Sqlite

        db = Sqlite(os.fspath(location), write=write)
    try:
        if write and not db.check_format(create=True):  # again, now that no other writer can change it
            with db.transaction(write=True):
                db.create_store(TABLES, FORMAT)
                State().save(db)
        if db.outdated and not outdated:
            hint = "Run `headerlast status` on it, which migrates it."
            raise UnavailableError(f"{db.name} has an older store format", hint=hint)
    except BaseException:
        db.close()
        raise
    return db


@contextlib.contextmanager
def snapshot_as_it_is(location: Location) -> Iterator[Database]:
    """A store of any format as of one moment. It is not migrated."""
    with contextlib.closing(connect(location, write=False, outdated=True)) as db, db.transaction():
        yield db
