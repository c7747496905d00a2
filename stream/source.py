"""What every producer offers and every consumer reads."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime
from typing import SupportsIndex

from msgspec import Struct

from headerlast.stream.errors import UsageError
from headerlast.stream.networks import passphrase_of
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Record
from headerlast.stream.wire.waiting import Waiting

# Ledger 1 has no meta.
FIRST_LEDGER = 2
# A ledger number, or an instant.
Bound = int | datetime
Send = Callable[[list[Record]], Awaitable[None]]


def bound_of(given: object) -> Bound | None:
    """Sources tell the two kinds apart by class, so another kind of integer, such as NumPy's, becomes an `int`."""
    if isinstance(given, datetime):
        return given.replace(tzinfo=given.tzinfo or UTC)
    if isinstance(given, date):
        return datetime(given.year, given.month, given.day, tzinfo=UTC)
    if given is not None and not isinstance(given, SupportsIndex):
        raise UsageError(f"{given!r:.80} is no start or end", hint="Pass a ledger's number as an int, or a datetime.")
    return None if given is None else given.__index__()


class Request(Struct, frozen=True, kw_only=True):
    """The ledgers that a reader wants. A source may send more: the reader drops them.

    `start` and `end` include the ledgers that they number. As instants they mean the ledgers that closed at
    or after `start` and before `end`. `after` is the last ledger that the reader already has. With
    neither a start nor that, a source may begin where it likes, but no later than `latest_start`. The reader has
    the `waiting` ledgers too, but takes them only where the source goes on right behind them.
    """

    network: str | None = None
    start: Bound | None = None
    end: Bound | None = None
    after: Tip | None = None
    latest_start: int | None = None
    waiting: Waiting | None = None

    @classmethod
    def of(cls, network: str | None, start: Bound | None, end: Bound | None) -> "Request":
        """From a caller's arguments: a network may be a name, and an instant with no zone is in UTC."""
        start, end = bound_of(start), bound_of(end)
        if type(start) is type(end) and start is not None and start > end:  # type: ignore[operator]
            raise UsageError(f"the start, {start}, lies after the end, {end}")
        return cls(network=passphrase_of(network) if network else None, start=start, end=end)

    def first(self) -> Bound | None:
        """Where a source that can seek should begin, or None for its own default."""
        if self.after and not self.precedes(self.after.sequence + 1, self.after.close_time + 1):
            return self.after.sequence + 1
        return self.latest_start if self.start is None else self.start

    def precedes(self, sequence: int, close_time: int) -> bool:
        """Whether a ledger lies before the start."""
        if isinstance(self.start, datetime):
            return close_time < self.start.timestamp()
        return self.start is not None and sequence < self.start

    def exceeds(self, sequence: int, close_time: int) -> bool:
        """Whether a ledger lies after the end."""
        if isinstance(self.end, datetime):
            return close_time >= self.end.timestamp()
        return self.end is not None and sequence > self.end


class Source(ABC):
    """Something that yields a record stream."""

    # Whether it ends by itself, and whether `produce` can be called again for the same ledgers.
    finite = False
    repeatable = False
    # Whether it finds a start in time by itself, and so is the one to refuse a start that it does not reach back to.
    seeks = False
    # Whether it takes the ledgers that it lacks from another.
    fills = False
    # The last ledger that it will yield, as far as it knows so far. Progress bars read this.
    last_ledger: int | None = None
    # How often it has lost its server, or had to ask again.
    reconnects = 0
    # The passphrase of the network by whose name the user opened it.
    named_network: str | None = None

    @abstractmethod
    async def produce(self, request: Request, send: Send) -> None:
        """Call `send` with whatever records have arrived, until the source ends or this is cancelled."""

    def stop(self) -> bool:
        """The run is being cancelled. This is called in trio's thread, and does not block.

        True means that the source holds ledgers that can't be had again: it will send every whole one, and
        then `produce` returns soon by itself. After False, `produce` is simply cancelled.
        """
        return False


class Wrapper(Source):
    """A source that passes on another's records, and answers for it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.repeatable, self.seeks, self.named_network = source.repeatable, source.seeks, source.named_network
        self.fills = source.fills

    @property
    def finite(self) -> bool:  # type: ignore[override]
        return self.source.finite

    @property
    def last_ledger(self) -> int | None:  # type: ignore[override]
        return self.source.last_ledger

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return self.source.reconnects

    def stop(self) -> bool:
        return self.source.stop()


class Seekable(Source):
    """A source that knows its ledgers' range and can be pickled, so that workers can read parts of it."""

    seeks = True
    # Ranges that start and end at multiples of this share no download.
    stride = 1

    @abstractmethod
    async def close_time(self, ledger: int) -> int: ...

    @abstractmethod
    async def span(self, request: Request) -> range:
        """The ledgers that it holds now and that the request wants."""


async def first_closed_from(instant: datetime, ledgers: range, close_time: Callable[[int], Awaitable[int]]) -> int:
    """The first of `ledgers` that closed at or after an instant, or the one after them all."""
    low, high = ledgers.start, ledgers.stop
    while low < high:
        middle = (low + high) // 2
        if await close_time(middle) < instant.timestamp():
            low = middle + 1
        else:
            high = middle
    return low
