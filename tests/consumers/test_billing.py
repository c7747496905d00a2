"""What a stranger can't do to a bill, and how a period is closed."""

import contextlib
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest
from multidict import MultiDict

from headerlast.consumers import Meter, Store, retire_meter
from headerlast.consumers.api.paged import volume_page
from headerlast.consumers.api.parameters import ParameterError
from headerlast.consumers.db.locations import connect
from headerlast.consumers.db.sqlite import Sqlite
from headerlast.consumers.metering.query.question import Windows
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.stream import RefusedError, UsageError
from tests.support.building import DAY, HOUR, MAX, T0, Ledgers, address, contract, emit, key, reading, run_ingest
from tests.support.stores import fold, rows, snapshot

USDC = "USDC:GA5ZSEJYB37JRC5AVCIA5MOP4RHTM335X2KGX3IHOJAPP5RE34K4KZVN"


def test_a_sum_past_i128_flags_its_own_row_and_is_refused_only_alone(db):
    chain = Ledgers()
    for time in (T0, T0 + DAY):
        chain.close(time, reading("a", time, 5), reading("a", time, MAX, where="junk"))
    run_ingest(chain.source(), db)
    with Store(db) as store:
        found = {v.contract: (v.units, v.overflow) for v in store.volume(address("a"))}
        assert found == {contract(): (10, False), contract("junk"): (2 * MAX, True)}
        with pytest.raises(RefusedError, match=f"leaves i128: it is {2 * MAX} units"):
            store.volume(contract=contract("junk"))


def test_an_open_range_widens_only_for_the_series_with_the_stray_reading(db):
    chain = Ledgers().close(T0, reading("a", T0, 1), reading("b", 0, 2)).close(T0 + HOUR, reading("c", T0 + 3900, 3))
    run_ingest(chain.source(), db)
    with Store(db) as store:
        assert {v.units: (v.start.timestamp(), v.end.timestamp()) for v in store.volume()} == {
            1: (T0, T0 + HOUR + 1),
            2: (0, T0 + HOUR + 1),
            3: (T0, T0 + 3901),
        }
        hours = store.volume(by="hour")
        assert [sum(v.device == address(name) for v in hours) for name in "abc"] == [2, 3, 2]


def test_old_stray_days_are_not_cut_into_periods_only_to_be_joined_again(monkeypatch):
    strays, asked, at = [reading("b", day * DAY, 1) for day in range(50)], [], Windows.edges
    run_ingest(Ledgers().close(T0, reading("a", T0, 1), *strays).source(), "store.db")
    monkeypatch.setattr(Windows, "edges", lambda self, time: asked.append(time) or at(self, time))
    with Store("store.db") as store:
        found = store.volume(by="15m", window="peak=07:00-22:00")
    assert [(v.start.timestamp(), v.end.timestamp()) for v in found if v.device == address("b") and v.count] == [
        (day * DAY, day * DAY + DAY) for day in range(50)
    ]
    assert min(asked) == T0


def test_a_total_that_may_lack_readings_dated_ahead_is_not_complete(db):
    chain = Ledgers().close(T0 - 5, reading("a", T0 + 290, 1000)).close(T0, reading("a", T0, 1)).close(T0 + DAY)
    run_ingest(chain.source(), db, start=3)
    with Store(db) as store:
        assert [store.volume(start=T0 + ahead, end=T0 + DAY)[0].complete for ahead in (0, 299, 300)] == [0, 0, 1]
        assert [v.seen for v in store.volume(by="hour", end=T0 + 2 * HOUR)] == ["part", "all"]


def test_a_device_that_never_reported_gets_a_row_with_its_rejections(db):
    chain = Ledgers().close(T0, reading("a", T0, 1), reading("b", T0, 2, "stranger")).close(T0 + HOUR)
    run_ingest(chain.source(), db, meters=[Meter("readings", sources=("device",))])
    with Store(db) as store:
        found = {v.device: (v.units, v.unknown, v.rejected) for v in store.volume([address(name) for name in "abc"])}
    assert found == {address("a"): (1, False, 0), address("b"): (0, True, 1), address("c"): (0, True, 0)}


