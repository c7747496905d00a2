"""Reads and writes what the store keeps of series: their names, spans, registers, readings and rejections.

A total is its buckets plus the readings that are not folded into them yet. Read all of them inside one snapshot.
"""

import re
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.schema.tables import MeteringState
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import blocks
from headerlast.consumers.metering.blocks import Raw
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER, starts_between
from headerlast.consumers.metering.registers import Register
from headerlast.stream.times import LAST_SECOND

# A device that never reported stands in as a series with an id from here on, which no store reaches.
FIRST_UNKNOWN = 10**11
# For up to this many series, searching the text of the unfolded readings is quicker than decoding it.
_FEW_SERIES = 8


class Series(Struct, frozen=True, gc=False):
    id: int
    meter: int
    contract: str
    device: str

    @property
    def unknown(self) -> bool:
        return self.id >= FIRST_UNKNOWN


class Span(Struct, gc=False):
    """A series' readings: how many, between which times, and the units of the latest.

    Where nothing is left of the first or the last but its bucket, its time is that bucket's first or last second, and
    `last_units` is None.
    """

    count: int
    earliest: int
    latest: int
    last_units: int | None
    register: Register | None = None

    @property
    def heard(self) -> int:
        """The latest timestamp. A register's reading counts a second before that, or not yet."""
        return self.register.heard if self.register else self.latest


class Unfolded(Struct, array_like=True, gc=False):
    """A reading in a row of `unfolded`."""

    series: int
    time: int
    units: blocks.Units


# By series, the times and units of its unfolded readings, as they arrived.
UnfoldedBySeries = Mapping[int, Sequence[tuple[int, int]]]
_UNFOLDED, _REGISTER = msgspec.json.Decoder(list[Unfolded]), msgspec.json.Decoder(Register)


def create_series(db: Database, state: MeteringState, names: Iterable[tuple[int, str, str]]) -> range:
    """Give the next ids to series of these meters, contracts and devices."""
    rows = [(number, *name) for number, name in enumerate(names, state.series + 1)]
    for row in rows:
        state.series_checksums[row[1]] = state.series_checksums.get(row[1], 0) + checksum(*row)
    db.insert("series", rows)
    state.series += len(rows)
    return range(state.series + 1 - len(rows), state.series + 1)


def checksum(number: int, meter: int, contract: str, device: str) -> int:
    return zlib.crc32(f"{number} {meter} {contract} {device}".encode())


def series_of(db: Database, meter: int) -> list[Series]:
    return [Series(*row) for row in db.query("SELECT * FROM series WHERE meter = ? ORDER BY id", meter)]


def decode_unfolded(db: Database, text: str) -> list[Unfolded]:
    try:
        return _UNFOLDED.decode(text)
    except (ValueError, TypeError) as error:
        raise damaged(db.name, f"a row of unfolded readings can't be read: {error}") from None


def unfolded(db: Database, state: State, series: Collection[int] | None = None) -> Iterator[tuple[int, int, int]]:
    """Series, time and units of the readings that no bucket holds yet. Each series' are as they arrived."""
    if not state.metering.backlog.readings:
        return iter(())
    texts = [text for (text,) in db.query("SELECT readings FROM unfolded ORDER BY id")]
    if series is not None and len(series) <= _FEW_SERIES:
        searches = [re.compile(rf"\[{one},[^\]]*\]").findall for one in set(series)]
        found = chain.from_iterable(search(text) for search in searches for text in texts)
        texts = [f"[{','.join(found)}]"]
    wanted = None if series is None else set(series)
    readings = (reading for text in texts for reading in decode_unfolded(db, text))
    return ((r.series, r.time, int(r.units)) for r in readings if wanted is None or r.series in wanted)


def unfolded_by_series(db: Database, state: State, series: Collection[int] | None = None) -> UnfoldedBySeries:
    found: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for one, time, units in unfolded(db, state, series):
        found[one].append((time, units))
    return found


