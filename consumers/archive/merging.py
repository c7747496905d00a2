"""Writes the index: a segment for each ledger, which bounded steps between ledgers merge and expire.

Ledgers fall into aligned *ranges* of 8, 64, 512 and so on. Once a range has closed, its segments are merged into
one. So an entry is rewritten at most once for each size of range, and each size has at most 7 segments waiting. No
range is longer than a third of the archive, which lets whole segments expire. A week of ledgers thus lies in about
20 segments, and a year in about 40.

A merge fills a *growing* segment in the order of its entries, while readers go on using the *live* ones that it comes
from. Its last step makes it live and them *dead*, and later steps delete their blocks. All progress is in the
tables, so a kill loses one step at most.
"""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import astuple

from headerlast.consumers.archive import entries
from headerlast.consumers.archive.index import AFTER_ALL, BEFORE_ALL, place_of, reading_blocks
from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.part import Due
from headerlast.consumers.db.schema.tables import Phase
from headerlast.consumers.db.state import State

# Two blocks fill a page of SQLite, and PostgreSQL keeps a row of this size in its table.
BLOCK_BYTES = 1950
# A step reads or deletes about this many blocks, which takes a few milliseconds.
STEP_BLOCKS = 256
_FAN_OUT = 8
# A writer that has fallen behind merges this many segments at once, and so skips a size of range.
_MAX_SOURCES = 64
# With more segments than this, steps no longer wait until the writer is idle. Each block that a ledger writes then
# allows so many blocks of work, which is more than it will ever cause.
_BEHIND_SEGMENTS, _WORK_PER_BLOCK = 96, 24
# What a statement costs beside its blocks.
_STATEMENT_BLOCKS = 1


class Segment(Struct):
    """A row of `segments`. A growing one has all its entries up to `merged_key` and `merged_place`."""

    id: int
    phase: int
    first_ledger: int
    last_ledger: int
    merged_key: int = BEFORE_ALL[0]
    merged_place: int = BEFORE_ALL[1]

    def overlaps(self, first: int, last: int) -> bool:
        return self.first_ledger <= last and first <= self.last_ledger


def segments_in(db: Database) -> list[Segment]:
    rows = db.query("SELECT * FROM segments ORDER BY first_ledger, id")
    if not all(isinstance(value, int) for row in rows for value in row):
        raise damaged(db.name, "a segment of its index can't be read")
    return [Segment(*row) for row in rows]


