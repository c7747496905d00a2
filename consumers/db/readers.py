"""Connections for reading a store, each lent to one snapshot at a time.

SQLite's log can't start afresh while a snapshot is open, so none may stay open while its reader waits for a user, a
pipe or a socket.
"""

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.locations import Location, connect
from headerlast.consumers.db.state import State, stored_text
from headerlast.stream.errors import UnavailableError, UsageError

_log = logging.getLogger("headerlast")
# A look for a commit costs SQLite some microseconds, and PostgreSQL a round trip. LISTEN would not pass a pooler.
_SQLITE_POLL_SECONDS, _POSTGRES_POLL_SECONDS = 0.002, 0.005

# It looks at a store's state and meters, and raises if the command is going to fail.
Review = Callable[[Database, State], object]


class Readers(ABC):
    """Any number of threads may share this. It opens as many connections as are in use at once."""

    def __init__(self, location: Location) -> None:
        self.location = self._readable = location
        first = connect(location, write=False, outdated=True)
        self._idle, self._outdated, self._closed = [first], first.outdated, False
        self._parsed: dict[str, State] = {}

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def check_open(self) -> None:
        if self._closed:
            raise UsageError("the store is closed")

    def migrate(self, review: Review | None = None) -> None:
        """Make an older store readable, unless `review` raises. The first snapshot does so too, with no review."""
        if self._outdated:
            self._readable, self._outdated = self._migrated(review), False

    @abstractmethod
    def _migrated(self, review: Review | None) -> Location:
        """Bring the store to the present format, and return where it can then be read."""

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[tuple[Database, State]]:
        """Whole, closed ledgers as of one moment."""
        with self._connection() as db, db.transaction():
            yield db, self._state(db)

    def wait_for_tip(self, known: int, seconds: float) -> int:
        """The store's last ledger, or 0, as soon as that is another than `known`, and else after so long."""
        deadline, mark, tip = time.monotonic() + seconds, None, known
        with self._connection() as db:
            while True:
                if mark != (mark := db.commit_mark()):
                    with db.transaction():
                        tip = stored.sequence if (stored := self._state(db).tip) else 0
                if tip != known or time.monotonic() >= deadline:
                    return tip
                time.sleep(_POSTGRES_POLL_SECONDS if db.is_postgres else _SQLITE_POLL_SECONDS)

    def _state(self, db: Database) -> State:
        """Snapshots between two commits share one, so no reader may change it."""
        if (state := self._parsed.get(text := stored_text(db))) is None:
            state = State.parse(db, text)
            self._parsed = {text: state}
        return state

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Database]:
        self.check_open()
        while (db := self._lend()).outdated:
            db.close()
            self._outdated = True
            self.migrate()
        sound = True
        try:
            yield db
        except UnavailableError:  # the next snapshot connects afresh
            sound = False
            raise
        finally:
            if sound and not (self._closed or db.interrupted):
                self._idle.append(db)
            else:
                db.close()

    def _lend(self) -> Database:
        """A connection to the store that is at the location now: one to a file that has since gone is dropped."""
        while True:
            try:
                db = self._idle.pop()
            except IndexError:
                return connect(self._readable, write=False, outdated=True)
            try:
                db.check_in_place()
            except UnavailableError as error:
                _log.warning("%s", error.message)
                db.close()
            else:
                return db


class Queries:
    """The base of each part's share of `Store`."""

    _readers: Readers
