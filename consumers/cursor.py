"""A consumer's position in the chain, kept under a name."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

import apsw

from headerlast.consumers.sink import Sink
from headerlast.stream import sqlite_locks
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.kept_files import CURSORS_ID, refuse_to_replace
from headerlast.stream.ledger.chain import Position
from headerlast.stream.wire.header import Header

_APPLICATION_ID = int.from_bytes(CURSORS_ID)
_BUSY_MS = 10_000


class Cursor:
    """Remembers the last ledger that a consumer committed, so delivery is at least once. Any thread may use it.

    Cursors live in a small SQLite file of their own, since a store is busy with its one writer while a
    ledger is pending. One file holds any number of names. `close()` or a `with` block lets go of the file.
    """

    def __init__(self, name: str, path: str | os.PathLike[str] = "headerlast-cursors.db") -> None:
        self.name = name
        self._path = path = os.fspath(path)
        self._lock = threading.Lock()
        refuse_to_replace(path, is_database=True)
        sqlite_locks.guard(os.path.realpath(path))
        with self._failures():
            self._db = apsw.Connection(path)
            self._db.set_busy_timeout(_BUSY_MS)
            with self._db:
                if (
                    self._db.pragma("application_id") != _APPLICATION_ID
                    and self._db.execute("SELECT 1 FROM sqlite_schema").get
                ):
                    raise UnavailableError(f"{path} is not a file of cursors: give them a file of their own")
            self._db.execute(
                # A move that a power cut undoes only repeats a ledger, so there is no need to sync each.
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS cursors (name TEXT PRIMARY KEY, network TEXT, header BLOB);"
                "CREATE TABLE IF NOT EXISTS starts (name TEXT PRIMARY KEY, ledger INTEGER);"
                "CREATE TABLE IF NOT EXISTS waiting (name TEXT, ledger INTEGER, frame BLOB, PRIMARY KEY (name, ledger))"
            ).fetchall()

    @property
    def ledger(self) -> int | None:
        """The last committed ledger, or None for a new cursor."""
        tip = self.position().tip
        return tip.sequence if tip else None

    def close(self) -> None:
        with self._failures():
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def position(self) -> Position:
        network, header = self._query("SELECT network, header FROM cursors WHERE name = ?") or (None, None)
        if header:
            return Position(network, Header.parse(header))
        return Position(network, None, self._query("SELECT ledger FROM starts WHERE name = ?"))

    def begin(self, position: Position) -> None:
        """Unlike a move, this must outlast a power cut, and a checkpoint syncs it."""
        self._query("REPLACE INTO cursors VALUES (?, ?, NULL)", position.network)
        self._query("REPLACE INTO starts VALUES (?, ?)", position.first_ledger)
        with self._failures():
            self._db.pragma("wal_checkpoint", "FULL")

    def move_past(self, network: str, header: Header) -> None:
        self._query("REPLACE INTO cursors VALUES (?, ?, ?)", network, header.xdr)
        self._query("DELETE FROM waiting WHERE name = ? AND ledger <= ?", header.sequence)

    def keep_waiting(self, frames: Mapping[int, bytes]) -> None:
        for sequence, frame in frames.items():
            self._query("REPLACE INTO waiting VALUES (?, ?, ?)", sequence, frame)

    def waiting(self) -> Mapping[int, bytes]:
        with self._failures():
            return dict(self._db.execute("SELECT ledger, frame FROM waiting WHERE name = ?", (self.name,)))

    def _query(self, sql: str, *values: Any) -> Any:
        with self._failures():
            return self._db.execute(sql, (self.name, *values)).get

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except apsw.ConnectionClosedError:
            raise UsageError(f"the cursor {self.name!r} is closed") from None
        except apsw.Error as error:
            raise UnavailableError(f"can't keep the cursor {self.name!r} in {self._path}: {error}") from None


class CursorSink(Sink):
    """A sink for a user's code, which resumes from their cursor if they have one."""

    def __init__(self, cursor: Cursor | None, token: str | None) -> None:
        if not isinstance(cursor, Cursor | None):
            raise UsageError(f"{cursor!r:.80} is not a Cursor", hint="Write cursor=Cursor(NAME), or after=TOKEN.")
        if cursor and token is not None:
            raise UsageError("a reader resumes from a cursor or from a token, not from both")
        self._cursor = cursor

    def position(self) -> Position | None:
        return self._cursor.position() if self._cursor else None

    def begin(self, position: Position) -> None:
        if self._cursor:
            self._cursor.begin(position)

    def move_past(self, network: str, header: Header) -> None:
        if self._cursor:
            self._cursor.move_past(network, header)

    async def keep_waiting(self, frames: Mapping[int, bytes]) -> None:
        if self._cursor:
            self._cursor.keep_waiting(frames)

    def waiting(self) -> Mapping[int, bytes]:
        return self._cursor.waiting() if self._cursor else {}
