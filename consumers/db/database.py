"""What the rest of the code needs from a database. SQLite and PostgreSQL differ only behind this."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from headerlast.consumers.db.schema import views
from headerlast.consumers.db.schema.tables import FORMAT, MIGRATION_TABLE
from headerlast.stream.errors import DataError, UnavailableError

Row = Sequence[Any]


class LockedError(UnavailableError):
    """Another writer has the store."""


class ConnectionLostError(UnavailableError):
    """The database server is gone, and the open transaction's fate is unknown."""


class NoStoreError(UnavailableError):
    """There is no store at that location yet."""


class ForeignError(UnavailableError):
    """What is at that location belongs to something else."""


class Database(ABC):
    """One connection, used by one thread at a time. A failure is an `UnavailableError`, and damage a `DataError`.

    Statements are written once, with `?` for a value and `= ANY(?)` for a list of them.
    """

    name: str
    is_postgres = interrupted = False
    # Whether the store needs a migration, or the rest of one.
    outdated = False
    # What the schema's placeholders stand for.
    dialect: dict[str, str]

    @abstractmethod
    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a statement, and return its rows if it has any."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Add new rows in bulk."""

    @abstractmethod
    def save(self, table: str, rows: Sequence[Row], merge: str | None = None) -> None:
        """Add rows in bulk. One whose key exists takes that row's place, or changes it by the SET clause `merge`."""

    @abstractmethod
    def begin(self, *, write: bool) -> None:
        """Start a transaction that sees one snapshot."""

    @abstractmethod
    def rollback(self) -> None:
        """End any open transaction. This does not fail."""

    @abstractmethod
    def interrupt(self) -> None:
        """From any thread: make the running statement fail, and every later one of this connection."""

    @abstractmethod
    def commit_mark(self) -> object:
        """A value that changes with each commit of the writer, and costs little to ask for outside a transaction."""

    @abstractmethod
    def tables(self) -> list[str]:
        """The tables that hold the store's data."""

    @abstractmethod
    def scan(self, table: str) -> Iterator[list[Row]]:
        """A whole table, some rows at a time, in the form that `insert` takes in either kind of store."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def format_version(self) -> int | None:
        """0 for an empty database, and None for one that is not a store."""

    @abstractmethod
    def set_format_version(self, version: int) -> None: ...

    def rollback_to(self, savepoint: str) -> None:
        self.query(f"ROLLBACK TO SAVEPOINT {savepoint}")
        self.query(f"RELEASE SAVEPOINT {savepoint}")

    def presync(self) -> None:  # noqa: B027
        """Push the open transaction's writes to disk, so that its commit has little left to do."""

    def tidy(self) -> None:  # noqa: B027
        """Housekeeping that can wait until a commit has been reported."""

    def check_in_place(self) -> None:  # noqa: B027
        """Fail if the store was deleted or replaced in a way that its statements would not show."""

    def damage(self) -> list[str]:
        """What the database's own check of its files finds."""
        return []

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.query(sql, *parameters)
        return rows[0][0] if rows else None

    def starts(self, table: str, ids: list[int], size: int) -> dict[int, bytes]:
        """By id, up to `size` bytes from the start of `data` in those rows that exist. The rest is not read."""
        return dict(self.query(f"SELECT id, substr(data, 1, {min(size, 2**30)}) FROM {table} WHERE id = ANY(?)", ids))

    def delete_oldest(self, table: str, key: str, below: int, limit: int) -> None:
        """Delete up to `limit` rows, in key order, of those whose first key column is below a value."""
        where = f"FROM {table} WHERE {key.partition(',')[0]} < ?"
        if self.query(f"SELECT 1 {where} LIMIT 1", below):
            kept = self.query(f"SELECT {key} {where} ORDER BY {key} LIMIT 1 OFFSET ?", below, limit)
            if kept:
                self.query(f"DELETE FROM {table} WHERE ({key}) < ({', '.join('?' * len(kept[0]))})", *kept[0])
            else:
                self.query(f"DELETE {where}", below)

    @contextlib.contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        self.begin(write=write)
        try:
            yield
            self.query("COMMIT")
        finally:
            self.rollback()

    def check_format(self, *, create: bool) -> int:
        version = self.format_version()
        if version is None:
            raise foreign(self.name)
        if version > FORMAT:
            raise UnavailableError(
                f"{self.name} has store format {version}, and this headerlast stops at {FORMAT}",
                hint="Upgrade headerlast.",
            )
        if version == 0 and not create:
            raise no_store(self.name)
        self.outdated = 0 < version < FORMAT or not MIGRATION_TABLE.keys().isdisjoint(self.tables())
        return version

    def create(self, tables: dict[str, str]) -> None:
        for name, columns in tables.items():
            self.query(f"CREATE TABLE {name} {columns.format_map(self.dialect)}")

    def create_store(self, tables: dict[str, str], version: int, *, with_views: bool = True) -> None:
        self.create(tables)
        for statement in views.statements(self.is_postgres) if with_views else ():
            self.query(statement)
        self.set_format_version(version)


def locked(name: str) -> LockedError:
    return LockedError(f"{name} is locked by another writer", hint="Stop it, or wait with `standby=True`.")


def foreign(name: str) -> ForeignError:
    return ForeignError(f"{name} is not a headerlast store", hint="Name another with `db=`.")


def damaged(name: str, cause: object) -> DataError:
    return DataError(f"the store {name} is damaged: {cause}", hint="Restore a backup, or ingest into a new store.")


def replaced(name: str) -> UnavailableError:
    return UnavailableError(
        f"the store {name} was deleted or replaced while it was open",
        hint="To put a backup in its place, stop its writer and use `headerlast restore`.",
    )


def no_store(name: str) -> NoStoreError:
    return NoStoreError(
        f"there is no store at {name}", hint="Make one with `headerlast ingest`, or name it with `db=`."
    )
