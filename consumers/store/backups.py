"""Copies of a whole store. A backup of either kind of store is one SQLite file, which is itself a store.

A copy is written under another name, checked, synced and then renamed, so it is sound and whole or else absent. A
PostgreSQL store is filled in one transaction.
"""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from headerlast.consumers.db.database import Database, ForeignError, NoStoreError, foreign
from headerlast.consumers.db.locations import DEFAULT_DB, Location, is_postgres, snapshot_as_it_is
from headerlast.consumers.db.sqlite import Sqlite, writers_lock
from headerlast.consumers.db.state import State
from headerlast.consumers.store.migration.steps import clear, migrate, state_of
from headerlast.consumers.store.opening import as_migrated, copy_rows, copy_store, lock
from headerlast.consumers.store.store import Status, problems_of, status_of
from headerlast.stream.drafts import put_in_place, sync
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.kept_files import LOCK_FILE, SIDE_FILES, Kind, kind_of, real_path, refuse_to_replace
from headerlast.stream.networks import name_of

_log = logging.getLogger("headerlast")


def backup(file: str | os.PathLike[str], db: Location = DEFAULT_DB) -> Status:
    """Copy a store as of one moment and in the format that it has, while its writer goes on.

    The copy must pass its check. It replaces only an earlier backup of the same store, with no ledger that it lacks.
    """
    if is_postgres(file):
        raise UsageError("a backup is a file", hint="To copy a store into PostgreSQL, use `headerlast restore`.")
    path = _other_file(file, db)
    with contextlib.ExitStack() as stack, _file_failures(file):
        with snapshot_as_it_is(db) as source:
            if kind_of(path) not in (Kind.ABSENT, Kind.BACKUP):
                raise UsageError(f"{file} exists and is not a backup, so it is left alone", hint="Name another file.")
            draft = stack.enter_context(_draft(source, path))
        with _checked(draft, source.name, "nothing was backed up") as (copy, state):
            if lost := _lost(path, copy, state):
                raise UsageError(f"{file} holds {lost}, so it is left alone", hint="Name another file, or delete it.")
            status = status_of(copy, state)
        _put_in_place(draft, path)
        return status


def restore(file: Location, db: Location = DEFAULT_DB, *, replace: bool = False) -> Status:
    """Make `db` a copy of a backup or of another store, which must pass its check first.

    This takes the writer's lock. A store that holds ledgers is overwritten only with `replace`.
    """
    with contextlib.ExitStack() as stack, _file_failures(db):
        try:
            with snapshot_as_it_is(file) as source:
                state_of(source)
        except (NoStoreError, ForeignError, DataError) as error:
            hint = "Name a file that `headerlast backup` wrote, or a store. Nothing was restored."
            raise type(error)(error.message, hint=hint) from None
        if is_postgres(db):
            target = stack.enter_context(contextlib.closing(lock(db)))
            _refuse_to_overwrite(db, file, replace)
            with _checked(file, source.name, "nothing was restored") as (copy, state), target.transaction(write=True):
                clear(target)
                copy_rows(copy, target)
                return status_of(copy, state)
        path = _other_file(db, file)
        if kind_of(path) not in (Kind.ABSENT, Kind.BACKUP, Kind.STORE):
            raise foreign(os.fspath(db))
        stack.enter_context(writers_lock(path, os.fspath(db)))
        _refuse_to_overwrite(db, file, replace)
        with snapshot_as_it_is(file) as source:
            draft = stack.enter_context(_draft(source, path))
        with contextlib.closing(lock(draft)) as drafted:
            migrate(drafted)
        with _checked(draft, source.name, "nothing was restored") as (copy, state):
            status = status_of(copy, state)
        _put_in_place(draft, path)
        return status


@contextlib.contextmanager
def _checked(location: Location, name: str, outcome: str) -> Iterator[tuple[Database, State]]:
    """A store that has passed its check. See `as_migrated`."""
    with contextlib.ExitStack() as stack:
        try:
            db = stack.enter_context(as_migrated(location))
            problems = problems_of(db, state := State.load(db))
        except DataError as error:
            problems = [error.message]
        if problems:
            raise DataError(f"{name} fails its check, so {outcome}", hint="\n".join(problems))
        yield db, state


@contextlib.contextmanager
def _file_failures(name: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"can't write {name}: {error.strerror or error}") from None


def _other_file(target: Location, source: Location) -> str:
    refuse_to_replace(target, is_database=True)
    if not is_postgres(source) and real_path(target) == real_path(source):
        raise UsageError(f"{target} is the store that is to be copied", hint="Name another file.")
    return real_path(target)


def _refuse_to_overwrite(db: Location, file: Location, replace: bool) -> None:
    with snapshot_as_it_is(file) as new:
        if (lost := _lost(db, new, state_of(new))) is None:
            return
    outcome = f"overwriting it drops {lost or 'no ledger'}"
    if not replace:
        raise UsageError(f"there is a store already, and {outcome}", hint="To overwrite it, pass `replace=True`.")
    if lost:
        _log.warning("there is a store already, and %s", outcome)


def _lost(location: Location, new_db: Database, new: State) -> str | None:
    """In words, what the store at a location has and the new one has not. None if it has no ledger at all."""
    try:
        with snapshot_as_it_is(location) as old_db:
            return _lost_ledgers(old_db, state_of(old_db), new_db, new)
    except NoStoreError:
        return None
    except (DataError, ForeignError):
        return "whatever ledgers it has: it is too damaged to tell"


def _lost_ledgers(old_db: Database, old: State, new_db: Database, new: State) -> str | None:
    if not (old.tip and old.first_ledger):
        return None
    first, last = old.first_ledger, old.tip.sequence
    if not (new.tip and new.first_ledger):
        return f"ledgers {first} to {last}"
    shared = min(last, new.tip.sequence)
    hashes = {one.header.hash for one in (old.ledger(old_db, shared), new.ledger(new_db, shared)) if one}
    starts = {state.first_hash for state in (old, new) if state.first_hash and state.first_ledger == first}
    if old.network != new.network or len(hashes) > 1 or len(starts) > 1:
        return f"ledgers {first} to {last} of another chain, on {name_of(str(old.network))}"
    ranges = (first, min(last, new.first_ledger - 1)), (max(first, new.tip.sequence + 1), last)
    if lost := " and ".join(f"ledgers {start} to {end}" for start, end in ranges if start <= end):
        return lost
    return "" if old.identity == new.identity else "the meters and totals of a store that was begun separately"


@contextlib.contextmanager
def _draft(source: Database, path: str) -> Iterator[str]:
    """A copy beside `path`. Its name is fixed, so the next try clears away what a killed one left."""
    draft = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.headerlast-copy")
    with writers_lock(f"{draft}-copy", path):
        try:
            _remove(draft, "", *SIDE_FILES)
            _create_like(draft, path, source)
            copy_store(source, draft)
            yield draft
        finally:
            _remove(draft, "", *SIDE_FILES, LOCK_FILE, f"-copy{LOCK_FILE}")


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


def _put_in_place(draft: str, path: str) -> None:
    """SQLite would replay an old WAL into the new file. The old file goes first, since it is wrong without its WAL."""
    if any(os.path.exists(path + suffix) for suffix in SIDE_FILES):
        sync(draft)
        _remove(path, "", *SIDE_FILES)
        sync(os.path.dirname(path))
    put_in_place(draft, path)


def _remove(path: str, *suffixes: str) -> None:
    for suffix in suffixes:
        Path(path + suffix).unlink(missing_ok=True)
