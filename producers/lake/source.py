"""A SEP-54 data lake as a source. Keys are computed; only the lake's ends and holes are searched for.

An exporter may upload batches out of order, and writes those of a folder in place. So near the tip of a lake that
is being written, a batch that is missing or partial is late, and becomes an error only if it stays so.
"""

import io
import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from typing import TypeVar

import trio
from msgspec.structs import replace

from headerlast.producers.files.forms import ZSTD_FRAME, Reader, read_content
from headerlast.producers.lake.layout import SUFFIXES, Layout
from headerlast.producers.lake.objects import Objects
from headerlast.producers.pumping import pump
from headerlast.producers.retrying import Backoff
from headerlast.stream.compression import zstd
from headerlast.stream.errors import DataError, HeaderlastError, UnavailableError, blame, gap
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.ledger.selection import check_start
from headerlast.stream.source import FIRST_LEDGER, Request, Seekable, Send, first_closed_from
from headerlast.stream.tasks import open_nursery
from headerlast.stream.wire.records import Network, Record, in_chunks

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
# Downloads in flight: enough ledgers to hide a round trip to another continent, and fewer of large batches.
_PREFETCH_LEDGERS, _PREFETCH_BATCHES = 256, 16
_POLL_SECONDS = 1
# How far from the tip a batch can be late, and for how long once a later one is there.
_LATE_LEDGERS, _LATE_BATCHES = 1024, 16
LATE_SECONDS = 300
# Any other batch is waited for only as long as writing one takes, or as a server's passing 404 lasts.
BRIEF_SECONDS = 3
# A batch that comes within a second or so is not worth a warning.
_QUIET_TRIES = 4


async def _blocking(call: Callable[..., _T], *arguments: object) -> _T:
    return await trio.to_thread.run_sync(call, *arguments, abandon_on_cancel=True)


class Lake(Seekable):
    """Reads to the lake's end or, with `follow`, waits there for new batches. `patient` waits long for late ones.

    With no start it begins at the first ledger or, `from_end`, at the last.
    """

    repeatable = True

    def __init__(self, objects: Objects, *, follow: bool, patient: bool, from_end: bool = False) -> None:
        self._objects, self.paths = objects, objects.paths
        self._follow, self._patient, self._from_end = follow, patient, from_end
        self._opened = False
        self._suffixes: tuple[str, ...] = SUFFIXES
        self.finite = not follow

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return self._objects.retries.count

    async def open(self) -> None:
        if not self._opened:
            self.layout: Layout = await _blocking(self._objects.layout)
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
            if first is None and self._from_end:
                first = stop - 1
            else:
                held = range(await self._next_held(FIRST_LEDGER), self.last_ledger + 1)
                first = held.start if first is None else await first_closed_from(first, held, self.close_time)
                if first == held.start and request.start is not None:
                    check_start(request, first, await self.close_time(first))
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
        self.last_ledger = await _blocking(self._objects.last_ledger, near) or self.last_ledger

    async def _next_held(self, low: int) -> int:
        return await _blocking(self._objects.next_held, low, max(self.last_ledger or 0, low))

    def _fetch(self, ledger: int) -> tuple[str, bytes] | None:
        """The name and the bytes of a ledger's batch."""
        for suffix in self._suffixes:
            for stem in self.layout.stems(ledger):
                if (data := self._objects.get(stem + suffix)) is not None:
                    self._suffixes = (suffix, *(other for other in SUFFIXES if other != suffix))
                    return f"{self._objects.name}/{stem}{suffix}", data
        return None

    async def _fetch_when_whole(self, ledger: int) -> tuple[str, bytes]:
        deadline, backoff, stop = math.inf, Backoff(_POLL_SECONDS), self.layout.batch_of(ledger).stop
        while True:
            found, given_up = await _blocking(self._fetch, ledger), trio.current_time() >= deadline
            if found and (given_up or not _is_partial(found[1])):
                return found
            if given_up:
                key = self.layout.stems(ledger)[0] + self._suffixes[0]
                raise gap(ledger, await self._next_held(stop) - 1, f"the lake {self._objects.name} has no {key}")
            if backoff.failures == _QUIET_TRIES:
                cause = f"{found[0]} is not whole" if found else f"the lake {self._objects.name} lacks ledger {ledger}"
                _log.warning("%s; waiting for it", cause)
            if self._follow and stop > (self.last_ledger or 0):  # the newest batch may take any time
                await self._look(ledger)
            else:
                near = (self.last_ledger or 0) - ledger <= max(_LATE_LEDGERS, _LATE_BATCHES * self.stride)
                seconds = LATE_SECONDS if near and self._patient else BRIEF_SECONDS
                deadline = min(deadline, trio.current_time() + seconds)
            await backoff.wait()

    async def close_time(self, ledger: int) -> int:
        """A missing ledger takes the time of the next one, so that a search by date can pass over a hole."""
        await self.open()
        found, stop = await _blocking(self._fetch, ledger), self.layout.batch_of(ledger).stop
        if not found and stop <= (self.last_ledger or 0):
            return await self.close_time(await self._next_held(stop))
        if not found or _is_partial(found[1]):
            found = await self._fetch_when_whole(ledger)
        lcms = _lcms_of(*found, range(ledger, stop))
        return await _blocking(lambda: next(lcms).header.close_time)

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
            for lcm in _lcms_of(name, data, range(first, self.layout.batch_of(first).stop)):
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


def _is_partial(data: bytes) -> bool:
    """Whether a batch ends before its compression does. Nothing is decompressed."""
    rest = memoryview(data)
    while rest[: len(ZSTD_FRAME)] == ZSTD_FRAME[: len(rest)]:
        try:
            rest = rest[zstd.get_frame_size(rest) :]
        except zstd.ZstdError:
            return True
        if not rest:
            return not data
    return False


def _lcms_of(name: str, data: bytes, ledgers: range) -> Iterator[Lcm]:
    """These ledgers of a batch, which must end with them."""
    wanted = iter(ledgers)
    with blame(name):
        for lcm in read_content(Reader(io.BytesIO(data).read)):
            if isinstance(lcm, Lcm) and lcm.header.sequence < ledgers.start:
                continue
            if not isinstance(lcm, Lcm) or lcm.header.sequence != next(wanted, None):
                raise DataError("it does not hold the ledgers that its name gives", ledger=ledgers.start)
            yield lcm
        if (missing := next(wanted, None)) is not None:
            raise DataError(f"it ends before ledger {missing}, which its name gives", ledger=missing)
