from collections import Counter

import pytest

from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.rollup.part import Rollup
from headerlast.consumers.store.writer import Writer
from tests.faults.simulation import CHAINS, simulate, undisturbed


@pytest.mark.slow
def test_every_kind_of_fault_is_survived():
    faults = Counter()
    for seed in range(16):
        faults.update(simulate(seed))
    assert all(count >= 3 for count in faults.values()), faults


@pytest.mark.slow
def test_a_seed_without_threads_repeats():
    assert simulate(4) == simulate(4) != simulate(6) == simulate(6)


def failures():
    """Whether a fault meets the bug depends on timing, so there are seeds to spare."""
    for seed in range(8 * CHAINS):
        try:
            simulate(seed)
        except AssertionError as error:
            assert "--seed" in error.__notes__[0]
            yield str(error)


@pytest.fixture
def plant(monkeypatch):
    for chain in range(CHAINS):
        undisturbed(chain)  # before the bug goes in
    return monkeypatch.setattr


def test_it_finds_a_planted_double_count(plant):
    """The readings of an aborted ledger are carried into the next, consistently in every tier."""
    left_over, add, commit = [], Rollup._add, Writer.commit

    def add_with_left_overs(rollup, readings):
        add(rollup, readings if rollup.tally.accepted else Accepted.of([*left_over, *readings]))
        left_over.extend(readings)

    plant(Rollup, "_add", add_with_left_overs)
    plant(Writer, "commit", lambda writer, ledger: (left_over.clear(), commit(writer, ledger))[1])
    assert "the totals are not the emulator's" in next(failures())


def test_it_finds_a_planted_early_commit(plant):
    prepare = Writer.prepare

    def prepare_and_commit(writer):
        prepare(writer)
        if not writer._unflushed:
            writer.db.query("COMMIT")
            writer.db.begin(write=True)

    plant(Writer, "prepare", prepare_and_commit)
    # The same ledger, sent again, may collide with the rows that are left before the check gets to see them.
    assert "an unclosed ledger left a trace" in next(one for one in failures() if "UNIQUE constraint" not in one)
