"""The archive's share of the state, and what format 2 adds to its tables.

Format 2 adds no row to `tx_index`, which drains as its ledgers expire.
"""

from enum import IntEnum

from msgspec import Struct, field

FORMAT_2: tuple[str, ...] = (
    # The index of hashes and events (archive/index.py). A block is found by its last entry.
    "CREATE TABLE segments (id {rowid}, phase {int} NOT NULL, first_ledger {int} NOT NULL,"
    " last_ledger {int} NOT NULL, merged_key {int} NOT NULL, merged_place {int} NOT NULL)",
    "CREATE TABLE index_blocks (segment {int} NOT NULL, last_key {int} NOT NULL, last_place {int} NOT NULL,"
    " data {bytes} NOT NULL, PRIMARY KEY (segment, last_key, last_place))",
)
# How many leading columns make the key, in the tables whose rows are replaced.
KEY_COLUMNS = {"segments": 1}


class Phase(IntEnum):
    """Readers use only the live segments, no two of which share a ledger."""

    GROWING = 0
    LIVE = 1
    DEAD = 2


class ArchiveState(Struct, kw_only=True):
    """The archive holds the ledgers from `first` to the tip."""

    enabled: bool = field(name="archive", default=True)
    retention: int = field(name="ledger_retention", default=7 * 86_400)
    first: int = field(name="archive_first", default=0)
    # The first ledger that was written in format 2, and how many segments have been made since.
    indexed_from: int | None = None
    index_segments: int = 0
    # The hashes of earlier ledgers are in `tx_index`, in its segments from `first_segment` to `segment`.
    first_segment: int = 0
    segment: int = 0
    segment_entries: int = 0

    def split(self, ledgers: range) -> tuple[range, range]:
        """Those of the ledgers that were written in format 1, and the rest."""
        edge = ledgers.stop if self.indexed_from is None else self.indexed_from
        return range(ledgers.start, min(edge, ledgers.stop)), range(max(edge, ledgers.start), ledgers.stop)
