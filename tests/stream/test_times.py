from zoneinfo import ZoneInfo

import pytest

from headerlast.stream import UsageError
from headerlast.stream.times import parse_duration, parse_time, parse_zone
from tests.support.building import T0

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    "text",
    ["2026-01-01T01:00", " 2026-01-01 01:00:00 ", "2026-01-01t00:00:00z", "2026-01-01T05:30+05:30", str(T0)],
)
def test_ways_to_write_a_time(text):
    assert parse_time(text, BERLIN) == T0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2026", "not a time"),
        ("2026-11-01+05:30", "needs a T and a time"),
        ("20261101-05", "needs a T and a time"),
        ("20260101", "could be a date or Unix seconds"),
        (str(T0 * 1000), "in seconds"),
        ("2026-01-01T00:00:00.5", "fraction"),
        ("2026-10-25T02:30", "skipped or repeated"),
        ("2026-03-29T02:30", "skipped or repeated"),
    ],
)
def test_a_time_that_is_unclear_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_time(text, BERLIN)


def test_durations_and_zones():
    assert [parse_duration(text) for text in ("0", "90m", "7d", 12)] == [0, 5400, 604_800, 12]
    with pytest.raises(UsageError, match="not a duration"):
        parse_duration("1M")
    with pytest.raises(UsageError, match="Asia/Kolkata"):
        parse_zone("kolkata")
