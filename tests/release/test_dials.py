"""A series has its past after an upgrade, so that the present rules count each unit once."""

import pytest

from headerlast.consumers import Store
from tests.release.dials import DIALS, LAST_OLD_HOUR, chain, true
from tests.release.recorded import released_store
from tests.support.building import DAY, T0, address, run_ingest
from tests.support.rebuilds import run_rebuild
from tests.support.stores import contents, totals

LAST_HOUR = 144


@pytest.fixture
def upgraded():
    run_ingest(chain(LAST_HOUR).source(), released_store("977d1fc/dials", "store.db"))
    return "store.db"


def used(db):
    found = {device: units for (_, device), (units, _) in totals(db, "dials").items()}
    return {name: found[address(name)] for name in DIALS}


def test_no_fault_at_the_upgrade_adds_to_a_total(upgraded):
    found = used(upgraded)
    assert found.pop("recovered before") > true(0)  # as the release counted it
    assert set(found.values()) == {10 * LAST_HOUR} and contents(upgraded)


def test_a_reading_that_the_release_took_is_known_when_it_comes_again(upgraded):
    assert list(totals(upgraded, "amounts").values()) == [(LAST_HOUR // 4 + 1,) * 2]


@pytest.mark.parametrize("days", [[2], [3], [4], [3, 2], [2, 3], [5, 3]])
def test_a_rebuild_from_a_time_before_it_counts_each_rise_once(upgraded, days):
    """The release counted a reading at midnight in the day that begins, and the rebuild does in the one that ends."""
    for day in days:
        run_rebuild("dials", upgraded, since=T0 + day * DAY, yes=True)
    found = used(upgraded)
    if min(days) * 24 >= LAST_OLD_HOUR:
        del found["recovered before"]
    assert set(found.values()) == {10 * LAST_HOUR} and contents(upgraded)
    with Store(upgraded) as store:
        lines = store.statement("dials", start=T0 + 4 * DAY, end=T0 + 5 * DAY, accept=True).lines
    assert {line.closing.scaleb(7) for line in lines} == {true(120)}