def test_a_device_whose_readings_were_all_rejected_has_a_row_without_being_named(db):
    chain = Ledgers().close(T0, reading("a", T0, 1), reading("a", T0, 2, "stranger"), reading("b", T0, 2, "stranger"))
    chain.close(T0 + DAY, reading("c", T0, 2, "stranger"), reading("a", T0, 2, "stranger", where="new"))
    run_ingest(chain.source(), db, meters=[Meter("readings", sources=("device",))])

    def found(*devices, **query):
        with Store(db) as store:
            return {(v.contract, v.device): (v.unknown, v.rejected) for v in store.volume(devices, **query)}

    a, b, c, new = (contract(), address("a")), (contract(), address("b")), (contract(), address("c")), contract("new")
    assert found(end=T0 + DAY) == {a: (False, 1), b: (True, 1)}
    assert found(start=T0 + DAY) == {a: (False, 0), c: (True, 1), (new, a[1]): (True, 1)}
    assert found(a[1]) == {a: (False, 1), (new, a[1]): (True, 1)}
    assert found(contract=new) == {(new, a[1]): (True, 1)}
    paged, cursor = [], "0_0"
    while cursor:
        with snapshot(db) as (connection, state):
            page = volume_page(
                connection, state, MultiDict(parse_qsl(f"limit=1&cursor={cursor}", keep_blank_values=True))
            )
        paged, cursor = paged + [(row["contract"], row["device"]) for row in page["volumes"]], page["cursor"]
    assert sorted(paged) == sorted(found())


def test_rejections_show_for_good_in_the_period_in_which_they_came(db):
    chain = Ledgers().close(T0, reading("a", T0, 1)).close(T0 + DAY, *[reading("a", T0, 5)] * 2).close(T0 + 30 * DAY)
    run_ingest(chain.source(), db, meters=[Meter("readings", max_lateness="1h")])
    with Store(db) as store:
        assert store.rejected() == []
        assert [v.rejected for v in store.volume(by="day", end=T0 + 3 * DAY)] == [0, 2, 0]


def test_final_is_refused_until_no_ledger_can_change_the_total(db):
    chain, day = Ledgers().close(T0, reading("a", T0, 1)).close(T0 + DAY + HOUR - 1), {"start": T0, "end": T0 + DAY}
    run_ingest(chain.source(), db)
    with Store(db) as store:
        with pytest.raises(RefusedError, match="ever final: it has no max_lateness"):
            store.volume(**day, final=True)
        run_ingest(chain.source(), db, meters=[Meter("readings", max_lateness="1h")])
        with pytest.raises(RefusedError, match=r"not final yet(.|\n)*at or after 2026-01-02T06:30:00\+05:30"):
            store.volume(**day, final=True, tz="Asia/Kolkata")
        with pytest.raises(RefusedError, match="without an end(.|\n)*end=.2026-01-01T23:00:00Z"):
            store.volume(final=True, by="hour")
        chain.close(T0 + DAY + HOUR - 1, reading("a", T0 + DAY - 1, 10))
        run_ingest(chain.close(T0 + DAY + HOUR, reading("a", T0 + DAY - 1, 100)).source(), db)
        assert [(v.units, v.final) for v in store.volume(**day, final=True)] == [(11, True)]


def test_a_total_of_readings_without_their_own_time_is_final_at_its_end():
    transfer = emit([values.symbol("transfer"), values.account(key("a")), values.account(key("b"))], values.i128(1))
    run_ingest(Ledgers().close(T0, transfer).close(T0 + HOUR, transfer).source(), "store.db", meters=["inflow"])
    with Store("store.db") as store:
        assert [(v.final, v.asset) for v in store.volume(by="hour")] == [(True, None), (False, None)]


