"""What queries need besides `days`, `hours` and `series`.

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
from headerlast.consumers.metering.buckets import QUARTER
from headerlast.stream.times import LAST_SECOND

# For up to this many series, searching the text of the unfolded readings is quicker than decoding it.
_FEW_SERIES = 8


class Span(Struct, gc=False):
    """A series' readings: how many, between which timestamps, and the units of the one with the latest.

    For a series whose readings were pruned before it had a span, `earliest` and `latest` are the first and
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
    for block in blocks.holding(db, state.metering, wanted, ranges):
        yield from (one for one in block.readings_of(wanted) if bisect_right(edges, one.time) % 2)


def next_sequences(db: Database, state: State, series: Collection[int]) -> Counter[int]:
    """How many readings each series has had, which is the sequence number of its next."""
    counts = Counter(one for one, _, _ in unfolded(db, state, series))
    counts.update(dict(db.query("SELECT series, count FROM spans WHERE series = ANY(?)", list(series))))
    return counts


def oldest_sequences(db: Database, state: State, series: Collection[int]) -> dict[int, int]:
    """The lowest sequence number that is still kept raw, for each series that has one."""
    horizon, oldest = state.metering.raw_horizon, dict[int, int]()
    wanted = set(series)
    for block in blocks.holding(db, state.metering, wanted, [(horizon, LAST_SECOND)]):
        for one in block.readings_of(wanted):
            if one.time >= horizon:
                oldest[one.series] = one.sequence
                wanted.remove(one.series)
        if not wanted:
            break
    return oldest


def spans(db: Database, state: State, series: Collection[int], known: Waiting | None = None) -> dict[int, Span]:
    """The span of each series that has had a reading. A caller that has their unfolded readings gives those."""
    found: dict[int, Span] = {}
    folded = db.query("SELECT * FROM spans WHERE series = ANY(?)", list(series))
    known = waiting(db, state, series) if known is None else known
    own = ((one, readings) for one in series if (readings := known.get(one)))
    recent = ((one, len(some), min(some)[0], *max(reversed(some), key=itemgetter(0))) for one, some in own)
    for one, count, earliest, latest, units in (*folded, *recent):
        span = found.get(one) or found.setdefault(one, Span(0, earliest, latest, None))
        span.count, span.earliest = span.count + count, min(span.earliest, earliest)
        if latest >= span.latest:
            span.latest, span.last_units = latest, None if units is None else int(units)
    for one, value in db.query("SELECT series, value FROM registers WHERE series = ANY(?)", list(series)):
        found[one].register = int(value)
    return found


def rejection_counts(
    db: Database, state: State, meter: int, devices: Collection[str], start: int, end: int
) -> Counter[tuple[str, str, int]]:
    """By contract, device and quarter hour, the rejections of the ledgers that closed in the quarters of a range.

    The device '' stands for those whose device could not be read.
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
    within = "rejection_counts WHERE start >= ? AND start < ?"
    return db.query(sql.format(within), start - start % QUARTER, end, *parameters)


# The rows of `rejected` in a range of ids, as rows of `rejection_counts`.
COUNT_REJECTED = (
    f"SELECT coalesce(device, '') AS device, contract, meter, time / {QUARTER} * {QUARTER} AS start, count(*) AS count"
    " FROM rejected WHERE id >= ? AND id < ? GROUP BY 1, 2, 3, 4"
)
