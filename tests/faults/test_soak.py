import pytest

from tests.faults.soak import soak


@pytest.mark.slow
def test_a_short_soak_ends_in_the_true_totals():
    counts = soak(seconds=15, seed=1)
    assert counts["pipe: backups"] == counts["rpc: backups"] == 1
