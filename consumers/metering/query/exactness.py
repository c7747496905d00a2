"""Which instants a store can still cut at, and the nearest range to one that it can't."""

from datetime import tzinfo
from itertools import takewhile

from headerlast.consumers.metering.buckets import DAY, QUARTER
from headerlast.consumers.metering.query.periods import By, boundaries


def is_exact(edge: int, raw_horizon: int, hour_horizon: int) -> bool:
    return edge % DAY == 0 or edge >= (hour_horizon if edge % QUARTER == 0 else raw_horizon)


def nearest_range(start: int, end: int, by: By | None, zone: tzinfo, *horizons: int) -> tuple[int, int]:
    def near(edge: int) -> list[int]:
        times = [
            edge,
            *horizons,
            *(edge - edge % width + step for width in (DAY, QUARTER) for step in (0, width)),
        ]
        return sorted((time for time in times if is_exact(time, *horizons)), key=lambda time: abs(time - edge))

    start, end = near(start)[0], near(end)[0]
    while True:
        if end <= start:
            end = next(time for time in near(start) if time > start)
        inner = takewhile(end.__gt__, boundaries(by, zone, start)) if by else ()
        wrong = [edge for edge in inner if edge > start and not is_exact(edge, *horizons)]
        if not (by and wrong):
            return start, end
        start = next(e for e in boundaries(by, zone, wrong[-1]) if e > wrong[-1] and is_exact(e, *horizons))
