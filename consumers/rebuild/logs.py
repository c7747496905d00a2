"""Takes one meter out of the raw readings and the rejections, and merges a draft's in.

Both are logs that all meters share, numbered without gaps in the order of their ledgers, which is how they are
pruned. So each is written anew, as it would be had the store always had the meters that it has now.
"""

import heapq
from collections.abc import Iterator
from itertools import compress, islice
from operator import attrgetter
from typing import Any

import msgspec

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.metering import Log, MeteringState
from headerlast.consumers.metering import blocks
from headerlast.consumers.metering.blocks import Block
from headerlast.consumers.metering.rollup import folding
from headerlast.stream.ledger.columns import HASH_BYTES

_BLOCKS_AT_ONCE, _ROWS_AT_ONCE = 64, 4096
# Rejections that are being merged in wait at ids from here on, which no store reaches.
_WAITING = 2**61


def rewrite_raw(db: Database, state: MeteringState, gone: set[int], draft: Database | None, offset: int) -> None:
    """Drop the readings of the series that are `gone`. A draft's series have their ids raised by `offset`."""
    horizon, start = state.raw_horizon, state.raw.end
    kept = (_without(block, gone, horizon) for block in _take_all(db, start))
    added = (_without(block, set(), horizon) for _, block in (blocks.following(draft, 0, horizon) if draft else ()))
    raised = (msgspec.structs.replace(block, series=[one + offset for one in block.series]) for block in added)
    merged = (block for block in heapq.merge(kept, raised, key=attrgetter("ledger")) if block.series)
    while some := list(islice(merged, _BLOCKS_AT_ONCE)):
        db.insert("blocks", [blocks.numbered(block, state.raw) for block in some])
    db.query("DELETE FROM block_index")
    state.raw.watermark = state.unindexed_raw = start
    folding.finish(db, state)


def _take_all(db: Database, end: int) -> Iterator[Block]:
    """The blocks are deleted on the way, so that their room is used again."""
    for rows in _take(db, "blocks", "data", end, _BLOCKS_AT_ONCE):
        yield from (blocks.decode(db, data) for (data,) in rows)


def _take(db: Database, table: str, columns: str, end: int, count: int) -> Iterator[list[Any]]:
    first, sql = 0, f"SELECT id, {columns} FROM {table} WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
    while rows := db.query(sql, first, end, count):
        db.query(f"DELETE FROM {table} WHERE id >= ? AND id <= ?", first, rows[-1][0])
        first = rows[-1][0] + 1
        yield [row[1:] for row in rows]


def _without(block: Block, gone: set[int], horizon: int) -> Block:
    if min(block.times) >= horizon and gone.isdisjoint(block.series):
        return block
    kept = [time >= horizon and one not in gone for one, time in zip(block.series, block.times)]
    hashes = (block.hashes[at : at + HASH_BYTES] for at in compress(range(0, len(block.hashes), HASH_BYTES), kept))
    return Block(
        block.ledger,
        list(compress(block.series, kept)),
        list(compress(block.sequences, kept)),
        list(compress(block.times, kept)),
        list(compress(block.units, kept)),
        list(compress(block.sources, kept)),
        b"".join(hashes),
    )


def rewrite_rejections(db: Database, state: MeteringState, meter: int, draft: Database | None) -> None:
    """The ids go on counting every rejection that the store's meters have had, pruned or not."""
    for table in ("rejected", "rejection_counts"):
        db.query(f"DELETE FROM {table} WHERE meter = ?", meter)
    if draft:
        for rows in draft.scan("rejected"):
            db.insert("rejected", [(_WAITING + number, meter, *rest) for number, _, *rest in rows])
        for rows in draft.scan("rejection_counts"):
            db.insert("rejection_counts", [(device, contract, meter, *rest) for device, contract, _, *rest in rows])
    db.query(
        "INSERT INTO rejected SELECT -row_number() OVER (ORDER BY ledger, id), meter, contract, device, time, ledger,"
        " tx_hash, reason FROM rejected WHERE time >= ?",
        state.raw_horizon,
    )
    db.query("DELETE FROM rejected WHERE id > 0")
    end = 1 + int(db.value("SELECT sum(count) FROM rejection_counts") or 0)
    state.rejected = Log(end - db.value("SELECT count(*) FROM rejected"), end)
    db.query("UPDATE rejected SET id = ? - id", state.rejected.watermark - 1)
