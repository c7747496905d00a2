"""What the releases stored. Format 2 added tables to format 1, and left the rows of format 1 where they were."""

from typing import Any

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.state import State, is_sealed, stored_text
from headerlast.stream.errors import DataError

_DAY = 86_400
_FORMAT_1 = {
    "state": "(id {rowid}, json TEXT NOT NULL)",
    "meters": "(id {rowid}, name TEXT NOT NULL UNIQUE, decimals {int} NOT NULL, definition TEXT NOT NULL)",
    "ledgers": "(sequence {rowid}, close_time {int} NOT NULL, segment {int} NOT NULL, records {bytes} NOT NULL);"
    " CREATE INDEX ledgers_by_time ON ledgers (close_time, sequence)",
    "pieces": "(id {rowid}, data {bytes} NOT NULL)",
    "tx_index": "(segment {int}, entry {int}, ledger {int}, PRIMARY KEY (segment, entry, ledger)) {clustered}",
    "series": "(id {rowid}, meter {int} NOT NULL, contract {key_text} NOT NULL, device {key_text} NOT NULL,"
    " UNIQUE (device, contract, meter))",
    "sequences": "(series {rowid}, next {int} NOT NULL)",
    "days": "(start {int}, series {int}, units {units} NOT NULL, count {int} NOT NULL, PRIMARY KEY (start, series))"
    " {clustered}",
    "hours": "(start {int}, series {int}, last_raw {int} NOT NULL,"
    " units0 {units} NOT NULL, units1 {units} NOT NULL, units2 {units} NOT NULL, units3 {units} NOT NULL,"
    " count0 {int} NOT NULL, count1 {int} NOT NULL, count2 {int} NOT NULL, count3 {int} NOT NULL,"
    " PRIMARY KEY (start, series)) {clustered}",
    "raw": "(id {rowid}, previous {int} NOT NULL, series {int} NOT NULL, sequence {int} NOT NULL,"
    " time {int} NOT NULL, units {units} NOT NULL, source TEXT, ledger {int} NOT NULL, tx_hash {bytes} NOT NULL)",
    "rejected": "(id {rowid}, meter {int} NOT NULL, contract TEXT NOT NULL, device TEXT,"
    " time {int} NOT NULL, ledger {int} NOT NULL, tx_hash {bytes} NOT NULL, reason TEXT NOT NULL)",
    "eventless": "(first_ledger {rowid}, last_ledger {int} NOT NULL, first_time {int} NOT NULL,"
    " last_time {int} NOT NULL)",
}
_FORMAT_2 = _FORMAT_1 | {
    "segments": "(id {rowid}, phase {int} NOT NULL, first_ledger {int} NOT NULL, last_ledger {int} NOT NULL,"
    " merged_key {int} NOT NULL, merged_place {int} NOT NULL)",
    "index_blocks": "(segment {int} NOT NULL, last_key {int} NOT NULL, last_place {int} NOT NULL,"
    " data {bytes} NOT NULL, PRIMARY KEY (segment, last_key, last_place))",
    "unfolded": "(id {rowid}, readings TEXT NOT NULL)",
    "spans": "(series {rowid}, count {int} NOT NULL, earliest {int} NOT NULL, latest {int} NOT NULL,"
    " last_units {units} NOT NULL)",
    "blocks": "(id {rowid}, latest {int} NOT NULL, data {bytes} NOT NULL)",
    "block_index": "(start {int}, shard {int}, segment {int}, entries {bytes} NOT NULL,"
    " PRIMARY KEY (start, shard, segment))",
    "heavy_series": "(series {rowid})",
    "registers": "(series {rowid}, time {int} NOT NULL, value {units} NOT NULL, base TEXT NOT NULL)",
    "rejection_counts": "(device {key_text}, contract {key_text}, meter {int}, start {int}, count {int} NOT NULL,"
    " PRIMARY KEY (device, contract, meter, start)) {clustered}",
    "assets": "(contract {key_text} PRIMARY KEY, name TEXT NOT NULL) {clustered}",
    "meter_checksums": "(meter {rowid}, checksum {int} NOT NULL)",
}
OLD_TABLES = {1: _FORMAT_1, 2: _FORMAT_2}
OLD_VIEWS = "daily_totals", "hourly_totals", "quarter_hourly_totals", "meter_coverage", "missing_classic_events"
_FORMAT_1_FIELDS = {
    *("raw_retention", "hourly_retention", "ledger_retention", "archive", "network", "first_ledger", "tip"),
    *("transactions", "archive_first", "first_segment", "segment", "segment_entries", "raw_horizon", "hour_horizon"),
    *("raw", "rejected", "readings", "series", "coverage", "eventless_since"),
}


class Progress(Struct):
    """How far a migration has come: a step, and a number that only that step reads.

    The rest says what format 1 wrote: the series up to an id, and buckets before a midnight. `rejection_counts` has
    the rejections from `first_counted` on, and not yet those from `uncounted` on.
    """

    series: int = 0
    until: int = 0
    first_counted: int = 1
    uncounted: int = 1
    step: int = 0
    reached: int = 0


def read_state(db: Database) -> tuple[dict[str, Any], Progress]:
    """The fields of an older store's state, such that `State` takes them."""
    text = stored_text(db)
    try:
        fields: dict[str, Any] = msgspec.json.decode(text, type=dict)
        if tip := fields.get("tip"):
            tip["trailers"] = 0
        state = State.decode(msgspec.json.encode(fields))
        if "checksum" in fields or "format" in fields:
            if not is_sealed(text):
                raise DataError("it does not match its checksum")
        elif fields:
            _check_format_1(fields, state)
    except (ValueError, TypeError, DataError) as error:
        raise damaged(db.name, f"its state row can't be read: {error}") from None
    fields.pop("format", None)
    metering = state.metering
    fields["hourly_retention"] = max(metering.hourly_retention, metering.raw_retention)  # as it was in effect
    if old := fields.get("inherited"):
        return fields, Progress(old["series"], old["until"], old["first_rejected"], fields["uncounted_rejected"])
    fields["unindexed_raw"] = metering.raw.end
    latest = max([state.tip.close_time if state.tip else 0, *(seen.latest for seen in metering.coverage.values())])
    kept = metering.rejected.watermark
    return fields, Progress(metering.series, (latest // _DAY + 1) * _DAY, kept, kept)


def _check_format_1(fields: dict[str, Any], state: State) -> None:
    """Its state has no checksum, but it names every field, and says twice what the tip is."""
    if not fields.keys() >= _FORMAT_1_FIELDS:
        raise DataError("a field is missing")
    if (tip := state.tip) and (tip.sequence, tip.close_time) != (tip.header.sequence, tip.header.close_time):
        raise DataError("its last ledger does not match its header")
