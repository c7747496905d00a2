"""Fleets with faults at random, against what they truly used and against the plain model, on both stores."""

import contextlib
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from headerlast.consumers import Meter, Store, retire_meter
from headerlast.consumers.metering.rollup import folding
from headerlast.stream import ConsentError, RefusedError
from tests.consumers.test_billing_model import seeds
from tests.support.building import DAY, HOUR, T0, Ledgers, address, contract, reading, run_ingest
from tests.support.marks import slow_on_postgres
from tests.support.meter_model import Dial, Model
from tests.support.rebuilds import answers, part, run_rebuild

ROLLOVER, STEP = 1_000_000, 2 * HOUR
GLITCHES = ["zero", "dip", "spike", "retry", "silence", "surge", "restart"]
NAMES = "abcdef"


class Device:
    """Its register tells the truth but for its faults. Two sound readings follow each, so that it can be told."""

    def __init__(self, random, faults):
        self.random, self.faults = random, faults
        self.dial = self.first = random.choice((300_000, 500_000, ROLLOVER - 900))
        self.used, self.plan, self.last = {}, ["sound"] * 3, None

    def show(self, time):
        """The readings that it sends now."""
        random, total = self.random, max(self.used.values(), default=0)
        if not self.plan:
            fault = random.choice(self.faults) if random.random() < 0.2 and 20_000 < self.dial < 850_000 else "sound"
            turns = {"zero": random.randrange(1, 4), "silence": random.randrange(3, 20), "restart": 3}.get(fault, 1)
            self.plan = [fault] * turns + ["sound"] * 2
        fault, rise = self.plan.pop(0), random.randrange(20, 40)
        rise = 0 if not self.used else rise + 9000 * (fault == "surge" and total < 9000)
        self.used[time], self.dial = total + rise, (self.dial + rise) % ROLLOVER
        if fault in ("reset", "replaced"):
            self.dial = 0 if fault == "reset" else self.dial // random.choice((3, 10))
        if fault == "silence":
            return []
        wrong = {"zero": 0, "dip": self.dial - 60, "restart": 5 - len(self.plan)}
        wrong["spike"] = self.dial + 140_000 if total < 9000 else 0
        again, self.last = [self.last] * (fault == "retry"), (time, wrong.get(fault, self.dial))
        return [*again, self.last]

    def settle(self):
        self.faults = ["sound"]


def make_fleet(random):
    return {name: Device(random, GLITCHES + ["reset", "replaced"] * (name > "c")) for name in NAMES}


def grow(chain, devices, model, ledgers):
    for _ in range(ledgers):
        time = T0 + len(chain.ledgers) * STEP
        made = [(name, *one) for name, device in devices.items() for one in device.show(time)]
        chain.close(time + 2, *(reading(*one) for one in made))
        model.ledger(time + 2, made)


def dial_meter(**keys):
    keys = {"cumulative": True, "rollover": ROLLOVER, "max_lateness": "3h", "max_silence": "12h", "decimals": 0} | keys
    return Meter("readings", contracts=[contract()], **keys)


def test_no_total_exceeds_true_use_and_a_glitch_costs_nothing():
    """The plain model's register alone, which the other tests hold the store to, is quick enough for many fleets."""
    for seed in range(60):
        for name, device in make_fleet(Random(seed)).items():
            ((_, first),), counted = device.show(0), 0
            dial = Dial(0, first, ROLLOVER, 12 * HOUR)
            for turn in range(1, 130):
                if turn == 100:
                    device.settle()
                for one in device.show(turn * STEP):
                    counted += sum(event[2] for event in dial.read(*one) if event[0] == "count")
                    assert counted <= device.used[turn * STEP], (seed, name)
            assert name > "c" or dial.held or counted == device.used[129 * STEP], (seed, name)


def closed_days(db):
    """Each day's final totals, and its statement if that is given yet."""
    found = {}
    with Store(db) as store:
        for row in store.volume(by="day"):
            if row.final and row.complete:
                found[row.start.timestamp(), row.device] = row.units
        for day in range(T0, int(store.status().last_close_time.timestamp()), DAY):
            with contextlib.suppress(RefusedError):
                window = "night=22:00-06:00"
                found[day, "statement"] = store.statement(
                    "readings", start=day, end=day + DAY, window=window, accept=True
                )
    return found


