"""Closing a period."""

import hashlib
from pathlib import Path

import pytest

from headerlast.consumers import Meter, Store, load_meters, retire_meter
from headerlast.producers import open_source
from headerlast.stream import ConsentError, RefusedError, UsageError
from tests.consumers.test_billing_model import view
from tests.consumers.test_fleet import fleet
from tests.release.recorded import released_store, unpack
from tests.support.building import DAY, HOUR, T0, Ledgers, address, contract, reading, run_ingest
from tests.support.processes import cli
from tests.support.rebuilds import run_rebuild

FIRST_DAY = {"start": T0, "end": T0 + DAY}


def report(chain, hours, **devices):
    """Each device has a function from the hour to its dial, which gives None where it is silent."""
    for hour in hours:
        shown = ((name, dial(hour)) for name, dial in devices.items())
        chain.close(T0 + hour * HOUR, *(reading(n, T0 + hour * HOUR, value) for n, value in shown if value is not None))
    return chain.source()


def steady(hour):
    return 1000 + 10 * hour


def lines(db, **query):
    with Store(db) as store:
        text = store.statement("readings", **FIRST_DAY | {"accept": True} | query).csv.decode()
    for name in "abcd":
        text = text.replace(f"{contract()},{address(name)}", name)
    return text.splitlines()[1:]


def test_it_has_every_device_with_its_dials_total_and_flags(db):
    source = report(
        Ledgers(),
        range(-2, 51, 2),
        a=steady,
        b=lambda hour: steady(hour) if hour < 12 else hour - 12,
        d=lambda hour: steady(hour) if hour >= 6 else None,
    )
    run_ingest(source, db, meters=[fleet("a=Anna, Jr", "bBen", "cCleo", "d", cumulative=True, decimals=1)])
    assert lines(db) == [
        ",d,,106.0,124.0,18.0,",
        '"\'=Anna, Jr",a,,100.0,124.0,24.0,',
        "Ben,b,,100.0,1.2,11.2,held reset",
        "Cleo,c,,,,0.0,silent",
    ]
    assert lines(db, window="night=00:00-06:00")[2:4] == [
        '"\'=Anna, Jr",a,night,100.0,124.0,6.0,',
        '"\'=Anna, Jr",a,other,100.0,124.0,18.0,',
    ]
    with pytest.raises(
        RefusedError, match=rf"flagged\n  {address('b')} \(Ben\): held, reset\n  {address('c')} \(Cleo\)"
    ):
        lines(db, accept=False)


def test_it_is_refused_until_nothing_in_it_can_change():
    chain, dials = Ledgers(), {"a": steady, "b": lambda hour: steady(hour) if hour < 21 else None}
    run_ingest(report(chain, range(-1, 25), **dials), "store.db", meters=[fleet("a", "b", cumulative=True)])
    with pytest.raises(RefusedError, match="not final yet"):
        lines("store.db")
    run_ingest(report(chain, range(25, 46), **dials), "store.db")
    with pytest.raises(RefusedError, match=rf"whether a silence .* {address('b')}\n.* closes at 2026-01-02T21:00:01Z"):
        lines("store.db")
    run_ingest(chain.close(T0 + 45 * HOUR + 1).source(), "store.db")
    assert sorted(lines("store.db")) == [",a,,1000,1240,240,", ",b,,1000,1200,200,silent"]
    with pytest.raises(UsageError, match="can't be cut at 2026-01-01T07:10:00Z"):
        lines("store.db", window="peak=07:10-08:00")


def test_a_rebuild_that_would_change_only_its_lines_or_flags_needs_consent():
    run_ingest(report(Ledgers(), range(30), a=steady), "store.db", meters=[fleet("a")])
    run_ingest(Ledgers().source(), "store.db", meters=[fleet("a", max_silence="1m")])
    for loss, meter in {"other lines, for 1": fleet("a", "b"), "other flags": "readings"}.items():
        with pytest.raises(ConsentError, match=loss):
            run_rebuild(meter, "store.db")


