from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from headerlast.consumers import Store
from headerlast.stream import DataError, RefusedError, UsageError
from tests.support.building import DAY, HOUR, T0, Ledgers, address, contract, reading, run_ingest


def stamp(text, zone):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp())


def test_readings_fall_on_the_right_side_of_hours_and_days(db):
    times = [T0 + HOUR - 1, T0 + HOUR, T0 + DAY - 1, T0 + DAY]
    run_ingest(
        Ledgers().close(T0).close(T0 + 2 * DAY, *(reading("a", t, 10**n) for n, t in enumerate(times))).source(),
        db,
    )
    with Store(db) as store:
        hours = store.volume(by="hour", end=T0 + DAY + HOUR)
        assert [volume.units for volume in hours] == [1, 10, *[0] * 21, 100, 1000]
        assert [volume.units for volume in store.volume(by="day")] == [111, 1000, 0]
        assert [store.volume(start=start, end=end)[0].units for start, end in pairwise(times)] == [1, 10, 100]


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    """A store that has seen February to December 30, with readings of 1 around each zone's midnights."""
    chain, db = Ledgers(), tmp_path_factory.mktemp("year") / "year.db"
    times = [
        *range(stamp("2026-03-27", "UTC"), stamp("2026-04-02", "UTC"), 900),
        *range(stamp("2026-09-29", "UTC"), stamp("2026-11-02", "UTC"), 900),
    ]
    chain.close(stamp("2026-02-10", "UTC"))
    for at in range(0, len(times), 96):
        chain.close(
            times[at + 95],
            *(
                reading("a", time + 899 * (time % 1800 == 0) - 600 * (time == times[at + 95]), 1)
                for time in times[at : at + 96]
            ),
        )
    run_ingest(chain.close(stamp("2026-12-31", "UTC")).source(), db, archive=False)
    with Store(db) as store:
        yield store


@pytest.mark.parametrize(
    ("zone", "hours"),
    [("Europe/Berlin", 31 * 24 + 1), ("Asia/Kolkata", 31 * 24), ("Asia/Kathmandu", 31 * 24)],
)
def test_a_month_that_ended_60_days_ago_is_billed_exactly(year, zone, hours):
    assert year.status().raw_readings == 0
    (month,) = year.volume(start="2026-10", end="2026-11", tz=zone)
    assert (month.count, month.complete, month.through_ledger) == (4 * hours, True, year.status().last_ledger)
    assert month in year.volume(by="month", tz=zone)


def test_days_and_hours_follow_daylight_saving(year):
    def counts(start, end, by, zone="Europe/Berlin"):
        return [volume.count for volume in year.volume(start=start, end=end, by=by, tz=zone)]

    assert counts("2026-03-28", "2026-03-31", "day") == [96, 92, 96]
    assert counts("2026-10-24", "2026-10-27", "day") == [96, 100, 96]
    assert counts("2026-03-29", "2026-03-30", "hour") == [4] * 23
    assert counts("2026-10-25", "2026-10-26", "hour") == [4] * 25
    assert sum(counts("2026-10-04", "2026-10-05", "hour", "Australia/Lord_Howe")) == 94
    starts = [
        v.start.isoformat()[11:]
        for v in year.volume(start="2026-10-25", end="2026-10-25T04:00", by="hour", tz="Europe/Berlin")
    ]
    assert starts[2:4] == ["02:00:00+02:00", "02:00:00+01:00"]


def test_a_month_seen_only_in_part_is_refused_unless_partial(year):
    with pytest.raises(RefusedError, match="reaches outside(.|\n)*start=.2026-02-10T00:00:00Z"):
        year.volume(start="2026-02", end="2026-03")
    with pytest.raises(RefusedError, match="reaches outside"):
        year.volume(start="2026-12", end="2027-01")
    months = year.volume(start="2026-01", end="2026-06", by="month", partial=True)
    assert [(month.seen, month.complete, month.count > 0) for month in months] == [
        *(
            ("none", False, False),
            ("part", False, False),
            ("all", True, True),
            ("all", True, True),
            ("all", True, False),
        )
    ]


def test_a_refusal_names_the_nearest_range(year):
    with pytest.raises(RefusedError, match='start="2026-10-01T10:00:00Z"` `end="2026-10-02T10:15:00Z"'):
        year.volume(start="2026-10-01T10:01", end="2026-10-02T10:14")


def test_wrong_names_say_so(year):
    known = address("a")
    assert year.volume(f" {known.lower()} ") == year.volume()
    with pytest.raises(UsageError, match="not a valid address"):
        year.volume(known[:-1] + "AB"[known[-1] == "A"])
    assert [(v.device, v.unknown) for v in year.volume([known, address("b")])] == [(known, False), (address("b"), True)]
    with pytest.raises(RefusedError, match="no reading for any device in the contract"):
        year.volume(contract=contract("other"))
    with pytest.raises(RefusedError, match="no meter 'reading'(.|\n)*Its meters are: readings"):
        year.volume(meter="reading")
    with pytest.raises(UsageError, match="the range is empty"):
        year.volume(start="2026-10-01", end="2026-10-01")


def test_a_range_that_earlier_ledgers_may_have_readings_for_is_pointed_out(caplog):
    chain = Ledgers().close(T0 - 5, reading("a", T0 + 290, 100)).close(T0, reading("a", T0, 1)).close(T0 + HOUR)
    run_ingest(chain.source(), "store.db", start=3)
    with Store("store.db") as store:
        store.volume(start=T0 + 300)
        assert not caplog.text
        store.volume(start=T0)
        assert "earlier ledgers may hold readings dated up to 2026-01-01T00:05:00Z" in caplog.text


def test_an_unset_clock_gets_its_utc_day_where_the_zones_day_cant_be_cut():
    run_ingest(Ledgers().close(T0, reading("a", 0, 1)).close(T0 + DAY).source(), "store.db")
    with Store("store.db") as store:
        stray, *days = store.volume(by="day", tz="Europe/Berlin")
    assert (stray.start.timestamp(), stray.end.timestamp(), stray.units, stray.seen) == (0, DAY, 1, "none")
    assert [(day.start.day, day.count) for day in days] == [(1, 0), (2, 0)]


def test_a_close_time_that_goes_back_is_refused():
    with pytest.raises(DataError, match="ledger 3 claims to close before the last one"):
        run_ingest(Ledgers().close(T0 + DAY).close(T0).source(), "store.db")
