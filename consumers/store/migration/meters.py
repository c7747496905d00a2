"""What format 3 changes in the meters' tables, definitions and state.

The readings of format 1 also get all that later ones have: blocks, spans, checksums and counts of rejections.
"""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.schema.tables import TABLES, Log
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks, stored
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER, starts_between
from headerlast.consumers.metering.meter import ANYONE, STELLAR_DECIMALS
from headerlast.consumers.metering.rollup.headroom import HEAVY_WEIGHT, LARGE_UNITS
from headerlast.consumers.metering.rollup.loops import index_block
from headerlast.consumers.store.migration.old_formats import Progress
from headerlast.stream.xdr.addresses import is_address

# The tables whose columns differ from format 2's, each with what PostgreSQL is to alter. SQLite moves the rows into a
# new table, column by column of the same name.
RESHAPED = {"hours": "DROP COLUMN last_raw", "spans": "ALTER last_units DROP NOT NULL"}
_CLASSIC_TOPICS = ("transfer", "mint", "burn", "clawback", "*")
ROWS_AT_ONCE = 32_768
_FIRST, _LAST = 0, -1


def begin(db: Database, fields: dict[str, Any]) -> None:
    """The quick changes, which leave the meters and the state's `fields` as the present code reads them."""
    if db.format_version() == 2:
        db.query("ALTER TABLE block_index RENAME COLUMN segment TO run")
        db.query(f"INSERT INTO weights SELECT series, {HEAVY_WEIGHT} FROM heavy_series")
    rows, checksums = db.query("SELECT * FROM meters"), dict(db.query("SELECT * FROM meter_checksums"))
    if db.is_postgres:
        db.query("ALTER TABLE meters ALTER decimals DROP NOT NULL; DELETE FROM meters")
    else:
        db.query("DROP TABLE meters")
        db.create({"meters": TABLES["meters"]})
    for number, name, decimals, text in rows:
        try:
            keys = _with_old_defaults(msgspec.json.decode(text, type=dict))
            _update_coverage(db, fields, number, keys)
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(db.name, f"the definition of meter {number} can't be read: {error}") from None
        definition = msgspec.json.encode(keys)
        db.insert("meters", [(number, name, decimals, definition.decode())])
        # Format 1 kept no checksums. One that was wrong stays so, and the damage stays in sight.
        if checksums.get(number) in (None, zlib.crc32(text.encode())):
            db.query("DELETE FROM meter_checksums WHERE meter = ?", number)
            db.insert("meter_checksums", [(number, zlib.crc32(definition))])


def _with_old_defaults(keys: dict[str, Any]) -> dict[str, Any]:
    """A meter that left these keys out had 7 decimals, and took any source."""
    names_source = keys["kind"] == "readings" or "source" in keys
    return {"decimals": STELLAR_DECIMALS} | ({"sources": [ANYONE]} if names_source else {}) | keys


def _update_coverage(db: Database, fields: dict[str, Any], number: int, keys: dict[str, Any]) -> None:
    """The store had one list of the ledgers without classic events. Each meter that missed those gets its own."""
    if not (seen := fields.get("coverage", {}).get(str(number))):
        return
    last_ledger, last_time = seen.get("last_ledger") or fields["tip"]["sequence"], seen.get("last_time")
    last_time = fields["tip"]["close_time"] if last_time is None else last_time
    if keys["kind"] in ("readings", "event"):
        seen["silences_from"] = seen["unchecked_until"] = seen["upgraded_at"] = last_time + 1
    if keys["kind"] == "transfers" or keys.get("topics", [""])[0] in _CLASSIC_TOPICS:
        sql = "SELECT * FROM eventless WHERE last_ledger >= ? AND first_ledger <= ?"
        for first, last, since, until in db.query(sql, seen["first_ledger"], last_ledger):
            times, ledgers = (max(since, seen["first_time"]), min(until, last_time)), (first, min(last, last_ledger))
            db.save("eventless_runs", [(number, *times, max(ledgers[0], seen["first_ledger"]), ledgers[1])])


