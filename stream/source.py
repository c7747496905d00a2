"""What every producer offers and every consumer reads."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import datetime

from msgspec import Struct

from headerlast.stream.header import Header
from headerlast.stream.records import Record

# A ledger number, or an instant.
Bound = int | datetime
Send = Callable[[list[Record]], Awaitable[None]]


class Request(Struct, frozen=True, kw_only=True):
    """The ledgers that a reader wants. A source may send more: the reader drops them.

    `start` and `end` include the ledgers that they number. As instants they mean the ledgers that closed at
    or after `start` and before `end`. `after` is the last ledger that the reader already has.
    """

    network: str | None = None
    start: Bound | None = None
    end: Bound | None = None
    after: Header | None = None

    def first(self) -> Bound | None:
        """Where a source that can seek should begin, or None for its own default."""
        if self.after and not self.precedes(self.after.sequence + 1, self.after.close_time + 1):
            return self.after.sequence + 1
        return self.start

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
    # The last ledger that it will yield, as far as it knows so far. Progress bars read this.
    last_ledger: int | None = None
    # How often it has lost its server, or had to ask again.
    reconnects = 0

    @abstractmethod
    async def produce(self, request: Request, send: Send) -> None:
        """Call `send` with whatever records have arrived, until the source ends or this is cancelled."""


class Seekable(Source):
    """A source that knows its ledgers' range and can be pickled, so that workers can read parts of it."""

    @abstractmethod
    async def span(self, request: Request) -> range:
        """The ledgers that it holds now and that the request wants."""