def test_it_needs_a_meter_that_names_its_contracts():
    run_ingest(report(Ledgers(), range(50), a=steady), "store.db", meters=[Meter("readings", max_lateness=0)])
    with pytest.raises(RefusedError, match="does not name its contracts"):
        lines("store.db")
    run_rebuild(fleet("a"), "store.db", since=T0 + DAY, yes=True)
    with pytest.raises(RefusedError, match="named no contracts before 2026-01-02"):
        lines("store.db")
    assert lines("store.db", start=T0 + DAY, end=T0 + 2 * DAY) == [",a,,,,32520,"]


def test_each_customer_gets_what_was_used_in_their_time(db):
    chain, dials = Ledgers(), dict.fromkeys("abc", steady)
    run_ingest(report(chain, range(-1, 7), **dials), db, meters=[fleet("aAnna", "b", "cCleo", cumulative=True)])
    run_ingest(report(chain, range(7, 30), **dials), db, meters=[fleet("aNext", "bBen")])
    assert lines(db) == [
        ",b,,1000,1060,60,",
        "Anna,a,,1000,1060,60,",
        "Ben,b,,1060,1240,180,",
        "Cleo,c,,1000,1060,60,incomplete",
        "Next,a,,1060,1240,180,",
    ]


def test_nobody_is_billed_for_a_vacancy_even_after_a_rebuild():
    chain = Ledgers()
    for hours, device in (range(-1, 7), "aAnna"), (range(7, 37), "a"), (range(37, 50), "aBen"):
        run_ingest(report(chain, hours, a=steady), "store.db", meters=[fleet(device, cumulative=True)])
    for _ in range(2):
        assert lines("store.db", start=T0 + DAY, end=T0 + 2 * DAY) == [",a,,1240,1360,120,", "Ben,a,,1360,1480,120,"]
        with Store("store.db") as store:
            assert [row.customer for row in store.volume(start=T0 + 12 * HOUR, end=T0 + DAY)] == [None]
        run_rebuild("readings", "store.db", yes=True)


@pytest.mark.parametrize("away", [False, True], ids=["held", "out of the list"])
def test_a_customer_is_not_billed_for_what_the_one_before_may_have_used(away):
    chain, dial = Ledgers(), lambda hour: steady(hour) + 50_000 * (hour >= 6 and not away)
    run_ingest(report(chain, range(-1, 7), a=dial), "store.db", meters=[fleet("aAnna", cumulative=True)])
    chain.close(T0 + 8 * HOUR)
    run_ingest(chain.source(), "store.db", meters=[fleet("b" if away else "aAnna")])
    run_ingest(chain.close(T0 + 36 * HOUR).source(), "store.db")
    run_ingest(report(chain, range(37, 52), a=dial), "store.db", meters=[fleet("aBen")])
    with Store("store.db") as store:
        (line,) = (
            one
            for one in store.statement("readings", start=T0, end=T0 + 2 * DAY, accept=True).lines
            if one.customer == "Ben"
        )
        reasons = [one.reason for one in store.rejected()]
    assert line.total == 110 and "reset" in line.flags
    assert any("may be the former customer's" in reason for reason in reasons)


def test_a_device_that_was_removed_while_a_reading_was_held_flags_no_later_statement():
    chain = Ledgers()
    source = report(chain, range(-9, -4), a=lambda hour: 0 if hour == -5 else steady(hour), b=steady)
    run_ingest(source, "store.db", meters=[fleet("a", "b", cumulative=True)])
    run_ingest(report(chain, range(-4, 30), b=steady), "store.db", meters=[fleet("b")])
    assert lines("store.db", accept=False) == [",b,,1000,1240,240,"]
    with Store("store.db") as store:
        assert not any(row.flags for row in store.volume(**FIRST_DAY))


def test_a_register_that_a_rebuild_takes_in_keeps_its_line_when_it_first_counts():
    chain, dials = Ledgers(), {"a": steady, "b": lambda hour: 0 if 0 <= hour < 40 else steady(hour)}
    run_ingest(report(chain, range(-5, 30), **dials), "store.db", meters=[fleet("a", cumulative=True)])
    run_rebuild(fleet("a", "b"), "store.db", since=T0, yes=True)
    before = lines("store.db")
    run_ingest(report(chain, range(30, 45), **dials), "store.db")
    assert lines("store.db") == before