@pytest.mark.parametrize("seed", seeds(1, 5))
@pytest.mark.parametrize("cumulative", [True, False])
@slow_on_postgres
def test_totals_and_flags_are_the_models_and_what_is_closed_never_changes(db, seed, cumulative, monkeypatch):
    monkeypatch.setattr(folding, "IDLE_READINGS", 30)
    random, chain, meter = (
        Random(seed),
        Ledgers(),
        dial_meter() if cumulative else dial_meter(cumulative=None, rollover=None),
    )
    devices, model, closed = make_fleet(random), Model(meter, 400 * DAY), {}
    for _ in range(7):
        grow(chain, devices, model, random.randrange(5, 20))
        run_ingest(chain.source(), db, meters=[meter])
        now = closed_days(db)
        assert closed.items() <= now.items()
        closed = now
    names = {address(name): name for name in NAMES}
    with Store(db) as store:
        assert store.check() == []
        for row in store.volume(by="hour"):
            period = names[row.device], row.start.timestamp(), row.end.timestamp()
            assert (row.units, "silent" in row.flags) == (model.total(*period), model.is_silent(*period)), row
        listed = Counter((names[one.device], one.reason.partition(":")[0]) for one in store.rejected(start=None))
        assert listed == Counter(one[1:] for one in model.reasons if one[0] >= model.close - 7 * DAY)
        if cumulative:
            assert all(row.units <= max(devices[names[row.device]].used.values()) for row in store.volume())
    statements = [statement for (_, what), statement in closed.items() if what == "statement"]
    assert len(statements) > 2 and any(line.flags for one in statements for line in one.lines)
    for night, other in (pair for one in statements for pair in zip(one.lines[::2], one.lines[1::2]) if cumulative):
        assert "reset" in night.flags or night.total + other.total - (night.closing - night.opening) in (0, ROLLOVER)


def any_list(random):
    names = random.sample(NAMES + "z", random.randrange(3, 7))
    customers = [(address(name), random.choice(("", "Anna", "Anna", "Ben"))) for name in names]
    return {"devices": [device for device, _ in customers], "customers": customers}


@pytest.mark.parametrize("seed", seeds(1, 7))
@slow_on_postgres
def test_nothing_that_is_closed_changes_with_the_fleet_or_with_a_later_rebuild(db, seed):
    random, chain, closed, rebuilds = Random(seed), Ledgers(), {}, 0
    devices, model, keys = make_fleet(random), Model(dial_meter(), DAY), any_list(random) if seed % 2 else {}
    for turn in range(8):
        grow(chain, devices, model, random.randrange(8, 20))
        run_ingest(chain.source(), db, meters=[dial_meter(**keys)], ledger_retention="3d")
        now = closed_days(db)
        assert closed.items() <= now.items()
        keys |= any_list(random) if random.random() < 0.6 else {"max_silence": random.choice(("3h", "12h", "2d"))}
        if turn % 3 == 2:
            since = (model.close - random.randrange(2 * DAY)) // 900 * 900
            keys |= random.choice(
                ({"max_lateness": "9h"}, {"cumulative": None, "rollover": None}, {"cumulative": True})
            )
            run_rebuild(dial_meter(**keys), db, since=since, yes=True)
            earlier, now = {key: one for key, one in now.items() if key[0] + DAY <= since}, closed_days(db)
            assert earlier.items() <= now.items()
            rebuilds += bool(earlier)
        closed = now
    assert rebuilds and answers(db) and any(what == "statement" for _, what in closed)


def closed_hours(db):
    """By their ends, the final totals of hours and the statements of every six. Only those wait for silences."""
    with Store(db) as store:
        rows = store.volume(by="hour", start=T0, end=T0 + 5 * DAY, partial=True)
        found = {
            (row.end.timestamp(), row.device): (row.units, row.complete, row.customer, {*row.flags} - {"silent"})
            for row in rows
            if row.final and row.units
        }
        for start in range(T0, int(store.status().last_close_time.timestamp()), 6 * HOUR):
            with contextlib.suppress(RefusedError):
                found[start + 6 * HOUR, ""] = store.statement(
                    "readings", start=start, end=start + 6 * HOUR, accept=True
                )
    return found


