"""Connections for reading a store, each lent to one snapshot at a time."""

import contextlib
import logging
from collections.abc import Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.locations import Location, connect
from headerlast.consumers.db.state import State, stored_text
from headerlast.stream.errors import UnavailableError, UsageError

_log = logging.getLogger("headerlast")


class Readers:
    """Any number of threads may share this. It opens as many connections as are in use at once."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._idle = [connect(location, write=False)]
        self._closed = False
        self._parsed: dict[str, State] = {}

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[tuple[Database, State]]:
        """Whole, closed ledgers as of one moment."""
        if self._closed:
            raise UsageError("the store is closed")
        db = self._lend()
        sound = True
        try:
            with db.transaction():
                yield db, self._state(db)
        except UnavailableError:  # the next snapshot connects afresh
            sound = False
            raise
        finally:
            if sound and not (self._closed or db.interrupted):
                self._idle.append(db)
            else:
                db.close()

    def _state(self, db: Database) -> State:
        """Snapshots between two commits share one, so no reader may change it."""
        if (state := self._parsed.get(text := stored_text(db))) is None:
            state = State.parse(db, text)
            self._parsed = {text: state}
        return state

    def _lend(self) -> Database:
        """A connection to the store that is at the location now: one to a file that has since gone is dropped."""
        while True:
            try:
                db = self._idle.pop()
            except IndexError:
                return connect(self.location, write=False)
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
