"""Raw readings, kept in blocks in the order that they arrived, and the index that finds a series' blocks.

A ledger only appends blocks. The index is made later, for a run of blocks at a time.
It has a row for each run, hour and shard, where a shard is 1,024 series with neighbouring ids. So a query reads
the rows of its own hours and shards, the blocks that those name, and the few blocks that are not indexed yet.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.schema.tables import Log, MeteringState
from headerlast.consumers.metering.buckets import HOUR, starts_between
from headerlast.stream.ledger.columns import HASH_BYTES

# To read one reading is to decode its block.
MAX_BLOCK_READINGS = 256
# An entry of the index is 32 bits, little-endian: a series' offset in its shard, and its block's in its run.
SHARD_BITS, OFFSET_BITS = 10, 22
_BLOCKS_AT_ONCE = 64

# Units as they are stored: text where they don't fit 64 bits.
Units = int | Annotated[str, msgspec.Meta(pattern=r"^-?[0-9]{19,39}$")]


class Raw(Struct, gc=False):
    """A raw reading. `source` is None where it is the device. A register's has the timestamp and value `shown`."""

    series: int
    sequence: int
    time: int
    units: int
    source: str | None
    ledger: int
    tx_hash: bytes
    shown: tuple[int, Units] | None


class Block(Struct, array_like=True, gc=False):
    """Readings of one ledger, by column, stored as MessagePack. `shown` is empty if none is of a register."""

    ledger: int
    series: list[int]
    sequences: list[int]
    times: list[int]
    units: list[Units]
    sources: list[str | None]
    hashes: bytes
    shown: list[tuple[int, Units] | None] = []

    def __post_init__(self) -> None:
        lengths = {len(self.series), len(self.sequences), len(self.times), len(self.units), len(self.sources)}
        if lengths | {len(self.shown or self.series)} != {len(self.hashes) / HASH_BYTES}:
            raise ValueError("its columns differ in length")

    def reading(self, at: int) -> Raw:
        tx_hash = self.hashes[at * HASH_BYTES : (at + 1) * HASH_BYTES]
        fields = self.series[at], self.sequences[at], self.times[at], int(self.units[at]), self.sources[at]
        return Raw(*fields, self.ledger, tx_hash, self.shown[at] if self.shown else None)

    def where(self, kept: list[bool]) -> "Block":
        if all(kept):
            return self
        hashes = (self.hashes[at : at + HASH_BYTES] for at in compress(range(0, len(self.hashes), HASH_BYTES), kept))
        columns: list[list[Any]] = [self.series, self.sequences, self.times, self.units, self.sources, self.shown]
        series, sequences, times, units, sources, shown = (list(compress(column, kept)) for column in columns)
        return Block(self.ledger, series, sequences, times, units, sources, b"".join(hashes), shown)

    def readings_of(self, series: set[int]) -> Iterator[Raw]:
        return map(self.reading, compress(range(len(self.series)), map(series.__contains__, self.series)))


def storable(units: list[Any]) -> list[Units]:
    if -(2**63) <= min(units) <= max(units) < 2**63:
        return units
    return [value if -(2**63) <= value < 2**63 else str(value) for value in units]


def numbered(block: Block, log: Log) -> tuple[int, int, bytes]:
    """Append a block to the log, and return its row of `blocks`."""
    log.end += len(block.series)
    try:
        data = msgspec.msgpack.encode(block)
    except OverflowError:
        shown = [one and (one[0], storable([one[1]])[0]) for one in block.shown]
        data = msgspec.msgpack.encode(msgspec.structs.replace(block, shown=shown))
    return log.end - 1, max(block.times), data


_DECODER = msgspec.msgpack.Decoder(Block)


def decode(db: Database, data: bytes) -> Block:
    try:
        return _DECODER.decode(data)
    except (ValueError, TypeError) as error:
        raise damaged(db.name, f"a block of raw readings can't be read: {error}") from None


def following(db: Database, first: int, since: int = 0) -> Iterator[tuple[int, Block]]:
    """The blocks from an id on that have a reading at or after a time, with their ids."""
    sql = "SELECT id, data FROM blocks WHERE id >= ? AND latest >= ? ORDER BY id LIMIT ?"
    while rows := db.query(sql, first, since, _BLOCKS_AT_ONCE):
        yield from ((number, decode(db, data)) for number, data in rows)
        first = rows[-1][0] + 1


def holding(db: Database, state: MeteringState, series: set[int], ranges: Sequence[tuple[int, int]]) -> Iterator[Block]:
    """In order, the blocks that may hold readings of these series in these ranges. The set may shrink meanwhile."""
    hours = {hour for start, end in ranges for hour in starts_between(db, "block_index", start - start % HOUR, end)}
    where = "FROM block_index WHERE start = ANY(?) AND shard = ANY(?)"
    runs: dict[int, list[int]] = {}
    for run, hour in db.query(f"SELECT DISTINCT run, start {where}", sorted(hours), _shards(series)):
        runs.setdefault(run, []).append(hour)
    for run, starts in sorted(runs.items()):
        rows = db.query(f"SELECT shard, entries {where} AND run = ?", starts, _shards(series), run)
        found = sorted(
            {
                run + entry % (1 << OFFSET_BITS)
                for shard, entries in rows
                for entry in array("I", entries)
                if (shard << SHARD_BITS | entry >> OFFSET_BITS) in series
            }
        )
        for at in range(0, len(found), _BLOCKS_AT_ONCE):
            some = db.query("SELECT data FROM blocks WHERE id = ANY(?) ORDER BY id", found[at : at + _BLOCKS_AT_ONCE])
            yield from (decode(db, data) for (data,) in some)
    yield from (block for _, block in following(db, state.unindexed_raw, min(ranges)[0]))


def _shards(series: set[int]) -> list[int]:
    return sorted({one >> SHARD_BITS for one in series})
