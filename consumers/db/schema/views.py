"""The views that other tools read. Each migration makes them anew.

A total is its bucket plus the readings that are not folded into it yet. PostgreSQL adds those as NUMERICs. SQLite
has no integer that wide, so its views split each number into three limbs of decimal digits, add the limbs, and
join them again. They need no extension, and work in any program that opens the file. That is slow, so a bucket
that fits 64 bits and has nothing to add goes straight through. The digits are also cast to numbers, which compare and
sort rightly but are rounded where they don't fit.
"""

from typing import NamedTuple

_DAY, _HOUR, _QUARTER = 86_400, 3600, 900
# These are in meter.py too: the decimals of an asset, and how far ahead a reading may be dated.
_ASSET_DECIMALS, _AHEAD_SECONDS = 7, 300
_QUARTERS = range(_HOUR // _QUARTER)
# An i128 has 39 digits. Limbs of this size can be added 900,000 times within 64 bits.
_DIGITS = 13
_BASE = 10**_DIGITS
# The device goes along with the series at every step, so that a condition on it reaches the tables.
_KEY, _DEVICE = "start, series, device", "JOIN series ON series.id = series"


class _Dialect(NamedTuple):
    """`field` and `time` are patterns: for a JSON document's value as text, and for a timestamp from Unix seconds."""

    create: str
    field: str
    time: str
    larger: str
    coverage: str
    unfolded: str


_POSTGRES = _Dialect(
    create="CREATE OR REPLACE VIEW {0} AS {1}",  # which keeps its grants
    field="({0}::json ->> '{1}')",
    time="to_timestamp({0})",
    larger="greatest",
    coverage="(s.json::json -> 'coverage' -> m.id::text)",
    unfolded="SELECT (r ->> 0)::bigint AS series, (r ->> 1)::bigint AS time, (r ->> 2)::numeric AS units"
    " FROM unfolded, jsonb_array_elements(readings::jsonb) r",
)
_SQLITE = _Dialect(
    create="DROP VIEW IF EXISTS {0}; CREATE VIEW {0} AS {1}",
    field="json_extract({0}, '$.{1}')",
    time="datetime({0}, 'unixepoch')",
    larger="max",
    coverage="json_extract(s.json, '$.coverage.\"' || m.id || '\"')",
    unfolded="SELECT json_extract(r.value, '$[0]') AS series, json_extract(r.value, '$[1]') AS time,"
    " json_extract(r.value, '$[2]') AS units FROM unfolded, json_each(readings) r",
)

_POSTGRES_SUMMED = f"""
SELECT {_KEY}, sum(units)::numeric AS units, sum(count)::bigint AS count FROM ({{0}} UNION ALL {{1}}) t GROUP BY {_KEY}
"""
_POSTGRES_ROWS = """
SELECT meter, contract, device, to_timestamp(start) AS start, units, total, count, complete,
       units::text AS units_text, total::text AS total_text
FROM (SELECT *, round(units * ('1e-' || decimals)::numeric, decimals::int) AS total FROM ({0}) named) scaled
"""
_SQLITE_ROWS = """
SELECT meter, contract, device, datetime(start, 'unixepoch') AS start, CAST(units_text AS NUMERIC) AS units,
       CAST(total_text AS REAL) AS total, count, complete, units_text, total_text
FROM (
  SELECT *, minus || coalesce(nullif(ltrim(digits, '0'), ''), '0') AS units_text,
         CASE WHEN decimals IS NOT NULL THEN
           minus || coalesce(nullif(ltrim(substr(digits, 1, length(digits) - decimals), '0'), ''), '0')
                 || CASE WHEN decimals THEN '.' || substr(digits, -decimals) ELSE '' END END AS total_text
  FROM ({0})
)
"""
_SQLITE_PLAIN = f"""
SELECT {_KEY}, count, substr('-', 1, units < 0) AS minus,
       substr('{"0" * 3 * _DIGITS}' || ltrim(units, '-'), -{3 * _DIGITS}) AS digits FROM ({{0}})
"""
# After the carries each lower limb is less than the base, so the sum has the sign of the first limb that isn't 0.
# With that sign taken out, a limb that is still negative borrows from the one above. DISTINCT drops no row: it keeps
# SQLite from working out the digits again wherever they are used.
_SQLITE_SUMMED = f"""
WITH terms AS (
  SELECT {_KEY}, count, 1 - 2 * (substr(units, 1, 1) = '-') AS sign, ltrim(units, '-') AS digits FROM ({{0}})
), sums AS (
  SELECT {_KEY}, sum(count) AS count,
         sum(sign * CAST(substr(digits, -{2 * _DIGITS}, -{2 * _DIGITS}) AS INTEGER)) AS high,
         sum(sign * CAST(substr(digits, -{_DIGITS}, -{_DIGITS}) AS INTEGER)) AS middle,
         sum(sign * CAST(substr(digits, -{_DIGITS}) AS INTEGER)) AS low
  FROM terms GROUP BY {_KEY}
), carried AS (
  SELECT {_KEY}, count, high + (middle + low / {_BASE}) / {_BASE} AS high,
         (middle + low / {_BASE}) % {_BASE} AS middle, low % {_BASE} AS low FROM sums
), signed AS (
  SELECT *, 1 - 2 * (coalesce(nullif(high, 0), nullif(middle, 0), low) < 0) AS sign FROM carried
), borrowed AS (
  SELECT {_KEY}, count, sign, sign * high AS high, sign * middle - (sign * low < 0) AS middle, sign * low AS low
  FROM signed
)
SELECT DISTINCT {_KEY}, count, substr('-', 1, sign < 0) AS minus,
       printf('%0{_DIGITS}d%0{_DIGITS}d%0{_DIGITS}d', high - (middle < 0), (middle + {_BASE}) % {_BASE},
              (low + {_BASE}) % {_BASE}) AS digits
FROM borrowed
"""


def _horizon(sql: _Dialect, width: int) -> str:
    return "0" if width == _DAY else f"(SELECT {_number(sql, 'json', 'hour_horizon')} FROM state)"


def _unfolded(sql: _Dialect, width: int) -> str:
    return (
        f"SELECT time / {width} * {width} AS start, series, device, units, 1 AS count"
        f" FROM ({sql.unfolded}) r {_DEVICE} WHERE time >= {_horizon(sql, width)}"
    )


def _lookups(table: str) -> str:
    """A condition that all buckets meet, and that makes SQLite look up a device's and not scan for them.

    Keys begin with the start, so it lists the starts. The planner would take both ways for equally good, unless it
    is told that few series will pass.
    """
    following = f"SELECT (SELECT min(start) FROM {table} WHERE start > at) FROM found WHERE at IS NOT NULL"
    starts = f"WITH RECURSIVE found (at) AS (SELECT min(start) FROM {table} UNION ALL {following}) SELECT at FROM found"
    return f"start IN ({starts}) AND unlikely(series.meter IS NOT 0)"


def _buckets(sql: _Dialect, width: int, where: str = "TRUE", *, apart: bool = False) -> str:
    """Each bucket's key, units and count. With `apart`, an hour's quarters aren't added."""
    where += f" AND start >= {_horizon(sql, width)}"
    if width == _DAY:
        return f"SELECT {_KEY}, units, count FROM days {_DEVICE} WHERE {where}"
    if width == _HOUR and not apart:
        return f"SELECT {_KEY}, {_sum('units')} AS units, {_sum('count')} AS count FROM hours {_DEVICE} WHERE {where}"
    units, count = (
        f"CASE q {' '.join(f'WHEN {q} THEN {name}{q}' for q in _QUARTERS)} END" for name in ("units", "count")
    )
    quarters = " UNION ALL ".join(f"SELECT {q} AS q" for q in _QUARTERS)
    return (
        f"SELECT start + q * {_QUARTER} / {width} * {width} AS start, series, device, {units} AS units,"
        f" {count} AS count FROM hours {_DEVICE} CROSS JOIN ({quarters}) quarters WHERE {where} AND {count} > 0"
    )


def _sum(column: str) -> str:
    return " + ".join(f"{column}{quarter}" for quarter in _QUARTERS)


def _missed(listing: str) -> str:
    """Holds for a listing under which some or all of its device's readings were not taken."""
    return f"({listing}.status = 'excluded' OR {listing}.cut_off = 1)"


def _first_overlap(width: int) -> str:
    """Holds for just one of the times in which a device's readings were missed, of those that reach into a bucket."""
    earlier = f"SELECT 1 FROM listings e WHERE (e.meter, e.device) = (l.meter, l.device) AND {_missed('e')}"
    overlaps = f"{_missed('l')} AND l.start < b.start + {width} AND l.stop > b.start"
    return f"{overlaps} AND NOT EXISTS ({earlier} AND e.start < l.start AND e.stop > b.start)"


def _named(sql: _Dialect, width: int, totals: str) -> str:
    """Totals with their meter, contract and decimals, and whether the meter took the device's readings throughout.

    The offset keeps either database from parsing the meter's definition again for each row. A subquery for each
    row would make PostgreSQL expect such a cost that it spent seconds on compiling the query.
    """
    kind, timestamp = (sql.field.format("m.definition", key) for key in ("kind", "timestamp"))
    dated, lateness = f"({kind} = 'readings' OR {timestamp} IS NOT NULL)", _number(sql, "m.definition", "max_lateness")
    ahead = f"{_number(sql, sql.coverage, 'first_ledger')} > 2 AND {dated}"
    retired = f"{_number(sql, sql.coverage, 'last_ledger')} IS NOT NULL"
    meters = (
        f"SELECT m.id, m.name, m.decimals, {sql.larger}({_number(sql, sql.coverage, 'kept_until')},"
        f" {_last(sql, 'last_time', 'close_time')} + 1"
        f" - CASE WHEN {retired} AND {dated} THEN coalesce({lateness}, 0) ELSE 0 END) AS whole_until,"
        f" {_number(sql, sql.coverage, 'first_time')}"
        f" + CASE WHEN {ahead} THEN {_AHEAD_SECONDS} ELSE 0 END AS whole_from"
        " FROM meters m, state s WHERE s.id = 1 LIMIT 1000000 OFFSET 0"
    )
    return f"""
    SELECT b.*, m.name AS meter, s.contract,
           coalesce(m.decimals, CASE WHEN s.contract IN (SELECT contract FROM assets) THEN {_ASSET_DECIMALS} END)
             AS decimals,
           b.start >= whole_from AND b.start + {width} <= whole_until AND l.meter IS NULL AS complete
    FROM ({totals}) b JOIN series s ON s.id = b.series CROSS JOIN ({meters}) m
    LEFT JOIN listings l ON l.meter = m.id AND l.device = b.device AND {_first_overlap(width)}
    WHERE m.id = s.meter
    """


def _postgres_totals(width: int) -> str:
    summed = _POSTGRES_SUMMED.format(_buckets(_POSTGRES, width), _unfolded(_POSTGRES, width))
    return _POSTGRES_ROWS.format(_named(_POSTGRES, width, summed))


def _sqlite_totals(width: int) -> str:
    """SQLite's sum of integers is a float if it would not be exact.

    It takes no condition through a GROUP BY into a union, so only buckets that have readings waiting go through one.
    """
    table, stored, units = ("days", _DAY, "units") if width == _DAY else ("hours", _HOUR, _sum("units"))
    keys = f"SELECT (series << 32) + time / {stored} FROM ({_SQLITE.unfolded})"
    settled = f"(series << 32) + start / {stored} NOT IN ({keys})"
    waiting = f"(start, series) IN (SELECT time / {stored} * {stored}, series + 0 FROM ({_SQLITE.unfolded}))"
    narrow, wide = (f"{_lookups(table)} AND typeof({units}) {op} 'integer' AND {settled}" for op in ("=", "<>"))
    terms = (
        _buckets(_SQLITE, width, wide, apart=True),
        f"{_buckets(_SQLITE, width, waiting, apart=True)} UNION ALL {_unfolded(_SQLITE, width)}",
    )
    parts = _SQLITE_PLAIN.format(_buckets(_SQLITE, width, narrow)), *map(_SQLITE_SUMMED.format, terms)
    return "UNION ALL".join(_SQLITE_ROWS.format(_named(_SQLITE, width, part)) for part in parts)


def _number(sql: _Dialect, document: str, name: str) -> str:
    return f"CAST({sql.field.format(document, name)} AS BIGINT)"


def _last(sql: _Dialect, own: str, of_tip: str) -> str:
    """A retired meter's ledgers end before the tip."""
    return f"coalesce({_number(sql, sql.coverage, own)}, {_number(sql, sql.field.format('s.json', 'tip'), of_tip)})"


def _coverage(sql: _Dialect) -> str:
    last_ledger, last_time = _last(sql, "last_ledger", "sequence"), _last(sql, "last_time", "close_time")
    return (
        f"SELECT m.name AS meter, {_number(sql, sql.coverage, 'first_ledger')} AS first_ledger,"
        f" {sql.time.format(_number(sql, sql.coverage, 'first_time'))} AS first_close,"
        f" {last_ledger} AS last_ledger, {sql.time.format(last_time)} AS last_close FROM meters m, state s"
    )


def _missing_events(sql: _Dialect) -> str:
    return (
        f"SELECT m.name AS meter, e.first_ledger, {sql.time.format('e.first_time')} AS first_close, e.last_ledger,"
        f" {sql.time.format('e.last_time')} AS last_close FROM eventless_runs e JOIN meters m ON m.id = e.meter"
    )


def statements(postgres: bool) -> list[str]:
    sql, totals = (_POSTGRES, _postgres_totals) if postgres else (_SQLITE, _sqlite_totals)
    widths = {"daily_totals": _DAY, "hourly_totals": _HOUR, "quarter_hourly_totals": _QUARTER}
    views = {name: totals(width) for name, width in widths.items()}
    views |= {"meter_coverage": _coverage(sql), "missing_classic_events": _missing_events(sql)}
    return [sql.create.format(name, select) for name, select in views.items()]
