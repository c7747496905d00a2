"""What queries need besides `days`, `hours` and `series`, from a store of either format.

A total is its buckets plus the readings that are not folded into them yet. Call these inside one snapshot.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks
from headerlast.consumers.metering.blocks import Raw
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER, starts_between
from headerlast.stream.times import LAST_SECOND

# For up to this many series, searching the text of the unfolded readings is quicker than decoding it.
_FEW_SERIES = 8
_HOURS_AT_ONCE = 24


class Span(Struct, gc=False):
    """A series' readings: how many, between which timestamps, and the units of the one with the latest.

    Format 1 kept times only with raw readings. Where those are gone, `earliest` and `latest` are the first and
    last second of the finest bucket that remains, and `last_units` is None. `register` is the last value of a
    cumulative meter's series.
    """

    count: int
    earliest: int
    latest: int
    last_units: int | None
    register: int | None = None


class Unfolded(Struct, array_like=True, gc=False):
    """A reading in a row of `unfolded`."""

    series: int
    time: int
    units: blocks.Units


# By series, the times and units of its unfolded readings, as they arrived.
Waiting = Mapping[int, Sequence[tuple[int, int]]]
_UNFOLDED = msgspec.json.Decoder(list[Unfolded])


def decode_unfolded(db: Database, text: str) -> list[Unfolded]:
    try:
        return _UNFOLDED.decode(text)
    except (ValueError, TypeError) as error:
        raise damaged(db.name, f"a row of unfolded readings can't be read: {error}") from None


def unfolded(db: Database, state: State, series: Collection[int] | None = None) -> list[tuple[int, int, int]]:
    """Series, time and units of the readings that no bucket holds yet. Each series' are as they arrived."""
    if not state.metering.backlog.readings:
        return []
    texts = [text for (text,) in db.query("SELECT readings FROM unfolded ORDER BY id")]
    if series is not None and len(series) <= _FEW_SERIES:
        searches = [re.compile(rf"\[{one},[^\]]*\]").findall for one in set(series)]
        found = chain.from_iterable(search(text) for search in searches for text in texts)
        texts = [f"[{','.join(found)}]"]
    wanted = None if series is None else set(series)
    readings = (reading for text in texts for reading in decode_unfolded(db, text))
    return [(r.series, r.time, int(r.units)) for r in readings if wanted is None or r.series in wanted]


def waiting(db: Database, state: State, series: Collection[int]) -> Waiting:
    found: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for one, time, units in unfolded(db, state, series):
        found[one].append((time, units))
    return found


def raw(db: Database, state: State, series: Collection[int], ranges: Sequence[tuple[int, int]]) -> Iterator[Raw]:
    """The raw readings from the horizon on, in ranges [start, end) that don't overlap. They come in no set order."""
    horizon = state.metering.raw_horizon
    ranges = sorted((max(start, horizon), end) for start, end in ranges if end > max(start, horizon))
    if not (ranges and series):
        return
    wanted, edges = set(series), [edge for one in ranges for edge in one]
    yield from (one for one in _inherited_raw(db, state, wanted, ranges) if bisect_right(edges, one.time) % 2)
    for block in blocks.holding(db, state.metering, wanted, ranges) if state.metering.inherited else ():
        yield from (one for one in block.readings_of(wanted) if bisect_right(edges, one.time) % 2)


