"""What the rollup keeps against a plain model, whenever its folds and restarts happen."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import astuple

from headerlast.consumers import Meter, Store, ingestion
from headerlast.consumers.db.part import Due
from headerlast.consumers.db.schema.tables import Backlog, Log
from headerlast.consumers.db.sqlite import Sqlite
from headerlast.consumers.metering import blocks, stored
from headerlast.consumers.metering.rollup import folding, headroom, screening
from tests.support.building import DAY, HOUR, MAX, T0, Ledgers, address, reading, run_ingest
from tests.support.marks import slow_on_postgres
from tests.support.meter_model import Model
from tests.support.stores import contents, fold, rows, snapshot

RAW_RETENTION, HOURLY_RETENTION = 5 * HOUR, DAY


@pytest.fixture
def small_bounds(monkeypatch):
    monkeypatch.setattr(folding, "IDLE_READINGS", 20)
    monkeypatch.setattr(folding, "STEP_READINGS", 7)
    monkeypatch.setattr(blocks, "MAX_BLOCK_READINGS", 3)
    monkeypatch.setattr(screening, "_MAX_SERIES", 4)
    monkeypatch.setattr(headroom, "_MAX_HOURS", 4)


def value_for(meter, device, random):
    if meter.rollover:
        return random.randrange(meter.rollover)
    sizes = [(9,), (9, 2**62, 2**63 - 1), (9, 2**70), (9, 9, 9, 9, MAX), (9, 2**126, MAX)][int(device) % 5]
    return random.choice(sizes) * random.choice((1, 1, -1)) - random.randrange(2)


@pytest.mark.usefixtures("small_bounds")
@pytest.mark.parametrize("keys", [{}, {"cumulative": True}, {"cumulative": True, "rollover": MAX}], ids=str)
@slow_on_postgres
def test_the_store_equals_the_model(db, keys):
    meter, random, chain, close = Meter("readings", **keys), Random(1), Ledgers(), T0 + 2 * DAY
    model = Model(meter, HOURLY_RETENTION)
    for run in range(4):
        for _ in range(10):
            close += random.choice((0, 5, 700, HOUR))
            made = []
            for _ in range(random.randrange(25)):
                device, time = str(random.randrange(10)), close - random.choice((0, 1, -300, 900, 6 * HOUR, 2 * DAY))
                made.append((device, time, value_for(meter, device, random)))
            chain.close(close, *(reading(*one) for one in made))
            model.ledger(close, made)
        run_ingest(chain.source(), db, meters=[meter], raw_retention=RAW_RETENTION, hourly_retention=HOURLY_RETENTION)
        before = compare(db, model, close)
        if run % 2:
            fold(db)
            assert compare(db, model, close) == before
    kinds = {"overflow", "order", "reset", "glitch"} if keys else {"overflow"}
    assert {reason for *_, reason in model.reasons} >= kinds


def compare(db, model, close):
    horizon, names = close - RAW_RETENTION, {address(device): device for device in model.kept}
    with snapshot(db) as (connection, state):
        ids = {number: names[device] for number, device in connection.query("SELECT id, device FROM series")}
        spans, oldest = stored.spans(connection, state, ids), stored.oldest_sequences(connection, state, ids)
        for number, device in ids.items():
            kept = model.kept[device]
            latest, span = sorted(kept, key=lambda one: one[0])[-1], spans[number]
            assert astuple(span)[:4] == (len(kept), min(kept)[0], *latest)
            assert (span.register and span.register.value) == (model.dials[device].value if model.dials else None)
            live = [(sequence, *one) for sequence, one in enumerate(kept) if one[0] >= horizon]
            assert oldest.get(number) == (live[0][0] if live else None)
            found = stored.raw(connection, state, [number], [(0, close - HOUR), (close - 1, close + 1)])
            wanted = [one for one in live if one[1] < close - HOUR or close - 1 <= one[1] <= close]
            assert sorted((one.sequence, one.time, one.units) for one in found) == wanted
        counts = stored.rejection_counts(connection, 1, names, range(close + 1))
        expected = Counter((device, time - time % 900) for time, device, _ in model.reasons)
        assert {(names[device], start): count for _, device, start, count in counts} == expected
    with Store(db) as store:
        listed = [(r.close_time.timestamp(), names[r.device], r.reason.partition(":")[0]) for r in store.rejected()]
        assert sorted(listed) == sorted(one for one in model.reasons if one[0] >= horizon)
        days = Counter()
        for device, kept in model.kept.items():
            for time, units in kept:
                days[device, time - time % DAY] += units
        found = {(names[v.device], v.start.timestamp()): v.units for v in store.volume(by="day") if v.count}
        assert found == days
    return contents(db)


def test_a_ledger_changes_no_bucket_and_a_step_folds_one_sorted_row(db, monkeypatch):
    monkeypatch.setattr(folding, "STEP_READINGS", 4)
    run_ingest(Ledgers().close(T0, *(reading(str(n % 5), T0, 1) for n in range(10))).source(), db)
    counts = [rows(db, "SELECT count(*) FROM days")[0][0]]
    for _ in range(4):
        fold(db, steps=1)
        counts.append(rows(db, "SELECT count(*) FROM days")[0][0])
    assert counts == [0, 0, 2, 4, 5]
    assert rows(db, "SELECT count(*) FROM unfolded") == [(0,)]


def test_a_ledger_loads_only_the_series_that_it_names(monkeypatch):
    chain = Ledgers().close(T0, *(reading("a", T0, 1, where=str(token)) for token in range(50)))
    run_ingest(chain.source(), "store.db")
    loaded, query = [], Sqlite.query

    def noting(db, sql, *parameters):
        found = query(db, sql, *parameters)
        loaded.extend(row[0] for row in found if " FROM series " in sql)
        return found

    monkeypatch.setattr(Sqlite, "query", noting)
    run_ingest(chain.close(T0, reading("a", T0, 1, where="7"), reading("a", T0, 1, where="new")).source(), "store.db")
    assert loaded == [8]
    assert rows("store.db", "SELECT max(id), count(*) FROM series") == [(51, 51)]


def test_a_long_run_leaves_no_reading_unfolded(monkeypatch):
    monkeypatch.setattr(ingestion, "_LONG_RUN_LEDGERS", 2)
    chain, left = Ledgers(), []
    for count in (1, 2):
        for _ in range(count):
            chain.close(T0, reading("a", T0, len(chain.ledgers)))
        run_ingest(chain.source(), "store.db")
        left += rows("store.db", "SELECT count(*) FROM unfolded")
    assert left == [(1,), (0,)] and contents("store.db")["status"].readings == 3


@pytest.mark.parametrize(
    ("backlog", "due"),
    [
        (Backlog(Log(1, 256), readings=65_535), Due.NEVER),
        (Backlog(Log(1, 257), readings=256), Due.WHEN_IDLE),
        (Backlog(Log(1, 65), readings=65_536), Due.WHEN_IDLE),
        (Backlog(sorted_rows=1, readings=1), Due.WHEN_IDLE),
        (Backlog(Log(1, 513), readings=512), Due.NOW),
        (Backlog(sorted_rows=16, readings=131_072), Due.NOW),
    ],
)
def test_a_fold_waits_until_it_is_worth_it_and_no_longer_than_queries_can_bear(backlog, due):
    assert folding.due(backlog) == due


def test_a_series_raw_readings_are_found_without_reading_other_blocks(monkeypatch):
    chain = Ledgers().close(T0, *(reading(str(n), T0, 1) for n in range(1100)))
    for ledger in range(1, 40):
        chain.close(T0 + 600 * ledger, reading("1099" if ledger % 3 == 0 else "75", T0 + 600 * ledger, ledger))
    run_ingest(chain.source(), "store.db")
    fold("store.db")
    decoded, decode = [], blocks.decode
    monkeypatch.setattr(blocks, "decode", lambda db, data: decoded.append(data) or decode(db, data))
    with Store("store.db") as store:
        assert [one.units for one in store.readings(address("1099"), start=T0 + HOUR, end=T0 + 2 * HOUR)] == [6, 9]
    assert len(decoded) == 2