@pytest.mark.parametrize("seed", seeds(3, 10))
@slow_on_postgres
def test_nothing_that_is_closed_changes_without_consent_among_late_readings_and_changing_rules(db, seed):
    random, chain, now, dials, closed = Random(seed), Ledgers(), T0, dict.fromkeys(NAMES, 5000), {}
    keys = any_list(random) | {"cumulative": bool(seed % 2), "rollover": None, "max_lateness": 5 * HOUR}
    for turn in range(8):
        for _ in range(random.randrange(2, 7)):
            now, made = now + random.choice((1, 900, HOUR, 2 * HOUR, 4 * HOUR)), []
            for name in random.sample(NAMES, 4):
                dials[name] += random.randrange(10, 30)
                time, value = now - random.choice((0, 0, -200, HOUR, 4 * HOUR, 6 * HOUR)), dials[name]
                made.append(reading(name, time, random.choice([value] * 8 + [0, 900_000])))
            chain.close(now, *made)
        run_ingest(chain.source(), db, meters=[dial_meter(**keys)])
        earlier, closed = closed, closed_hours(db)
        assert earlier.items() <= closed.items()
        silence, shorter = random.choice(("1h", "3h", "9h")), keys["max_lateness"] // 2
        keys |= random.choice((any_list(random), {"max_silence": silence}, {"max_lateness": shorter}))
        if turn == 3:
            since = max(T0 + 5 * HOUR, (now - random.randrange(20 * HOUR)) // 900 * 900)
            keys |= random.choice(({}, {"max_lateness": 9 * HOUR}, {"cumulative": not keys["cumulative"]}))
            try:
                run_rebuild(dial_meter(**keys), db, since=since)
            except ConsentError:
                run_rebuild(dial_meter(**keys), db, since=since, yes=True)
                closed = {key: one for key, one in closed.items() if key[0] <= since}
        elif turn == 6 and seed % 3 == 0:
            retire_meter("readings", db)
            closed = closed_hours(db)
    assert answers(db) and {bool(device) for _, device in closed} == {False, True}


@pytest.mark.parametrize("seed", seeds(1, 5))
@pytest.mark.parametrize(
    "wrong",
    [{"cumulative": None, "rollover": None}, {"rollover": None, "max_lateness": "1s"}, {"rollover": None}],
    ids=str,
)
@slow_on_postgres
def test_a_rebuild_equals_a_meter_that_was_right_from_the_start(db, seed, wrong):
    def rows(where, since):
        with Store(where) as store:
            assert store.check() == []
            return [replace(row, rejected=0) for row in store.volume(start=since, by="hour")]

    random, chain, right = Random(seed), Ledgers(), dial_meter(devices=list(map(address, NAMES)))
    devices, model = make_fleet(random), Model(right, DAY)
    grow(chain, devices, model, 70)
    for where, meter in (db, dial_meter(devices=right.devices, **wrong)), ("right.db", right):
        run_ingest(part(chain, 2, 56), where, meters=[meter])
    since = T0 + 3 * DAY + random.randrange(96) * 900
    before = [row for row in rows(db, T0 + HOUR) if row.end.timestamp() <= since and row.count]
    run_rebuild(right, db, since=since, start=2 if len(wrong) > 1 else None, yes=True)
    for where in (db, "right.db"):
        run_ingest(part(chain), where)
    assert [(r.device, r.start, r.units) for r in rows(db, T0 + HOUR) if r.end.timestamp() <= since and r.count] == [
        (row.device, row.start, row.units) for row in before
    ]
    assert rows(db, since) == rows("right.db", since)
    run_rebuild("readings", db, yes=True)
    assert answers(db, ["raw_readings"]) == answers("right.db", ["raw_readings"])
    assert closed_days(db) == closed_days("right.db")
