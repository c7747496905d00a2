"""Deletes what a store has of one meter from a time on, and copies in what a draft has from that time on.

The caller holds the writer's lock and one transaction, so queries see the old meter or the new, and a kill leaves
the old. If the time is 0, the store's counters end up as those of a store that never had the old meter.

Raw readings and rejections are logs that all meters share, numbered without gaps in the order of their ledgers, which
is how they are pruned. So each is written anew, as it would be had the store always had the meters that it has now.
"""

import heapq
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import attrgetter

from msgspec.structs import astuple, replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.tables import Log, MeteringState
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks, marks, stored
from headerlast.consumers.metering.blocks import Block, Raw
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER, starts_between
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.marks import Mark
from headerlast.consumers.metering.query.sums import sums_between, totals_before
from headerlast.consumers.metering.rollup import duplicates, folding
from headerlast.consumers.metering.rollup.headroom import HEAVY_WEIGHT
from headerlast.consumers.metering.stored import Series, Span
from headerlast.consumers.rebuild.plan import DRAFTED, RebuildPlan
from headerlast.stream.times import LAST_SECOND

_ITS_SERIES = "series IN (SELECT id FROM series WHERE meter = ?)"
_QUARTERS = HOUR // QUARTER
_BLOCKS_AT_ONCE = 64
# Rejections that are being merged in wait at ids from here on, which no store reaches.
_WAITING = 2**61


def delete_meter(db: Database, state: State, meter: int) -> None:
    """Delete all that a meter has counted. Its definition and the state are the caller's to save."""
    folding.finish(db, state.metering)
    old = stored.series_of(db, meter)
    _cut(db, state, meter, old, 0)
    if old:
        _rewrite_raw(db, state, {one.id for one in old}, 0, None, {})
    _rewrite_rejections(db, state.metering, meter, 0, None)
    duplicates.forget(db, meter)
    db.query("DELETE FROM listings WHERE meter = ?", meter)
    state.metering.coverage.pop(meter, None)
    state.metering.series_checksums.pop(meter, None)


def replace_meter(db: Database, state: State, plan: RebuildPlan, draft: Database, built: State) -> None:
    """The draft has reached the store's tip. The meter's definition and the state are the caller's to save."""
    meter, since = plan.number, plan.since
    folding.finish(db, state.metering)
    folding.finish(draft, built.metering)
    old, drafted = stored.series_of(db, meter), stored.series_of(draft, DRAFTED)
    fleet = Fleet.load(db, state, meter, plan.old.meter if plan.old else plan.meter)
    if since and plan.old and not plan.old.meter.counts_payments:
        marks.write_out(db, state, plan.old, fleet, since, marks.FLAGS)
    fleet = fleet.rebuilt(plan.meter, since, {one.device for one in (*old, *drafted)})
    fleet.save(db, meter)
    counted = [one.id for one in old if since and plan.meter.cumulative]
    totals, kept = totals_before(db, state, counted, since), _cut(db, state, meter, old, since)
    merger = _Merger(db, state, plan, draft, built, [one for one in old if one.id in kept], drafted)
    merger.copy_marks(fleet, totals, kept)
    merger.copy_buckets()
    _rewrite_raw(db, state, {one.id for one in old}, since, draft, merger.ids)
    _rewrite_rejections(db, state.metering, meter, since, draft)
    duplicates.forget(db, meter, built.metering.coverage[DRAFTED].first_ledger * bool(since))
    duplicates.copy(draft, db, meter, merger.ids)
    for rows in draft.scan("assets"):
        db.save("assets", rows)
    merger.copy_coverage()


