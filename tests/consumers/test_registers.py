"""Registers, retries and strangers: the faults of real meters, and what each costs."""

import csv

import pytest
from msgspec.structs import replace

from headerlast.consumers import Meter, Store, load_meters
from headerlast.consumers.metering.rollup import duplicates, screening
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from tests.support.building import DAY, HOUR, T0, Ledgers, address, emit, key, reading, run_ingest
from tests.support.rebuilds import part, run_rebuild
from tests.support.stores import contents, totals

ROLLOVER = 100_000_000
DIAL = Meter("readings", cumulative=True, rollover=ROLLOVER, max_lateness="3h", decimals=0)
# What a register shows hour by hour, what was used, and the flags of a row that has it all.
FAULTS = {
    "steady": ("5000 5010 5010 5030", 30, ""),
    "zeros": ("5000 5010 0 0 5020 5030", 30, "held"),
    "dips": ("5000 4990 5010 5009 5020 5030", 30, "held"),
    "spike": ("5000 5010 905000 5020 5030", 30, "held"),
    "surge": ("5000 5010 25010 25020", 20_020, "held"),
    "reset": ("5000 5010 3 13 23", 30, "held reset"),
    "counts from 0 and recovers": ("5000 5010 0 1 2 5020 5030", 30, "held reset"),
    "recovers by less than a leap": ("50 60 0 1 70 80", 30, "held reset"),
    "falls twice and recovers": ("5000 5010 20 21 0 1 5020 5030", 30, "held reset"),
    "replaced, then recovers": ("900000 900010 5000 5010 0 1 5020 5030", 40, "held reset"),
    "recovers with a dip": ("5000 5010 0 1 5009 5020 5030", 30, "held reset"),
    "garbage before it recovers": ("5000 5010 0 1 2400 5020 5030", 30, "held reset"),
    "a zero and a surge": ("5000 5010 0 25010 25020", 20_020, "held"),
    "a zero and a dip": ("5000 5010 0 5009 5020 5030", 30, "held"),
    "a zero and a spike": ("5000 5010 0 905000 5020 5030", 30, "held"),
    "wrap": ("99999980 99999990 5 15", 35, ""),
    "a zero near the top": ("99999970 99999980 0 99999979 99999990", 20, "held"),
    "a reset in the top tenth": ("95000000 95000010 3 13 23", 30, "held reset"),
    "a spike at first": ("5000 905000 5010 5020", 20, "held"),
    "a spike while it stands still": ("5000 5000 5000 8000 5000 5010", 10, "held"),
    "a reset in the top tenth while it stands still": ("93000000 93000000 3 13 23", 20, "held reset"),
    "a wrap at first": ("99999995 5 15", 20, ""),
    "still in doubt": ("5000 5010 905000", 10, "held"),
}


def hourly(shown, start=T0):
    chain = Ledgers()
    for hour in range(max(map(len, shown.values()))):
        time = start + hour * HOUR
        chain.close(time, *(reading(name, time, own[hour]) for name, own in shown.items() if hour < len(own)))
    return chain


def reasons(db):
    with Store(db) as store:
        return [one.reason.partition(":")[0] for one in store.rejected()]


def test_no_fault_adds_to_a_total_and_each_is_flagged(db):
    chain = hourly({name: list(map(int, shown.split())) for name, (shown, *_) in FAULTS.items()})
    run_ingest(chain.source(), db, meters=[DIAL])
    with Store(db) as store:
        found = {row.device: (row.units, " ".join(row.flags)) for row in store.volume()}
        (doubted,) = store.series(address("still in doubt"))
    assert {name: found[address(name)] for name in FAULTS} == {name: one[1:] for name, one in FAULTS.items()}
    assert (doubted.register, doubted.held, doubted.last_timestamp.timestamp()) == (5010, 905_000, T0 + 2 * HOUR)
    assert set(reasons(db)) == {"glitch", "reset"} and contents(db)


def test_a_smaller_fall_stays_a_dip_until_it_has_lasted_for_max_silence():
    meter = Meter("readings", cumulative=True, max_silence="3h")
    run_ingest(hourly({"a": [5000, 5010, 4000, 4010, 4020, 4030, 4040]}).source(), "store.db", meters=[meter])
    assert reasons("store.db") == ["glitch", "glitch", "reset"]
    assert list(totals("store.db").values()) == [(30, 5)]


