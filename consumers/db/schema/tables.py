"""The tables of a store, and the archive's share of its state. metering.py has those of the meters."""

from enum import IntEnum

from msgspec import Struct, field

from headerlast.consumers.db.schema import metering

# To change what a released format holds is to make a new one, and to extend consumers/store/migration.
FORMAT = 3
TABLES = {
    # One row of JSON (state.py): all that a commit writes once CLOSE has come.
    "state": "(id {rowid}, json TEXT NOT NULL)",
    # Each kept ledger but the tip, which is in the state (`StoredLedger`).
    "ledgers": "(sequence {rowid}, close_time {int} NOT NULL, trailers {int} NOT NULL, records {bytes} NOT NULL);"
    " CREATE INDEX ledgers_by_time ON ledgers (close_time, sequence)",
    # Compressed records (archive/pieces.py). The id is the ledger and the position of the first record in it.
    "pieces": "(id {rowid}, data {bytes} NOT NULL)",
    # The index of hashes and events (archive/index.py). A block is found by its last entry.
    "segments": "(id {rowid}, phase {int} NOT NULL, first_ledger {int} NOT NULL, last_ledger {int} NOT NULL,"
    " merged_key {int} NOT NULL, merged_place {int} NOT NULL)",
    "index_blocks": "(segment {int} NOT NULL, last_key {int} NOT NULL, last_place {int} NOT NULL,"
    " data {bytes} NOT NULL, PRIMARY KEY (segment, last_key, last_place))",
    # Ledgers that a run had taken from a pipe when it ended, and that nothing vouched for yet. Each is one piece.
    "waiting": "(sequence {rowid}, data {bytes} NOT NULL)",
} | metering.TABLES
# It exists only while a store is being migrated.
MIGRATION_TABLE = {"migration": "(json TEXT NOT NULL)"}
# How many leading columns make the key, in the tables whose rows are replaced.
KEY_COLUMNS = {"state": 1, "segments": 1} | metering.KEY_COLUMNS


class Phase(IntEnum):
    """Where a segment of the index stands. Readers use only the live ones, no two of which share a ledger."""

    GROWING = 0
    LIVE = 1
    DEAD = 2


class ArchiveState(Struct, kw_only=True):
    """The archive holds the ledgers from `first` to the tip. `index_segments` counts the segments ever made."""

    enabled: bool = field(name="archive", default=True)
    retention: int = field(name="ledger_retention", default=7 * 86_400)
    first: int = field(name="archive_first", default=0)
    index_segments: int = 0
    # The first and last of each run of ledgers that came in without the hash checks.
    unverified: list[tuple[int, int]] = []

    def note_unverified(self, sequence: int) -> None:
        runs = self.unverified
        runs.append((runs.pop()[0] if runs and runs[-1][1] == sequence - 1 else sequence, sequence))

    def is_verified(self, sequence: int) -> bool:
        return not any(first <= sequence <= last for first, last in self.unverified)