def _cut(db: Database, state: State, meter: int, series: list[Series], since: int) -> dict[int, Span]:
    """Delete all from a time on but what is in the logs. Returns the spans of the series that have earlier readings."""
    ids, midnight = [one.id for one in series], since + -since % DAY
    spans = stored.spans(db, state, ids)
    later = _counts_from(db, state, spans, since)
    state.metering.readings -= sum(later.values())
    # A series that an earlier rebuild began at its own cut stays begun, even if it has counted nothing since.
    kept = {one: replace(span, count=span.count - later[one]) for one, span in spans.items() if span.earliest < since}
    rest = sums_between(db, state, ids, since, midnight)
    folding.add(db, days=[(midnight - DAY, one, -units, -count) for one, (units, count) in sorted(rest.items())])
    db.query(
        f"DELETE FROM days WHERE (start >= ? OR (start = ? AND count = 0)) AND {_ITS_SERIES}",
        midnight,
        midnight - DAY,
        meter,
    )
    hour, quarter = since - since % HOUR, since % HOUR // QUARTER
    if quarter:
        emptied = ", ".join(f"units{q} = 0, count{q} = 0" for q in range(quarter, _QUARTERS))
        db.query(f"UPDATE hours SET {emptied} WHERE start = ? AND {_ITS_SERIES}", hour, meter)
    empty = "start >= ? AND (start >= ? OR count0 + count1 + count2 = 0)"
    db.query(f"DELETE FROM hours WHERE {empty} AND {_ITS_SERIES}", hour, since, meter)
    shortened = [one for one in kept if later[one]]
    days = reversed(starts_between(db, "days", 0, since)) if shortened else ()
    last_days = _first_days(db, state, shortened, days, range(midnight))
    for one in shortened:  # unless the raw readings know better
        kept[one].latest, kept[one].last_units = min(last_days.get(one, since) + DAY, since) - 1, None
    db.query(f"DELETE FROM register_states WHERE {_ITS_SERIES}", meter)
    db.query(f"DELETE FROM spans WHERE {_ITS_SERIES}", meter)
    db.insert("spans", [(one, s.count, s.earliest, s.latest, s.last_units) for one, s in kept.items()])
    gone = [one for one in series if one.id not in kept]
    for table, column in (("weights", "series"), ("series", "id")) if gone else ():
        db.query(f"DELETE FROM {table} WHERE {column} = ANY(?)", [one.id for one in gone])
    state.metering.deleted_series += len(gone)
    if gone:
        state.metering.series_checksums[meter] -= sum(stored.checksum(*astuple(one)) for one in gone)
    db.query("DELETE FROM marks WHERE meter = ? AND start >= ?", meter, since)
    db.query("UPDATE marks SET stop = ? WHERE meter = ? AND stop > ?", since, meter, since)
    db.query("DELETE FROM eventless_runs WHERE meter = ? AND first_time >= ?", meter, since)
    db.query("UPDATE eventless_runs SET last_time = ? WHERE meter = ? AND last_time >= ?", since - 1, meter, since)
    return kept


def _counts_from(db: Database, state: State, spans: dict[int, Span], since: int) -> dict[int, int]:
    """How many readings each series has from a time on."""
    divided = [one for one, span in spans.items() if span.earliest < since <= span.latest]
    whole = {one: span.count * (span.earliest >= since) for one, span in spans.items()}
    return whole | {one: count for one, (_, count) in sums_between(db, state, divided, since, LAST_SECOND).items()}


def _first_days(db: Database, state: State, series: list[int], days: Iterable[int], times: range) -> dict[int, int]:
    """For each series, the first of these days on which it has a reading within these times."""
    found: dict[int, int] = {}
    for day in days:
        if not (series := [one for one in series if one not in found]):
            break
        found |= dict.fromkeys(sums_between(db, state, series, max(day, times.start), min(day + DAY, times.stop)), day)
    return found