def pack_raw(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """The rows of `raw` become blocks under the same numbers."""
    log, sql = state.metering.raw, "SELECT ledger, id, series, sequence, time, units, source, tx_hash FROM raw"
    while rows := db.query(f"{sql} WHERE id > ? ORDER BY id LIMIT ?", progress.reached, ROWS_AT_ONCE):
        first, last = rows[0][1], rows[-1][1]
        entries: dict[tuple[int, int], array[int]] = {}
        for ledger, own in groupby(rows, itemgetter(0)):
            while some := list(islice(own, blocks.MAX_BLOCK_READINGS)):
                _, ids, series, sequences, times, units, sources, hashes = map(list, zip(*some))
                units = blocks.storable(list(map(int, units)))
                block = blocks.Block(ledger, series, sequences, times, units, sources, b"".join(hashes))
                row = blocks.numbered(block, Log(end=ids[0]))
                db.insert("blocks", [row])
                index_block(entries, block, row[0] - first)
        db.insert("block_index", [(*key, first, entries[key].tobytes()) for key in sorted(entries)])
        db.query("DELETE FROM raw WHERE id >= ? AND id <= ?", first, last)
        progress.reached = last
        yield (last - log.watermark) / max(log.end - log.watermark, 1)


def describe_series(db: Database, state: State, progress: Progress) -> Iterator[float]:
    while progress.reached < progress.series:
        ids = progress.reached + 1, min(progress.reached + ROWS_AT_ONCE, progress.series)
        sums = state.metering.series_checksums
        for number, meter, contract, device in db.query("SELECT * FROM series WHERE id BETWEEN ? AND ?", *ids):
            if is_address(contract) and not _is_garbled(device):  # a damaged name must go on failing `check`
                sums[meter] = sums.get(meter, 0) + stored.checksum(number, meter, contract, device)
        _save_spans(db, state, ids, progress.until)
        progress.reached = ids[1]
        yield progress.reached / progress.series


def _is_garbled(device: str) -> bool:
    """Whether it has an address's length and nearly all its letters, without being one."""
    return len(device) == 56 and sum("A" <= c <= "Z" for c in device) > 24 and not is_address(device)


def _save_spans(db: Database, state: State, ids: tuple[int, int], until: int) -> None:
    """Format 1 counted each series' readings in `sequences`. Their times are found in the finest tier that remains."""
    counts = dict(db.query("SELECT series, next FROM sequences WHERE series BETWEEN ? AND ? AND next > 0", *ids))
    first_days, last_days = dict[int, int](), dict[int, int]()
    for day in starts_between(db, "days", 0, until):
        for (series,) in db.query("SELECT series FROM days WHERE start = ? AND series BETWEEN ? AND ?", day, *ids):
            if series in counts:
                first_days.setdefault(series, day)
                last_days[series] = day
    first, last = _outermost(db, state, first_days, _FIRST), _outermost(db, state, last_days, _LAST)
    spans = {series: (counts[series], first[series][0], *last[series]) for series in first}
    columns = "series, count, earliest, latest, last_units"
    for series, count, earliest, latest, units in db.query(
        f"SELECT {columns} FROM spans WHERE series BETWEEN ? AND ?", *ids
    ):
        if old := spans.get(series):
            if latest < old[2]:
                latest, units = old[2:]
            spans[series] = (old[0] + count, min(old[1], earliest), latest, units)
    db.save("spans", [(series, *span) for series, span in spans.items()])


def _outermost(db: Database, state: State, days: dict[int, int], side: int) -> dict[int, tuple[int, int | None]]:
    """The time and units of each series' first or last reading, given its day.

    Where that reading is pruned, the time is the first or last second that it can have had, and the units are None.
    """
    metering, by_day = state.metering, defaultdict(list)
    for series, day in days.items():
        by_day[day].append(series)
    buckets = {series: (day, day + DAY) for series, day in days.items()}
    sql = "SELECT series, start, count0, count1, count2, count3 FROM hours WHERE start = ANY(?) AND series = ANY(?)"
    for day, some in by_day.items():
        # Where the horizon cuts the day, its last hours are known and its first are not.
        if side == _LAST or day >= metering.hour_horizon:
            hours = list(range(max(day, metering.hour_horizon), day + DAY, HOUR))
            for series, hour, *counts in sorted(db.query(sql, hours, some), reverse=side == _FIRST):
                # Format 1 left an empty hour for a reading that would have overflowed its day.
                if quarters := [hour + QUARTER * quarter for quarter, count in enumerate(counts) if count]:
                    buckets[series] = quarters[side], quarters[side] + QUARTER
    found, by_bucket = dict[int, tuple[int, int | None]](), defaultdict(list)
    for series, (start, end) in buckets.items():
        found[series] = (start if side == _FIRST else max(min(end, metering.raw_horizon) - 1, start)), None
        if side == _LAST or start >= metering.raw_horizon:
            by_bucket[start, end].append(series)
    for bucket, some in by_bucket.items():
        raw = sorted(stored.raw(db, state, some, [bucket]), key=attrgetter("time", "sequence"), reverse=side == _FIRST)
        found.update((reading.series, (reading.time, reading.units)) for reading in raw)
    return found


def mark_heavy(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """Format 1 did not note which series have had huge values, so their buckets are searched for such sums."""
    for table, columns in {"days": ["units"], "hours": [f"units{quarter}" for quarter in range(4)]}.items():
        large = " OR ".join(f"length(CAST({units} AS TEXT)) > {len(str(LARGE_UNITS))}" for units in columns)
        sql = f"SELECT DISTINCT series, {HEAVY_WEIGHT} FROM {table} WHERE start < ? AND series <= ? AND ({large})"
        if progress.series:
            db.query(f"INSERT INTO weights {sql} ON CONFLICT DO NOTHING", progress.until, progress.series)
    yield from ()


def count_rejections(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """Those that format 1 had pruned go to a row of no meter, so that the counts add up to all there ever were."""
    if progress.first_counted > 1:
        db.insert("rejection_counts", [("", "", 0, 0, progress.first_counted - 1)])
        progress.first_counted = 1
    while progress.uncounted < (end := min(progress.uncounted + ROWS_AT_ONCE, state.metering.rejected.end)):
        db.query(
            f"INSERT INTO rejection_counts SELECT coalesce(device, ''), contract, meter, time / {QUARTER} * {QUARTER},"
            " count(*) FROM rejected WHERE id >= ? AND id < ? GROUP BY 1, 2, 3, 4"
            " ON CONFLICT (device, contract, meter, start)"
            " DO UPDATE SET count = rejection_counts.count + excluded.count",
            *(progress.uncounted, end),
        )
        progress.uncounted = end
        yield end / state.metering.rejected.end
