import contextlib

import pytest

from headerlast.consumers import Store
from headerlast.consumers.db.locations import connect
from tests.support.building import Bytes, emulated, encode, run_ingest


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("UPDATE days SET units = units + 1 WHERE series = 1", "not the sum of its hours"),
        (
            "UPDATE hours SET units0 = units0 + 1, units1 = units1 - 1 WHERE series = 1",
            "not the sum of its raw readings",
        ),
        ("UPDATE raw SET units = 0 WHERE id = 3", "not the sum of its raw readings"),
        ("DELETE FROM raw WHERE id = 1", "the counters say"),
        ("UPDATE sequences SET next = 0 WHERE series = 2", "and it has had 0"),
    ],
)
def test_the_check_finds_damage(db, damage, problem):
    run_ingest(Bytes(encode(emulated(4))), db)
    with contextlib.closing(connect(db, write=True)) as connection:
        connection.query(damage)
    with Store(db) as store:
        assert problem in "\n".join(store.check())
