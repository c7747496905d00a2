"""The views that other tools read. Each migration makes them anew."""

_VIEW = """
CREATE OR REPLACE VIEW {name} AS
SELECT m.name AS meter, s.contract, s.device, to_timestamp(b.start) AS start, b.units::numeric AS units,
       round(b.units * ('1e-' || m.decimals)::numeric, m.decimals::int) AS total, b.count
FROM ({buckets}) b JOIN series s ON s.id = b.series JOIN meters m ON m.id = s.meter
"""
_LIVE_HOURS = "WHERE start >= (SELECT (json::json ->> 'hour_horizon')::bigint FROM state)"
_VIEWS = {
    "daily_totals": "SELECT * FROM days",
    "hourly_totals": "SELECT start, series, units0 + units1 + units2 + units3 AS units,"
    f" count0 + count1 + count2 + count3 AS count FROM hours {_LIVE_HOURS}",
}
_STATUS_VIEW = """
CREATE OR REPLACE VIEW meter_coverage AS
SELECT m.name AS meter, (c ->> 'first_ledger')::bigint AS first_ledger,
       to_timestamp((c ->> 'first_time')::bigint) AS first_close,
       (j -> 'tip' ->> 'sequence')::bigint AS last_ledger,
       to_timestamp((j -> 'tip' ->> 'close_time')::bigint) AS last_close
FROM meters m, (SELECT json::json AS j FROM state) s, LATERAL (SELECT j -> 'coverage' -> m.id::text AS c) x
"""


def statements(postgres: bool) -> list[str]:
    if not postgres:
        return []
    return [*(_VIEW.format(name=name, buckets=buckets) for name, buckets in _VIEWS.items()), _STATUS_VIEW]
