"""Random runs of ingesting, changing retentions, rebuilding and failing, against a plain model.

A second store takes the same ledgers and retentions with the right meter from the start, and must answer the same.
"""

import contextlib
from collections import Counter
from itertools import groupby
from operator import itemgetter
from random import Random

import pytest

from headerlast.consumers import Meter, Store, retire_meter
from headerlast.consumers.metering import blocks
from headerlast.consumers.metering.rollup import folding
from headerlast.consumers.rebuild import swap
from tests.support.building import DAY, HOUR, MAX, T0, Ledgers, address, reading, run_ingest
from tests.support.marks import slow_on_postgres
from tests.support.meter_model import Model
from tests.support.rebuilds import KilledError, answers, killed_after, part, run_rebuild

BYSTANDER = Meter("bystander", "readings", max_lateness="2h")
DEFINITIONS = [
    {"cumulative": False},
    {"cumulative": True},
    {"cumulative": False, "max_lateness": "1h", "decimals": 0},
    {"cumulative": True, "rollover": MAX},
]
# Pruning drains at its own pace, and a rebuild does all of it at once.
PRUNED = ("raw_readings",)


def grow(chain, made, random):
    close = made[-1][0] if made else T0 + 3 * DAY
    for _ in range(6):
        close += random.choice((1, 700, HOUR, 9 * HOUR))
        new = []
        for _ in range(random.randrange(1, 9)):
            device = random.randrange(5)
            value = random.randrange(random.choice((99, 99, 2**70, MAX) if device else (99,)))
            new.append((close, str(device), close - random.choice((0, 1, -300, 900, 3 * HOUR, 2 * DAY)), value))
        chain.close(close, *(reading(*one[1:]) for one in new))
        made += new


def check_days(db, meter, made):
    model, days = Model(meter, DAY), Counter()
    for close, own in groupby(made, itemgetter(0)):
        model.ledger(close, [one[1:] for one in own])
    for device, kept in model.kept.items():
        for time, units in kept:
            days[address(device), time - time % DAY] += units
    with Store(db) as store:
        found = store.volume(meter=meter.name, by="day")
    assert {(one.device, one.start.timestamp()): one.units for one in found if one.count} == days
    assert sum(one.rejected for one in store_totals(db, meter.name)) == len(model.reasons)


def store_totals(db, name):
    with Store(db) as store:
        return store.volume(meter=name, start=T0, end=T0 + 99 * DAY, partial=True)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@slow_on_postgres
def test_a_rebuilt_meter_equals_one_that_was_right_from_the_start(db, seed, monkeypatch):
    monkeypatch.setattr(folding, "IDLE_READINGS", 10)
    monkeypatch.setattr(blocks, "MAX_BLOCK_READINGS", 3)
    monkeypatch.setattr(swap, "_BLOCKS_AT_ONCE", 2)
    random, chain, made, runs, kills = Random(seed), Ledgers(), [], [], 0
    meter = Meter("power", "readings")

    def ingest_more():
        grow(chain, made, random)
        for source in chain.source(), chain.source():  # the second has no ledger, so it moves no horizon
            raw, hourly = random.choice((0, HOUR, 20 * HOUR, 9 * DAY)), random.choice((HOUR, DAY, 9 * DAY))
            runs.append((source, {"raw_retention": raw, "hourly_retention": max(raw, hourly), "yes": True}))
            run_ingest(source, db, meters=[meter, BYSTANDER], **runs[-1][1])

    def compare(name):
        for source, retentions in runs:
            run_ingest(source, name, meters=[meter, BYSTANDER], **retentions)
        assert answers(db, PRUNED) == answers(name, PRUNED)
        check_days(db, meter, made)

    for turn, keys in enumerate(random.sample(DEFINITIONS, 2)):
        ingest_more()
        new = Meter("power", "readings", **{"decimals": 7} | keys)
        source = random.choice((None, part(chain), part(chain, 2, 5)))
        if random.random() < 0.3:
            retire_meter("power", db, delete=random.random() < 0.5, yes=True)
        before = answers(db)
        for statements in (random.randrange(20, 80), *range(random.randrange(40, 80), 2000, 45)):
            with contextlib.suppress(KilledError), killed_after(statements):
                run_rebuild(new, db, source=source, yes=True)
                break
            kills += 1
            if answers(db) != before:  # it died after the swap, which the comparison will find whole
                break
        meter = new
        if turn:
            compare("before.db")
    ingest_more()
    compare("after.db")
    assert kills >= 2
