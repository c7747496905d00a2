"""The tables of a store, and the meters' and the archive's shares of its state."""

from enum import IntEnum

from msgspec import Struct, field

# Keys put time first, so that a ledger's writes land side by side however much history there is, and so that what
# expires is a prefix. Times are Unix seconds.
METERING_TABLES = {
    "meters": "(id {rowid}, name TEXT NOT NULL UNIQUE, decimals {int}, definition TEXT NOT NULL)",
    "meter_checksums": "(meter {rowid}, checksum {int} NOT NULL)",
    "series": "(id {rowid}, meter {int} NOT NULL, contract {key_text} NOT NULL, device {key_text} NOT NULL,"
    " UNIQUE (device, contract, meter))",
    "days": "(start {int}, series {int}, units {units} NOT NULL, count {int} NOT NULL, PRIMARY KEY (start, series))"
    " {clustered} {updated}",
    # An hour in its four quarters.
    "hours": "(start {int}, series {int},"
    " units0 {units} NOT NULL, units1 {units} NOT NULL, units2 {units} NOT NULL, units3 {units} NOT NULL,"
    " count0 {int} NOT NULL, count1 {int} NOT NULL, count2 {int} NOT NULL, count3 {int} NOT NULL,"
    " PRIMARY KEY (start, series)) {clustered} {updated}",
    # Accepted readings that are not in `days`, `hours` and `spans` yet, as a JSON array of [series, time, units].
    # Units that don't fit 64 bits are a string. In the order of ids, each series' readings are as they arrived.
    "unfolded": "(id {rowid}, readings TEXT NOT NULL)",
    # How many of a series' readings have been folded, between which timestamps, and the units of the latest if known.
    "spans": "(series {rowid}, count {int} NOT NULL, earliest {int} NOT NULL, latest {int} NOT NULL,"
    " last_units {units}) {updated}",
    # Raw readings (blocks.py). They are numbered, and a block's id is the number of its last.
    "blocks": "(id {rowid}, latest {int} NOT NULL, data {bytes} NOT NULL)",
    # Which blocks, from the id `run` on, hold readings of an hour for each series of a shard (blocks.py).
    "block_index": "(start {int}, shard {int}, run {int}, entries {bytes} NOT NULL, PRIMARY KEY (start, shard, run))",
    # Series that have had very large values, and how near those could take a bucket to the limit (headroom.py).
    "weights": "(series {rowid}, weight {int} NOT NULL)",
    # Where a cumulative series stands (registers.py).
    "register_states": "(series {rowid}, json TEXT NOT NULL) {updated}",
    # Silences, held readings and the jumps of dials (marks.py).
    "marks": "(meter {int} NOT NULL, contract {key_text} NOT NULL, device {key_text} NOT NULL, kind TEXT NOT NULL,"
    " start {int} NOT NULL, stop {int} NOT NULL, jump TEXT NOT NULL, fell_from TEXT);"
    " CREATE INDEX marks_by_device ON marks (device, meter, stop)",
    # The history of each device whose place in a meter's list has changed (fleet.py).
    "listings": "(meter {int}, device {key_text}, status TEXT NOT NULL, customer TEXT, contract TEXT NOT NULL,"
    " start {int}, stop {int} NOT NULL, cut_off {int} NOT NULL, PRIMARY KEY (meter, device, start)) {clustered}",
    # Those of a meter's readings in a ledger that closed at `time` (duplicates.py).
    "fingerprints": "(id {rowid}, time {int} NOT NULL, data {bytes} NOT NULL)",
    # `time` is the ledger's close.
    "rejected": "(id {rowid}, meter {int} NOT NULL, contract TEXT NOT NULL, device TEXT,"
    " time {int} NOT NULL, ledger {int} NOT NULL, tx_hash {bytes} NOT NULL, reason TEXT NOT NULL)",
    # Rejections by the quarter hour in which their ledgers closed. The device is '' where it could not be read, and
    # the meter is 0 where that is not known.
    "rejection_counts": "(device {key_text}, contract {key_text}, meter {int}, start {int}, count {int} NOT NULL,"
    " PRIMARY KEY (device, contract, meter, start)) {clustered} {updated}",
    # Runs of ledgers whose classic operations had no events, for a meter that needs those.
    "eventless_runs": "(meter {int}, first_time {int}, last_time {int} NOT NULL, first_ledger {int} NOT NULL,"
    " last_ledger {int} NOT NULL, PRIMARY KEY (meter, first_time)) {clustered}",
    # The classic assets that metered contracts stand for.
    "assets": "(contract {key_text} PRIMARY KEY, name TEXT NOT NULL) {clustered}",
}
# How many leading columns make the key, in the tables whose rows are replaced.
KEY_COLUMNS = {
    "days": 2, "hours": 2, "spans": 1, "weights": 1, "register_states": 1, "rejection_counts": 4, "eventless_runs": 2,
    "assets": 1, "state": 1, "segments": 1,
}  # fmt: skip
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
    # Ledgers that a run has taken from a pipe, and that nothing vouches for yet. See `stream/wire/waiting.py`.
    "waiting": "(sequence {rowid}, data {bytes} NOT NULL)",
} | METERING_TABLES
# It exists only while a store is being migrated.
MIGRATION_TABLE = {"migration": "(json TEXT NOT NULL)"}


