"""Runs a request's reading of the store away from the event loop."""

from collections.abc import Callable
from typing import TypeVar

import trio

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.locations import Location, is_postgres
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State

_T = TypeVar("_T")
# Lookups have threads of their own, so that whole ledgers and long ranges can't hold them up.
_LIGHT_THREADS, _HEAVY_THREADS = 4, 2


class ThreadedReaders(Readers):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._inline = not is_postgres(location)
        self._light = trio.CapacityLimiter(_LIGHT_THREADS)
        self._heavy = trio.CapacityLimiter(_HEAVY_THREADS)

    async def run(self, read: Callable[[Database, State], _T], *, heavy: bool = False) -> _T:
        def in_snapshot() -> _T:
            with self.snapshot() as (db, state):
                return read(db, state)

        if self._inline and not heavy:
            return in_snapshot()
        return await trio.to_thread.run_sync(in_snapshot, limiter=self._heavy if heavy else self._light)
