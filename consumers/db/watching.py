"""Waits for a store's writer, which is in another process, to commit."""

import time

from headerlast.consumers.db.locations import Location, connect, is_postgres

# A look costs SQLite some microseconds, and PostgreSQL a round trip. LISTEN would not pass through a pooler.
_SQLITE_SECONDS, _POSTGRES_SECONDS = 0.002, 0.005


class Watcher:
    """Has a connection of its own. After an `UnavailableError`, close it and make another."""

    def __init__(self, location: Location) -> None:
        self._db = connect(location, write=False)
        self._pause = _POSTGRES_SECONDS if is_postgres(location) else _SQLITE_SECONDS
        self._mark: object = None

    def close(self) -> None:
        self._db.close()

    def wait_for_commit(self, seconds: float) -> bool:
        """Whether there was a commit since the last call, waiting this long for one. The first call says yes."""
        deadline = time.monotonic() + seconds
        self._db.check_in_place()
        while (mark := self._db.commit_mark()) == self._mark:
            if time.monotonic() >= deadline:
                return False
            time.sleep(self._pause)
        self._mark = mark
        return True
