import contextlib
import shutil

import pytest

from headerlast.consumers import Consumer, Store
from headerlast.consumers.archive import pieces
from headerlast.producers import Emulator
from headerlast.stream import DataError
from tests.support.archives import execute
from tests.support.building import Bytes, emulated, encode, run_consume, run_ingest
from tests.support.stores import contents, rows, status


def test_the_archive_expires_in_bounded_steps(db):
    chain = emulated(130, txs=3)

    def sizes():
        return [rows(db, f"SELECT count(*) FROM {table}")[0][0] for table in ("ledgers", "pieces")]

    def hash_in(ledger):
        found = []
        run_consume(
            Bytes(encode([ledger])),
            type("Hashes", (Consumer,), {"transactions": lambda _, b: found.extend(b)})(),
        )
        return found[0].hash

    run_ingest(Bytes(encode(chain[:100])), db)
    before = sizes()
    run_ingest(Bytes(encode(chain[100:101])), db, ledger_retention="50s", yes=True)
    assert status(db).archive_first_ledger == 92
    assert all(0 < old - new <= bound for old, new, bound in zip(before, sizes(), (16, 70)))
    with Store(db) as store:
        assert store.transaction(hash_in(chain[89])) is None and store.ledger_xdr(91) is None
        assert store.transaction(hash_in(chain[90])).ledger == 92
    run_ingest(Bytes(encode(chain[101:])), db)
    assert sizes()[0] == 10 and sizes()[1] < 30
    assert len(contents(db)["archive"]) == 11


def test_the_archive_can_be_turned_off_and_on(db):
    run_ingest(Bytes(encode(emulated(3))), db, archive=False)
    run_ingest(Bytes(encode(emulated(6))), db)
    assert (
        status(db).archive_first_ledger is None
        and rows(db, "SELECT * FROM pieces") == rows(db, "SELECT * FROM index_blocks") == []
    )
    run_ingest(Bytes(encode(emulated(9))), db, archive=True)
    assert contents(db)["status"].archive_first_ledger == 8


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DELETE FROM pieces WHERE id = 3 << 20", "ledger 3 "),
        (
            "UPDATE pieces SET data = (SELECT data FROM pieces WHERE id = 2 << 20) WHERE id = 3 << 20",
            "ledger 3",
        ),
        ("UPDATE pieces SET data = substr(data, 1, 99) WHERE id = 3 << 20", "archive of ledger 3 is damaged"),
        (
            "DELETE FROM index_blocks WHERE segment = 3",
            "index does not agree with the transactions and events of ledger 4",
        ),
        ("DELETE FROM pieces WHERE id = (SELECT max(id) FROM pieces)", "ledger 5 is damaged: a part is missing"),
        ("DELETE FROM ledgers WHERE sequence = 3", "a part is missing"),
    ],
)
def test_the_check_finds_damage(db, damage, problem):
    run_ingest(Bytes(encode(emulated(4))), db)
    execute(db, damage)
    with Store(db) as store:
        assert problem in "\n".join(store.check())


def test_a_ledger_that_lost_any_piece_is_never_given_out():
    run_ingest(Bytes(encode(emulated(3))), "whole.db")
    ids = rows("whole.db", "SELECT id FROM pieces")
    assert len(ids) >= 6
    for (piece,) in ids:
        shutil.copy("whole.db", f"{piece}.db")
        execute(f"{piece}.db", "DELETE FROM pieces WHERE id = ?", piece)
        with Store(f"{piece}.db") as store, pytest.raises(DataError, match="a part is missing"):
            store.ledger_xdr(piece >> 20)


def test_a_damaged_piece_leaves_no_trace_in_the_next_read():
    run_ingest(Emulator("transfers", ledgers=1, txs=3), "store.db")
    ((data,),) = rows("store.db", "SELECT data FROM pieces WHERE id = 2 << 20")
    content, events = pieces.content_of(data, 2), pieces.events_in(data, 2)
    assert events.table == content[0][: content[1]] != b""
    for at in range(pieces.head_size(data), len(data), 7):
        with pytest.raises(DataError, match="cut short"):
            pieces.content_of(data[:at], 2)
        assert pieces.events_in(data, 2) == events
        with contextlib.suppress(DataError):  # some bits of a frame are unused
            assert pieces.content_of(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], 2) == content
        assert pieces.content_of(data, 2) == content
