"""Compares the days, hours and raw readings with each other."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import (
    COUNTS,
    DAY,
    DAY_COUNT,
    DAY_UNITS,
    HOUR,
    QUARTER,
    SERIES,
    START,
    UNITS,
    Bucket,
)
from headerlast.stream.times import LAST_SECOND, format_time

_HOURS_AT_ONCE = 1000


def check_metering(db: Database, state: State) -> Iterator[str]:
    return chain(_days(db, state), _raw(db, state))


def _rows(db: Database, table: str, start: int) -> list[Bucket]:
    return [list(map(int, row)) for row in db.query(f"SELECT * FROM {table} WHERE start = ?", start)]


def _days(db: Database, state: State) -> Iterator[str]:
    """Each day against its hours, where they are all kept; and all days against the counters."""
    counts: Counter[int] = Counter()
    hours = buckets.starts_between(db, "hours", state.metering.hour_horizon, LAST_SECOND)
    for start in sorted({*buckets.starts_between(db, "days", 0, LAST_SECOND), *(hour - hour % DAY for hour in hours)}):
        days = {day[SERIES]: (day[DAY_UNITS], day[DAY_COUNT]) for day in _rows(db, "days", start)}
        counts.update({series: count for series, (_, count) in days.items()})
        if start < state.metering.hour_horizon:
            continue
        summed: dict[int, tuple[int, int]] = {}
        for hour in chain.from_iterable(_rows(db, "hours", time) for time in range(start, start + DAY, HOUR)):
            units, count = summed.get(hour[SERIES], (0, 0))
            summed[hour[SERIES]] = units + sum(hour[UNITS:COUNTS]), count + sum(hour[COUNTS:])
        for series in days.keys() | summed.keys():
            if days.get(series, (0, 0)) != summed.get(series, (0, 0)):
                yield f"{_name(db, series)}: the day from {format_time(start)} is not the sum of its hours"
    following = Counter(dict(db.query("SELECT series, next FROM sequences")))
    for series in counts.keys() | following.keys():
        if counts[series] != following[series]:
            yield f"{_name(db, series)}: its days count {counts[series]} readings, and it has had {following[series]}"
    if counts.total() != state.metering.readings:
        yield f"the days count {counts.total()} readings, and the store has had {state.metering.readings}"


def _raw(db: Database, state: State) -> Iterator[str]:
    """Each quarter against its raw readings, where they are all kept; and that no raw reading is astray."""
    reached = 0
    for start in buckets.starts_between(
        db, "hours", state.metering.raw_horizon - state.metering.raw_horizon % HOUR, LAST_SECOND
    ):
        all_hours = _rows(db, "hours", start)
        for index in range(0, len(all_hours), _HOURS_AT_ONCE):
            hours, summed = (
                all_hours[index : index + _HOURS_AT_ONCE],
                dict[tuple[int, int], tuple[int, int]](),
            )
            for series, time, value in buckets.raw_of(db, hours, "series, time, units"):
                units, count = summed.get((series, time - time % QUARTER), (0, 0))
                summed[series, time - time % QUARTER] = units + int(value), count + 1
                reached += time >= state.metering.raw_horizon
            for hour in hours:
                for quarter, time in enumerate(range(hour[START], hour[START] + HOUR, QUARTER)):
                    stored = hour[UNITS + quarter], hour[COUNTS + quarter]
                    if time >= state.metering.raw_horizon and stored != summed.get((hour[SERIES], time), (0, 0)):
                        name = _name(db, hour[SERIES])
                        yield f"{name}: the quarter from {format_time(time)} is not the sum of its raw readings"
    ((rows, live),) = db.query(
        "SELECT count(*), count(*) FILTER (WHERE time >= ?) FROM raw", state.metering.raw_horizon
    )
    counted = state.metering.raw.end - state.metering.raw.watermark
    if (rows, live) != (counted, reached):
        yield f"there are {rows} raw readings, {live} live; the counters say {counted}, and the hours lead to {reached}"


def _name(db: Database, series: int) -> str:
    rows = db.query("SELECT device, contract FROM series WHERE id = ?", series)
    return f"{rows[0][0]} in {rows[0][1]}" if rows else f"series {series}"