def test_a_register_that_returns_from_a_smaller_fall_is_not_billed_for_it():
    shown = [731_000 + 10 * hour - 900 * (3 <= hour < 10) for hour in range(14)]
    run_ingest(hourly({"a": shown}).source(), "store.db", meters=[Meter("readings", cumulative=True, max_silence="3h")])
    assert [units for units, _ in totals("store.db").values()] == [130]


@pytest.mark.parametrize("since", [10, 30])
def test_a_rebuild_from_a_time_remembers_a_fall_before_it(since):
    chain = hourly({"a": [731_000 + 10 * hour if not 5 <= hour < 40 else 10 * hour for hour in range(45)]})
    run_ingest(part(chain, last=35), "store.db", meters=[replace(DIAL, max_silence=2 * HOUR)])
    run_rebuild("readings", "store.db", since=T0 + since * HOUR, yes=True)
    run_ingest(part(chain), "store.db")
    assert [units for units, _ in totals("store.db").values()] == [440]


def test_a_rebuild_does_not_take_a_register_for_amounts_unless_it_is_told_to():
    run_ingest(hourly({"a": [5000, 5010]}).source(), "store.db", meters=[DIAL])
    for keys, units in ({}, 10), ({"cumulative": False}, 10_010):
        run_rebuild(Meter("readings", **keys), "store.db", yes=True)
        assert list(totals("store.db").values()) == [(units, 2)]


def test_a_reading_at_midnight_closes_the_day_before_it(db):
    run_ingest(hourly({"a": [1000, 1001, 1051, 1053]}, T0 - 2 * HOUR).source(), db, meters=[DIAL])
    with Store(db) as store:
        assert [row.units for row in store.volume(by="day")] == [51, 2]
        (closing,) = store.readings(address("a"), start=T0 - 60, end=T0)
    assert (closing.timestamp.timestamp(), closing.units, closing.register) == (T0, 50, 1051)


def test_held_units_never_reach_a_total_that_is_final(db):
    chain = hourly({"a": [1000, 1001, 9001]}, T0 - 2 * HOUR).close(T0 + 5 * HOUR)
    run_ingest(chain.source(), db, meters=[DIAL])
    with Store(db) as store:
        (before,) = store.volume(end=T0, final=True)
        run_ingest(chain.close(T0 + 6 * HOUR, reading("a", T0 + 6 * HOUR, 9002)).source(), db)
        (after,), hours = store.volume(end=T0, final=True), store.volume(start=T0, by="hour")
    assert (before.units, before.flags) == (after.units, after.flags) == (1, ("held",))
    assert [row.units for row in hours] == [0, 0, 8000, 0, 0, 1, 0]


def test_ordinary_readings_need_no_python(monkeypatch):
    """Nor does a large value slow its neighbours."""
    chain = hourly({name: [1000, 1010] for name in "abc"})
    run_ingest(chain.source(), "store.db", meters=[DIAL, Meter("amounts", "readings")])
    for name in ("_step", "_note_time"):
        monkeypatch.setattr(screening.Screen, name, None)
    monkeypatch.setattr(screening.Headroom, "_add", None)
    monkeypatch.setattr(duplicates, "load", None)
    transfer = emit(
        [values.symbol("transfer"), values.account(key("a")), values.account(key("b"))], values.i128(2**100)
    )
    chain.close(T0 + 2 * HOUR, transfer, *(reading(name, T0 + 2 * HOUR, 1015) for name in "abc"))
    assert run_ingest(chain.source(), "store.db", meters=["inflow"]).readings == 7


@pytest.mark.parametrize("raw_retention", [0, "7d"])
def test_a_retry_counts_once_also_after_a_restart(db, raw_retention):
    batch = [reading("a", T0 - 60 * n, 10) for n in range(3)]
    meter = Meter("readings", sources=["device", address("gateway")])
    chain = Ledgers().close(T0, *batch, batch[0]).close(T0 + 5, *batch)
    run_ingest(chain.source(), db, meters=[meter], raw_retention=raw_retention)
    others = reading("a", T0, 11), reading("a", T0 - 1, 10), reading("a", T0, 10, "gateway"), reading("b", T0, 10)
    summary = run_ingest(chain.close(T0 + 3 * DAY, *batch, *others).source(), db)
    assert (summary.readings, summary.rejected_readings) == (4, 3)
    assert sorted(totals(db).values()) == [(10, 1), (71, 7)]
    assert run_ingest(chain.close(T0 + 3 * DAY + 1, batch[1]).source(), db).readings == 1


