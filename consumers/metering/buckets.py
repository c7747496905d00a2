"""The rows of `hours` and `days`, and the arithmetic on them."""

from typing import Any

from headerlast.consumers.db.database import Database

MIN_UNITS, MAX_UNITS = -(2**127), 2**127 - 1
QUARTER, HOUR, DAY = 900, 3600, 86_400
# Columns. Both tables begin with start and series; an hour has four units and four counts.
START, SERIES = 0, 1
DAY_UNITS, DAY_COUNT = 2, 3
LAST_RAW, UNITS, COUNTS = 2, 3, 7

Bucket = list[int]


def add(day: Bucket, hour: Bucket | None, timestamp: int, units: int) -> str | None:
    """Add a reading to its buckets, or change nothing and name the one that would leave i128."""
    day_units = day[DAY_UNITS] + units
    if hour:
        quarter = UNITS + timestamp % HOUR // QUARTER
        quarter_units = hour[quarter] + units
        hour_units = hour[3] + hour[4] + hour[5] + hour[6] + units
        if not (MIN_UNITS <= quarter_units <= MAX_UNITS and MIN_UNITS <= hour_units <= MAX_UNITS):
            return "hour"
    if not MIN_UNITS <= day_units <= MAX_UNITS:
        return "day"
    if hour:
        hour[quarter] = quarter_units
        hour[quarter + 4] += 1
    day[DAY_UNITS] = day_units
    day[DAY_COUNT] += 1
    return None


def load(db: Database, table: str, starts: list[int], series: list[int]) -> list[Bucket]:
    """The buckets that exist for each of these starts and each of these series."""
    rows = db.query(f"SELECT * FROM {table} WHERE start = ANY(?) AND series = ANY(?)", starts, series)
    return [list(map(int, row)) for row in rows]


def starts_between(db: Database, table: str, first: int, end: int) -> list[int]:
    """The starts in [first, end) for which any series has a bucket, at the cost of one probe for each."""
    rows = db.query(
        f"WITH RECURSIVE found (start) AS (SELECT min(start) FROM {table} WHERE start >= ? UNION ALL"
        f" SELECT (SELECT min(start) FROM {table} WHERE start > found.start) FROM found WHERE found.start < ?)"
        " SELECT start FROM found WHERE start < ?",
        *(first, end, end),
    )
    return [start for (start,) in rows]


def raw_of(db: Database, hours: list[Bucket], columns: str) -> list[Any]:
    """Columns of the raw readings that remain of these hours, found by following each hour's chain."""
    return db.query(
        "WITH RECURSIVE chain AS (SELECT * FROM raw WHERE id = ANY(?) UNION ALL"
        f" SELECT raw.* FROM chain JOIN raw ON raw.id = chain.previous) SELECT {columns} FROM chain",
        [hour[LAST_RAW] for hour in hours],
    )
