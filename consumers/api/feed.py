"""Watches the store for commits, and reads each new ledger once for all the streams of this process.

It keeps the messages of the last few ledgers, and nothing for any one client. A stream that is further back, or
that came later, reads the store by itself. So no client can make the feed wait or grow.
"""

import asyncio
import contextlib
import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from operator import attrgetter

from headerlast.consumers.api.messages import Message, Page, Wanted, page_of, read_ledger
from headerlast.consumers.api.pools import ServedStore
from headerlast.consumers.archive.events import EventId
from headerlast.stream.errors import DataError, UnavailableError

_log = logging.getLogger("headerlast")
_RECENT_LEDGERS = 8
# A wait for a commit is this short so that the server can stop.
_WAIT_SECONDS = 0.25
RETRY_SECONDS = 1

_Ledgers = dict[int, dict[Wanted, list[Message]]]


class Feed:
    """`tip` is the last committed ledger that it has seen, or 0. `changed` is set, and replaced, when that moves."""

    def __init__(self, store: ServedStore) -> None:
        self._store = store
        self._streams: Counter[Wanted] = Counter()
        self._needed = asyncio.Event()
        self._recent: _Ledgers = {}
        self.tip = 0
        self.changed = asyncio.Event()

    @contextlib.contextmanager
    def subscribed(self, wanted: Wanted) -> Iterator[None]:
        self._streams[wanted] += 1
        self._needed.set()
        try:
            yield
        finally:
            self._streams -= Counter([wanted])

    def page(self, wanted: Wanted, after: EventId) -> Page | None:
        """What follows a place, if it is at hand."""
        sequence = after.next_ledger
        if (messages := self._recent.get(sequence, {}).get(wanted)) is None:
            return None
        page = page_of(islice(messages, bisect_right(messages, after, key=attrgetter("id")), None))
        if page and page.cursor != messages[-1].id:
            return page
        return Page(page.text if page else b"", EventId.end_of(sequence))

    async def run(self) -> None:
        """The store is watched only while there are streams. Its failures are waited out."""
        with ThreadPoolExecutor(1, "feed") as thread:
            complaint = None
            while True:
                await self._needed.wait()
                try:
                    while self._streams:
                        self._publish(*await asyncio.wrap_future(thread.submit(self._wait_and_read)))
                        complaint = None
                    self._needed.clear()
                except (DataError, UnavailableError) as error:
                    if error.message != complaint:
                        _log.error("%s", complaint := error.message)
                    await asyncio.sleep(RETRY_SECONDS)
                finally:
                    self.tip, self._recent = 0, {}

    def _publish(self, tip: int, ledgers: _Ledgers) -> None:
        if tip != self.tip:
            kept = range(tip - _RECENT_LEDGERS + 1, tip + 1)
            self.tip, self._recent = tip, {n: one for n, one in (self._recent | ledgers).items() if n in kept}
            self.changed.set()
            self.changed = asyncio.Event()

    def _wait_and_read(self) -> tuple[int, _Ledgers]:
        if self._store.readers.wait_for_tip(self.tip, _WAIT_SECONDS) == self.tip:
            return self.tip, {}
        with self._store.snapshot() as (db, state):
            tip, streams = state.tip.sequence if state.tip else 0, list(self._streams)
            new = range((self.tip or tip) + 1, tip + 1)[-_RECENT_LEDGERS:]
            held = [sequence for sequence in new if state.ledger(db, sequence)]
            return tip, {sequence: read_ledger(db, state, streams, sequence) for sequence in held}
