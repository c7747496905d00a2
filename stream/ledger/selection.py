"""From a source's records to the ones that a reader wants: in order, of one network, in range, each once."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import datetime

import trio
from msgspec import Struct
from msgspec.structs import replace

from headerlast.stream import limits
from headerlast.stream.errors import DataError, GapError, UsageError, gap
from headerlast.stream.ledger.chain import check_network, check_repeat
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source
from headerlast.stream.times import format_time
from headerlast.stream.wire.framing import up_to_error
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.order import Order
from headerlast.stream.wire.records import Close, Goodbye, Network, Open, Record

_log = logging.getLogger("headerlast")
# Ledgers close every 5 s or so, and a longer wait for the first means that the source lacks some.
LATE_START_SECONDS = 60
EMPTY_RANGE = "the source has no ledger in the range that was asked for"


class Repeat(Struct, frozen=True):
    """Stands for a whole ledger that the reader already has."""

    header: Header


def check_start(request: Request, sequence: int, close_time: int) -> None:
    """Refuse a source whose oldest ledger closed well after the time at which the reader wants to begin."""
    start = request.first()
    if isinstance(start, datetime) and sequence > FIRST_LEDGER and close_time > start.timestamp() + LATE_START_SECONDS:
        error = GapError(
            f"the source has no ledger from {format_time(start)} until ledger {sequence}, at {format_time(close_time)}",
            hint=f"Name a source that holds the earlier ones with `fill_from=`, or skip them with `start={sequence}`.",
        )
        error.last = sequence - 1
        raise error


class Selection:
    """Yields NETWORK once and then ledgers. GOODBYE passes only to abandon a pending ledger.

    A ledger from before the first one is an error, unless `resumes`: a store skips all that is below its tip.
    Nor is it one after a GOODBYE, since a producer that starts again may do so anywhere. `seeks` is the source's.
    """

    def __init__(self, request: Request, *, resumes: bool = False, seeks: bool = False) -> None:
        self._request, self._seeks = request, seeks
        self._last_early = 0  # of the ledgers before the start
        self._resumes = resumes
        self._order = Order()
        self._network = request.network
        self._announced = False
        self._last = request.after
        self._first: int | None = None
        self._hashes = {self._last.sequence: self._last.hash} if self._last else {}
        self._passing = True  # whether the pending ledger's records go to the reader
        self._repeating = False
        self.done = False

    def feed(self, records: Iterable[Record]) -> Iterator[Record | Repeat]:
        for record in self._with_waiting(records) if self._request.waiting else records:
            pending = self._order.pending
            self._order.check(record)
            if isinstance(record, Network):
                yield from self._announce(record.passphrase)
            elif isinstance(record, Goodbye):
                self._order, self._resumes = Order(), True  # another source may follow
                if pending and self._passing:
                    yield record
            elif isinstance(record, Open):
                yield from self._open(record)
            elif isinstance(record, Close):
                yield from self._close(record)
            elif self._passing and self._announced:
                yield record
            if self.done:
                return

    def _with_waiting(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if isinstance(record, Open) and not self._order.pending and (waiting := self._request.waiting):
                yield from waiting.between(self._last, record)
            yield record

    def finish(self) -> None:
        self._order.finish()
        end, wanted = self._request.end, self._wanted()
        if isinstance(end, int) and wanted and wanted <= end:
            _log.warning("the source ends before ledger %d, and does not reach %d", wanted, end)

    @property
    def empty(self) -> bool:
        """Whether the reader has no ledger, from this run or from before it."""
        return self._last is None

    def _wanted(self) -> int | None:
        """The ledger that should come next, if that is known."""
        start = self._request.start
        if self._last:
            return self._last.sequence + 1
        return max(start, FIRST_LEDGER) if isinstance(start, int) else None

    def _announce(self, network: str) -> Iterator[Record]:
        check_network("the source is", network, self._network)
        self._network = network
        if not self._announced:
            self._announced = True
            yield Network(network)

    def _open(self, record: Open) -> Iterator[Record]:
        request, last = self._request, self._last
        if self._network is None:
            raise UsageError("the stream does not say which network it is from", hint="Pass `network=`.")
        yield from self._announce(self._network)
        self.done = request.exceeds(record.sequence, record.close_time)
        self._repeating = last is not None and record.sequence <= last.sequence
        early = request.precedes(record.sequence, record.close_time)
        self._passing = not (self.done or self._repeating or early)
        if self._repeating and not (self._resumes or early) and record.sequence < (self._first or 0):
            cause = f"it follows ledger {last and last.sequence}"
            raise DataError(f"ledger {record.sequence} fails the chain check: {cause}", ledger=record.sequence)
        # Gaps at the range's two ends have no ledger on their far side for the chain check to find them by.
        wanted, stop = self._wanted(), record.sequence
        stop = min(stop, request.end + 1) if isinstance(request.end, int) else stop
        if wanted and wanted < stop and (self.done or last is None):
            raise gap(wanted, stop - 1, f"the source has ledger {record.sequence} next")
        if early:
            self._last_early = record.sequence
        elif not (last or self._seeks or record.sequence == self._last_early + 1):
            check_start(request, record.sequence, record.close_time)
        if self._passing:
            self._first = self._first or record.sequence
            yield record

    def _close(self, record: Close) -> Iterator[Record | Repeat]:
        header = record.header
        if self._passing:
            self._last = header
            self._hashes[header.sequence] = header.hash
            self._hashes.pop(header.sequence - limits.REMEMBERED_LEDGERS, None)
            yield record
        elif self._repeating and self._last:
            check_repeat(header, self._hashes.get(header.sequence), self._last)
            yield Repeat(header)
        self.done = header.sequence == self._request.end


async def select(
    source: Source,
    request: Request,
    deliver: Callable[[list[Record | Repeat]], Awaitable[None]],
    *,
    resumes: bool = False,
) -> None:
    """Run a source through a `Selection` until either ends."""
    selection = Selection(request, resumes=resumes, seeks=source.seeks)

    async def send(records: list[Record]) -> None:
        for selected in up_to_error(selection.feed(records)):
            await deliver(selected)
        if selection.done:
            enough.cancel()
            await trio.lowlevel.checkpoint()

    with trio.CancelScope() as enough:
        await produce_behind_waiting(source, request, send)
        selection.finish()
    if selection.empty and (request.start, request.end) != (None, None):
        _log.warning(EMPTY_RANGE)


async def produce_behind_waiting(source: Source, request: Request, send: Send) -> None:
    """A server or a lake that lacks only ledgers which the reader has waiting is asked again, for those after them."""
    if not request.waiting or source.fills:  # one that fills its own gaps does this before it asks its filler
        return await source.produce(request, send)
    opened = False

    async def watch(records: list[Record]) -> None:
        nonlocal opened
        opened = opened or any(isinstance(record, Open) for record in records)
        await send(records)

    try:
        return await source.produce(request, watch)
    except GapError as error:
        if opened or error.last is None or error.last not in request.waiting.frames:
            raise
        start = error.last + 1
    return await source.produce(replace(request, start=start), send)
