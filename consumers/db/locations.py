"""From where a user says that a store is to a connection."""

import os

from headerlast.consumers.db.database import Database
from headerlast.stream.errors import require_extra

DEFAULT_DB = "headerlast.db"
Location = str | os.PathLike[str]


def is_postgres(location: Location) -> bool:
    return os.fspath(location).startswith(("postgresql://", "postgres://"))


def connect(location: Location, *, write: bool) -> Database:
    """Open a store. To write is to take its lock, and to create it if it is new."""
    if is_postgres(location):
        require_extra("postgres", "psycopg")
        from headerlast.consumers.db.postgres import Postgres

        return Postgres(os.fspath(location), write=write)
    from headerlast.consumers.db.sqlite import Sqlite

    return Sqlite(os.fspath(location), write=write)
