"""A store in one SQLite file, in WAL mode with every commit synced."""

import contextlib
import fcntl
import functools
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import iconcat
from pathlib import Path
from typing import Any

import apsw
import msgspec

from headerlast.consumers.db.database import Database, Row, damaged, foreign, locked, no_store, replaced
from headerlast.stream import sqlite_locks
from headerlast.stream.errors import HeaderlastError, UnavailableError, UsageError
from headerlast.stream.kept_files import LOCK_FILE, STORE_ID, Kind, kind_of, real_path, refuse_to_replace
from headerlast.stream.limits import MIB

_APPLICATION_ID = int.from_bytes(STORE_ID)
_BUSY_MS = 10_000
_PAGE_BYTES = 4096
# Holds all that a ledger of 9,000 transactions changes. A page that spills early and changes again makes the
# commit rewrite the WAL's checksums.
_CACHE_BYTES = 32 * MIB
# With less, the pieces that lookups read push the upper levels of the index out.
_READERS_CACHE_BYTES = 16 * MIB
# The WAL is copied back once it is this large, and past the second size the writer may wait for readers (see `tidy`).
_CHECKPOINT_BYTES, _WAL_LIMIT_BYTES = 4 * MIB, 32 * MIB
_WAIT_SECONDS, _RETRY_SECONDS = 1, 0.005
_SCAN_ROWS = 256
# After each statement the writer has to win the GIL back, so rows go in together. Each count is prepared once.
_ROWS_PER_STATEMENT, _PREPARED_STATEMENTS = 64, 512
# Tests put a file system of their own here.
VFS: str | None = None


@functools.cache
def _translate(sql: str) -> str:
    return sql.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")


@functools.cache
def _bulk(verb: str, table: str, width: int, count: int, ending: str) -> str:
    # OR FAIL spares SQLite a journal for undoing the one statement: any failure rolls the ledger back.
    return f"{verb} INTO {table} VALUES " + ",".join([f"({','.join('?' * width)})"] * count) + ending


def _storable(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


def _add_units(*units: Any) -> Any:
    return _storable(sum(map(int, units)))


def is_writable(path: str) -> bool:
    return os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)