@pytest.mark.parametrize("restart", [False, True])
def test_only_so_many_readings_are_remembered(monkeypatch, restart):
    monkeypatch.setattr(duplicates, "REMEMBERED_READINGS", 3)
    chain = Ledgers().close(T0, reading("a", T0, 1), reading("a", T0, 2)).close(T0 + 5, reading("a", T0, 1))
    chain.close(T0 + 10, reading("a", T0, 3), reading("a", T0, 4))
    if restart:
        run_ingest(chain.source(), "store.db")
    run_ingest(chain.close(T0 + 15, reading("a", T0, 1), reading("a", T0, 2)).source(), "store.db")
    assert list(totals("store.db").values()) == [(11, 5)]


def test_payments_are_never_duplicates_and_never_silent():
    transfer = emit([values.symbol("transfer"), values.account(key("a")), values.account(key("b"))], values.i128(1))
    run_ingest(
        Ledgers().close(T0, transfer).close(T0, transfer).close(T0 + 9 * DAY).source(), "store.db", meters=["inflow"]
    )
    with Store("store.db") as store:
        assert [(row.units, row.flags) for row in store.volume()] == [(2, ())]


def test_a_silence_flags_the_rows_that_it_touches_until_a_late_reading_fills_it(db):
    def silent():
        with Store(db) as store:
            return [n for n, row in enumerate(store.volume(by="day")) if row.flags]

    chain = Ledgers().close(T0, reading("a", T0, 1)).close(T0 + DAY, reading("a", T0 + DAY, 1)).close(T0 + 2 * DAY + 1)
    run_ingest(chain.source(), db)
    assert silent() == [1, 2]
    run_ingest(chain.close(T0 + 4 * DAY, reading("a", T0 + 4 * DAY, 1)).source(), db)
    assert silent() == [1, 2, 3]
    run_ingest(chain.close(T0 + 4 * DAY, reading("a", T0 + 2 * DAY, 1)).source(), db)
    assert silent() == [2, 3]
    run_ingest(chain.close(T0 + 4 * DAY, reading("a", T0 + 3 * DAY, 1)).source(), db)
    assert silent() == []


def test_a_stranger_cannot_report_for_a_device_until_it_is_admitted(caplog):
    chain = Ledgers().close(T0, reading("a", T0, 1), *[reading("a", T0, 500, "gateway")] * 2)
    run_ingest(chain.source(), "store.db")
    assert caplog.text.count(f"{address('gateway')} is not one of the meter's sources. If that is a gateway") == 1
    chain.close(T0 + 5, reading("a", T0 + 5, 20, "gateway"), reading("a", T0, 500, "stranger"))
    run_ingest(chain.source(), "store.db", meters=[Meter("readings", sources=["device", address("gateway")])])
    assert list(totals("store.db").values()) == [(21, 2)]
    run_ingest(
        chain.close(T0 + 9, reading("a", T0, 300, "x")).source(), "store.db", meters=[Meter("readings", sources=["*"])]
    )
    assert list(totals("store.db").values()) == [(321, 3)]


def test_the_recorded_faults(ledgers):
    cases = ledgers.parent / "cases"
    for name in ("dials", "month-end"):
        run_ingest(open_source(cases / f"{name}.records"), f"{name}.db", meters=load_meters(cases / "registers.toml"))
    for meter in ("plain", "wraps"):
        found = {device: units for (_, device), (units, _) in totals("dials.db", meter).items()}
        assert found == {row["device"]: int(row[meter]) for row in csv.DictReader((cases / "dials.csv").open())}
    with Store("month-end.db") as store:
        days = store.volume(meter="plain", start="2026-01-31", end="2026-02-02", by="day")
    assert [(row.units, row.flags) for row in days] == [(73, ()), (24, ()), (40, ("silent",)), (440, ("silent",))]
    run_ingest(open_source(cases / "retry-and-stranger.records"), "retry.db")
    assert list(totals("retry.db").values()) == [(40, 1)] and reasons("retry.db") == ["duplicate", "source"]
