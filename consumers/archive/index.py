"""Reads the archive's index, which leads from hashes and addresses to transactions, and from events' fields to pieces.

An *entry* is a key and a place. A *key* is the first 40 bits of a transaction's hash with a bit set above them, or a
32-bit hash of an event's type, contract or topic, or of an address and its `Role`. A *place* is a ledger, a stage and a
position: that of the transaction, or for an event that of its piece's first. So the places of events and transfers sort
as their ids do. Keys collide now and then, which costs only time, as a reader looks at what it finds.

A *segment* holds the entries of a range of ledgers in order, in *blocks* that each lie in one row. A ledger writes a
segment of its own, and merging.py keeps their number small. A search reads one block of each segment.
"""

import contextlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Protocol

from headerlast.consumers.archive import entries
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.tables import Phase
from headerlast.stream.errors import DataError
from headerlast.stream.tables.ids import Stage

# entry.pxi has the same numbers.
POSITION_BITS, LEDGER_SHIFT = 20, 22
POSITION_MASK = (1 << POSITION_BITS) - 1
# These lie before and after every place, and every entry.
NOWHERE = 1 << 62
BEFORE_ALL, AFTER_ALL = (0, 0), (NOWHERE, 0)

# Of each live segment in a range of ledgers, the block where an entry would be. For a join in place of the subquery,
# PostgreSQL would read every block.
_SEEK = f"""
SELECT s.last_ledger, (
    SELECT data FROM index_blocks WHERE segment = s.id AND (last_key, last_place) >= (?, ?)
    ORDER BY last_key, last_place LIMIT 1)
FROM segments s WHERE s.phase = {Phase.LIVE:d} AND s.last_ledger >= ? AND s.first_ledger <= ?
"""


class Role(IntEnum):
    """How a transaction concerns an address. The values go into stored keys."""

    PARTY = 16  # it sent or received one of the transfers
    NAMED = 17  # it is a source, an operation is aimed at it, or it signed or took a call


def place_of(sequence: int, position: int = 0, stage: int = 0) -> int:
    return sequence << LEDGER_SHIFT | stage << POSITION_BITS | position


def hash_key(tx_hash: bytes) -> int:
    return 1 << 40 | int.from_bytes(tx_hash[:5])


@contextlib.contextmanager
def reading_blocks() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"the archive's index is damaged: {error}") from None


class Search(Protocol):
    def seek(self, place: int) -> int:
        """The first place at or after this one, or `NOWHERE`. Each call asks for no less than the last did."""


class KeySearch:
    """The places of one key in a range of ledgers. It reads blocks only as it needs them."""

    def __init__(self, db: Database, key: int, ledgers: range) -> None:
        self._db, self._key, self._ledgers = db, key, ledgers
        self._places: list[int] = []
        self._unread = place_of(ledgers.start)  # the places from this one on are not in that list

    def seek(self, place: int) -> int:
        place, end = max(place, place_of(self._ledgers.start)), place_of(self._ledgers.stop)
        while (at := bisect_left(self._places, place)) == len(self._places):
            if max(place, self._unread) >= end:
                return NOWHERE
            self._read(max(place, self._unread))
        return self._places[at] if self._places[at] < end else NOWHERE

    def _read(self, place: int) -> None:
        self._places, self._unread = [], NOWHERE
        rows = self._db.query(_SEEK, self._key, place, place >> LEDGER_SHIFT, self._ledgers.stop - 1)
        with reading_blocks():
            for _, data in sorted(row for row in rows if row[1]):
                found, is_last = entries.places(data, self._key)
                self._places += found
                if found and is_last:  # the segment's next block may go on with this key
                    self._unread = max(found[-1], place) + 1
                    return


class AnyOf:
    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches

    def seek(self, place: int) -> int:
        return min([search.seek(place) for search in self._searches], default=NOWHERE)


class AllOf:
    """Each search in turn leaps to where the last one stopped, so the rarest key sets the cost."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._found = 0

    def seek(self, place: int) -> int:
        place, agreed = max(place, self._found), -1
        while place not in (agreed, NOWHERE):
            agreed = place
            for search in self._searches:
                place = search.seek(place)
        self._found = place
        return place


class Applying:
    """Every place of the middle stage."""

    def seek(self, place: int) -> int:
        stage = place >> POSITION_BITS & 3
        if place == NOWHERE or stage == Stage.TRANSACTIONS:
            return place
        return place_of((place >> LEDGER_SHIFT) + (stage > Stage.TRANSACTIONS), 0, Stage.TRANSACTIONS)


def places(search: Search, start: int = 0) -> Iterator[int]:
    place = search.seek(start)
    while place != NOWHERE:
        yield place
        place = search.seek(place + 1)
