"""What a search for events finds: a piece's table, and the events in it with their ids."""

from typing import Any, NamedTuple

from msgspec import Struct

from headerlast.consumers.archive.filters import Fields
from headerlast.stream.errors import UsageError
from headerlast.stream.tables.events import Event
from headerlast.stream.tables.ids import LAST_TRANSACTION, event_id, parse_event_id
from headerlast.stream.xdr.addresses import contract_text
from headerlast.stream.xdr.scval import to_python

_LAST_WORD = 0xFFFF_FFFF


class Events(Struct, frozen=True, gc=False):
    """A piece's event table. `fees` and `refunds` count the events of those stages in the ledger's earlier pieces."""

    table: bytes
    close_time: int
    fees: int
    refunds: int


class EventId(NamedTuple):
    """`toid` packs the ledger, the transaction and the operation, and `number` counts the events that share it."""

    toid: int
    number: int

    def __str__(self) -> str:
        return event_id(self.toid, self.number)

    @classmethod
    def parse(cls, text: str) -> "EventId":
        if parts := parse_event_id(text):
            return cls(*parts)
        raise UsageError(f"{text[:80]!r} is not an event id: one has 19 digits, a hyphen and 10 digits")

    @classmethod
    def end_of(cls, ledger: int) -> "EventId":
        """An id that no event has, after all those of a ledger."""
        return cls(ledger << 32 | _LAST_WORD, _LAST_WORD)

    @property
    def ledger(self) -> int:
        return self.toid >> 32

    @property
    def next_ledger(self) -> int:
        """The first ledger that may have a later event."""
        return self.ledger + (self >= self.end_of(self.ledger))

    @property
    def tx(self) -> int:
        return self.toid >> 12 & LAST_TRANSACTION


class ArchivedEvent(Fields, frozen=True, gc=False):
    """`operation` is None for a fee event, and `successful` is its transaction's. Topics and value are XDR."""

    value: bytes
    xdr: bytes
    tx_hash: bytes
    successful: bool
    id: EventId
    ledger: int
    close_time: int
    position: int
    operation: int | None

    def decoded(self) -> Event:
        contract, topics = self.contract and contract_text(self.contract), tuple(map(to_python, self.topics))
        where = self.ledger, self.position, self.tx_hash
        kind: Any = "fee" if self.operation is None else "contract" if self.type else "system"
        values = contract or None, topics, to_python(self.value), self.operation, self.xdr
        return Event(str(self.id), *values, *where, kind, self.close_time, False)