def test_a_longer_lateness_from_a_time_on_leaves_what_was_whole_before_it(db):
    run_ingest(report(Ledgers(), range(-1, 50), a=steady), db, meters=[fleet("a")])
    before = lines(db)
    run_rebuild(fleet("a", max_lateness="7d"), db, since=T0 + 2 * DAY, yes=True)
    retire_meter("readings", db)
    assert lines(db) == before == [",a,,,,26760,"]
    assert view(db, "SELECT count(*) FROM daily_totals WHERE complete") == [(2,)]


def test_a_reading_that_a_rebuild_holds_flags_nothing_before_its_time():
    source = report(Ledgers(), range(-1, 30), a=lambda hour: 0 if hour > 20 else steady(hour))
    run_ingest(source, "store.db", meters=[fleet("a")])
    before = lines("store.db")
    run_rebuild(fleet("a", cumulative=True), "store.db", since=T0 + DAY, yes=True)
    assert lines("store.db") == before == [",a,,,,23100,"]


def test_a_list_that_changes_leaves_a_retired_meters_statement_alone():
    chain = Ledgers()
    run_ingest(report(chain, range(-1, 7), a=steady), "store.db", meters=[fleet("aAnna", cumulative=True)])
    retire_meter("readings", "store.db")
    run_ingest(report(chain, range(7, 9), a=steady), "store.db", meters=[fleet("aNext", "bBen")])
    assert lines("store.db") == ["Anna,a,,1000,1060,60,incomplete"]


@pytest.mark.slow
def test_the_command_prints_the_files_hash_and_replaces_no_other_file():
    run_ingest(report(Ledgers(), range(-1, 30), a=steady), "headerlast.db", meters=[fleet("aZoë", cumulative=True)])
    command = "statement", "readings", "--from", "2026-01-01", "--to", "2026-01-02"
    printed = [cli(*command, "-o", "day.csv").stdout for _ in range(2)]
    assert printed == [f"1 line, 0 flagged\nSHA-256 {hashlib.sha256(Path('day.csv').read_bytes()).hexdigest()}\n"] * 2
    assert cli(*command).raw == Path("day.csv").read_bytes()
    assert "holds something else" in cli(*command, "--window", "a=01:00-02:00", "-o", "day.csv", expect=2).stderr
    assert "is a folder" in cli(*command, "-o", ".", expect=2).stderr
    assert "is a store" in cli(*command, "-o", "headerlast.db", expect=2).stderr


def test_a_stored_meter_keeps_its_sources_and_decimals_and_its_past_is_unchecked():
    db, query = released_store("977d1fc/store", "store.db"), {"start": T0, "end": T0 + DAY, "accept": True}
    with Store(db) as store:
        meters, before = {one.meter.name: one.meter for one in store.meters()}, store.statement("strict", **query)
    assert (meters["readings"].sources, meters["inflow"].decimals) == (("*",), 7)
    assert {line.flags[-1] for line in before.lines} == {"unchecked"}
    run_ingest(open_source(unpack("977d1fc/store.records")), db, meters=load_meters(unpack("977d1fc/meters.toml")))
    with Store(db) as store:
        assert {one.meter.name: one.meter for one in store.meters()} == meters
        assert store.statement("strict", **query) == before


@pytest.mark.parametrize("then", [{}, {"sources": [address("gateway")]}], ids=["counted", "rejected"])
def test_a_second_rebuild_keeps_the_line_of_a_device_that_the_first_took_in(then):
    """The device has its dial from the first rebuild on, and no reading of its own until after the second."""
    source = report(chain := Ledgers(), range(-1, 40), a=steady, b=lambda hour: None if 4 < hour < 15 else steady(hour))
    run_ingest(source, "store.db", meters=[fleet("a", cumulative=True)])
    run_rebuild(fleet("a", "b", cumulative=True), "store.db", since=T0 + 6 * HOUR, yes=True)
    before = lines("store.db", start=T0 + 6 * HOUR, end=T0 + 12 * HOUR)
    assert ",b,,1040,1040,0," in before
    run_rebuild(fleet("a", "b", cumulative=True, **then), "store.db", since=T0 + 12 * HOUR, yes=True)
    assert lines("store.db", start=T0 + 6 * HOUR, end=T0 + 12 * HOUR) == before
    run_ingest(report(chain, range(40, 42), b=steady), "store.db", meters=[fleet("a", "b", sources=["device"])])
    with Store("store.db") as store:
        assert store.check() == []
