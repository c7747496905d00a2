"""From where a user says that a store is to a connection."""

import os

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.migration import migrate
from headerlast.stream.errors import require_extra

DEFAULT_DB = "headerlast.db"
Location = str | os.PathLike[str]


def is_postgres(location: Location) -> bool:
    return os.fspath(location).startswith(("postgresql://", "postgres://"))


def connect(location: Location, *, write: bool) -> Database:
    """Open a store. To write is to take its lock, and to create or migrate it."""
    db: Database
    if is_postgres(location):
        require_extra("postgres", "psycopg")
        from headerlast.consumers.db.postgres import Postgres

        db = Postgres(os.fspath(location), write=write)
    else:
        from headerlast.consumers.db.sqlite import Sqlite

        db = Sqlite(os.fspath(location), write=write)
    try:
        if write:
            migrate(db, postgres=is_postgres(location))
    except BaseException:
        db.close()
        raise
    return db
