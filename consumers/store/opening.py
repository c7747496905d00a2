"""Opens a store that an earlier release may have written."""

import atexit
import contextlib
import functools
import logging
import os
import tempfile
import time
from collections.abc import Iterator

from headerlast.consumers.db.database import ConnectionLostError, Database, LockedError, NoStoreError
from headerlast.consumers.db.locations import Location, connect, is_postgres, snapshot_as_it_is
from headerlast.consumers.db.readers import Readers, Review
from headerlast.consumers.db.schema.tables import FORMAT
from headerlast.consumers.db.sqlite import Sqlite, is_writable
from headerlast.consumers.store.migration.steps import migrate, tables_of
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.kept_files import Kind, kind_of, real_path

_log = logging.getLogger("headerlast")
# A query gives whoever has just taken the lock this long to begin the migration.
GRACE_SECONDS, _RETRY_SECONDS = 3.0, 0.1


class StoreReaders(Readers):
    """Their first snapshot of an older store migrates it."""

    def _migrated(self, review: Review | None) -> Location:
        """Where the store can be read in the present format. A backup stays as it is, since it is the way back."""
        location, path = self.location, real_path(self.location)
        if not is_postgres(location) and (kind_of(path) is Kind.BACKUP or not is_writable(path)):
            return _lasting_copy(path, os.stat(path).st_ctime_ns)
        deadline = time.monotonic() + GRACE_SECONDS
        while True:
            with snapshot_as_it_is(location) as seen:
                if not seen.outdated:
                    return location
            try:
                db = lock(location)
            except LockedError:
                if time.monotonic() < deadline:
                    time.sleep(_RETRY_SECONDS)
                    continue
                hint = "An `ingest` of this release migrates it with its first ledger. Stop one of an earlier release."
                raise _not_migrated(seen, "another writer has it", hint) from None
            except (UnavailableError, UsageError) as error:
                raise _not_migrated(seen, error.message) from None
            with contextlib.closing(db):
                try:
                    migrate(db, review)
                except ConnectionLostError:
                    raise
                except UnavailableError as error:
                    raise _not_migrated(seen, error.message) from None
            return location


def lock(location: Location) -> Database:
    """Open a store of any format for writing, and create it if need be. `migrate` must come before any other write.

    Another's migration is waited for, since a query that is started together with `ingest` may get to it first.
    """
    waited = False
    while True:
        try:
            return connect(location, write=True, outdated=True)
        except LockedError:
            if not ((migrating := _is_migrating(location)) or waited):
                raise
            if not waited:
                _log.info("waiting for another process to migrate the store")
            waited = migrating
        time.sleep(_RETRY_SECONDS)


def _is_migrating(location: Location) -> bool:
    with contextlib.suppress(NoStoreError), snapshot_as_it_is(location) as db:
        return db.outdated and db.format_version() == FORMAT
    return False  # the other writer is just creating it


def _not_migrated(db: Database, cause: str, hint: str | None = None) -> UnavailableError:
    return UnavailableError(
        f"{db.name} has an older store format, and can't be migrated: {cause}",
        hint=hint or "Run `headerlast status` or `headerlast ingest` on it once, in the way that its writer connects.",
    )


@functools.cache
def _lasting_copy(path: str, changed: int) -> str:
    """It is removed when the process ends."""
    _log.info("%s has an older store format and is left as it is, so a copy is read", path)
    with snapshot_as_it_is(path) as source:
        atexit.register((stack := contextlib.ExitStack()).close)
        return stack.enter_context(_migrated_copy(source, None))


@contextlib.contextmanager
def as_migrated(location: Location) -> Iterator[Database]:
    """A snapshot of a store. An older one is left as it is, and a migrated copy stands in for it."""
    with snapshot_as_it_is(location) as db:
        if not db.outdated:
            yield db
            return
        _log.info("%s keeps its older store format, so a passing copy is migrated to check it", db.name)
        beside = None if is_postgres(location) else os.path.dirname(real_path(location))
        with _migrated_copy(db, beside) as copy, snapshot_as_it_is(copy) as migrated:
            yield migrated


@contextlib.contextmanager
def _migrated_copy(source: Database, folder: str | None) -> Iterator[str]:
    """A passing copy of an open snapshot: in a folder if that can be written, or else where temporary files go."""
    with tempfile.TemporaryDirectory(".partial", dir=folder if folder and os.access(folder, os.W_OK) else None) as own:
        copy_store(source, copy := os.path.join(own, "copy.db"))
        with contextlib.closing(lock(copy)) as db:
            migrate(db)
        yield copy


def copy_store(source: Database, path: str) -> None:
    """Write the open snapshot of a store of any format, as it is, to a new SQLite file that needs no WAL beside it."""
    if isinstance(source, Sqlite):
        source.copy_to(path)
        return
    with contextlib.closing(Sqlite(path, write=True)) as target:
        target.query("PRAGMA journal_mode = DELETE")  # a WAL would hold the whole copy a second time
        with target.transaction(write=True):
            target.create_store(tables_of(source), source.format_version() or 0, with_views=not source.outdated)
            copy_rows(source, target)


def copy_rows(source: Database, target: Database) -> None:
    for table in tables_of(source):
        for rows in source.scan(table):
            target.insert(table, rows)