def test_a_retired_meter_is_final_and_does_not_stand_in_the_way_of_later_ranges():
    chain = Ledgers().close(T0, reading("a", T0, 1)).close(T0 + HOUR)
    run_ingest(chain.source(), "store.db", meters=[Meter("old", "readings"), Meter("new", "readings")])
    retire_meter("old", "store.db")
    run_ingest(chain.close(T0 + DAY, reading("a", T0 + DAY, 20)).source(), "store.db")
    with Store("store.db") as store:
        assert [(v.meter, v.units, v.final, v.through_ledger) for v in store.volume()] == [
            ("old", 1, True, 3),
            ("new", 21, False, 4),
        ]
        assert [v.meter for v in store.volume(start=T0 + 2 * HOUR)] == ["new"]
        assert [(v.meter, v.complete) for v in store.volume(end=T0 + DAY)] == [("old", False), ("new", True)]
        with pytest.raises(RefusedError, match="the meter old has seen(.|\n)*name another with `meter=`"):
            store.volume(end=T0 + DAY, final=True)


@pytest.mark.parametrize("stranger", [False, True])
def test_a_series_in_a_younger_meter_brings_no_refusal_about(stranger):
    chain, day = Ledgers().close(T0, reading("a", T0, 1)), {"start": T0, "end": T0 + DAY}
    run_ingest(chain.source(), "store.db", meters=[Meter("readings", contracts=(contract(),), max_lateness=0)])
    chain.close(T0 + HOUR, *[reading("a", T0 + HOUR, 5, where="junk")] * stranger).close(T0 + DAY)
    run_ingest(chain.source(), "store.db", meters=[Meter("young", "readings", contracts=(contract("junk"),))])
    with Store("store.db") as store:
        for devices in ([], [address("a")]):
            found = [(v.meter, v.units, v.complete) for v in store.volume(devices, **day)]
            assert found == [("readings", 1, True), *[("young", 5, False)] * stranger]
        with pytest.raises(RefusedError, match="the meter young is ever final"):
            store.volume(**day, final=True)
        assert [v.units for v in store.volume(**day, final=True, contract=contract())] == [1]
        with pytest.raises(RefusedError, match="what the meter young has seen"):
            store.volume(**day, meter="young")
    with snapshot("store.db") as (db, state):
        page = volume_page(
            db, state, MultiDict(parse_qsl(f"from={T0}&to={T0 + DAY}&cursor=2_-1", keep_blank_values=True))
        )
    assert len(page["volumes"]) == stranger


def test_a_device_that_only_a_younger_meter_knows_is_refused_for_the_time_before():
    chain = Ledgers().close(T0, reading("a", T0, 1))
    run_ingest(chain.source(), "store.db", meters=[Meter("readings", contracts=(contract(),))])
    chain.close(T0 + DAY, reading("b", T0 + DAY, 5, where="new"))
    run_ingest(chain.source(), "store.db", meters=[Meter("young", "readings")])
    with Store("store.db") as store, pytest.raises(RefusedError, match="what the meter young has seen"):
        store.volume(address("b"), start=T0)


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        (["peak"], "is not a window"),
        (["peak=7-22"], "is not a window"),
        (["peak=07:00-24:01"], "is not a window"),
        (["peak=mon-fry/07:00-22:00"], "neither a day"),
        (["peak=07:00-07:00"], "no length"),
        (["other=07:00-08:00"], "can't be named other"),
        (["a=sun/23:00-01:00", "b=mon/00:30-02:00"], "a and b overlap on Monday at 00:30"),
    ],
)
def test_a_bad_window_says_what_is_wrong(window, cause):
    run_ingest(Ledgers().close(T0).source(), "store.db")
    with Store("store.db") as store, pytest.raises(UsageError, match=cause):
        store.iter_volume(window=window)


def test_series_gives_last_readings_and_finds_the_silent(db):
    chain = Ledgers().close(T0, reading("a", T0, 1), reading("b", T0, 2))
    chain.close(T0 + 30 * DAY, reading("b", T0 + 30 * DAY - HOUR, 30), reading("b", T0 + DAY, 40))
    run_ingest(chain.source(), db, meters=[Meter("readings", devices=tuple(map(address, "abc")), decimals=1)])
    with Store(db) as store:
        last = [(one.last_timestamp.timestamp(), one.last_value) for one in store.series()]
        assert last == [(T0, Decimal("0.1")), (T0 + 30 * DAY - HOUR, 3)]
        assert [one.device for one in store.series(silent=HOUR + 1)] == [address("a"), address("c")]
        assert [one.next_sequence for one in store.series(silent="1h")] == [1, 3, 0]