def _inherited_raw(db: Database, state: State, series: set[int], ranges: Sequence[tuple[int, int]]) -> Iterator[Raw]:
    """Format 1's rows, for the hours that the ranges touch. An hour names its newest, and each row the one before."""
    inherited = state.metering.inherited
    if inherited and state.metering.raw.watermark >= inherited.raw_end:
        return
    hours = sorted({hour for start, end in ranges for hour in starts_between(db, "hours", start - start % HOUR, end)})
    for at in range(0, len(hours), _HOURS_AT_ONCE):
        for one, sequence, time, units, source, ledger, tx_hash in db.query(
            "WITH RECURSIVE chain AS (SELECT raw.* FROM hours JOIN raw ON raw.id = hours.last_raw"
            " WHERE hours.start = ANY(?) AND hours.series = ANY(?)"
            " UNION ALL SELECT raw.* FROM chain JOIN raw ON raw.id = chain.previous AND raw.id < chain.id)"
            " SELECT series, sequence, time, units, source, ledger, tx_hash FROM chain",
            *(hours[at : at + _HOURS_AT_ONCE], list(series)),
        ):
            yield Raw(one, sequence, time, int(units), source, ledger, tx_hash)


def next_sequences(db: Database, state: State, series: Collection[int]) -> Counter[int]:
    """How many readings each series has had, which is the sequence number of its next."""
    counts = Counter(one for one, _, _ in unfolded(db, state, series))
    counts.update(dict(db.query("SELECT series, next FROM sequences WHERE series = ANY(?)", list(series))))
    if state.metering.inherited:
        counts.update(dict(db.query("SELECT series, count FROM spans WHERE series = ANY(?)", list(series))))
    return counts


def oldest_sequences(db: Database, state: State, series: Collection[int]) -> dict[int, int]:
    """The lowest sequence number that is still kept raw, for each series that has one."""
    horizon, oldest = state.metering.raw_horizon, dict[int, int]()
    for one in _inherited_raw(db, state, set(series), [(horizon, LAST_SECOND)]):
        if one.time >= horizon:
            oldest[one.series] = min(one.sequence, oldest.get(one.series, one.sequence))
    wanted = set(series) - oldest.keys()
    for block in (
        blocks.holding(db, state.metering, wanted, [(horizon, LAST_SECOND)]) if state.metering.inherited else ()
    ):
        for one in block.readings_of(wanted):
            if one.time >= horizon:
                oldest[one.series] = one.sequence
                wanted.remove(one.series)
        if not wanted:
            break
    return oldest


def spans(db: Database, state: State, series: Collection[int], known: Waiting | None = None) -> dict[int, Span]:
    """The span of each series that has had a reading. A caller that has their unfolded readings gives those."""
    found = _inherited_spans(db, state, series)
    if not state.metering.inherited:
        return found
    folded = db.query("SELECT * FROM spans WHERE series = ANY(?)", list(series))
    known = waiting(db, state, series) if known is None else known
    own = ((one, readings) for one in series if (readings := known.get(one)))
    recent = ((one, len(some), min(some)[0], *max(reversed(some), key=itemgetter(0))) for one, some in own)
    for one, count, earliest, latest, units in (*folded, *recent):
        span = found.get(one) or found.setdefault(one, Span(0, earliest, latest, None))
        span.count, span.earliest = span.count + count, min(span.earliest, earliest)
        if latest >= span.latest:
            span.latest, span.last_units = latest, int(units)
    for one, value in db.query("SELECT series, value FROM registers WHERE series = ANY(?)", list(series)):
        found[one].register = int(value)
    return found


def _inherited_spans(db: Database, state: State, series: Collection[int]) -> dict[int, Span]:
    """For series of format 1, which kept no spans: both ends are found in the days, and then in the finer tiers."""
    counts = dict(db.query("SELECT series, next FROM sequences WHERE series = ANY(?) AND next > 0", list(series)))
    until = state.metering.inherited.until if state.metering.inherited else LAST_SECOND
    days = starts_between(db, "days", 0, until) if counts else []
    first, last = (_outermost(db, state, set(counts), days, side) for side in (0, -1))
    return {one: Span(counts[one], first[one][0], *last[one]) for one in first}


