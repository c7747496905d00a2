"""The widths and limits of buckets, and which of them exist."""

from headerlast.consumers.db.database import Database

MIN_UNITS, MAX_UNITS = -(2**127), 2**127 - 1
QUARTER, HOUR, DAY = 900, 3600, 86_400


def overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def starts_between(db: Database, table: str, first: int, end: int) -> list[int]:
    """The starts in [first, end) for which any series has a bucket, at the cost of one probe for each."""
    rows = db.query(
        f"WITH RECURSIVE found (start) AS (SELECT min(start) FROM {table} WHERE start >= ? UNION ALL"
        f" SELECT (SELECT min(start) FROM {table} WHERE start > found.start) FROM found WHERE found.start < ?)"
        " SELECT start FROM found WHERE start < ?",
        *(first, end, end),
    )
    return [start for (start,) in rows]