class _Merger:
    """Copies a draft's series into the store's that are `kept`. `ids` says which id each has in the store.

    The others get new ids, so that none that a client remembers comes to mean another series.
    """

    def __init__(
        self,
        db: Database,
        state: State,
        plan: RebuildPlan,
        draft: Database,
        built: State,
        kept: list[Series],
        drafted: list[Series],
    ) -> None:
        self._db, self._state, self._plan, self._draft, self._built = db, state, plan, draft, built
        self._kept, self._drafted, ids = kept, drafted, [one.id for one in drafted]
        self._spans, self._registers = stored.spans(draft, built, ids), stored.registers(draft, ids)
        self._counts = _counts_from(draft, built, self._spans, plan.since)
        named = {(one.contract, one.device): one.id for one in kept}
        self.ids = {one.id: number for one in drafted if (number := named.get((one.contract, one.device)))}
        new = [o for o in drafted if o.id not in self.ids and (self._counts.get(o.id) or o.id in self._registers)]
        names = ((plan.number, one.contract, one.device) for one in new)
        self.ids |= zip((one.id for one in new), stored.create_series(db, state.metering, names))

    def copy_buckets(self) -> None:
        db, draft, ids, since = self._db, self._draft, self.ids, self._plan.since
        midnight, first_hour = since + -since % DAY, max(since - since % HOUR, self._state.metering.hour_horizon)
        rest = sums_between(draft, self._built, list(ids), since, midnight)
        folding.add(db, days=sorted((midnight - DAY, ids[one], *sums) for one, sums in rest.items()))
        for rows in draft.scan("days"):
            db.insert("days", [(start, ids[one], *sums) for start, one, *sums in rows if start >= midnight])
        for rows in draft.scan("hours"):
            db.insert(
                "hours", [(start, ids[one], *sums) for start, one, *sums in rows if start >= max(first_hour, since)]
            )
            for start, one, *sums in (row for row in rows if first_hour <= row[0] < since):
                later = [value * (start + at % _QUARTERS * QUARTER >= since) for at, value in enumerate(sums)]
                folding.add(db, hours=[(start, ids[one], *later)] if any(later) else [])
        spans = {one: self._spans[one] for one, count in self._counts.items() if count}
        begun = [one for one, span in spans.items() if span.earliest < since]
        days = starts_between(draft, "days", since - since % DAY, LAST_SECOND) if begun else []
        firsts = _first_days(draft, self._built, begun, days, range(since, LAST_SECOND))
        earliest = {one: max(firsts[one], since) if one in firsts else span.earliest for one, span in spans.items()}
        folding.add(
            db, spans=[(ids[n], self._counts[n], earliest[n], s.latest, s.last_units) for n, s in spans.items()]
        )
        # A register that has counted nothing since the cut has begun all the same.
        unheard = {ids[one] for one in self._registers if one not in spans} - {one.id for one in self._kept}
        db.save("spans", [(one, 0, since, 0, None) for one in sorted(unheard)])
        self._state.metering.readings += sum(self._counts.values())
        weights = dict(db.query("SELECT * FROM weights WHERE series = ANY(?)", [one.id for one in self._kept]))
        added = ((ids[one], weight) for one, weight in draft.query("SELECT * FROM weights") if one in ids)
        db.save("weights", [(one, min(weights.get(one, 0) + weight, HEAVY_WEIGHT)) for one, weight in added])

    def copy_marks(self, fleet: Fleet, totals: dict[int, int], kept: dict[int, Span]) -> None:
        """`totals` are what the kept series have counted. A dial goes on from what the draft shows at the cut."""
        db, meter, since, drafted = self._db, self._plan.number, self._plan.since, self._drafted
        own = marks.load(self._draft, DRAFTED, drafted, range(LAST_SECOND))
        found = [replace(m, start=max(m.start, since)) for one in drafted for m in own[one.id] if m.stop > since]
        before = totals_before(self._draft, self._built, list(self._registers) if since else [], since)
        shifts = {one: before[one] - totals.get(self.ids[one], 0) for one in self._registers}
        for source, register in self._registers.items():
            register.shift(shifts[source])
            if register.hold:  # like a written mark, it must flag nothing before the cut
                register.hold.start = max(register.hold.start, since)
        stored.save_registers(db, {self.ids[one]: register for one, register in self._registers.items()})
        # Each series of either side, under its id in the store, and what it is in the draft.
        in_draft = {number: one for one, number in self.ids.items()}
        series = {one.id: one for one in self._kept} | {
            self.ids[one.id]: replace(one, id=self.ids[one.id]) for one in drafted if since and one.id in self.ids
        }
        earlier = marks.load(db, meter, list(series.values()), range(since))
        for number, one in series.items():
            source, name = in_draft.get(number, 0), (one.contract, one.device)
            base = marks.base_of(mark for mark in own.get(source, ()) if mark.start < since)
            jump = (base or 0) + shifts.get(source, 0) - sum(int(mark.jump) for mark in earlier[number])
            if jump or base is not None or marks.base_of(earlier[number]) is not None:
                found.append(Mark(*name, "no dial" if base is None else "dial", since, since + 1, str(jump)))
            first = self._spans[source].earliest if source in self._spans else 0
            if base is None and number in kept and first >= since and not self._plan.meter.counts_payments:
                found += marks.silences(fleet, *name, range(kept[number].latest, first), since)
        marks.save(db, meter, found)

    def copy_coverage(self) -> None:
        plan, since, coverage = self._plan, self._plan.since, self._built.metering.coverage[DRAFTED]
        runs = self._draft.query("SELECT * FROM eventless_runs WHERE last_time >= ?", since)
        self._db.insert("eventless_runs", [(plan.number, max(first, since), *rest) for _, first, *rest in runs])
        if since and plan.old:
            old, run = self._state.metering.coverage[plan.number], coverage.eventless_since
            coverage = replace(
                old,
                latest=max(coverage.latest, since),
                last_ledger=None,
                last_time=None,
                eventless_since=(run[0], max(run[1], since)) if run else None,
                kept_until=min(since, plan.old.final_until),
                silences_from=since,
                unchecked_until=min(since, old.unchecked_until),
                any_contract_until=min(since, old.any_contract_until) if plan.old.meter.contracts else since,
            )
        self._state.metering.coverage[plan.number] = replace(coverage, rebuilt_at=int(time.time()), rebuilt_from=since)


def _rewrite_raw(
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


def _rewrite_rejections(db: Database, state: MeteringState, meter: int, since: int, draft: Database | None) -> None:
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
