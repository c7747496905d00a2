"""Horizons, and the bounded work that each ledger does to delete what lies behind them."""

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.metering import Log
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.buckets import HOUR
from headerlast.consumers.metering.extract.extraction import MAX_AHEAD_SECONDS

# Stale rows that each new one may delete, and that each ledger may on top, so that silent devices drain too.
PER_READING, PER_LEDGER = 10, 1000


def advance_horizons(state: State, close_time: int) -> None:
    """A horizon never moves back, so a lengthened retention can't open a hole."""
    # With no retention even a reading that is dated ahead lies behind the horizon, and none is kept.
    raw = (
        close_time - state.metering.raw_retention
        if state.metering.raw_retention
        else close_time + MAX_AHEAD_SECONDS + 1
    )
    state.metering.raw_horizon = max(state.metering.raw_horizon, raw)
    # Raw readings are found through their hours, so those are kept at least as long.
    hourly = min(close_time - state.metering.hourly_retention, state.metering.raw_horizon)
    state.metering.hour_horizon = max(state.metering.hour_horizon, hourly - hourly % HOUR)


def prune_log(db: Database, table: str, log: Log, horizon: int, added: int) -> int:
    """Move a watermark over stale rows in arrival order, as far as the budget goes, and return how many went."""
    limit = min(log.watermark + PER_READING * added + PER_LEDGER, log.end)
    if limit == log.watermark:
        return 0
    first_live = db.value(
        f"SELECT id FROM {table} WHERE id >= ? AND id < ? AND time >= ? ORDER BY id LIMIT 1",
        log.watermark,
        limit,
        horizon,
    )
    pruned = int(first_live or limit) - log.watermark
    if pruned:
        db.query(f"DELETE FROM {table} WHERE id >= ? AND id < ?", log.watermark, log.watermark + pruned)
        log.watermark += pruned
    return pruned


def prune_hours(db: Database, horizon: int, added: int) -> None:
    db.delete_oldest("hours", "start, series", horizon, PER_READING * added + PER_LEDGER)
