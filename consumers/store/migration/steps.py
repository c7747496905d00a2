"""Runs a migration, under the writer's lock.

Its first transaction is quick at any size. It gives the store the present tables, state and format number, which an
earlier release refuses, and the table `migration`, which keeps all other code out. That transaction can also be tried
and undone, so a command learns whether it will fail before it changes anything.

Then come the steps. A step is a generator that yields the share of its work that is done. Each yield commits, together
with the state and the `Progress`, and after a kill the step starts again from those. A step deletes the old rows as it
writes the new, so their room is used again.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

import msgspec

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Review
from headerlast.consumers.db.schema import views
from headerlast.consumers.db.schema.tables import FORMAT, MIGRATION_TABLE, TABLES
from headerlast.consumers.db.state import State
from headerlast.consumers.store.migration import archive, meters, series_past
from headerlast.consumers.store.migration.old_formats import OLD_TABLES, OLD_VIEWS, Progress, read_state
from headerlast.stream.errors import DataError

_log = logging.getLogger("headerlast")
_LOG_SECONDS = 5
# In SQLite a table that gets other columns waits under this prefix for its rows to be moved.
_WAITING = "migrating_"


def _move_rows(db: Database, state: State, progress: Progress) -> Iterator[float]:
    for table in (table for table in meters.RESHAPED if _WAITING + table in db.tables()):
        old = _WAITING + table
        shared = "SELECT name FROM pragma_table_info(?) INTERSECT SELECT name FROM pragma_table_info(?)"
        columns = ", ".join(name for (name,) in db.query(shared, old, table))
        key = ", ".join(name for (name,) in db.query("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", old))
        first, count = f"FROM {old} ORDER BY {key} LIMIT {meters.ROWS_AT_ONCE}", f"SELECT count(*) FROM {old}"
        for moved in range(0, rows := db.value(count), meters.ROWS_AT_ONCE):
            db.query(f"INSERT INTO {table} ({columns}) SELECT {columns} {first}")
            db.query(f"DELETE FROM {old} WHERE ({key}) IN (SELECT {key} {first})")
            yield moved / rows
        db.query(f"DROP TABLE {old}")


STEPS: list[tuple[str, Callable[[Database, State, Progress], Iterator[float]]]] = [
    ("dropping the old index", archive.drop_index),
    ("moving tables", _move_rows),
    ("packing raw readings", meters.pack_raw),
    ("describing series", meters.describe_series),
    ("looking for huge totals", meters.mark_heavy),
    ("moving registers", series_past.move_registers),
    ("remembering recent readings", series_past.remember_readings),
    ("counting rejections", meters.count_rejections),
    ("indexing the archive", archive.index_anew),
]


def migrate(db: Database, review: Review | None = None, *, yes: bool = False) -> None:
    """Bring a store that is open for writing to the present format, unless `review` raises.

    `yes` consents to dropping the archive up to a ledger that is too damaged to be indexed.
    """
    if not db.outdated:
        return
    with db.transaction(write=True):
        _begin(db)
        if review:
            review(db, State.load(db))
    _log.info("migrating %s to store format %d", db.name, FORMAT)
    while db.outdated:
        try:
            _run_steps(db)
        except archive.DamagedArchiveError as error:
            _cut_archive(db, error, yes)


@contextlib.contextmanager
def preview(db: Database) -> Iterator[None]:
    """Inside it, the state and the meters of a store that is open for writing are as its migration will leave them."""
    if not db.outdated:
        yield
        return
    db.begin(write=True)
    try:
        _begin(db)
        yield
    finally:
        db.rollback()


def state_of(db: Database) -> State:
    """The network and the ledgers of a store of any format, which need only be open for reading."""
    return State.load(db) if db.format_version() == FORMAT else State.decode(msgspec.json.encode(read_state(db)[0]))


def tables_of(db: Database) -> dict[str, str]:
    """The tables of a store of any format, for a copy of it."""
    if tables := OLD_TABLES.get(db.format_version() or 0):
        return tables
    known = OLD_TABLES[2] | TABLES | MIGRATION_TABLE
    return {name: known[name] for name in db.tables() if name in known}


def clear(db: Database) -> None:
    """Inside a transaction, make a PostgreSQL store of any format an empty one. Its views keep their grants."""
    for table in tables_of(db):
        db.query(f"DELETE FROM {table}")
    if db.outdated:
        _begin(db)
        _finish(db)
        db.query("DELETE FROM state")


def _begin(db: Database) -> None:
    if db.format_version() == FORMAT:  # an earlier try got past this
        return
    fields, progress = read_state(db)
    db.query("ALTER TABLE ledgers RENAME COLUMN segment TO trailers")
    if not db.is_postgres:  # the views would show a part of a table that is being moved
        db.query("PRAGMA legacy_alter_table = ON; " + "".join(f"DROP VIEW IF EXISTS {view};" for view in OLD_VIEWS))
    for table in meters.RESHAPED.keys() & db.tables():
        db.query(f"ALTER TABLE {table} {meters.RESHAPED[table] if db.is_postgres else f'RENAME TO {_WAITING}{table}'}")
    present = db.tables()
    db.create({name: columns for name, columns in (TABLES | MIGRATION_TABLE).items() if name not in present})
    meters.begin(db, fields)
    _save(db, State.decode(msgspec.json.encode(fields)), progress)
    db.set_format_version(FORMAT)


def _run_steps(db: Database) -> None:
    state, said = State.load(db), time.monotonic()
    progress = msgspec.json.decode(db.value("SELECT json FROM migration"), type=Progress)
    for number, (what, step) in enumerate(STEPS[progress.step :], progress.step + 1):
        work = step(db, state, progress)
        while progress.step < number:
            with db.transaction(write=True):
                if (share := next(work, None)) is None:
                    progress.step, progress.reached = number, 0
                _save(db, state, progress)
            db.tidy()
            if share is not None and time.monotonic() >= said + _LOG_SECONDS:
                said = time.monotonic()
                _log.info("step %d of %d, %s: %d%%", number, len(STEPS), what, 100 * share)
    with db.transaction(write=True):
        _finish(db)
    db.outdated = False


def _finish(db: Database) -> None:
    for statement in views.statements(db.is_postgres):
        db.query(statement)
    for table in (OLD_TABLES[2] | MIGRATION_TABLE).keys() - TABLES:
        db.query(f"DROP TABLE IF EXISTS {table}")


def _save(db: Database, state: State, progress: Progress) -> None:
    state.save(db)
    db.query("DELETE FROM migration")
    db.query("INSERT INTO migration VALUES (?)", msgspec.json.encode(progress).decode())


def _cut_archive(db: Database, damage: DataError, yes: bool) -> None:
    """A hole in the index would make queries miss a ledger in silence, so the archive has to start after it."""
    assert damage.ledger
    with db.transaction(write=True):
        state = State.load(db)
        lost = f"the archive of ledgers {state.archive.first} to {damage.ledger}"
        if not yes:
            raise DataError(
                f"the migration of {db.name} can't go on: {damage.message}",
                ledger=damage.ledger,
                hint=f"Restore a backup. Or run `headerlast ingest` with `yes=True`, which deletes {lost}.",
            )
        _log.warning("%s, so %s is deleted for good", damage.message, lost)
        state.archive.first = damage.ledger + 1
        state.save(db)
