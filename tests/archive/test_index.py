import contextlib
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headerlast.consumers import Store
from headerlast.consumers.archive import entries, event_table, index, merging
from headerlast.consumers.archive.merging import IndexWriter
from headerlast.consumers.archive.pieces import EventTable, events_in
from headerlast.consumers.db.locations import connect
from headerlast.consumers.db.part import Due
from headerlast.consumers.db.schema.tables import Phase
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream import DataError
from headerlast.stream.tables.events import EVENTS
from tests.support.archives import eventful, execute, merge, scan, shrink
from tests.support.building import Bytes, encode, run_ingest
from tests.support.stores import rows

ENTRIES = st.lists(st.tuples(st.integers(0, 5) | st.integers(0, 2**41 - 1), st.integers(1, 2**54 - 1)), max_size=60)


def run_of(pairs):
    return b"".join(struct.pack("=QQ", *pair) for pair in pairs)


@given(ENTRIES, ENTRIES, st.integers(60, 200))
def test_entries_are_sorted_and_packed_as_plain_python_would(first, second, size):
    expected = sorted({*first, *second})
    run = entries.ordered([run_of(first), run_of(second)])
    assert run == run_of(expected)
    blocks = [data for *_, data in entries.pack(run, size)]
    assert b"".join(entries.unpack(data, index.BEFORE_ALL, index.AFTER_ALL, 0) for data in blocks) == run
    assert all(len(data) <= size for data in blocks)
    for key, _ in first[:3]:
        found = [place for data in blocks for place in entries.places(data, key)[0]]
        assert found == [place for own, place in expected if own == key]


def test_a_damaged_event_table_is_read_within_its_bounds():
    run_ingest(Bytes(encode(eventful(20))), "store.db")
    tables = [found.table for (data,) in rows("store.db", "SELECT data FROM pieces") if (found := events_in(data, 0))]
    rng, refused = random.Random(1), 0
    for _ in range(2000):
        table = bytearray(rng.choice(tables))
        table[rng.randrange(len(table))] = rng.choice([1, 255])
        table = bytes(table[: rng.choice([len(table), rng.randrange(len(table))])])
        try:
            event_table.entries_of(table, 0)
            found = event_table.rows_of(EventTable(table, 0, 0, 0), index.place_of(2, 0, 1), "")
            assert all(xdr in table for cells, _ in found for xdr in cells.objects(EVENTS["xdr"]))
        except ValueError:
            refused += 1
    assert 500 < refused < 1900


@pytest.mark.parametrize("idle", [True, False])
def test_segments_stay_few_and_steps_small_whatever_the_retention(monkeypatch, idle):
    """A writer that is never idle takes only the steps that are due at once."""
    shrink(monkeypatch)
    rng, most, written = random.Random(1), 0, []
    with contextlib.closing(connect("store.db", write=True)) as db, db.transaction(write=True):
        state = State.load(db)
        writer, insert = IndexWriter(db, state), db.insert
        monkeypatch.setattr(db, "insert", lambda table, rows: (written.append(len(rows)), insert(table, rows)))
        for sequence in range(2, 2500):
            state.archive.first, state.tip = max(2, sequence - 1800), StoredLedger(sequence, 0, 0, b"")
            keys = [sequence % 7, *(rng.getrandbits(40) for _ in range(5))]
            writer.add(sequence, sequence, [run_of((key, index.place_of(sequence)) for key in keys)])
            while writer.due() >= (Due.WHEN_IDLE if idle else Due.NOW):
                writer.step()
            most = max(most, db.value("SELECT count(*) FROM segments"))
        found = index.places(index.KeySearch(db, 3, state.archived))
        assert list(found) == [index.place_of(sequence) for sequence in state.archived if sequence % 7 == 3]
        assert db.value("SELECT min(last_ledger) FROM segments") >= state.archive.first or not idle
    assert most <= (40 if idle else 110) and max(written) <= 2 * merging.STEP_BLOCKS


