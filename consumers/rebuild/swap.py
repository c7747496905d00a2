"""Deletes all that a store has of one meter, and copies in a draft's.

The caller holds the writer's lock and one transaction, so queries see the old meter or the new, and a kill leaves
the old. Afterwards the store's counters are those of a store that never had the old meter.
"""

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.rollup import folding
from headerlast.consumers.metering.rollup.series import checksum
from headerlast.consumers.rebuild.logs import rewrite_raw, rewrite_rejections

# The tables that have a series in their key, and which of their columns that is.
_SERIES_COLUMN = {"days": 1, "hours": 1, "spans": 0, "heavy_series": 0, "registers": 0}
_ITS_SERIES = "SELECT id FROM series WHERE meter = ?"


class Built(Struct, frozen=True):
    """A draft that has reached the store's tip, with its one meter and no unfolded reading."""

    db: Database
    state: State


def replace_meter(db: Database, state: State, meter: int, draft: Built | None) -> None:
    """With no draft the meter is just deleted. Its definition and the state are the caller's to save."""
    metering = state.metering
    folding.finish(db, metering)
    gone, offset = _delete(db, state, meter), metering.series
    if draft:
        _copy(db, state, meter, draft)
        _copy_eventless(db, state, draft.db)
    if gone or draft:
        rewrite_raw(db, metering, gone, draft.db if draft else None, offset)
    rewrite_rejections(db, metering, meter, draft.db if draft else None)


def _delete(db: Database, state: State, meter: int) -> set[int]:
    metering, gone = state.metering, {one for (one,) in db.query(_ITS_SERIES, meter)}
    if gone:
        metering.readings -= int(db.value(f"SELECT sum(count) FROM days WHERE series IN ({_ITS_SERIES})", meter) or 0)
        for table in _SERIES_COLUMN:
            db.query(f"DELETE FROM {table} WHERE series IN ({_ITS_SERIES})", meter)
        db.query("DELETE FROM series WHERE meter = ?", meter)
    metering.deleted_series += len(gone)
    metering.coverage.pop(meter, None)
    metering.series_checksums.pop(meter, None)
    return gone


def _copy(db: Database, state: State, meter: int, draft: Built) -> None:
    """The draft's series get new ids, so that none that a client remembers comes to mean another."""
    metering, built, offset = state.metering, draft.state.metering, state.metering.series
    metering.series_checksums[meter] = 0
    for rows in draft.db.scan("series"):
        named = [(number + offset, meter, contract, device) for number, _, contract, device in rows]
        db.insert("series", named)
        metering.series_checksums[meter] += sum(checksum(*row) for row in named)
    for table, at in _SERIES_COLUMN.items():
        since = metering.hour_horizon if table == "hours" else 0
        for rows in draft.db.scan(table):
            db.insert(table, [(*row[:at], row[at] + offset, *row[at + 1 :]) for row in rows if row[0] >= since])
    for rows in draft.db.scan("assets"):
        db.save("assets", rows)
    metering.series += built.series
    metering.readings += built.readings
    (metering.coverage[meter],) = built.coverage.values()


def _copy_eventless(db: Database, state: State, draft: Database) -> None:
    """The runs without classic events that lie before those that the store knows of."""
    assert state.first_ledger
    known = db.query("SELECT first_ledger, first_time FROM eventless ORDER BY first_ledger LIMIT 1")
    bound, bound_time = known[0] if known else (state.first_ledger, 2**62)
    rows = draft.query("SELECT * FROM eventless WHERE first_ledger < ?", min(bound, state.first_ledger))
    db.insert(
        "eventless",
        [(first, min(last, bound - 1), since, min(until, bound_time)) for first, last, since, until in rows],
    )
