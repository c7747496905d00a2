from array import array
from collections.abc import Sequence

from headerlast.consumers.archive.filters import EventFilter
from headerlast.consumers.archive.found import ArchivedEvent, Events
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.walker import Spans

TYPE_FIELD: int
CONTRACT_FIELD: int
TOPIC_FIELD: int
INDEXED_TOPICS: int

def gather(columns: Columns, topics: Spans, fee_topics: Spans) -> tuple[bytes, array[int]]:
    """A batch's table, and where each transaction's part of it ends. A topic's row is the index of its event."""

def key_of(field: int, value: bytes) -> int:
    """The index's key for an event's type, contract or topic, given as XDR. Topic n is field `TOPIC_FIELD + n`."""

def entries_of(table: bytes, place: int) -> tuple[bytes, int, int]:
    """A table's index entries, with some repeats, and how many events it has in the first and the last stage."""

def matches(events: Events, place: int, filters: Sequence[EventFilter]) -> list[ArchivedEvent]:
    """The events that any filter matches, in order and with Stellar RPC's ids. A malformed table raises `ValueError`.

    `place` gives the table's ledger and first transaction, and the one stage that is searched.
    """