def _outermost(
    db: Database, state: State, series: set[int], days: list[int], side: int
) -> dict[int, tuple[int, int | None]]:
    """The time and units of each series' first reading if `side` is 0, and of its last if it is -1."""
    found: dict[int, tuple[int, int | None]] = {}
    for day in days[:: side or 1]:
        if not series:
            break
        here = [
            one for (one,) in db.query("SELECT series FROM days WHERE start = ? AND series = ANY(?)", day, list(series))
        ]
        series.difference_update(here)
        bounds = dict.fromkeys(here, (day, day + DAY))
        starts = list(range(max(day, state.metering.hour_horizon), day + DAY, HOUR))
        # Where the horizon cuts the day, its last hours are known and its first are not.
        if here and starts and (side or starts[0] == day):
            sql = (
                "SELECT series, start, count0, count1, count2, count3 FROM hours"
                " WHERE start = ANY(?) AND series = ANY(?)"
            )
            for one, start, *counts in db.query(f"{sql} ORDER BY start {'' if side else 'DESC'}", starts, here):
                # Format 1 left an empty hour for a reading that would have overflowed its day.
                if quarters := [start + QUARTER * quarter for quarter, count in enumerate(counts) if count]:
                    bounds[one] = quarters[side], quarters[side] + QUARTER
        by_bounds: dict[tuple[int, int], list[int]] = {}
        for one, (start, end) in bounds.items():
            found[one] = end - 1 if side else start, None
            if side or start >= state.metering.raw_horizon:
                by_bounds.setdefault((start, end), []).append(one)
        for bound, some in by_bounds.items():
            readings = sorted(raw(db, state, some, [bound]), key=lambda r: (r.time, r.sequence), reverse=not side)
            found.update((reading.series, (reading.time, reading.units)) for reading in readings)
    return found


def rejection_counts(
    db: Database, state: State, meter: int, devices: Collection[str], start: int, end: int
) -> Counter[tuple[str, str, int]]:
    """By contract, device and quarter hour, the rejections of the ledgers that closed in the quarters of a range.

    The device '' stands for those whose device could not be read. What format 1 had pruned is not counted.
    """
    counts: Counter[tuple[str, str, int]] = Counter()
    sql = "SELECT contract, device, start, count FROM {} AND meter = ? AND device = ANY(?)"
    for contract, device, quarter, count in _rejections(db, state, start, end, sql, meter, list(devices)):
        counts[contract, device, quarter] += count
    return counts


def only_rejected(
    db: Database, state: State, start: int, end: int, where: str, *parameters: object
) -> set[tuple[int, str, str]]:
    """Meter, contract and device of those with rejections in a range that have never had a reading that counted."""
    sql = (
        f"SELECT * FROM (SELECT DISTINCT device, contract, meter FROM {{}} AND device <> '' AND {where}) r WHERE NOT"
        " EXISTS (SELECT 1 FROM series s WHERE (s.device, s.contract, s.meter) = (r.device, r.contract, r.meter))"
    )
    found = _rejections(db, state, start, end, sql, *parameters)
    return {(meter, contract, device) for device, contract, meter in found}


def _rejections(db: Database, state: State, start: int, end: int, sql: str, *parameters: object) -> list[Any]:
    """Runs a query on the counts in a range, and on the rejections that are not counted yet."""
    metering, within = state.metering, "WHERE start >= ? AND start < ?"
    parameters = start - start % QUARTER, end, *parameters
    rows = db.query(sql.format(f"rejection_counts {within}"), *parameters) if metering.inherited else []
    if metering.uncounted_rejected < metering.rejected.end:
        uncounted = f"({COUNT_REJECTED}) counted {within}"
        rows += db.query(sql.format(uncounted), metering.uncounted_rejected, metering.rejected.end, *parameters)
    return rows


# The rows of `rejected` in a range of ids, as rows of `rejection_counts`.
COUNT_REJECTED = (
    f"SELECT coalesce(device, '') AS device, contract, meter, time / {QUARTER} * {QUARTER} AS start, count(*) AS count"
    " FROM rejected WHERE id >= ? AND id < ? GROUP BY 1, 2, 3, 4"
)
