"""Moves unfolded readings into the buckets, in bounded steps between ledgers.

A bucket costs the same to change for one reading as for many, and less where its neighbours change too. So the rows
that ledgers append first pile up. One step then rewrites them sorted by series, and indexes their raw readings. Each
later step adds one sorted row to the buckets and deletes it. No step changes any total, which is always the buckets
plus all of `unfolded`.
"""

from array import array
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from headerlast.consumers.db.database import Database, Row
from headerlast.consumers.db.part import Due
from headerlast.consumers.db.schema.tables import Backlog, MeteringState
from headerlast.consumers.metering import blocks, stored
from headerlast.consumers.metering.rollup.loops import index_block, sum_up

# A fold is worth its commits from this many readings or rows on. At twice as many it can't wait for a pause, since
# every query reads them all.
IDLE_READINGS, IDLE_ROWS = 65_536, 256
# The readings in a sorted row.
STEP_READINGS = 8192
_ROWS_AT_ONCE = 64


def due(backlog: Backlog) -> Due:
    load = max(backlog.readings // IDLE_READINGS, (backlog.appended.end - backlog.appended.watermark) // IDLE_ROWS)
    return Due.NOW if load >= 2 else Due.WHEN_IDLE if load or backlog.sorted_rows else Due.NEVER


def step(db: Database, state: MeteringState) -> None:
    """The next step, whether or not it is due."""
    if state.backlog.sorted_rows:
        _fold(db, state)
    else:
        _sort(db, state.backlog)
        _index(db, state)


def finish(db: Database, state: MeteringState) -> None:
    """Leave no reading unfolded, and no block out of the index."""
    while state.backlog.readings or max(state.unindexed_raw, state.raw.watermark) < state.raw.end:
        step(db, state)


def _sort(db: Database, backlog: Backlog) -> None:
    appended, readings = backlog.appended, list[stored.Unfolded]()
    while appended.watermark < appended.end and len(readings) < 2 * IDLE_READINGS:
        ids = appended.watermark, min(appended.watermark + _ROWS_AT_ONCE, appended.end)
        for (text,) in db.query("SELECT readings FROM unfolded WHERE id >= ? AND id < ? ORDER BY id", *ids):
            readings += stored.decode_unfolded(db, text)
        db.query("DELETE FROM unfolded WHERE id >= ? AND id < ?", *ids)
        appended.watermark = ids[1]
    readings.sort(key=attrgetter("series"))
    rows = [readings[at : at + STEP_READINGS] for at in range(0, len(readings), STEP_READINGS)]
    db.insert("unfolded", [(number, msgspec.json.encode(row).decode()) for number, row in enumerate(rows, -len(rows))])
    backlog.sorted_rows = len(rows)


def _index(db: Database, state: MeteringState) -> None:
    run = state.unindexed_raw = max(state.unindexed_raw, state.raw.watermark)
    entries: dict[tuple[int, int], array[int]] = {}
    for number, block in blocks.following(db, run):
        index_block(entries, block, number - run)
        state.unindexed_raw = number + 1
        if number - run >= 4 * IDLE_READINGS:
            break
    db.insert("block_index", [(*key, run, entries[key].tobytes()) for key in sorted(entries)])


def _fold(db: Database, state: MeteringState) -> None:
    backlog = state.backlog
    text = db.value("DELETE FROM unfolded WHERE id = ? RETURNING readings", -backlog.sorted_rows)
    readings = stored.decode_unfolded(db, text or "")
    add(db, *sum_up(readings, state.hour_horizon))
    backlog.sorted_rows -= 1
    backlog.readings -= len(readings)
    backlog.folded += len(readings)


def add(db: Database, days: Sequence[Row] = (), hours: Sequence[Row] = (), spans: Sequence[Row] = ()) -> None:
    """Add these rows to any that their tables have with the same keys."""
    db.save("days", days, _adding(db, "days", ""))
    db.save("hours", hours, ", ".join(_adding(db, "hours", quarter) for quarter in "0123"))
    db.save("spans", spans, _WIDENING)


def _adding(db: Database, table: str, suffix: str) -> str:
    units, count = f"units{suffix}", f"count{suffix}"
    total = db.dialect["add_units"].format(f"{table}.{units}", f"excluded.{units}")
    return f"{units} = {total}, {count} = {table}.{count} + excluded.{count}"


_WIDENING = "count = spans.count + excluded.count, " + ", ".join(
    f"{column} = CASE WHEN {condition} THEN excluded.{column} ELSE spans.{column} END"
    for column, condition in {
        "earliest": "excluded.earliest < spans.earliest",
        "latest": "excluded.latest >= spans.latest",
        "last_units": "excluded.latest >= spans.latest",
    }.items()
)
