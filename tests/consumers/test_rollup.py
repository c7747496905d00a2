"""Sums, rejections and pruning. Tests that take `db` run on both stores."""

import os
from decimal import Decimal

import pytest

from headerlast.consumers import Meter, Store
from headerlast.consumers.metering.rollup import pruning
from headerlast.producers.emulator import values
from headerlast.producers.emulator.meters import reading_key, reading_value
from headerlast.stream import RefusedError
from tests.support.building import (
    DAY,
    HOUR,
    MAX,
    MIN,
    T0,
    Ledgers,
    address,
    contract,
    entry,
    key,
    reading,
    run_ingest,
)
from tests.support.stores import contents, fold, rows, status, totals

A = contract(), address("a")


def reasons(db):
    with Store(db) as store:
        return [rejected.reason for rejected in store.rejected()]


@pytest.mark.parametrize(("limit", "step"), [(MAX, 1), (MIN, -1)])
def test_a_reading_that_would_overflow_a_bucket_is_rejected(db, limit, step):
    chain = Ledgers().close(T0 + 1000, reading("a", T0, limit - step), reading("a", T0 + 900, step))
    run_ingest(chain.source(), db)
    chain.close(
        T0 + 2 * HOUR,
        reading("a", T0 + 1800, step),
        reading("a", T0 + HOUR, step),
        reading("a", T0 + HOUR, -step),
    )
    chain.close(
        T0 + 2 * HOUR + 5,
        reading("a", T0 + 2700, step),
        reading("a", T0 + 2700, -3 * step),
        reading("a", T0, 2 * step),
    )
    assert run_ingest(chain.source(), db).ledgers == 2
    assert [reason.split()[2] for reason in reasons(db)] == ["hour's", "day's", "hour's", "hour's"]
    assert totals(db) == {A: (limit - 4 * step, 4)}
    assert contents(db)["status"].rejected_readings == 4


@pytest.mark.parametrize("limit", [MAX, MIN])
def test_a_query_whose_sum_would_overflow_is_refused(db, limit):
    run_ingest(
        Ledgers().close(T0, reading("a", T0, limit)).close(T0 + DAY, reading("a", T0 + DAY, limit)).source(),
        db,
    )
    with Store(db) as store:
        with pytest.raises(RefusedError, match="overflow"):
            store.volume()
        assert [volume.units for volume in store.volume(by="day")] == [limit, limit]


@pytest.mark.parametrize(("age", "kept"), [(604_799, 1), (604_800, 1), (604_801, 0)])
def test_the_raw_retention_boundary(db, age, kept):
    run_ingest(Ledgers().close(T0 + 7, reading("a", T0 + 7, 5)).close(T0 + 7 + age).source(), db)
    assert status(db).raw_readings == kept
    with Store(db) as store:
        (cursor,) = store.series()
        assert (cursor.oldest_sequence, cursor.next_sequence, len(store.readings(address("a")))) == (
            1 - kept,
            1,
            kept,
        )
        assert store.volume()[0].units == 5
        if kept:
            assert store.volume(start=T0 + 7)[0].units == 5
        else:
            with pytest.raises(RefusedError, match="needs raw readings"):
                store.volume(start=T0 + 7)


def test_a_backlog_drains_at_the_bounded_rate_and_a_silent_devices_too(db, monkeypatch):
    monkeypatch.setattr(pruning, "PER_LEDGER", 25)
    chain = Ledgers().close(T0 + 300 * HOUR, *(reading("silent", T0 + n * HOUR, n) for n in range(300)))
    run_ingest(chain.source(), db, raw_retention="30d")
    fold(db)
    before, now, pruned = totals(db), T0 + 302 * HOUR, []
    chain.close(now).close(now + 5, *[reading("a", now, 1)] * 3)
    for step in range(2, 12):
        chain.close(now + 5 * step)
    run_ingest(
        chain.source(),
        db,
        raw_retention="1h",
        hourly_retention="1h",
        yes=True,
        on_commit=lambda c: pruned.append(c.pruned_readings),
    )
    assert pruned == [25, 55, *[25] * 8, 20, 0]
    fold(db)
    assert rows(db, "SELECT (SELECT count(*) FROM hours), count(*) FROM blocks") == [(1, 1)]
    assert rows(db, "SELECT count(*) FROM block_index") == [(1,)]
    assert totals(db) == before | {A: (3, 3)}
    assert contents(db)["status"].raw_readings == 3


def test_hours_drain_at_a_bounded_rate(db, monkeypatch):
    monkeypatch.setattr(pruning, "PER_LEDGER", 7)
    chain = Ledgers().close(T0 + DAY, *(reading("a", T0 + n * HOUR, 1) for n in range(20)))
    run_ingest(chain.source(), db)
    fold(db)
    run_ingest(chain.close(T0 + 3 * DAY).source(), db, raw_retention=0, hourly_retention="1d", yes=True)
    assert rows(db, "SELECT count(*) FROM hours") == [(13,)]


def test_no_raw_retention_keeps_no_raw_reading(db):
    chain = Ledgers().close(T0).close(T0 + 1000, reading("a", T0 + 10, 1), reading("a", T0 + 1300, 2)).close(T0 + 1800)
    run_ingest(chain.source(), db, raw_retention=0)
    assert contents(db)["raw"] == []
    assert totals(db, start=T0 + 900, end=T0 + 1800) == {A: (2, 1)}
    with pytest.raises(RefusedError, match="needs raw readings"):
        totals(db, start=T0 + 1299)


