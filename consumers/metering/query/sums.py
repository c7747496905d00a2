"""Exact sums between edges in time, from days, quarters and raw readings. No I/O happens here.

Each day's total first goes whole to the period in which the day starts. Where an edge cuts a day, the quarters
from the edge on are then moved to their own periods; and where one cuts a quarter, its raw readings from the
edge on. So an edge needs only data that is at or after it, and is exact wherever that tier's horizon is not.
"""

from bisect import bisect_right
from collections.abc import Iterable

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


class Cuts:
    """What a list of edges needs from each tier."""

    def __init__(self, edges: list[int]) -> None:
        self.edges = edges
        # The first edge inside each day that has one, and likewise for quarters.
        in_days = {edge - edge % DAY: edge for edge in reversed(edges) if edge % DAY}
        self._in_quarters = {edge - edge % QUARTER: edge for edge in reversed(edges) if edge % QUARTER}
        self.hours = [hour for day, edge in in_days.items() for hour in range(edge - edge % HOUR, day + DAY, HOUR)]
        self.raw_hours = {quarter - quarter % HOUR for quarter in self._in_quarters}

    def sum(
        self, days: Iterable[Bucket], hours: Iterable[Bucket], raw: Iterable[tuple[int, int, int]]
    ) -> dict[tuple[int, int], list[int]]:
        """Units and count by series and period. `raw` has series, time and units."""
        sums: dict[tuple[int, int], list[int]] = {}

        def add(series: int, time: int, units: int, count: int) -> None:
            total = sums.setdefault((series, bisect_right(self.edges, time) - 1), [0, 0])
            total[0] += units
            total[1] += count

        def move(series: int, width: int, time: int, units: int, count: int) -> None:
            add(series, time - time % width, -units, -count)
            add(series, time, units, count)

        for day in days:
            add(day[SERIES], day[START], day[DAY_UNITS], day[DAY_COUNT])
        for hour in hours:
            for quarter in range(4):
                if count := hour[COUNTS + quarter]:
                    move(hour[SERIES], DAY, hour[START] + quarter * QUARTER, hour[UNITS + quarter], count)
        for series, time, units in raw:
            if time >= self._in_quarters.get(time - time % QUARTER, time + 1):
                move(series, QUARTER, time, int(units), 1)
        return sums
