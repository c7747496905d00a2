"""Horizons, and the bounded work that each ledger does to delete what lies behind them.

Raw readings and rejections are numbered as they arrive, and a watermark moves over the stale ones in that order. It
may stand inside a block, which is deleted once the watermark has passed it.
"""

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.tables import Log, MeteringState
from headerlast.consumers.metering import blocks
from headerlast.consumers.metering.buckets import HOUR
from headerlast.consumers.metering.meter import MAX_AHEAD_SECONDS

# Stale rows that each new one may delete, and that each ledger may on top, so that silent devices drain too.
PER_READING, PER_LEDGER = 10, 1000


def advance_horizons(state: MeteringState, close_time: int) -> None:
    """A horizon never moves back, so a lengthened retention can't open a hole."""
    # With no retention even a reading that is dated ahead lies behind the horizon, and none is kept.
    raw = close_time - state.raw_retention if state.raw_retention else close_time + MAX_AHEAD_SECONDS + 1
    state.raw_horizon = max(state.raw_horizon, raw)
    # A sum that ends inside a quarter needs that quarter too, so hours are kept at least as long as raw readings.
    hourly = min(close_time - state.hourly_retention, state.raw_horizon)
    state.hour_horizon = max(state.hour_horizon, hourly - hourly % HOUR)


def _budget(added: int) -> int:
    return PER_READING * added + PER_LEDGER


def prune(db: Database, state: MeteringState, accepted: int, rejected: int) -> int:
    """Do a ledger's share, and return how many raw readings went."""
    raw, horizon, before = state.raw, state.raw_horizon, state.raw.watermark
    limit = min(before + _budget(accepted), raw.end)
    if raw.watermark < limit:
        _prune_blocks(db, raw, limit, horizon)
    limit = min(state.rejected.watermark + _budget(rejected), state.rejected.end)
    _prune_rejections(db, state.rejected, limit, horizon)
    db.delete_oldest("hours", "start, series", state.hour_horizon, _budget(accepted))
    db.delete_oldest("block_index", "start, shard, run", horizon - horizon % HOUR, PER_LEDGER + accepted)
    return raw.watermark - before


def _prune_rejections(db: Database, log: Log, limit: int, horizon: int) -> None:
    if limit > log.watermark:
        sql = "SELECT id FROM rejected WHERE id >= ? AND id < ? AND time >= ? ORDER BY id LIMIT 1"
        _move(db, "rejected", log, db.value(sql, log.watermark, limit, horizon) or limit)


def _prune_blocks(db: Database, log: Log, limit: int, horizon: int) -> None:
    sql = "SELECT id, data FROM blocks WHERE id >= ? AND id < ? AND latest >= ? ORDER BY id LIMIT 1"
    for last, data in db.query(sql, log.watermark, limit + blocks.MAX_BLOCK_READINGS, horizon):
        times = blocks.decode(db, data).times
        limit = min(limit, next((n for n, time in enumerate(times, last + 1 - len(times)) if time >= horizon), limit))
    _move(db, "blocks", log, limit)


def _move(db: Database, table: str, log: Log, watermark: int) -> None:
    if watermark > log.watermark:
        db.query(f"DELETE FROM {table} WHERE id >= ? AND id < ?", log.watermark, watermark)
        log.watermark = watermark