def open_snapshots(db):
    if "://" in db:
        sql = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"
        return rows(db, sql)
    with contextlib.closing(connect(db, write=True)) as writer:
        writer.query("PRAGMA busy_timeout = 0; UPDATE meter_checksums SET checksum = -checksum")
        writer.query("UPDATE meter_checksums SET checksum = -checksum")
        return writer.value("PRAGMA wal_checkpoint(TRUNCATE)")


def test_the_iterator_is_of_one_moment_and_holds_no_snapshot(db, monkeypatch):
    monkeypatch.setattr("headerlast.consumers.metering.query.volume._TOTALS_AT_ONCE", 0)
    chain = Ledgers().close(T0, *(reading(name, T0, 1) for name in "abc"))
    run_ingest(chain.source(), db)
    with Store(db) as store:
        volumes = store.iter_volume()
        first = next(volumes)
        assert not open_snapshots(db)
        run_ingest(chain.close(T0, *(reading(name, T0, 10) for name in "abc")).source(), db)
        fold(db)
        assert [(v.units, v.through_ledger) for v in (first, *volumes)] == [(1, 2)] * 3
        assert [v.units for v in store.iter_volume()] == [11] * 3


def test_a_querys_work_follows_the_buckets_that_exist(monkeypatch):
    """Each of 2,000 series has one reading, on one of 200 days. SQLite counts the steps that it takes."""
    chain, steps = Ledgers(), []
    for day in range(200):
        chain.close(T0 + day * DAY, *(reading(f"{day}.{n}", T0 + day * DAY, 1) for n in range(10)))
    run_ingest(chain.source(), "store.db", archive=False)
    fold("store.db")
    opened = Sqlite._open

    def counting(self, write):
        opened(self, write)
        self._db.set_progress_handler(lambda: bool(steps.append(1)), 100)

    monkeypatch.setattr(Sqlite, "_open", counting)
    with Store("store.db") as store:
        assert sum(v.units for v in store.volume(window="peak=07:00-22:00", tz="Asia/Kolkata")) == 2000
    assert 0 < 100 * len(steps) < 2000 * 200


def test_real_assets_go_by_their_proven_names(pubnet_store):
    with Store(pubnet_store) as store:
        names = {v.contract: v.asset for v in store.volume()}
        assert names["CAS3J7GYLGXMF6TDJBBYYSE3HQ6BBSMLNUQ34T6TZMYMW2EVH34XOWMA"] == "native"
        assert names["CCW67TSZV3SSS2HXMBQ5JFGCKJNXKZM7UQUWUZPUTHXSTZLEO7SJMI75"] == USDC
        assert sum(v.count for v in store.volume(contract=USDC)) == 424
        assert {v.asset for v in store.volume(contract="XLM")} == {"native"}
        with pytest.raises(UsageError, match="is not an asset"):
            store.volume(contract=USDC[:-1] + "A")


def test_an_asset_is_named_without_classic_events_too(db, ledgers):
    run_ingest(open_source(ledgers / "history/ledger-26154623.base64"), db, meters=["inflow"])
    with Store(db) as store:
        names = {v.asset for v in store.volume()}
    assert None not in names and names - {"native"}


def test_a_token_that_only_claims_an_assets_name_gets_none():
    topics = [values.symbol("transfer"), values.account(key("a")), values.account(key("b")), values.string(USDC)]
    run_ingest(Ledgers().close(T0, emit(topics, values.i128(1))).source(), "store.db", meters=["transfers"])
    with Store("store.db") as store:
        assert [v.asset for v in store.volume()] == [None]


@pytest.mark.parametrize(
    "query", ["window=peak", "window=a=01:00-03:00&window=b=02:00-04:00", "final=soon", "contract=A:B"]
)
def test_a_bad_billing_parameter_over_http_is_named(query):
    run_ingest(Ledgers().close(T0).source(), "store.db")
    with snapshot("store.db") as (db, state), pytest.raises(ParameterError) as caught:
        volume_page(db, state, MultiDict(parse_qsl(query, keep_blank_values=True)))
    assert caught.value.args[0] == query.partition("=")[0]
