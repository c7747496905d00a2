import contextlib
import os
import re
import subprocess
import sys
import traceback
from collections import Counter
from pathlib import Path

import pytest

from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.rollup import folding
from headerlast.consumers.metering.rollup.screening import Screen
from headerlast.consumers.store.writer import Writer
from headerlast.stream import UnavailableError
from tests.faults.simulation import CHAINS, World, simulate, undisturbed


@pytest.mark.slow
def test_every_kind_of_fault_is_survived():
    counts = Counter()
    for seed in range(16):
        counts.update(simulate(seed))
    assert all(count >= 3 for count in counts.values()), counts


def test_it_reaches_shared_commits_and_folds():
    assert any(counts["shared commits"] and counts["folds"] for counts in map(simulate, (4, 6, 12, 14)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2, 4, 6])
def test_a_seed_without_threads_repeats_in_another_process(seed):
    command = sys.executable, "-m", "tests.faults.simulation", "--seed", str(seed), "--seconds", "0"
    environment = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": str(Path(__file__).parents[2])}
    counts = ", ".join(f"{count:,} {name}" for name, count in simulate(seed).items())
    assert subprocess.check_output(command, env=environment, text=True).strip().endswith(counts)


@pytest.mark.parametrize(
    ("seed", "failing_runs", "note"), [(0, 2, "to repeat"), (0, 1, "went otherwise"), (1, 2, "real threads")]
)
def test_only_a_failure_that_repeats_is_said_to(seed, failing_runs, note, monkeypatch):
    checks, check = iter(range(failing_runs)), World.check

    def failing(world):
        assert next(checks, None) is None, "planted"
        check(world)

    monkeypatch.setattr(World, "check", failing)
    with pytest.raises(AssertionError, match="planted") as raised:
        simulate(seed)
    (said,) = raised.value.__notes__
    assert note in said and ("to repeat" in said) == (note == "to repeat")


def failures():
    """Whether a fault meets the bug depends on timing, so there are seeds to spare."""
    for seed in range(8 * CHAINS):
        try:
            simulate(seed)
        except AssertionError as error:
            yield str(error) or traceback.extract_tb(error.__traceback__)[-1].line


@pytest.fixture
def plant(monkeypatch):
    for chain in range(CHAINS):
        undisturbed(chain)  # before the bug goes in
    return monkeypatch.setattr


def test_it_finds_a_planted_double_count(plant):
    """The readings of an aborted ledger are carried into the next, consistently in every tier."""
    uncommitted, sift, commit = {}, Screen.sift, Writer.commit

    def sift_with_left_overs(screen, readings):
        left_over = [one for other in list(uncommitted) if other is not screen for one in uncommitted.pop(other)]
        uncommitted.setdefault(screen, []).extend(readings)
        return sift(screen, Accepted.of([*left_over, *readings]))

    plant(Screen, "sift", sift_with_left_overs)
    plant(Writer, "commit", lambda *arguments: (uncommitted.clear(), commit(*arguments))[1])
    assert "the totals are not the emulator's" in next(failures())


def test_it_finds_a_fold_that_is_committed_half_done(plant):
    step = folding.step

    def step_and_commit(db, state):
        try:
            step(db, state)
        except UnavailableError:
            with contextlib.suppress(UnavailableError):
                db.query("COMMIT")
            raise

    plant(folding, "step", step_and_commit)
    assert re.search(r"store\.check\(\)|the totals are not", next(failures()))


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
