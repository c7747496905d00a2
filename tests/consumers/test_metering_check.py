import contextlib
import shutil
from random import Random

import pytest

from headerlast.consumers import Meter, Store
from headerlast.consumers.db.locations import connect
from headerlast.producers.emulator import values
from headerlast.stream import DataError
from tests.support.building import HOUR, MAX, T0, Ledgers, emit, reading, run_ingest
from tests.support.stores import fold, rows

METERS = [
    Meter("readings"),
    Meter("dials", "readings", cumulative=True),
    Meter("named", topics=["use"], device="topics[1]", value="data"),
]
DAMAGE = [
    ("UPDATE days SET units = units + 1 WHERE series = 1", "not the sum of its hours"),
    ("UPDATE hours SET units0 = units0 + 1, units1 = units1 - 1 WHERE series = 1", "not the sum of its raw readings"),
    ("UPDATE unfolded SET readings = replace(readings, ',11]', ',12]')", "not the sum of its raw readings"),
    ("UPDATE unfolded SET readings = replace(readings, ',11]', ',11')", "unfolded readings can't be read"),
    ("DELETE FROM unfolded", "the counters say"),
    ("DELETE FROM blocks WHERE id = (SELECT min(id) FROM blocks)", "the counters say"),
    ("UPDATE blocks SET data = substr(data, 2)", "a block of raw readings can't be read"),
    ("UPDATE blocks SET latest = 0", "not the sum of its raw readings"),
    ("DELETE FROM block_index", "the hours lead to"),
    ("UPDATE spans SET count = 0 WHERE series = 2", "and it has had"),
    ("UPDATE spans SET earliest = 0", "not on its first and last days"),
    ("UPDATE spans SET last_units = 77", "its last reading is not the latest"),
    ("UPDATE register_states SET json = replace(json, ',11,', ',12,')", "its register is not where"),
    ("UPDATE register_states SET json = substr(json, 2)", "a register can't be read"),
    ("DELETE FROM register_states", "its register is not where"),
    ("DELETE FROM marks", "its register is not where"),
    ("DELETE FROM weights", "is not marked so"),
    ("UPDATE rejection_counts SET count = count + 1", "the quarters count"),
    ("DELETE FROM rejected", "rejections, and the counters say"),
    ("UPDATE series SET device = 'pumq' WHERE device = 'pump'", "names of the series of meter 3"),
    ("UPDATE series SET meter = 7 WHERE id = 1", "names of the series of meter 7"),
    ("DELETE FROM series WHERE id = 1", "has readings, and no name"),
    ("UPDATE meters SET definition = replace(definition, 'use', 'usd')", "meter 3 is not the one that was saved"),
    ("UPDATE meters SET definition = replace(definition, 'topics[', 'topicr[')", "meter 3 can't be read"),
    ("UPDATE meters SET decimals = 6 WHERE id = 1", "meter 1 is not the one that was saved"),
    ("DELETE FROM meters WHERE id = 2", "meter 2 is missing"),
]


def fill(db):
    """Every table has rows, and some readings are folded."""
    pump = emit([values.symbol("use"), values.symbol("pump")], values.i128(3))
    chain = Ledgers().close(T0, reading("a", T0, 5), reading("b", T0, MAX), reading("a", T0 + HOUR, 1), pump)
    run_ingest(chain.source(), db, meters=METERS, archive=False)
    fold(db)
    run_ingest(chain.close(T0 + 5, reading("a", T0 + 5, 11), reading("a", T0 + 6, 11)).source(), db)
    assert problems(db) == ""


def problems(db):
    with Store(db) as store:
        return "\n".join(store.check())


def test_the_check_finds_damage(db):
    fill(db)
    with contextlib.closing(connect(db, write=True)) as connection:
        for damage, problem in DAMAGE:
            table = damage.removeprefix("UPDATE").removeprefix("DELETE FROM").split()[0]
            sound = connection.query(f"SELECT * FROM {table}")
            connection.query(damage)
            assert problem in problems(db), damage
            with connection.transaction(write=True):
                connection.query(f"DELETE FROM {table}")
                connection.insert(table, sound)
    assert problems(db) == ""


@pytest.mark.parametrize(("table", "column"), [("meters", "definition"), ("series", "device"), ("series", "contract")])
def test_a_flipped_bit_in_a_definition_or_a_name_is_reported(table, column):
    fill("sound.db")
    random = Random(1)
    for number, text in rows("sound.db", f"SELECT id, {column} FROM {table}") * 4:
        flipped = bytearray(text.encode())
        flipped[random.randrange(len(flipped))] ^= 1 << random.randrange(8)
        shutil.copy("sound.db", "store.db")
        with contextlib.closing(connect("store.db", write=True)) as connection:
            connection.query(f"UPDATE {table} SET {column} = CAST(? AS TEXT) WHERE id = ?", bytes(flipped), number)
        assert problems("store.db"), flipped
        if table == "meters":
            with pytest.raises(DataError, match="is damaged"):
                run_ingest(Ledgers().source(), "store.db")
