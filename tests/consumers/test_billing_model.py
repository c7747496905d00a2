"""Totals, flags and views against the plain model, on both stores."""

import contextlib
import random
import sqlite3
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import parse_qsl

import apsw
import psycopg
import pytest
from multidict import MultiDict

from headerlast.consumers import Meter, Store
from headerlast.consumers.api.paged import volume_page
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.metering.query import sums, volume
from headerlast.consumers.metering.rollup import folding
from headerlast.producers import open_source
from headerlast.stream import RefusedError
from tests.support.billing import Model, hinted
from tests.support.building import DAY, HOUR, MAX, MIN, T0, Ledgers, address, contract, reading, run_ingest
from tests.support.marks import slow_on_postgres
from tests.support.rebuilds import KilledError, killed_after, run_rebuild
from tests.support.stores import fold, snapshot, status


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, quick + slow))]


@pytest.mark.parametrize("seed", seeds(2, 4))
@slow_on_postgres
def test_volume_is_the_plain_sum_or_is_refused(db, seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 2:  # take the paths of a fleet, in small batches
        monkeypatch.setattr(sums, "_FEW_SERIES", 1)
        monkeypatch.setattr(volume, "_TOTALS_AT_ONCE", 40)
    model, answered, closed = Model(rng, rng.choice([None, HOUR, 3 * DAY])), 0, []
    monkeypatch.setattr(folding, "IDLE_READINGS", 10)  # so that kills hit folds too
    moments, kills = random.Random(seed), Counter()

    def with_kills(run):
        def again_and_again(*arguments, **options):
            for most in (60, 120):
                with contextlib.suppress(KilledError), killed_after(moments.randrange(most)):
                    return run(*arguments, **options)
                kills[run] += 1
            return run(*arguments, **options)

        return again_and_again

    for step in range(4):
        model.grow(db, "abcde", with_kills(run_ingest))
        if step == seed % 3 + 1:
            with_kills(run_rebuild)("readings", db)
        with Store(db) as store:
            for question, before in closed:  # a final total never changes, though it may get too old to be cut
                with contextlib.suppress(RefusedError):
                    now = {(v.device, v.start.timestamp(), v.window): v.units for v in store.volume(**question)}
                    assert before.items() <= now.items()
            for _ in range(15):
                question = model.question()
                try:
                    volumes = store.volume(**question)
                except RefusedError as error:
                    if "reaches outside" in error.message:
                        start, end = question["start"] or model.first, question["end"] or model.last + 1
                        assert not (question["partial"] or model.first <= start < end <= model.last + 1)
                        continue
                    volumes = store.volume(**(question := hinted(question, error)))
                model.check(volumes, question)
                answered += 1
                if question["start"] and question["end"]:
                    closed.append(
                        (question, {(v.device, v.start.timestamp(), v.window): v.units for v in volumes if v.final})
                    )
            closed = [one for one in closed if one[1]][-5:]
    assert answered > 40 and kills[run_ingest] and kills[run_rebuild]


@pytest.mark.parametrize("seed", seeds(1, 3))
def test_a_strangers_series_changes_no_other_row_and_no_refusal(seed):
    rng = random.Random(seed)
    model = Model(rng, None)
    model.grow("quiet.db")
    junk = [(0, 1), (model.first - 400 * DAY + 7, MAX), (model.last + 300, MAX), (model.last - DAY, MAX), (2**63, 1)]
    noisy = Ledgers().close(model.first)
    noisy.close(model.last, *(reading("abc"[n % 2], time, units, where="junk") for n, (time, units) in enumerate(junk)))
    names = {address(name): name for name in "abc"}
    own = [reading(names[device], time, units) for device, time, units in model.accepted]
    run_ingest(noisy.close(model.last, *own).source(), "noisy.db", raw_retention="1d", hourly_retention="3d")
    alone = Ledgers().close(model.first).close(model.last).close(model.last, *own)
    run_ingest(alone.source(), "alone.db", raw_retention="1d", hourly_retention="3d")

    def answer(store, question):
        try:
            return [to_json(row) for row in store.volume(**question) if row.contract == contract()]
        except RefusedError as error:
            return str(error)

    with Store("noisy.db") as with_junk, Store("alone.db") as without:
        answers = [
            (answer(with_junk, question), answer(without, question))
            for question in (model.question() for _ in range(60))
        ]
    assert all(one == other for one, other in answers)
    assert {type(one) for one, _ in answers} == {list, str}


@pytest.mark.parametrize("seed", seeds(1, 1))
@slow_on_postgres
def test_the_pages_over_http_are_the_rows(db, seed):
    rng = random.Random(seed)
    model, compared = Model(rng, None), 0
    model.grow(db)
    for _ in range(20):
        question = model.question() | {"partial": True, "by": rng.choice([None, "day"])}
        devices = rng.choice([[], [address("a"), address("nobody"), address("c")]])
        try:
            with Store(db) as store:
                expected = list(map(to_json, store.volume(devices, **question)))
        except RefusedError:
            continue
        named = {"from": question["start"], "to": question["end"], "by": question["by"], "tz": question["tz"]}
        parts = [*named.items(), *(("window", w) for w in question["window"]), *(("device", d) for d in devices)]
        text = "&".join(f"{name}={value}" for name, value in parts if value) + f"&partial&limit={rng.choice([2, 7])}"
        found, cursor = [], "0_0"
        while cursor:
            with snapshot(db) as (connection, state):
                page = volume_page(
                    connection, state, MultiDict(parse_qsl(f"{text}&cursor={cursor}", keep_blank_values=True))
                )
            found, cursor = found + page["volumes"], page["cursor"]
        assert sorted(found, key=str) == sorted(expected, key=str), text
        compared += 1
    assert compared >= 3


def view(db, sql):
    """As another program reads it. Times come as Unix seconds."""
    if "://" not in db:
        with contextlib.closing(sqlite3.connect(db)) as connection:
            found = connection.execute(sql).fetchall()
        return [tuple(stamp(value) for value in row) for row in found]
    with psycopg.connect(db, options="-c search_path=headerlast") as connection:
        return [tuple(stamp(value) for value in row) for row in connection.execute(sql)]


def stamp(value):
    if isinstance(value, str) and value[4:5] == "-":
        value = datetime.fromisoformat(value).replace(tzinfo=UTC)
    return int(value.timestamp()) if isinstance(value, datetime) else value


def check_views(db, readings, decimals):
    horizon = status(db).hourly_horizon.timestamp()
    for name, width in {"daily_totals": DAY, "hourly_totals": HOUR, "quarter_hourly_totals": 900}.items():
        expected = defaultdict(list)
        for device, time, units in readings:
            if width == DAY or time >= horizon:
                expected[device, time - time % width].append(units)
        found = view(db, f"SELECT device, start, units_text, total_text, count FROM {name}")
        assert sorted(
            (device, start, int(units), f"{Decimal(total):f}", count) for device, start, units, total, count in found
        ) == sorted(
            (*key, sum(units), f"{Decimal(f'{sum(units)}e-{decimals}'):f}", len(units))
            for key, units in expected.items()
        )


@pytest.mark.parametrize("seed", seeds(1, 2))
@slow_on_postgres
def test_the_views_are_the_plain_sums_whatever_is_folded(db, seed):
    model = Model(random.Random(seed), None)
    for _ in range(3):
        model.grow(db)
        check_views(db, model.accepted, 7)
    last_ledger = len(model.chain.ledgers) + 1
    assert view(db, "SELECT * FROM meter_coverage") == [("readings", 2, model.first, last_ledger, model.last)]


@pytest.mark.parametrize("decimals", [0, 38])
@slow_on_postgres
def test_the_views_are_exact_for_any_i128(db, decimals):
    rng = random.Random(1)
    edges = [0, 1, 10**13 - 1, 10**13, 10**18, 2**63 - 1, 2**63, 10**26 - 1, 10**26, 10**38, MAX]
    edges += [MIN, *(-edge for edge in edges)]
    pairs = [(a, b) for a in edges for b in edges if MIN <= a + b <= MAX]
    pairs, chain, readings = [(MIN, 0), (MAX, 0), (MIN, MAX), *rng.sample(pairs, 150)], Ledgers(), []
    for side in (0, 1):
        chain.close(T0, *(reading(str(n), T0 + side, pair[side]) for n, pair in enumerate(pairs)))
        readings += [(address(str(n)), T0 + side, pair[side]) for n, pair in enumerate(pairs)]
        run_ingest(chain.source(), db, meters=[Meter("readings", decimals=decimals)])
        check_views(db, readings, decimals)
        fold(db)
    check_views(db, readings, decimals)


@pytest.mark.parametrize("library", [sqlite3, apsw])
def test_one_devices_rows_in_a_sqlite_view_cost_no_more_among_more_devices(library):
    def steps(devices):
        chain, db, taken = Ledgers(), f"{devices}.db", []
        for time in (T0, T0 + DAY):
            chain.close(time, *(reading(str(n), time, 2 ** (n % 2 * 70)) for n in range(devices)))
        run_ingest(chain.source(), db, archive=False)
        fold(db)
        with contextlib.closing(library.Connection(db)) as connection:
            connection.set_progress_handler(lambda: bool(taken.append(1)), 10)
            for name in ("daily_totals", "hourly_totals", "quarter_hourly_totals"):
                assert len(connection.execute(f"SELECT * FROM {name} WHERE device = ?", [address("1")]).fetchall()) == 2
        return len(taken)

    assert steps(200) < 1.2 * steps(4)


def test_the_views_compare_numbers_and_mark_what_is_not_complete(db):
    values, chain = [9, 100_001, 1_000_000, -(2**70), 2**70, 2**100], Ledgers()
    for day, names in enumerate(["abcdef", "abcdefg", "abcdefg"]):
        for time in (T0 + day * DAY + 5, T0 + day * DAY + HOUR):
            chain.close(
                time, *(reading(n, time, units * (time % 10 == 5)) for n, units in zip("abcdefg", [*values, 1]))
            )
        meter = Meter("readings", decimals=2, devices=list(map(address, names)))
        run_ingest(chain.source(), db, meters=[meter, Meter("own", topics=["use"], device="topics[1]", value="data")])
    first = f"FROM daily_totals WHERE start < '2026-01-02 00:00:00' AND device <> '{address('g')}'"
    for column in ("total", "units"):
        assert [int(text) for (text,) in view(db, f"SELECT units_text {first} ORDER BY {column}")] == sorted(values)
    assert view(db, f"SELECT count(*) {first} AND total > 1000") == [(4,)]
    assert view(db, "SELECT DISTINCT start FROM daily_totals WHERE complete") == [(T0 + DAY,)]
    with Store(db) as store:
        whole = {(row.device, row.start.timestamp()) for row in store.volume(by="hour") if row.complete and row.count}
    assert set(view(db, "SELECT device, start FROM hourly_totals WHERE complete")) == whole


@slow_on_postgres
def test_the_views_guess_no_decimals(db, ledgers):
    run_ingest(open_source(ledgers / "pubnet"), db, meters=["outflow"], archive=False)
    with Store(db) as store:
        expected = {(row.contract, row.device): row.total for row in store.volume()}
    found = view(db, "SELECT contract, device, total_text, total IS NULL FROM daily_totals")
    assert {(contract, device): None if null else Decimal(text) for contract, device, text, null in found} == expected
    assert len({total is None for total in expected.values()}) == 2


def test_the_views_show_which_meters_missed_classic_events(db, ledgers):
    own = Meter("own", topics=["transfer"], device="topics[1]", value="data")
    run_ingest(open_source(ledgers / "history/ledger-26154623.base64"), db, meters=["inflow", "transfers", own])
    close = status(db).last_close_time.timestamp()
    assert view(db, "SELECT * FROM missing_classic_events") == [("own", 26154623, close, 26154623, close)]
