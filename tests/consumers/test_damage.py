"""A store that is deleted, replaced or damaged is noticed, and named as such."""

import contextlib
import os
import shutil

import psycopg
import pytest

from headerlast.consumers import Consumer, Store, backup
from headerlast.consumers.db.locations import connect
from headerlast.stream import DataError, UnavailableError
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.stores import contents, rows

CHAIN = emulated(8)
MISHAPS = {
    "deleted": lambda: os.remove("store.db"),
    "its WAL deleted": lambda: os.remove("store.db-wal"),
    "its lock deleted": lambda: os.remove("store.db-lock"),
    "moved away": lambda: os.replace("store.db", "moved.db"),
    "moved over": lambda: os.replace("copy.db", "store.db"),
    "copied over": lambda: shutil.copy("copy.db", "store.db"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_no_commit_is_reported_once_the_store_is_gone(mishap):
    class Meddles(Consumer):
        def commit(self, ledger):
            if ledger.sequence == 5:
                MISHAPS[mishap]()

    run_ingest(Bytes(encode(CHAIN[:2])), "store.db")
    backup("copy.db", "store.db")
    reported, copy = [], contents("copy.db")
    with pytest.raises(UnavailableError, match="deleted or replaced"):
        run_ingest(Bytes(encode(CHAIN)), "store.db", consumers=[Meddles()], on_commit=reported.append)
    assert [committed.ledger.sequence for committed in reported] == [4, 5]
    if mishap.endswith("over"):  # our WAL must not be replayed into what was put there
        assert contents("store.db") == copy
    elif mishap != "deleted":
        assert contents("moved.db" if mishap == "moved away" else "store.db")["status"].last_ledger == 5


def test_a_reader_does_not_answer_from_a_deleted_store():
    run_ingest(Bytes(encode(CHAIN)), "store.db")
    with Store("store.db") as store:
        assert store.status().last_ledger == 9
        for suffix in ("", "-wal", "-shm"):
            os.remove(f"store.db{suffix}")
        with pytest.raises(UnavailableError, match="there is no store"):
            store.status()
        run_ingest(Bytes(encode(CHAIN[:2])), "store.db")
        assert store.status().last_ledger == 3


def test_a_dropped_schema_stops_the_writer(postgres):
    url, reported = postgres.new_database(), []

    class Drops(Consumer):
        def commit(self, ledger):
            if ledger.sequence == 5:
                with psycopg.connect(url, autocommit=True) as admin:
                    admin.execute("DROP SCHEMA headerlast CASCADE")

    with pytest.raises(UnavailableError, match="does not exist"):
        run_ingest(Bytes(encode(CHAIN)), url, consumers=[Drops()], on_commit=reported.append)
    assert reported[-1].ledger.sequence == 5


def test_any_flipped_bit_in_the_state_is_reported_as_damage():
    run_ingest(Bytes(encode(CHAIN[:2])), "store.db")
    sound = rows("store.db", "SELECT json FROM state")[0][0].encode()
    with contextlib.closing(connect("store.db", write=True)) as db, Store("store.db") as store:
        db.query("PRAGMA synchronous = OFF")
        for at in range(len(sound)):
            flipped = sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :]
            db.query("UPDATE state SET json = CAST(? AS TEXT)", flipped)
            with pytest.raises(DataError, match="is damaged(.|\n)*Restore a backup"):
                store.status()
    with pytest.raises(DataError, match="is damaged"):
        run_ingest(Bytes(encode(CHAIN)), "store.db")


def test_a_number_that_has_turned_into_bytes_in_the_index_is_reported_as_damage():
    run_ingest(Bytes(encode(CHAIN[:3])), "store.db")
    with contextlib.closing(connect("store.db", write=True)) as db:
        db.query("UPDATE segments SET first_ledger = x'' WHERE first_ledger = 3")
    with pytest.raises(DataError, match="is damaged"):
        run_ingest(Bytes(encode(CHAIN)), "store.db")
    with Store("store.db") as store:
        assert "a segment of its index" in store.check()[0]


def test_a_reader_does_not_fail_on_a_session_that_ended_while_it_was_idle(postgres):
    run_ingest(Bytes(encode(CHAIN[:2])), url := postgres.new_database())
    with Store(url) as store, psycopg.connect(url, autocommit=True) as admin:
        assert store.status().last_ledger == 3
        admin.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        assert store.status().last_ledger == 3
