"""A store's archive as a source of records.

Whole ledgers are read a page at a time, each page in a snapshot that has ended before its records are sent. So a slow
reader never holds up the store's writer. The source keeps no connection between runs, and so can be pickled.
"""

import contextlib
import functools
import logging
import math
import os
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime
from typing import TypeVar

import trio
from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.archive import lookup
from headerlast.consumers.db.database import ConnectionLostError, Database
from headerlast.consumers.db.locations import Location, is_postgres
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.consumers.store.opening import StoreReaders
from headerlast.stream.errors import RefusedError, blame, gap
from headerlast.stream.kept_files import Kind, kind_of, real_path
from headerlast.stream.ledger.chain import check_network
from headerlast.stream.ledger.selection import check_start
from headerlast.stream.source import FIRST_LEDGER, Bound, Request, Seekable, Send
from headerlast.stream.wire.records import Network, Record, in_chunks

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
# A page ends with the ledger that reaches either size. The bytes are compressed ones.
_PAGE_LEDGERS, _PAGE_BYTES = 64, 2 << 20
# A wait for a commit is this short so that the run can be cancelled.
_WAIT_SECONDS, _RETRY_SECONDS = 0.1, 1


def names_store(name: str) -> bool:
    """Whether a source's name is a database."""
    with contextlib.suppress(OSError):
        if name != "-" and kind_of(real_path(name)) not in (Kind.ABSENT, Kind.FOREIGN):
            return True
    return is_postgres(name)


class _Page(Struct):
    """Ledgers with their pieces. It is the `last` if no more are wanted, and `at_tip` if no more are there yet."""

    store: str
    network: str | None
    ledgers: list[tuple[StoredLedger, list[tuple[int, bytes]]]] = []
    last: bool = False
    at_tip: bool = True
    tip: int = 0

    def records(self) -> Iterator[Record]:
        with blame(self.store):
            for stored, pieces in self.ledgers:
                yield from lookup.records_of(stored, pieces)