class IndexWriter:
    def __init__(self, db: Database, state: State) -> None:
        self._db, self._state = db, state
        self._segments = segments_in(db)
        self._allowance = 0
        # The archive's ledgers when there was last nothing to do.
        self._idle_at: range | None = None

    def add(self, first: int, last: int, runs: list[bytes]) -> None:
        """Stage the entries of the ledgers from `first` to `last`, as one segment."""
        if run := entries.ordered(runs):
            blocks = self._write(self._create(Phase.LIVE, first, last), run)
            self._allowance += _WORK_PER_BLOCK * (blocks + _STATEMENT_BLOCKS)

    def due(self) -> Due:
        if self._idle_at == self._state.archived:
            return Due.NEVER
        if len(self._segments) > _BEHIND_SEGMENTS and self._allowance > 0:
            return Due.NOW
        if self._unwanted() or self._in(Phase.GROWING) or self._closed_range():
            return Due.WHEN_IDLE
        self._idle_at, self._allowance = self._state.archived, 0
        return Due.NEVER

    def step(self) -> None:
        """Deleting comes first, and then the shortest merge: that keeps both the room and the segments few."""
        left = STEP_BLOCKS
        while left > 0:
            if unwanted := self._unwanted():
                left -= self._delete(unwanted, left)
            elif closed := self._closed_range():
                self._create(Phase.GROWING, *closed)
            elif growing := self._in(Phase.GROWING):
                left -= self._merge(min(growing, key=lambda one: one.last_ledger - one.first_ledger))
            else:
                self._idle_at, self._allowance = self._state.archived, 0
                return
        self._allowance = max(self._allowance - STEP_BLOCKS, 0)

    def _in(self, phase: Phase) -> list[Segment]:
        return [segment for segment in self._segments if segment.phase == phase]

    def _unwanted(self) -> Segment | None:
        first = self._state.archive.first
        return next((one for one in self._segments if one.phase == Phase.DEAD or one.last_ledger < first), None)

    def _closed_range(self) -> tuple[int, int] | None:
        """The first and last ledger of the longest range that can be merged now."""
        archived, growing = self._state.archived, self._in(Phase.GROWING)
        live, length, found = self._in(Phase.LIVE), _FAN_OUT, None
        while length <= max(len(archived) // 3, _FAN_OUT):
            ranges = defaultdict(list)
            for segment in live:
                ranges[segment.first_ledger // length].append(segment)
            for number, sources in ranges.items():
                first, last = sources[0].first_ledger, sources[-1].last_ledger
                closed = (number + 1) * length <= archived.stop
                if closed and 1 < len(sources) <= _MAX_SOURCES and not any(g.overlaps(first, last) for g in growing):
                    found = first, last
                    break
            length *= _FAN_OUT
        return found

    def _create(self, phase: Phase, first: int, last: int) -> Segment:
        archive = self._state.archive
        archive.index_segments += 1
        self._segments.append(segment := Segment(archive.index_segments, int(phase), first, last))
        self._segments.sort(key=lambda one: one.first_ledger)
        self._db.insert("segments", [astuple(segment)])
        return segment

    def _write(self, segment: Segment, run: bytes) -> int:
        blocks = entries.pack(run, BLOCK_BYTES)
        self._db.insert("index_blocks", [(segment.id, *block) for block in blocks])
        return len(blocks)

    def _merge(self, target: Segment) -> int:
        """Merge the next blocks of each source, as far as all of them reach. Returns the work done."""
        sources = [one for one in self._in(Phase.LIVE) if one.overlaps(target.first_ledger, target.last_ledger)]
        after, reach, blocks = (target.merged_key, target.merged_place), AFTER_ALL, []
        share = STEP_BLOCKS // max(len(sources), 1) + 1
        for source in sources:
            rows = self._db.query(
                "SELECT last_key, last_place, data FROM index_blocks WHERE segment = ?"
                " AND (last_key, last_place) > (?, ?) ORDER BY last_key, last_place LIMIT ?",
                *(source.id, *after, share),
            )
            for last_key, last_place, data in rows:
                blocks.append(data)
                if (last_key, last_place) >= reach:
                    break
            if len(rows) == share:
                reach = min(reach, (last_key, last_place))
        kept = place_of(self._state.archive.first)
        with reading_blocks():
            self._write(target, entries.ordered([entries.unpack(data, after, reach, kept) for data in blocks]))
        target.merged_key, target.merged_place = reach
        if reach == AFTER_ALL:
            target.phase = int(Phase.LIVE)
            for source in sources:
                source.phase = int(Phase.DEAD)
        self._db.save("segments", [astuple(one) for one in (target, *(sources if reach == AFTER_ALL else ()))])
        return len(blocks) + _STATEMENT_BLOCKS * (len(sources) + 1)

    def _delete(self, segment: Segment, limit: int) -> int:
        """Delete some of a segment's blocks, and with the last of them its row. Returns the work done."""
        db, where = self._db, "FROM index_blocks WHERE segment = ?"
        keys = db.query(f"SELECT last_key, last_place {where} ORDER BY last_key, last_place LIMIT ?", segment.id, limit)
        if keys:
            db.query(f"DELETE {where} AND (last_key, last_place) <= (?, ?)", segment.id, *keys[-1])
        if len(keys) < limit:
            db.query("DELETE FROM segments WHERE id = ?", segment.id)
            self._segments.remove(segment)
        return len(keys) + _STATEMENT_BLOCKS
