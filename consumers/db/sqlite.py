"""A store in one SQLite file, in WAL mode with every commit synced."""

import contextlib
import fcntl
import functools
import os
import re
from collections.abc import Sequence
from operator import iconcat
from typing import Any

import apsw
import msgspec

from headerlast.consumers.db.database import Database, LockedError, Row, no_store
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.limits import MIB

_APPLICATION_ID = 0x484C5354  # "HLST"
_BUSY_MS = 10_000
_PAGE_BYTES = 4096
# Holds all that a ledger of 9,000 transactions changes. A page that spills early and changes again makes the
# commit rewrite the WAL's checksums.
_CACHE_BYTES = 32 * MIB
# The WAL is copied back once it is this large, and cut back to the second size if a reader let it grow.
_CHECKPOINT_BYTES, _WAL_LIMIT_BYTES = 4 * MIB, 32 * MIB
# Rows go in with one statement for each of these counts, so that there are few statements and few to prepare.
_ROWS_PER_STATEMENT = (64, 8, 1)
# Tests put a file system of their own here.
VFS: str | None = None


@functools.cache
def _translate(sql: str) -> str:
    return sql.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")


@functools.cache
def _bulk(verb: str, table: str, width: int, count: int) -> str:
    # OR FAIL spares SQLite a journal for undoing the one statement: any failure rolls the ledger back.
    return f"{verb} INTO {table} VALUES " + ",".join([f"({','.join('?' * width)})"] * count)


class Sqlite(Database):
    def __init__(self, path: str, *, write: bool) -> None:
        if match := re.search(r"[\w+]+://|\b(host|dbname|password) *=", path):
            raise UsageError(f"{match[0]}… is not a kind of store", hint="Give a SQLite path or a postgresql:// URL.")
        self.name = path
        # Units have no affinity: they are integers where 64 bits will do, and decimal text beyond.
        self.dialect = {
            "rowid": "INTEGER PRIMARY KEY", "int": "INTEGER", "units": "BLOB", "bytes": "BLOB",
            "key_text": "TEXT", "clustered": "WITHOUT ROWID", "updated": "",
        }  # fmt: skip
        self._path = os.path.realpath(os.path.expanduser(path))
        self._wal_pages = 0
        if not write and not os.path.exists(self._path):
            raise no_store(path)
        self._resources = contextlib.ExitStack()
        with self._resources:
            try:
                self._open(write)
            except (apsw.Error, OSError) as error:
                raise self._failed(error) from None
            self._resources = self._resources.pop_all()

    def _open(self, write: bool) -> None:
        flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if write else 0)
        self._db = apsw.Connection(self._path, flags, VFS)
        self._resources.callback(self._db.close, True)
        self._db.set_busy_timeout(_BUSY_MS)
        # Until it is known to be ours, not even closing it may change it.
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self.check_format(create=write)
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
        if write:
            self._lock()
            self._db.execute(
                f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                f"PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -{_CACHE_BYTES // 1024};"
                f"PRAGMA journal_size_limit = {_WAL_LIMIT_BYTES}"
            ).fetchall()
            self._db.set_wal_hook(self._note_wal)  # in place of the checkpoint that a commit would run
        self._db.pragma("query_only", not write)

    def _lock(self) -> None:
        """The lock has its own file: closing any descriptor of the database would drop SQLite's locks on it."""
        lock = os.open(f"{self._path}-lock", os.O_RDWR | os.O_CREAT, 0o666)
        self._resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LockedError(
                f"{self.name} is locked by another writer", hint="Stop it, or wait with --standby."
            ) from None

    def _note_wal(self, _db: apsw.Connection, _name: str, pages: int) -> int:
        self._wal_pages = pages
        return apsw.SQLITE_OK

    def _failed(self, error: Exception) -> UnavailableError:
        if isinstance(error, apsw.NotADBError):
            return UnavailableError(f"{self.name} is not a headerlast store", hint="Name another with --db.")
        hint = None
        if isinstance(error, apsw.FullError | apsw.IOError):
            hint = "Check the disk's free space. Committed ledgers are safe, and the same command resumes."
        elif isinstance(error, apsw.CantOpenError):
            hint = "Check that it is a file, in a folder that exists and that you may write to."
        return UnavailableError(f"can't use the store {self.name}: {error}", hint=hint)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        bindings = [msgspec.json.encode(p).decode() if isinstance(p, list) else p for p in parameters]
        try:
            return self._db.execute(_translate(sql), bindings).fetchall()
        except apsw.Error as error:
            raise self._failed(error) from None

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        self._write("INSERT OR FAIL", table, rows)

    def save(self, table: str, rows: Sequence[Row]) -> None:
        self._write("REPLACE", table, rows)

    def _write(self, verb: str, table: str, rows: Sequence[Row]) -> None:
        at = 0
        try:
            for count in _ROWS_PER_STATEMENT:
                while len(rows) - at >= count:
                    sql, values = (
                        _bulk(verb, table, len(rows[0]), count),
                        functools.reduce(iconcat, rows[at : at + count], list[Any]()),
                    )
                    try:
                        self._db.execute(sql, values)
                    except OverflowError:
                        wide = [str(v) if isinstance(v, int) and not -(2**63) <= v < 2**63 else v for v in values]
                        self._db.execute(sql, wide)
                    at += count
        except apsw.Error as error:
            raise self._failed(error) from None

    def begin(self, *, write: bool) -> None:
        self.query("BEGIN IMMEDIATE" if write else "BEGIN")

    def rollback(self) -> None:
        with contextlib.suppress(apsw.Error):
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def presync(self) -> None:
        try:
            self._db.cache_flush()
            wal = os.open(f"{self._path}-wal", os.O_RDONLY)  # SQLite keeps no lock on this file
            try:
                os.fsync(wal)
            finally:
                os.close(wal)
        except (apsw.Error, OSError) as error:
            raise self._failed(error) from None

    def tidy(self) -> None:
        if self._wal_pages * _PAGE_BYTES >= _CHECKPOINT_BYTES:
            self.query("PRAGMA wal_checkpoint(PASSIVE)")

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
