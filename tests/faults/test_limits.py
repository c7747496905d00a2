"""Input past a limit is refused by a process that has 1 GiB. benchmarks/limits.py times the same cases."""

import pytest

from tests.faults.oversized import CASES, refuse


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_oversized_input_is_refused_under_a_memory_cap(name, tmp_path):
    make, cause = CASES[name]
    (tmp_path / "input").write_bytes(make())
    assert cause in refuse(tmp_path / "input")
