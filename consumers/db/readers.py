"""Connections for reading a store, each lent to one snapshot at a time."""

import contextlib
from collections.abc import Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.locations import Location, connect
from headerlast.consumers.db.state import State
from headerlast.stream.errors import UnavailableError, UsageError


class Readers:
    """Any number of threads may share this. It opens as many connections as are in use at once."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._idle = [connect(location, write=False)]
        self._closed = False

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
        try:
            db = self._idle.pop()
        except IndexError:
            db = connect(self._location, write=False)
        sound = True
        try:
            with db.transaction():
                yield db, State.load(db)
        except UnavailableError:  # the next snapshot connects afresh
            sound = False
            raise
        finally:
            if sound and not self._closed:
                self._idle.append(db)
            else:
                db.close()


class Queries:
    """The base of each part's share of `Store`."""

    _readers: Readers