@contextlib.contextmanager
def writers_lock(path: str, name: str) -> Iterator[None]:
    """The lock has a file of its own, which stays in place while a restore replaces the database."""
    lock = os.open(path + LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise locked(name) from None
        yield
    finally:
        os.close(lock)


class _Files:
    """SQLite goes on reading and writing a file that has been deleted, so this looks at the path.

    A file that was copied over in place keeps its inode. It shows by having shrunk, which a store never does, or
    by having no WAL, as a backup doesn't. A `frozen` file must not change at all.
    """

    def __init__(self, path: str, suffixes: Sequence[str], *, frozen: bool) -> None:
        self._path = path
        self._frozen = frozen
        self._seen = {name: os.stat(name) for name in (path, *(path + suffix for suffix in suffixes))}
        self._kind = kind_of(path)
        self.overwritten = False

    def are_in_place(self) -> bool:
        try:
            now = {name: os.stat(name) for name in self._seen}
            if not all(map(os.path.samestat, now.values(), self._seen.values())):
                return False
            new, old = now[self._path], self._seen[self._path]
            if self._frozen:
                return new.st_mtime_ns == old.st_mtime_ns and not os.path.exists(f"{self._path}-wal")
            if new.st_ctime_ns != old.st_ctime_ns and (new.st_size < old.st_size or self._has_lost_its_wal()):
                self.overwritten = True
                return False
        except OSError:
            return False
        self._seen = now
        return True

    def _has_lost_its_wal(self) -> bool:
        return self._kind is Kind.STORE and kind_of(self._path) is not Kind.STORE


class Sqlite(Database):
    def __init__(self, path: str, *, write: bool) -> None:
        if match := re.search(r"[\w+]+://|\b(host|dbname|password) *=", path):
            raise UsageError(f"{match[0]}… is not a kind of store", hint="Give a SQLite path or a postgresql:// URL.")
        self.name = path
        # Units have no affinity: they are integers where 64 bits will do, and decimal text beyond.
        self.dialect = {
            "rowid": "INTEGER PRIMARY KEY", "int": "INTEGER", "units": "BLOB", "bytes": "BLOB",
            "key_text": "TEXT", "clustered": "WITHOUT ROWID", "updated": "",
            "add_units": "iif(typeof({0} + {1}) = 'integer', {0} + {1}, add_units({0}, {1}))",
        }  # fmt: skip
        self.path = real_path(path)
        self._wal_pages = 0
        # For each commit that is not copied back yet: the WAL's pages after it, and when it was made.
        self._uncopied: deque[tuple[int, float]] = deque()
        self._writes, self._immutable = write, False
        if not write and not os.path.exists(self.path):
            raise no_store(path)
        refuse_to_replace(path, is_database=True)
        sqlite_locks.guard(self.path)
        self._resources = contextlib.ExitStack()
        with self._resources:
            try:
                self._open(write)
            except (apsw.Error, OSError) as error:
                raise self._failed(error) from None
            self._resources = self._resources.pop_all()

    def _open(self, write: bool) -> None:
        flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if write else 0)
        self._db = apsw.Connection(self.path, flags, VFS, _PREPARED_STATEMENTS)
        self._resources.callback(self._db.close, True)
        if not write and not os.path.exists(f"{self.path}-wal") and not is_writable(self.path):
            # SQLite would want to make its -wal and -shm files. Without them there is no writer to share them with.
            uri = f"{Path(self.path).as_uri()}?immutable=1"
            self._db = apsw.Connection(uri, apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI, VFS)
            self._resources.callback(self._db.close, True)
            self._immutable = True
        self._db.set_busy_timeout(_BUSY_MS)
        # Until it is known to be ours, not even closing it may change it.
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self.check_format(create=write)
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
        if write:
            self._resources.enter_context(writers_lock(self.path, self.name))
            self._db.execute(
                f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                f"PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -{_CACHE_BYTES // 1024};"
                f"PRAGMA journal_size_limit = {_WAL_LIMIT_BYTES}; SELECT 1 FROM sqlite_schema"
            ).fetchall()
            self._db.create_scalar_function("add_units", _add_units, 2, deterministic=True)
            self._db.set_wal_hook(self._note_wal)  # in place of the checkpoint that a commit would run
        else:
            self._db.pragma("cache_size", -_READERS_CACHE_BYTES // 1024)
        self._db.pragma("query_only", not write)
        self._files = _Files(self.path, ("-wal", LOCK_FILE) if write else (), frozen=self._immutable)

    def check_in_place(self) -> None:
        if self._files.are_in_place():
            return
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        if self._writes:  # whoever opens the path next would replay our WAL into what is there now
            self.rollback()
            with contextlib.suppress(apsw.Error, OSError):
                if self._files.overwritten:
                    os.remove(f"{self.path}-wal")
                    os.remove(f"{self.path}-shm")
                else:  # into our own file, wherever that is now
                    self._db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        raise replaced(self.name)

    def _note_wal(self, _db: apsw.Connection, _name: str, pages: int) -> int:
        self._wal_pages = pages
        return apsw.SQLITE_OK

    def _failed(self, error: Exception) -> HeaderlastError:
        if isinstance(error, apsw.NotADBError):
            return foreign(self.name)
        if isinstance(error, apsw.CorruptError | UnicodeDecodeError):
            return damaged(self.name, error)
        hint = None
        if isinstance(error, apsw.FullError | apsw.IOError):
            hint = "Check the disk's free space. Committed ledgers are safe, and the same command resumes."
        elif isinstance(error, apsw.CantOpenError):
            hint = "Check that it is a file, in a folder that exists and that you may write to."
        return UnavailableError(f"can't use the store {self.name}: {error}", hint=hint)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        bindings = [msgspec.json.encode(p).decode() if isinstance(p, list) else p for p in parameters]
        try:
            if self.interrupted:
                raise apsw.InterruptError("interrupted")
            return self._db.execute(_translate(sql), bindings).fetchall()
        except (apsw.Error, UnicodeDecodeError) as error:
            raise self._failed(error) from None

    def starts(self, table: str, ids: list[int], size: int) -> dict[int, bytes]:
        """SQLite's `substr` reads the whole value, so it serves only to explain a failure or pass over a lost row."""
        found = {}
        try:
            with contextlib.closing(self._db.blob_open("main", table, "data", ids[0], False)) as blob:
                for number in ids:
                    blob.reopen(number)
                    found[number] = blob.read(size)
        except apsw.Error:
            return super().starts(table, ids, size)
        return found

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        self._write("INSERT OR FAIL", table, rows)

    def save(self, table: str, rows: Sequence[Row], merge: str | None = None) -> None:
        if merge:
            self._write("INSERT OR FAIL", table, rows, f" ON CONFLICT DO UPDATE SET {merge}")
        else:
            self._write("REPLACE", table, rows)

    def _write(self, verb: str, table: str, rows: Sequence[Row], ending: str = "") -> None:
        try:
            for at in range(0, len(rows), _ROWS_PER_STATEMENT):
                some = rows[at : at + _ROWS_PER_STATEMENT]
                sql = _bulk(verb, table, len(rows[0]), len(some), ending)
                values = functools.reduce(iconcat, some, list[Any]())
                try:
                    self._db.execute(sql, values)
                except OverflowError:
                    self._db.execute(sql, list(map(_storable, values)))
        except apsw.Error as error:
            raise self._failed(error) from None

    def begin(self, *, write: bool) -> None:
        self.query("BEGIN IMMEDIATE" if write else "BEGIN")

    def rollback(self) -> None:
        with contextlib.suppress(apsw.Error):
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def presync(self) -> None:
        self.check_in_place()
        try:
            self._db.cache_flush()
            wal = os.open(f"{self.path}-wal", os.O_RDONLY)  # SQLite keeps no lock on this file
            try:
                os.fsync(wal)
            finally:
                os.close(wal)
        except (apsw.Error, OSError) as error:
            raise self._failed(error) from None

    def tidy(self) -> None:
        """The WAL starts afresh only at a moment when no reader uses it.

        If readers always overlap, that moment comes only when the writer pauses for about two of their turns. So the
        writer works out how long the oldest one has been reading. It pauses for quick readers as soon as the WAL
        passes its limit, and for slow ones only at a size that grows with the square of their time.
        """
        pages, self._wal_pages, now = self._wal_pages, 0, time.monotonic()
        if pages and self._uncopied and pages <= self._uncopied[-1][0]:
            self._uncopied.clear()
        if pages * _PAGE_BYTES < _CHECKPOINT_BYTES:
            return
        self._uncopied.append((pages, now))
        ((_, _, copied),) = self.query("PRAGMA wal_checkpoint(PASSIVE)")
        while self._uncopied and self._uncopied[0][0] <= copied:
            self._uncopied.popleft()
        oldest = now - self._uncopied[0][1] if self._uncopied else 0
        if pages * _PAGE_BYTES >= _WAL_LIMIT_BYTES * (1 + oldest**2):
            self._restart_wal(_WAIT_SECONDS + 4 * oldest)

    def _restart_wal(self, seconds: float) -> None:
        """SQLite's own wait is for one lock, which new readers can take over from old ones without end.

        A fresh try sees that they are no obstacle.
        """
        deadline = time.monotonic() + seconds
        self._db.set_busy_timeout(0)
        try:
            while self.value("PRAGMA wal_checkpoint(RESTART)") and time.monotonic() < deadline:
                time.sleep(_RETRY_SECONDS)
        finally:
            self._db.set_busy_timeout(_BUSY_MS)

    def interrupt(self) -> None:
        self.interrupted = True
        with contextlib.suppress(apsw.Error):
            self._db.interrupt()

    def commit_mark(self) -> object:
        return self.value("PRAGMA data_version")

    def tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return [name for (name,) in self.query(sql)]

    def scan(self, table: str) -> Iterator[list[Row]]:
        untyped = {at for (at,) in self.query("SELECT cid FROM pragma_table_info(?) WHERE type = 'BLOB'", table)}
        try:
            cursor = self._db.execute(f"SELECT * FROM {table}")
            while rows := list(islice(cursor, _SCAN_ROWS)):
                if str in {type(row[at]) for at in untyped for row in rows}:
                    rows = [[int(v) if at in untyped and type(v) is str else v for at, v in enumerate(r)] for r in rows]
                yield rows
        except (apsw.Error, UnicodeDecodeError) as error:
            raise self._failed(error) from None

    def copy_to(self, path: str) -> None:
        """Write the open transaction's snapshot to a new file, which needs no WAL beside it."""
        try:
            with contextlib.closing(apsw.Connection(path)) as copy:
                copy.pragma("journal_mode", "OFF")
                with copy.backup("main", self._db, "main") as backup:
                    while not backup.done:
                        backup.step(_CACHE_BYTES // _PAGE_BYTES)
            with contextlib.closing(apsw.Connection(path)) as copy:
                copy.pragma("journal_mode", "DELETE")
        except apsw.Error as error:
            raise UnavailableError(f"can't copy the store {self.name}: {error}") from None

    def damage(self) -> list[str]:
        return [line for (line,) in self.query("PRAGMA integrity_check(20)") if line != "ok"]

    def close(self) -> None:
        with contextlib.suppress(apsw.Error):  # a last checkpoint that fails leaves all safe in the WAL
            self._resources.close()

    def format_version(self) -> int | None:
        ((application, version, tables),) = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        )
        if application == _APPLICATION_ID:
            return int(version)
        return None if application or version or tables else 0

    def set_format_version(self, version: int) -> None:
        self.query(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {version}")