class ArchiveSource(Seekable):
    """Reads to the store's tip or, with `follow`, waits there. It offers only the ledgers from `start` to `end`."""

    repeatable = True

    def __init__(
        self, location: Location, start: Bound | None = None, end: Bound | None = None, *, follow: bool = False
    ) -> None:
        self._location = location if is_postgres(location) else os.path.abspath(os.path.expanduser(location))
        self._offered = Request.of(None, start, end)
        self._follow = follow
        self.finite = not follow or end is not None

    async def close_time(self, ledger: int) -> int:
        return await self._once(lambda db, state: lookup.stored_ledger(db, state, ledger).close_time, Request())

    async def span(self, request: Request) -> range:
        return await self._once(functools.partial(self._span, request=request), request)

    async def produce(self, request: Request, send: Send) -> None:
        announced, sent = False, 0

        def read(db: Database, state: State) -> _Page:
            return self._page(db, state, request, sent)

        async with self._opened(request) as readers:
            while True:
                page = await self._patiently(_in_snapshot, readers, read)
                if page.network and not announced:
                    announced = True
                    await send([Network(page.network)])
                chunks = in_chunks(page.records())
                while chunk := await trio.to_thread.run_sync(next, chunks, None):
                    await send(chunk)
                if page.ledgers:
                    sent = page.ledgers[-1][0].sequence
                    if not (request.after and request.after.sequence >= sent):
                        request = replace(request, after=page.ledgers[-1][0].header)
                if page.last or (page.at_tip and not self._follow):
                    return
                if page.at_tip:
                    await self._patiently(readers.wait_for_tip, page.tip, _WAIT_SECONDS)

    @contextlib.asynccontextmanager
    async def _opened(self, request: Request) -> AsyncIterator[Readers]:
        """An older store is migrated only if it can give what is asked for."""

        def review(db: Database, state: State) -> None:
            if state.tip or not self._follow:
                self._span(db, state, request)
                check_network("the source is", str(state.network), request.network)

        with contextlib.closing(await trio.to_thread.run_sync(StoreReaders, self._location)) as readers:
            await trio.to_thread.run_sync(readers.migrate, review)
            yield readers

    async def _once(self, read: Callable[[Database, State], _T], request: Request) -> _T:
        async with self._opened(request) as readers:
            return await trio.to_thread.run_sync(_in_snapshot, readers, read)

    async def _patiently(self, call: Callable[..., _T], *arguments: object) -> _T:
        while True:
            try:
                return await trio.to_thread.run_sync(call, *arguments)
            except ConnectionLostError as error:
                if not self._follow:
                    raise
                _log.warning("%s; trying again", error.message)
            self.reconnects += 1
            await trio.sleep(_RETRY_SECONDS)

    def _page(self, db: Database, state: State, request: Request, sent: int) -> _Page:
        page, size = _Page(db.name, state.network), 0
        if self._follow and not state.tip:
            return page
        wanted, tip = self._span(db, state, request), state.archived[-1]
        if wanted.stop <= tip and isinstance(request.end, datetime) and wanted.stop < _stop(db, state, self._offered):
            # One ledger more shows the reader that the end is reached, so that it asks no further source.
            wanted = range(wanted.start, wanted.stop + 1)
        for sequence in wanted[:_PAGE_LEDGERS]:
            if size < _PAGE_BYTES and sequence != sent:
                page.ledgers.append((lookup.stored_ledger(db, state, sequence), lookup.ledger_pieces(db, sequence)))
                size += sum(len(data) for _, data in page.ledgers[-1][1])
        following = page.ledgers[-1][0].sequence + 1 if page.ledgers else wanted.stop
        page.last = following >= min(_stop(db, state, request), _stop(db, state, self._offered))
        page.at_tip, page.tip = following > tip, tip
        return page

    def _span(self, db: Database, state: State, request: Request) -> range:
        if not state.archived:
            why = "holds no ledgers yet" if state.archive.enabled else "has its archive off, so it holds no ledgers"
            raise RefusedError(f"the store {db.name} {why}")
        held, first = state.archived, request.first()
        oldest = max(_sequence_of(db, state, self._offered.start), held.start)
        stop = min(_stop(db, state, request), _stop(db, state, self._offered))
        self.last_ledger = min(held.stop, _stop(db, state, self._offered)) - 1
        if not isinstance(first, int):
            first = max(_sequence_of(db, state, first), oldest)
            if first == held.start:
                check_start(request, first, lookup.stored_ledger(db, state, first).close_time)
        elif request.after and held[-1] < request.after.sequence:
            first = held[-1]  # behind the reader, or of a chain that was reset: this ledger tells which
        first = max(first, FIRST_LEDGER)
        if request.first() is None and isinstance(self._offered.start, int):
            first = max(self._offered.start, FIRST_LEDGER)
        if first < min(oldest, stop):
            raise gap(first, min(oldest, stop) - 1, f"the archive of {db.name} is read from ledger {oldest}")
        return range(first, max(first, min(stop, held.stop)))


def _sequence_of(db: Database, state: State, start: Bound | None) -> int:
    """The first ledger from a start. For a time that the store has not reached, that is the one after its tip."""
    if isinstance(start, datetime):
        return lookup.first_archived_since(db, state, math.ceil(start.timestamp())) or state.archived.stop
    return start or 0


def _stop(db: Database, state: State, request: Request) -> int:
    """The first ledger past a request's end, which is far away while no ledger has reached it."""
    if isinstance(request.end, datetime):
        return lookup.first_archived_since(db, state, math.ceil(request.end.timestamp())) or lookup.NO_LEDGER
    return lookup.NO_LEDGER if request.end is None else request.end + 1


def _in_snapshot(readers: Readers, read: Callable[[Database, State], _T]) -> _T:
    with readers.snapshot() as (db, state):
        return read(db, state)
