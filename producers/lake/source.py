"""A SEP-54 data lake as a source. Keys are computed; a listing is used only to find the lake's two ends."""

import io
import json
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from headerlast.producers.backoff import Backoff
from headerlast.producers.files.content import read_content
from headerlast.producers.files.reader import Reader, pump
from headerlast.producers.lake.layout import CONFIG_KEY, FIRST_LEDGER, SUFFIXES, Layout
from headerlast.producers.lake.objects import Objects
from headerlast.stream.errors import DataError, GapError, HeaderlastError, UnavailableError, blame, gap
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.source import Request, Seekable, Send, first_closed_from
from headerlast.stream.tasks import open_nursery
from headerlast.stream.wire.records import Network, Record, in_chunks

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
# Downloads in flight: enough ledgers to hide a round trip to another continent, and fewer of large batches.
_PREFETCH_LEDGERS, _PREFETCH_BATCHES = 256, 16
_POLL_SECONDS = 1
_MAX_BACKOFF_SECONDS = 30


class Lake(Seekable):
    """Reads to the lake's end or, with `follow`, waits there for new batches."""

    repeatable = True

    def __init__(self, location: str | Path, *, follow: bool = False) -> None:
        self._objects = Objects(location)
        self._follow = follow
        self._layout: Layout | None = None
        self._suffixes: tuple[str, ...] = SUFFIXES
        self.finite = not follow

    async def _blocking(self, call: Callable[[], _T]) -> _T:
        """With `follow`, a lake that has answered once is waited for without end."""
        backoff = Backoff(_MAX_BACKOFF_SECONDS)
        while True:
            try:
                return await trio.to_thread.run_sync(call, abandon_on_cancel=True)
            except UnavailableError as error:
                if not (self._follow and self.last_ledger):
                    raise
                _log.warning("%s; trying again", error.message)
            self.reconnects += 1
            await backoff.wait()

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            name, config = self._objects.name, self._objects.get(CONFIG_KEY)
            if config is None:
                raise UnavailableError(f"{name} has no {CONFIG_KEY}", hint="Name the folder or prefix that holds it.")
            try:
                self._layout = msgspec.convert(json.loads(config), Layout)
            except ValueError as error:
                raise DataError(f"{name}/{CONFIG_KEY} does not describe a lake: {error}") from None
        return self._layout

    async def produce(self, request: Request, send: Send) -> None:
        layout = await self._blocking(lambda: self.layout)
        await send([Network(layout.network_passphrase)])
        converter = LcmConverter(layout.network_passphrase, request.after)
        ledgers = await self.span(request)
        if isinstance(request.end, datetime) and ledgers.stop <= (self.last_ledger or 0):
            # One ledger more shows the reader that the end is reached, so that it asks no further source.
            request, ledgers = replace(request, end=ledgers.stop), range(ledgers.start, ledgers.stop + 1)
        while True:
            await self._read(ledgers, converter, send)
            if request.exceeds(ledgers.stop, 0):
                return
            if self._follow and not ledgers:
                await trio.sleep(_POLL_SECONDS)
            ledgers = range(ledgers.stop, max(ledgers.stop, await self._stop(request, ledgers.stop)))
            if not (ledgers or self._follow):
                return

    async def span(self, request: Request) -> range:
        self.stride = (await self._blocking(lambda: self.layout)).ledgers_per_batch
        first = request.first()
        stop = await self._stop(request, 0)
        if not isinstance(first, int):
            while self._follow and self.last_ledger is None:
                await trio.sleep(_POLL_SECONDS)
                stop = await self._stop(request, 0)
            if self.last_ledger is None:
                raise UnavailableError(f"the lake {self._objects.name} holds no ledgers yet")
            held = range(await self._blocking(self._oldest), self.last_ledger + 1)
            first = held.start if first is None else await first_closed_from(first, held, self.close_time)
        elif request.after and self.last_ledger and self.last_ledger < request.after.sequence:
            first = self.last_ledger  # behind the reader, or of a chain that was reset: this ledger tells which
        first = max(first, FIRST_LEDGER)
        if isinstance(request.end, datetime):
            stop = await first_closed_from(request.end, range(first, stop), self.close_time)
        return range(first, max(first, stop))

    async def _stop(self, request: Request, known: int) -> int:
        """The ledger after the last one to read now."""
        end = request.end if isinstance(request.end, int) else None
        if end is None or end > (self.last_ledger or 0):
            newest = await self._blocking(self._objects.newest)
            self.last_ledger = newest[-1] if newest else self.last_ledger
        last = self.last_ledger or known - 1
        return min(last, last if end is None else end) + 1

    def _oldest(self) -> int:
        return self._next_held(FIRST_LEDGER, lambda newest: newest is not None)

    def _next_held(self, low: int, found: Callable[[range | None], bool]) -> int:
        """Bisect for the first ledger from `low` whose newest batch at or before it satisfies `found`."""
        high = self.last_ledger or low
        while low < high:
            middle = (low + high) // 2
            after_key = self.layout.stems(self.layout.batch_of(middle).stop)[0] + "~"
            if found(self._objects.newest(after_key)):
                high = middle
            else:
                low = middle + 1
        return low

    def _after_hole(self, ledger: int) -> int:
        resumes = self._next_held(ledger, lambda newest: newest is not None and newest.start > ledger)
        return max(resumes, self.layout.batch_of(ledger).stop)

    def _fetch(self, ledger: int) -> tuple[str, bytes]:
        for suffix in self._suffixes:
            for stem in self.layout.stems(ledger):
                if (data := self._objects.get(stem + suffix)) is not None:
                    self._suffixes = (suffix, *(other for other in SUFFIXES if other != suffix))
                    return f"{self._objects.name}/{stem}{suffix}", data
        key = self.layout.stems(ledger)[0] + self._suffixes[0]
        raise gap(ledger, self._after_hole(ledger) - 1, f"the lake {self._objects.name} has no {key}")

    def _lcms(self, ledger: int, name: str, data: bytes) -> Iterator[Lcm]:
        """The ledgers of a batch from `ledger` on."""
        wanted = iter(range(ledger, self.layout.batch_of(ledger).stop))
        with blame(name):
            for lcm in read_content(Reader(io.BytesIO(data).read)):
                if isinstance(lcm, Lcm) and lcm.header.sequence < ledger:
                    continue
                if not isinstance(lcm, Lcm) or lcm.header.sequence != next(wanted, None):
                    raise DataError("it does not hold the ledgers that its name gives", ledger=ledger)
                yield lcm
            if (missing := next(wanted, None)) is not None:
                raise DataError(f"it ends before ledger {missing}, which its name gives", ledger=missing)

    async def close_time(self, ledger: int) -> int:
        """A missing ledger takes the time of the next one, so that a search by date can pass over a hole."""

        def read() -> int:
            try:
                held, batch = ledger, self._fetch(ledger)
            except GapError:
                batch = self._fetch(held := self._after_hole(ledger))
            return next(self._lcms(held, *batch)).header.close_time

        return await self._blocking(read)

    async def _read(self, ledgers: range, converter: LcmConverter, send: Send) -> None:
        if not ledgers:
            return
        size = self.layout.ledgers_per_batch
        firsts = (max(first, ledgers.start) for first in range(ledgers.start // size * size, ledgers.stop, size))
        ahead = max(min(_PREFETCH_LEDGERS // size, _PREFETCH_BATCHES), 2)
        window: deque[tuple[int, trio.MemoryReceiveChannel[tuple[str, bytes] | HeaderlastError]]] = deque()

        async def fetch(first: int, result: trio.MemorySendChannel[tuple[str, bytes] | HeaderlastError]) -> None:
            try:
                result.send_nowait(await self._blocking(lambda: self._fetch(first)))
            except HeaderlastError as error:  # raised in its turn, after the ledgers before it
                result.send_nowait(error)

        def convert(first: int, name: str, data: bytes) -> Generator[list[Record], None, None]:
            for lcm in self._lcms(first, name, data):
                if lcm.header.sequence in ledgers:
                    with blame(name):
                        yield from in_chunks(converter.feed(lcm))

        async with open_nursery() as nursery:
            while True:
                while len(window) < ahead and (first := next(firsts, None)) is not None:
                    sender, receiver = trio.open_memory_channel[tuple[str, bytes] | HeaderlastError](1)
                    window.append((first, receiver))
                    nursery.start_soon(fetch, first, sender)
                if not window:
                    return
                first, receiver = window.popleft()
                if isinstance(batch := await receiver.receive(), HeaderlastError):
                    raise batch
                await pump(convert(first, *batch), send)
