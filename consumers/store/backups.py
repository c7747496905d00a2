"""Copies of a whole store. A backup of either kind of store is one SQLite file, which is itself a store.

A file is written under another name, synced and then renamed, so it is whole or absent. A PostgreSQL store is
filled in one transaction.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from headerlast.consumers.db.database import Database, ForeignError, NoStoreError, foreign
from headerlast.consumers.db.locations import DEFAULT_DB, Location, connect, is_postgres
from headerlast.consumers.db.sqlite import Sqlite, writers_lock
from headerlast.consumers.db.state import State
from headerlast.consumers.store.store import Status, problems_of, status_of
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.kept_files import Kind, kind_of, real_path, refuse_to_replace

_SIDE_FILES = ("-wal", "-shm", "-journal")


def backup(file: str | os.PathLike[str], db: Location = DEFAULT_DB) -> Status:
    """Copy a store as of one moment, while its writer goes on. An earlier backup in that file is replaced."""
    if is_postgres(file):
        raise UsageError("a backup is a file", hint="To copy a store into PostgreSQL, use `headerlast restore`.")
    path = _other_file(file, db)
    with _snapshot(db) as (source, state), _file_failures(file):
        if kind_of(path) not in (Kind.ABSENT, Kind.BACKUP):
            raise UsageError(f"{file} exists and is not a backup, so it is left alone", hint="Name another file.")
        with _draft(source, state, path) as draft:
            _put_in_place(draft, path)
        return status_of(source, state)


def restore(file: Location, db: Location = DEFAULT_DB, *, replace: bool = False) -> Status:
    """Make `db` a copy of a backup or of another store, which must pass its check first.

    This takes the writer's lock. A store that holds ledgers is overwritten only with `replace`.
    """
    with contextlib.ExitStack() as stack, _file_failures(db):
        try:
            source, state = stack.enter_context(_snapshot(file))
        except (NoStoreError, ForeignError, DataError) as error:
            error.hint = "Name a file that `headerlast backup` wrote, or a store. Nothing was restored."
            raise
        if is_postgres(db):
            target = stack.enter_context(contextlib.closing(connect(db, write=True)))
            _refuse_to_overwrite(db, replace)
            _require_sound(source, state)
            _copy_tables(source, state, target)
        else:
            path = _other_file(db, file)
            if kind_of(path) not in (Kind.ABSENT, Kind.BACKUP, Kind.STORE):
                raise foreign(os.fspath(db))
            stack.enter_context(writers_lock(path, os.fspath(db)))
            _refuse_to_overwrite(db, replace)
            _require_sound(source, state)
            _put_in_place(stack.enter_context(_draft(source, state, path)), path)
        return status_of(source, state)


@contextlib.contextmanager
def _snapshot(location: Location) -> Iterator[tuple[Database, State]]:
    with contextlib.closing(connect(location, write=False)) as db, db.transaction():
        yield db, State.load(db)


@contextlib.contextmanager
def _file_failures(name: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"can't write {name}: {error.strerror or error}") from None


def _other_file(target: Location, source: Location) -> str:
    path = real_path(target)
    if not is_postgres(source) and path in (real_path(source) + suffix for suffix in ("", "-lock", *_SIDE_FILES)):
        raise UsageError(f"{target} belongs to the store that is to be copied", hint="Name another file.")
    refuse_to_replace(target, is_database=True)
    return path


def _refuse_to_overwrite(db: Location, replace: bool) -> None:
    if not replace:
        with contextlib.suppress(DataError, ForeignError):  # a damaged store may hold ledgers too
            try:
                with _snapshot(db) as (_, state):
                    if not state.tip:
                        return
            except NoStoreError:
                return
        raise UsageError("there is a store in that place already", hint="Pass --replace to overwrite it.")


def _require_sound(source: Database, state: State) -> None:
    if problems := problems_of(source, state):
        raise DataError(f"{source.name} fails its check, so nothing was restored", hint="\n".join(problems))


@contextlib.contextmanager
def _draft(source: Database, state: State, path: str) -> Iterator[str]:
    """A synced copy beside `path`. Its name is fixed, so the next try clears away what a killed one left."""
    draft = f"{path}.partial"
    with writers_lock(f"{draft}-copy", path):
        try:
            _remove(draft, "", *_SIDE_FILES)
            _create_like(draft, path, source)
            if isinstance(source, Sqlite):
                source.copy_to(draft)
            else:
                with contextlib.closing(connect(draft, write=True)) as target:
                    target.query("PRAGMA journal_mode = DELETE")  # a WAL would hold the whole copy a second time
                    _copy_tables(source, state, target)
            _sync(draft)
            yield draft
        finally:
            _remove(draft, "", "-lock", *_SIDE_FILES, "-copy-lock")


def _create_like(draft: str, path: str, source: Database) -> None:
    """A copy is as private as the file that it replaces, or else as its source. Run by root, it keeps the owner."""
    replaces = os.path.exists(path)
    if replaces or isinstance(source, Sqlite):
        model = os.stat(source.path if isinstance(source, Sqlite) and not replaces else path)
        Path(draft).touch(0o600)
        with contextlib.suppress(OSError):  # some file systems have neither
            os.chmod(draft, model.st_mode & 0o666 | 0o600)
            if replaces:
                os.chown(draft, model.st_uid if os.geteuid() == 0 else -1, model.st_gid)


def _copy_tables(source: Database, state: State, target: Database) -> None:
    """Migrations only add tables, so an older store's rows fit the present format as they are."""
    with target.transaction(write=True):
        for table in target.tables():
            target.query(f"DELETE FROM {table}")
        for table in set(source.tables()) & set(target.tables()) - {"state"}:
            for rows in source.scan(table):
                target.insert(table, rows)
        state.format = target.check_format(create=False)
        state.save(target)


def _put_in_place(draft: str, path: str) -> None:
    """SQLite would replay an old WAL into the new file. The old file goes first, since it is wrong without its WAL."""
    if any(os.path.exists(path + suffix) for suffix in _SIDE_FILES):
        _remove(path, "", *_SIDE_FILES)
        _sync(os.path.dirname(path))
    os.replace(draft, path)
    _sync(os.path.dirname(path))


def _remove(path: str, *suffixes: str) -> None:
    for suffix in suffixes:
        Path(path + suffix).unlink(missing_ok=True)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
