from collections.abc import Sequence

from headerlast.consumers.archive.pieces import EventTable
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.cells import Cells

TYPE_FIELD: int
CONTRACT_FIELD: int
TOPIC_FIELD: int
INDEXED_TOPICS: int

def tables_of(columns: Columns, stops: Sequence[int]) -> list[bytes]:
    """A batch's tables: one for the rows before the first of `stops`, the next from there to the second, and so on."""

def key_of(field: int, value: bytes) -> int:
    """The index's key for an event's type, contract or topic, given as XDR. Topic n is field `TOPIC_FIELD + n`."""

def entries_of(table: bytes, place: int) -> tuple[bytes, int, int]:
    """A table's index entries, with some repeats, and how many events it has in the first and the last stage."""

def new_rows(network: str) -> Cells:
    """No rows yet, with all that a filter or a reader of the table `events` asks for."""

def rows_of(
    table: EventTable,
    place: int,
    network: str,
    keys: frozenset[int] | None = None,
    proven: bytes | None = None,
    begun: Sequence[tuple[Cells, tuple[int, int]]] = (),
) -> list[tuple[Cells, tuple[int, int]]]:
    """A table's events of one stage, in parts of a bounded size, each with its last id.

    They follow those of the parts that were `begun`, which are returned with them.

    `place` gives the table's ledger, its first transaction and the stage. With `keys`, only the events of the contracts
    that have those keys in the index become rows. `proven` has a byte for each event of the stage, and without it that
    column is null. A malformed table raises `ValueError`.
    """

def take(
    page: Cells,
    rows: Cells,
    mask: bytes,
    low: tuple[int, int],
    limit: int,
    room: int,
    high: tuple[int, int] = ...,
    backwards: bool = False,
) -> tuple[int, tuple[int, int]]:
    """Add to a page the rows that pass a mask and lie between two ids, until it has `limit` or `room` bytes are used.

    It returns the room that is left, and the id of the last row that it looked at.
    """
