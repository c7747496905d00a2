"""A consumer's place in the chain, kept under a name."""

import contextlib
import os
from collections.abc import Iterator

import apsw
from msgspec import Struct

from headerlast.stream.errors import UnavailableError
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.wire.header import Header

_APPLICATION_ID = 0x484C4355  # "HLCU"
_BUSY_MS = 10_000


class Position(Struct, frozen=True):
    network: str
    header: Header
    first_ledger: int = 0


class Cursor:
    """Remembers the last ledger that a consumer committed, so delivery is at least once.

    Cursors live in a small SQLite file of their own, since a store is busy with its one writer while a
    ledger is pending. One file holds any number of names.
    """

    def __init__(self, name: str, path: str | os.PathLike[str] = "headerlast-cursors.db") -> None:
        self.name = name
        self._path = os.fspath(path)
        with self._failures():
            self._db = apsw.Connection(self._path)
            self._db.set_busy_timeout(_BUSY_MS)
            with self._db:
                if (
                    self._db.pragma("application_id") != _APPLICATION_ID
                    and self._db.execute("SELECT 1 FROM sqlite_schema").get
                ):
                    raise UnavailableError(f"{self._path} is not a file of cursors: give them a file of their own")
            self._db.execute(
                # A move that a power cut undoes only repeats a ledger, so there is no need to sync each.
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS cursors (name TEXT PRIMARY KEY, network TEXT, header BLOB);"
                "CREATE TABLE IF NOT EXISTS starts (name TEXT PRIMARY KEY, ledger INTEGER)"
            ).fetchall()

    @property
    def ledger(self) -> int | None:
        """The last committed ledger, or None for a new cursor."""
        position = self._load()
        return position.header.sequence if position else None

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            raise UnavailableError(f"can't keep the cursor {self.name!r} in {self._path}: {error}") from None

    def _load(self) -> Position | None:
        with self._failures():
            row = self._db.execute("SELECT network, header FROM cursors WHERE name = ?", (self.name,)).get
        return Position(row[0], Header.parse(row[1])) if row else None

    def _owe(self, sequence: int) -> None:
        """Note a new cursor's first ledger, which a store beside it may commit while its own consumer fails."""
        with self._failures():
            self._db.execute("REPLACE INTO starts VALUES (?, ?)", (self.name, sequence))

    def _owed(self) -> int | None:
        with self._failures():
            owed: int | None = self._db.execute("SELECT ledger FROM starts WHERE name = ?", (self.name,)).get
        return owed

    def _move(self, ledger: Ledger) -> None:
        with self._failures():
            self._db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", (self.name, ledger.network, ledger.header.xdr))