def test_neither_a_late_reading_nor_a_longer_retention_leaves_a_hole(db):
    chain = Ledgers().close(T0, reading("a", T0 + 10, 1)).close(T0 + 10 * DAY)
    run_ingest(chain.source(), db, raw_retention="1d", hourly_retention="2d")
    chain.close(T0 + 10 * DAY + 5, reading("a", T0 + 20, 10), reading("a", T0 + 8 * DAY + 20, 100))
    run_ingest(chain.source(), db, raw_retention="30d", hourly_retention="400d")
    fold(db)
    assert (status(db).raw_readings, rows(db, "SELECT count(*) FROM hours")) == (0, [(1,)])
    for end, tier in [
        (T0 + 15, "raw readings"),
        (T0 + HOUR, "hourly buckets"),
        (T0 + 8 * DAY + 30, "raw readings"),
    ]:
        with pytest.raises(RefusedError, match=tier):
            totals(db, end=end)
    assert totals(db, end=T0 + DAY) == {A: (11, 2)}
    assert totals(db, end=T0 + 8 * DAY + 900) == {A: (111, 3)}


def test_a_meters_rules_reject_strangers_and_stale_or_future_readings(db):
    meter = Meter("billed", "readings", sources=("device", address("gateway")), max_lateness="1h", decimals=2)
    now = T0 + DAY
    good = [reading("a", now, 1), reading("a", now - HOUR, 10, "gateway"), reading("a", now + 300, 100)]
    bad = [
        reading("a", now, 5, "stranger"),
        reading("a", now - HOUR - 1, 5),
        reading("a", now + 301, 5),
        reading("a", 2**64 - 1, 5),
    ]
    chain = Ledgers().close(now, *good, *bad)
    run_ingest(chain.source(), db, meters=[meter])
    assert [reason.partition(":")[0] for reason in reasons(db)] == ["source", "late", "future", "future"]
    with Store(db) as store:
        (volume,) = store.volume()
        assert (volume.total, volume.units, volume.count) == (Decimal("1.11"), 111, 3)
        first = store.rejected(address("a"))[0]
        assert address("stranger") in first.reason and store.transaction(first.tx_hash).position == 3
        audit = [
            (r.sequence, r.source, r.value, store.transaction(r.tx_hash).position) for r in store.readings(address("a"))
        ]
        assert audit == [
            (0, address("a"), Decimal("0.01"), 0),
            (1, address("gateway"), Decimal("0.10"), 1),
            (2, address("a"), 1, 2),
        ]
    run_ingest(chain.close(now + 8 * DAY).source(), db)
    assert (contents(db)["rejected"], status(db).rejected_readings) == ([], 4)


def test_entries_that_only_resemble_readings_are_ignored_and_broken_ones_rejected():
    name, device, value = (
        values.symbol("RawReading"),
        values.account(key("a")),
        reading_value(key("a"), T0, 1),
    )
    vector = values.vector(name, device, values.unsigned(0))
    others = [
        values.blob(b"MTAG" + vector[:-4]),
        values.blob(b"MTAG" + vector + bytes(4)),
        values.blob(b""),
        values.blob(vector),
    ]
    others += [values.vector(name, device), values.vector(name, name, values.unsigned(0)), values.VOID]
    broken = [
        values.VOID,
        values.mapping(),
        value.replace(values.i128(1), values.unsigned(1)),
        value.replace(b"source", b"sourxe"),
    ]
    operations = [
        *(entry(other, value) for other in others),
        *(entry(reading_key(key("a"), 0), v) for v in broken),
    ]
    summary = run_ingest(Ledgers().close(T0, *operations, entry(vector, value)).source(), "store.db")
    assert (summary.readings, summary.rejected_readings) == (1, 4)
    assert all(reason.startswith("unreadable") for reason in reasons("store.db"))


def test_totals_never_mix_contracts_and_a_meter_can_be_limited_to_some():
    source = Ledgers().close(T0, *(reading("a", T0, n, where=f"c{n}") for n in (1, 2, 3))).source()
    run_ingest(source, "store.db", meters=[f"readings:{contract('c1')},{contract('c3')}"])
    assert totals("store.db") == {(contract(f"c{n}"), address("a")): (n, 1) for n in (1, 3)}


@pytest.mark.slow
def test_with_a_reading_every_5_seconds_rows_and_file_size_level_off():
    chain, sizes, meter = Ledgers(), [], Meter("readings", max_lateness="1h")  # which bounds the fingerprints too
    for window in range(8):
        for time in range(T0 + window * HOUR, T0 + (window + 1) * HOUR, 5):
            chain.close(time, reading("a", time, 1))
        run_ingest(chain.source(), "store.db", meters=[meter], raw_retention="1h", ledger_retention="1h", archive=False)
        sizes.append((status("store.db").raw_readings, os.path.getsize("store.db")))
    assert [raw for raw, _ in sizes] == [720, *[721] * 7]
    assert sizes[-1][1] <= sizes[2][1] * 1.02
    assert totals("store.db") == {A: (8 * 720, 8 * 720)}
