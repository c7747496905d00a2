"""A SEP-54 data lake as a source. Keys are computed; only the lake's ends and holes are searched for.

An exporter may upload batches out of order, and writes those of a folder in place. So near the tip of a lake that
is being written, a batch that is missing or partial is late, and becomes an error only if it stays so.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Generator
from datetime import datetime
from typing import TypeVar

import trio
from msgspec.structs import replace

from headerlast.producers.backoff import Backoff
from headerlast.producers.files.pumping import pump
from headerlast.producers.lake.extent import Listed, Probed
from headerlast.producers.lake.layout import SUFFIXES, Layout
from headerlast.producers.lake.objects import Objects
from headerlast.producers.lake.reading import is_partial, lcms_of, read_layout
from headerlast.producers.lake.web import WebObjects
from headerlast.stream.errors import GapError, HeaderlastError, UnavailableError, blame, gap
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import FIRST_LEDGER, Request, Seekable, Send, first_closed_from
from headerlast.stream.tasks import open_nursery
from headerlast.stream.wire.records import Network, Record, in_chunks

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
# Downloads in flight: enough ledgers to hide a round trip to another continent, and fewer of large batches.
_PREFETCH_LEDGERS, _PREFETCH_BATCHES = 256, 16
_POLL_SECONDS = 1
_MAX_BACKOFF_SECONDS = 30
# How far from the tip a batch can be late, and for how long once a later one is there.
_LATE_LEDGERS, _LATE_BATCHES = 1024, 16
LATE_SECONDS = 300
# Any other run waits only as long as writing a batch takes.
BRIEF_SECONDS = 3
# A batch that comes within a second or so is not worth a warning.
_QUIET_TRIES = 4


class Lake(Seekable):
    """Reads to the lake's end or, with `follow`, waits there for new batches. `patient` waits long for late ones."""

    repeatable = True

    def __init__(self, objects: Objects | WebObjects, *, follow: bool = False, patient: bool = False) -> None:
        self._objects = objects
        self._follow, self._patient = follow, patient
        self._opened = False
        self._suffixes: tuple[str, ...] = SUFFIXES
        self.finite = not follow

    async def _blocking(self, call: Callable[[], _T]) -> _T:
        """If `patient`, a lake that has answered once is waited for without end."""
        backoff = Backoff(_MAX_BACKOFF_SECONDS)
        while True:
            try:
                return await trio.to_thread.run_sync(call, abandon_on_cancel=True)
            except UnavailableError as error:
                if not (self._patient and self.last_ledger):
                    raise
                _log.warning("%s; trying again", error.message)
            self.reconnects += 1
            await backoff.wait()

    async def open(self) -> None:
        if not self._opened:
            objects = self._objects
            self.layout: Layout = await self._blocking(lambda: read_layout(objects))
            self._extent = (
                Listed(objects, self.layout) if isinstance(objects, Objects) else Probed(objects, self.layout)
            )
            self.stride, self._opened = self.layout.ledgers_per_batch, True

    async def produce(self, request: Request, send: Send) -> None:
        await self.open()
        if network := self.layout.network_passphrase:
            await send([Network(network)])
        converter = LcmConverter(network or request.network, request.after)
        ledgers = await self.span(request)
        if isinstance(request.end, datetime) and ledgers.stop <= (self.last_ledger or 0):
            # One ledger more shows the reader that the end is reached, so that it asks no further source.
            request, ledgers = replace(request, end=ledgers.stop), range(ledgers.start, ledgers.stop + 1)
        while True:
            await self._read(ledgers, converter, send)
            if request.exceeds(ledgers.stop, 0):
                break
            if self._follow and not ledgers:
                await trio.sleep(_POLL_SECONDS)
            ledgers = range(ledgers.stop, max(ledgers.stop, await self._stop(request, ledgers.stop)))
            if not (ledgers or self._follow):
                break
        converter.finish()

    async def span(self, request: Request) -> range:
        await self.open()
        first = request.first()
        stop = await self._stop(request, 0)
        if not isinstance(first, int):
            while self._follow and self.last_ledger is None:
                await trio.sleep(_POLL_SECONDS)
                stop = await self._stop(request, 0)
            if self.last_ledger is None:
                raise UnavailableError(f"the lake {self._objects.name} holds no ledgers yet")
            held = range(await self._blocking(lambda: self._next_held(FIRST_LEDGER)), self.last_ledger + 1)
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
            await self._look(first if isinstance(first := request.first(), int) else end)
        last = self.last_ledger or known - 1
        return min(last, last if end is None else end) + 1

    async def _look(self, near: int | None) -> None:
        self.last_ledger = await self._blocking(lambda: self._extent.newest(near)) or self.last_ledger

    def _next_held(self, low: int) -> int:
        return self._extent.next_held(low, max(self.last_ledger or 0, low))

    def _after_hole(self, ledger: int) -> int:
        return self._next_held(self.layout.batch_of(ledger).stop)

    def _fetch(self, ledger: int) -> tuple[str, bytes]:
        for suffix in self._suffixes:
            for stem in self.layout.stems(ledger):
                if (data := self._objects.get(stem + suffix)) is not None:
                    self._suffixes = (suffix, *(other for other in SUFFIXES if other != suffix))
                    return f"{self._objects.name}/{stem}{suffix}", data
        key = self.layout.stems(ledger)[0] + self._suffixes[0]
        raise gap(ledger, self._after_hole(ledger) - 1, f"the lake {self._objects.name} has no {key}")

    async def _fetch_when_whole(self, ledger: int) -> tuple[str, bytes]:
        deadline, backoff = math.inf, Backoff(_POLL_SECONDS)
        while True:
            newest = self.layout.batch_of(ledger).stop > (self.last_ledger or 0)
            near = (self.last_ledger or 0) - ledger <= max(_LATE_LEDGERS, _LATE_BATCHES * self.stride)
            waits = near and trio.current_time() < deadline
            try:
                name, data = await self._blocking(lambda: self._fetch(ledger))
                if not (waits and is_partial(data)):
                    return name, data
                cause = f"{name} is not whole"
            except GapError:
                if not waits:
                    raise
                cause = f"the lake {self._objects.name} lacks ledger {ledger}"
            if backoff.failures == _QUIET_TRIES:
                _log.warning("%s; waiting for it", cause)
            if newest and self._follow:
                await self._look(ledger)
            else:
                deadline = min(deadline, trio.current_time() + (LATE_SECONDS if self._patient else BRIEF_SECONDS))
            await backoff.wait()

    async def close_time(self, ledger: int) -> int:
        """A missing ledger takes the time of the next one, so that a search by date can pass over a hole."""

        await self.open()
        try:
            name, data = await self._blocking(lambda: self._fetch(ledger))
        except GapError:
            if ledger >= (self.last_ledger or 0):
                raise
            return await self.close_time(await self._blocking(lambda: self._after_hole(ledger)))
        if is_partial(data):
            name, data = await self._fetch_when_whole(ledger)
        lcms = lcms_of(name, data, range(ledger, self.layout.batch_of(ledger).stop))
        return await self._blocking(lambda: next(lcms).header.close_time)

    async def _read(self, ledgers: range, converter: LcmConverter, send: Send) -> None:
        if not ledgers:
            return
        size = self.layout.ledgers_per_batch
        firsts = (max(first, ledgers.start) for first in range(ledgers.start // size * size, ledgers.stop, size))
        ahead = max(min(_PREFETCH_LEDGERS // size, _PREFETCH_BATCHES), 2)
        window: deque[tuple[int, trio.MemoryReceiveChannel[tuple[str, bytes] | HeaderlastError]]] = deque()

        async def fetch(first: int, result: trio.MemorySendChannel[tuple[str, bytes] | HeaderlastError]) -> None:
            try:
                result.send_nowait(await self._fetch_when_whole(first))
            except HeaderlastError as error:  # raised in its turn, after the ledgers before it
                result.send_nowait(error)

        def convert(first: int, name: str, data: bytes) -> Generator[list[Record], None, None]:
            for lcm in lcms_of(name, data, range(first, self.layout.batch_of(first).stop)):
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
                await pump(convert(first, *batch), send, repeatable=True)
