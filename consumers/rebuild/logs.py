"""Takes a meter's later part out of the raw readings and the rejections, and merges a draft's in.

Both are logs that all meters share, numbered without gaps in the order of their ledgers, which is how they are
pruned. So each is written anew, as it would be had the store always had the meters that it has now.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.metering import Log, MeteringState
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks, stored
from headerlast.consumers.metering.blocks import Block, Raw
from headerlast.consumers.metering.rollup import folding

_BLOCKS_AT_ONCE = 64
# Rejections that are being merged in wait at ids from here on, which no store reaches.
_WAITING = 2**61


def rewrite_raw(
    db: Database, state: State, cut: set[int], since: int, draft: Database | None, ids: Mapping[int, int]
) -> None:
    """The series that are `cut` lose their readings from a time on. A draft's series have these `ids` in the store."""
    metering, horizon, start = state.metering, state.metering.raw_horizon, state.metering.raw.end

    def merged(own: Iterable[Block]) -> Iterator[Block]:
        drafted = (block for _, block in blocks.following(draft, 0, max(horizon, since))) if draft else ()
        later = (block.where([time >= max(horizon, since) for time in block.times]) for block in drafted)
        added = (replace(block, series=[ids[one] for one in block.series]) for block in later)
        kept = (_without(block, cut, range(horizon, since)) for block in own)
        return (block for block in heapq.merge(kept, added, key=attrgetter("ledger")) if block.series)

    found = merged(_take_all(db, start))
    if since:
        preview = merged(block for _, block in blocks.following(db, 0, horizon))
        found = _renumbered(found, _first_sequences(db, state, preview, {*cut, *ids.values()}))
    while some := list(islice(found, _BLOCKS_AT_ONCE)):
        db.insert("blocks", [blocks.numbered(block, metering.raw) for block in some])
    db.query("DELETE FROM block_index")
    metering.raw.watermark = metering.unindexed_raw = start
    folding.finish(db, metering)


def _take_all(db: Database, end: int) -> Iterator[Block]:
    """The blocks are deleted on the way, so that their room is used again."""
    first, sql = 0, "SELECT id, data FROM blocks WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
    while rows := db.query(sql, first, end, _BLOCKS_AT_ONCE):
        db.query("DELETE FROM blocks WHERE id >= ? AND id <= ?", first, rows[-1][0])
        first = rows[-1][0] + 1
        yield from (blocks.decode(db, data) for _, data in rows)


def _without(block: Block, cut: set[int], kept: range) -> Block:
    """Nothing stays from before the kept times, and of the series that are cut nothing from after them."""
    if min(block.times) >= kept.start and cut.isdisjoint(block.series):
        return block
    return block.where(
        [t >= kept.start and (t < kept.stop or one not in cut) for one, t in zip(block.series, block.times)]
    )


def _first_sequences(db: Database, state: State, log: Iterable[Block], series: set[int]) -> dict[int, int]:
    """Where each series' numbers must begin so as to end at its count. Its span learns its last reading on the way."""
    counts, latest = Counter[int](), dict[int, Raw]()
    for one in (one for block in log for one in block.readings_of(series)):
        counts[one.series] += 1
        if one.time >= latest.get(one.series, one).time:
            latest[one.series] = one
    spans = stored.spans(db, state, list(latest))
    db.save("spans", [(n, spans[n].count, spans[n].earliest, one.time, one.units) for n, one in sorted(latest.items())])
    return {one: spans[one].count - count for one, count in counts.items()}


def _renumbered(log: Iterable[Block], following: dict[int, int]) -> Iterator[Block]:
    for block in log:
        for at, one in enumerate(block.series):
            if one in following:
                block.sequences[at] = following[one]
                following[one] += 1
        yield block


def rewrite_rejections(db: Database, state: MeteringState, meter: int, since: int, draft: Database | None) -> None:
    """The ids go on counting every rejection that the store's meters have had, pruned or not."""
    db.query("DELETE FROM rejected WHERE meter = ? AND time >= ?", meter, since)
    db.query("DELETE FROM rejection_counts WHERE meter = ? AND start >= ?", meter, since)
    if draft:
        for rows in draft.scan("rejected"):
            db.insert("rejected", [(_WAITING + n, meter, *rest) for n, _, *rest in rows if rest[2] >= since])
        for rows in draft.scan("rejection_counts"):
            db.insert("rejection_counts", [(*row[:2], meter, *row[3:]) for row in rows if row[3] >= since])
    db.query(
        "INSERT INTO rejected SELECT -row_number() OVER (ORDER BY ledger, id), meter, contract, device, time, ledger,"
        " tx_hash, reason FROM rejected WHERE time >= ?",
        state.raw_horizon,
    )
    db.query("DELETE FROM rejected WHERE id > 0")
    end = 1 + int(db.value("SELECT sum(count) FROM rejection_counts") or 0)
    state.rejected = Log(end - db.value("SELECT count(*) FROM rejected"), end)
    db.query("UPDATE rejected SET id = ? - id", state.rejected.watermark - 1)