class Buckets:
    """Whole days and hours of all series or of some, with their unfolded readings added in."""

    def __init__(self, db: Database, state: State, series: Collection[int] | None = None) -> None:
        self._db, self._series = db, series
        self._unfolded: dict[tuple[int, int], list[tuple[int, int, int]]] = defaultdict(list)
        for one in unfolded(db, state, series):
            for width in (DAY, HOUR):
                self._unfolded[width, one[1] - one[1] % width].append(one)

    def starts(self, width: int, times: range) -> set[int]:
        """Those of the days or hours, by their `width`, that have a reading."""
        pending = (start for own, start in self._unfolded if own == width and start in times)
        return {*starts_between(self._db, "days" if width == DAY else "hours", times.start, times.stop), *pending}

    def at(self, width: int, start: int) -> dict[int, list[int]]:
        """By series, a day's units and count, or the units of an hour's four quarters and then their counts."""
        (table, size), found = ("days", DAY) if width == DAY else ("hours", QUARTER), {}
        only, named = ("", []) if self._series is None else (" AND series = ANY(?)", [list(self._series)])
        for _, series, *sums in self._db.query(f"SELECT * FROM {table} WHERE start = ?{only}", start, *named):
            found[series] = list(map(int, sums))
        for series, time, units in self._unfolded.get((width, start), ()):
            sums = found.setdefault(series, [0, 0] * (width // size))
            sums[time % width // size] += units
            sums[(width + time % width) // size] += 1
        return found


def raw(db: Database, state: State, series: Collection[int], ranges: Sequence[tuple[int, int]]) -> Iterator[Raw]:
    """The raw readings from the horizon on, in ranges [start, end) that don't overlap. They come in no set order."""
    horizon = state.metering.raw_horizon
    ranges = sorted((max(start, horizon), end) for start, end in ranges if end > max(start, horizon))
    wanted, edges = set(series), [edge for one in ranges for edge in one]
    for block in blocks.holding(db, state.metering, wanted, ranges) if ranges and series else ():
        yield from (one for one in block.readings_of(wanted) if bisect_right(edges, one.time) % 2)


def oldest_sequences(db: Database, state: State, series: Collection[int]) -> dict[int, int]:
    """The lowest sequence number that is still kept raw, for each series that has one."""
    horizon, oldest, wanted = state.metering.raw_horizon, dict[int, int](), set(series)
    for block in blocks.holding(db, state.metering, wanted, [(horizon, LAST_SECOND)]):
        for one in block.readings_of(wanted):
            if one.time >= horizon:
                oldest[one.series] = one.sequence
                wanted.remove(one.series)
        if not wanted:
            break
    return oldest


def spans(
    db: Database, state: State, series: Collection[int], known: UnfoldedBySeries | None = None
) -> dict[int, Span]:
    """The span of each series that has had a reading. A caller that has their unfolded readings gives those."""
    rows = db.query("SELECT * FROM spans WHERE series = ANY(?)", list(series))
    found = {
        one: Span(count, first, last, None if units is None else int(units)) for one, count, first, last, units in rows
    }
    known = unfolded_by_series(db, state, series) if known is None else known
    found |= {one: joined(found.get(one), span_of(known[one])) for one in series if one in known}
    for one, register in registers(db, list(found)).items():
        found[one].register = register
    return found


def span_of(readings: Sequence[tuple[int, int]]) -> Span:
    """The span of readings that are given as times and units, in the order in which they arrived."""
    return Span(len(readings), min(readings)[0], *max(reversed(readings), key=itemgetter(0)))


def joined(first: Span | None, then: Span) -> Span:
    if first is None:
        return then
    last = first if first.latest > then.latest else then
    return Span(first.count + then.count, min(first.earliest, then.earliest), last.latest, last.last_units)


def registers(db: Database, series: list[int]) -> dict[int, Register]:
    rows = db.query("SELECT * FROM register_states WHERE series = ANY(?)", series) if series else []
    try:
        return {one: _REGISTER.decode(text) for one, text in rows}
    except (ValueError, TypeError) as error:
        raise damaged(db.name, f"a register can't be read: {error}") from None


def save_registers(db: Database, by_series: Mapping[int, Register | None]) -> None:
    ids = sorted(by_series)
    texts = map(bytes.decode, map(msgspec.json.encode, map(by_series.__getitem__, ids)))
    db.save("register_states", list(zip(ids, texts)))


def eventless(db: Database, meter: int, closes: range) -> list[tuple[range, range]]:
    """The ledgers and close times of each run without the classic events that a meter needs, if it reaches a range."""
    sql = "SELECT * FROM eventless_runs WHERE meter = ? AND last_time >= ? AND first_time < ? ORDER BY first_time"
    runs = db.query(sql, meter, closes.start, closes.stop)
    return [(range(first, last + 1), range(since, until + 1)) for _, since, until, first, last in runs]


def rejection_counts(
    db: Database, meter: int, devices: Collection[str], closes: range
) -> list[tuple[str, str, int, int]]:
    """Contract, device, quarter hour and count of the rejections in the ledgers that closed in a range's quarters."""
    return db.query(
        "SELECT contract, device, start, count FROM rejection_counts"
        " WHERE start >= ? AND start < ? AND meter = ? AND device = ANY(?)",
        *(closes.start - closes.start % QUARTER, closes.stop, meter, list(devices)),
    )


def only_rejected(db: Database, closes: range, where: str, *parameters: object) -> list[tuple[int, str, str]]:
    """Meter, contract and device of those with rejections in a range that have never had a reading that counted."""
    return db.query(
        "SELECT meter, contract, device FROM (SELECT DISTINCT device, contract, meter FROM rejection_counts"
        f" WHERE start >= ? AND start < ? AND device <> '' AND {where}) r WHERE NOT EXISTS"
        " (SELECT 1 FROM series s WHERE (s.device, s.contract, s.meter) = (r.device, r.contract, r.meter))",
        *(closes.start - closes.start % QUARTER, closes.stop, *parameters),
    )