class Log(Struct):
    """The ids in an append-only table. Rows before the `watermark` are pruned."""

    watermark: int = 1
    end: int = 1


class Coverage(Struct):
    """What a meter has seen: the ledgers from `first_ledger` to the tip, and readings between these times."""

    first_ledger: int
    first_time: int
    earliest: int
    latest: int
    # A retired meter's ledgers end here, and not at the tip.
    last_ledger: int | None = None
    last_time: int | None = None
    # The first ledger and close time of the current run of ledgers without the classic events that it needs.
    eventless_since: tuple[int, int] | None = None
    # When it was last rebuilt, and the time before which that kept its totals.
    rebuilt_at: int = 0
    rebuilt_from: int = 0
    # The totals before this were final under an earlier definition, and stay so.
    kept_until: int = 0
    # The silences before this were judged by other rules, and are all written as marks.
    silences_from: int = 0
    # The readings before this were counted without a look for faults.
    unchecked_until: int = 0
    # The ledgers that closed before this were read by a release that counted a rise at its reading's own second.
    upgraded_at: int = 0
    # The totals before this were counted while the meter named no contracts.
    any_contract_until: int = 0


class Backlog(Struct):
    """The rows of `unfolded`. Those that ledgers append count up from 1, and sorted ones count up to -1."""

    appended: Log = field(default_factory=Log)
    sorted_rows: int = 0
    # The readings in all these rows, and how many were ever folded.
    readings: int = 0
    folded: int = 0


class MeteringState(Struct, kw_only=True):
    raw_retention: int = 7 * 86_400
    hourly_retention: int = 400 * 86_400
    # A tier is whole from its horizon on. What lies behind is never read, whether or not it is deleted yet.
    raw_horizon: int = 0
    hour_horizon: int = 0
    raw: Log = field(default_factory=Log)
    rejected: Log = field(default_factory=Log)
    readings: int = 0
    # The highest id of a series, and how many up to it went with a meter that was rebuilt or deleted.
    series: int = 0
    deleted_series: int = 0
    coverage: dict[int, Coverage] = {}
    backlog: Backlog = field(default_factory=Backlog)
    # The first raw reading that `block_index` lacks.
    unindexed_raw: int = 1
    # By meter, the sum of the checksums of its series.
    series_checksums: dict[int, int] = {}
    # Only in a rebuild's draft: the time of its cut, and the old meter's `upgraded_at`.
    old_cut: tuple[int, int] = (0, 0)

    def is_retired(self, meter: int) -> bool:
        return meter in self.coverage and self.coverage[meter].last_ledger is not None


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