def test_a_search_of_postgresql_reads_one_block_of_each_segment(postgres, monkeypatch):
    shrink(monkeypatch)
    rng, sql = random.Random(1), "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = ?"
    with contextlib.closing(connect(postgres.new_database(), write=True)) as db, db.transaction(write=True):
        writer = IndexWriter(db, State.load(db))
        for sequence in (2, 3, 4):
            keys = [1 << 39, *(rng.getrandbits(40) for _ in range(2000))]
            writer.add(sequence, sequence, [run_of((key, index.place_of(sequence)) for key in keys)])
        assert len(list(index.places(index.KeySearch(db, 1 << 39, range(2, 5))))) == 3
        assert 3 <= db.value(sql, "index_blocks") <= 9 < db.value("SELECT count(*) FROM index_blocks") / 20


def test_every_hash_is_found_at_every_step_of_a_merge(db, monkeypatch):
    shrink(monkeypatch)
    with monkeypatch.context() as busy:
        busy.setattr(IndexWriter, "due", lambda _: Due.NEVER)
        run_ingest(Bytes(encode(eventful(20))), db)
    _, transactions = scan(Bytes(encode(eventful(20))))
    monkeypatch.setattr(merging, "STEP_BLOCKS", 8)
    phases = set()
    with Store(db) as store:
        while merge(db, 1):
            phases |= {phase for (phase,) in rows(db, "SELECT phase FROM segments")}
            assert store.check() == []
            for one in transactions[::5]:
                found = store.transaction(one.hash)
                assert (found.ledger, found.position) == (one.ledger, one.position)
    assert phases == set(Phase)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM index_blocks WHERE last_key = (SELECT min(last_key) FROM index_blocks)",
        "DELETE FROM index_blocks WHERE last_key = (SELECT max(last_key) FROM index_blocks)",
        "UPDATE index_blocks SET data = substr(data, 1, 50) WHERE last_key = (SELECT min(last_key) FROM index_blocks)",
        "UPDATE index_blocks SET last_key = last_key - 1 WHERE last_key = (SELECT max(last_key) FROM index_blocks)",
        "DELETE FROM segments WHERE first_ledger = 8",
        "UPDATE segments SET last_ledger = 12 WHERE first_ledger = 8",
        "UPDATE segments SET last_ledger = 17 WHERE first_ledger = 8",
    ],
)
def test_the_check_finds_a_damaged_index(monkeypatch, damage):
    shrink(monkeypatch)
    run_ingest(Bytes(encode(eventful(20))), "store.db")
    merge("store.db")
    execute("store.db", damage)
    with Store("store.db") as store:
        assert "index" in "\n".join(store.check())


def test_a_damaged_event_table_is_found_and_never_served(db):
    run_ingest(Bytes(encode(eventful(20))), db)
    piece, data = next((n, data) for n, data in rows(db, "SELECT * FROM pieces ORDER BY id") if events_in(data, 0))
    execute(db, "UPDATE pieces SET data = ? WHERE id = ?", data[:20] + bytes([data[20] ^ 1]) + data[21:], piece)
    with Store(db) as store:
        assert "event table" in store.check()[0]
        with pytest.raises(DataError, match="damaged"):
            list(store.events())


def test_a_lost_piece_of_events_is_named_and_never_passed_over(db):
    run_ingest(Bytes(encode(eventful(20))), db)
    piece = [n for n, data in rows(db, "SELECT * FROM pieces ORDER BY id") if events_in(data, 0)][1]
    execute(db, "DELETE FROM pieces WHERE id = ?", piece)
    with Store(db) as store, pytest.raises(DataError, match=f"ledger {piece >> index.POSITION_BITS} is damaged"):
        list(store.events())


def test_an_event_table_that_is_longer_than_the_first_read_is_read_whole(db, monkeypatch):
    run_ingest(Bytes(encode(eventful(20))), db)
    with Store(db) as store:
        expected = list(store.events())
        monkeypatch.setattr("headerlast.consumers.archive.events._HEAD_BYTES", 64)
        assert list(store.events()) == expected != []
