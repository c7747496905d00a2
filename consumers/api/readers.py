"""A few connections to a store, lent to one request at a time."""

from collections.abc import Callable
from typing import TypeVar

import trio

from headerlast.consumers.db.locations import Location, is_postgres
from headerlast.consumers.store.queries import Store
from headerlast.stream.errors import UnavailableError

_T = TypeVar("_T")
# Lookups have threads of their own, so that whole ledgers and long ranges can't hold them up.
_LIGHT_THREADS, _HEAVY_THREADS = 4, 2


class Readers:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._idle = [Store(location)]
        self._light = trio.CapacityLimiter(_LIGHT_THREADS)
        self._heavy = trio.CapacityLimiter(_HEAVY_THREADS)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def run(self, read: Callable[[Store], _T], *, heavy: bool = False) -> _T:
        # A lookup in SQLite waits on no lock and no network, and is over sooner than a thread could be woken.
        if not (heavy or is_postgres(self._location)):
            return self._lend(read)
        return await trio.to_thread.run_sync(self._lend, read, limiter=self._heavy if heavy else self._light)

    def _lend(self, read: Callable[[Store], _T]) -> _T:
        try:
            store = self._idle.pop()
        except IndexError:
            store = Store(self._location)
        keep = True
        try:
            return read(store)
        except UnavailableError:  # the next request connects afresh
            keep = False
            raise
        finally:
            if keep:
                self._idle.append(store)
            else:
                store.close()
