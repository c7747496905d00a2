import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from headerlast.consumers import Consumer, Meter, Store, backup, restore, retire_meter
from headerlast.consumers.db.locations import connect
from headerlast.consumers.db.schema.tables import METERING_TABLES
from headerlast.consumers.db.sqlite import Sqlite
from headerlast.producers import Emulator
from headerlast.stream import DataError, HeaderlastError, UnavailableError, UsageError
from tests.support.archives import execute
from tests.support.building import MAX, T0, Bytes, Ledgers, address, emulated, encode, reading, run_ingest
from tests.support.processes import cli
from tests.support.servers import postgres_folder
from tests.support.stores import contents, fold, rows, status, totals

CHAIN = emulated(24, interval=1800)


def ingest(db, stop=None, **options):
    run_ingest(Bytes(encode(CHAIN[:stop])), db, meters=["readings", "transfers"], **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    ingest(db := tmp_path_factory.mktemp("whole") / "whole.db")
    return contents(db)


def test_a_backup_beside_the_writer_holds_whole_ledgers_and_goes_on_when_restored(db, whole):
    class BacksUp(Consumer):
        def open(self, ledger):
            self.sequence = ledger.sequence

        def prepare(self):
            if self.sequence in (9, 12):  # the writer has staged this one
                assert backup("copy.db", db).last_ledger == self.sequence - 1

    ingest(db, consumers=[BacksUp()])
    ingest("early.db", 10)
    assert contents("copy.db") == contents("early.db")
    assert [name for name in os.listdir() if name.startswith("copy")] == ["copy.db"]
    with pytest.raises(UsageError, match="drops ledgers 12 to 25\n.*replace=True"):
        restore("copy.db", db)
    with Store(db) as reader:
        assert reader.status().last_ledger == 25
        restore("copy.db", db, replace=True)
        assert reader.status().last_ledger == 11
    ingest(db)
    assert contents(db) == whole


def test_the_wal_of_a_crashed_store_is_not_replayed_into_a_restored_one():
    ingest("store.db", 5)
    backup("copy.db", "store.db")
    with Store("store.db") as holder:  # while it is open, the WAL stays
        holder.status()
        ingest("store.db")
        for suffix in ("", "-wal", "-shm"):
            shutil.copy(f"store.db{suffix}", f"crashed.db{suffix}")
    assert os.path.getsize("crashed.db-wal")
    assert "restored ledgers 2 to 6" in cli("restore", "copy.db", "--db", "crashed.db", "--replace").stdout
    assert contents("crashed.db") == contents("copy.db")


def test_a_store_moves_to_postgresql_and_back_with_totals_whose_readings_are_gone(postgres):
    chain, url = Ledgers(), postgres.new_database()
    chain.close(T0, reading("a", T0, MAX), reading("b", T0, -5)).close(T0 + 10**6, reading("b", T0 + 10**6, 7))
    run_ingest(chain.source(), "store.db", raw_retention="1h", ledger_retention="1h")
    restore("store.db", url)
    backup("back.db", url)
    assert contents(url) == contents("store.db") == contents("back.db")
    assert sorted(totals(url).values()) == [(2, 2), (MAX, 1)]
    assert run_ingest(chain.close(T0 + 2 * 10**6).source(), url).ledgers == 1


def test_every_table_of_the_meters_moves_to_postgresql_and_back(postgres):
    chain, url = Ledgers(), postgres.new_database()
    meters = [Meter("readings", cumulative=True, max_lateness="1h"), Meter("plain", "readings")]
    for at in (1, 2):
        chain.close(T0 + at, reading("a", T0 + at, MAX // 3 * at), reading("b", T0 - 9999, -5))
        run_ingest(chain.source(), "store.db", meters=meters)
        meters[0] = Meter("readings", devices=[address("a"), address("b")])
        fold("store.db", 2 * (at == 1))
    retire_meter("plain", "store.db")
    with contextlib.closing(connect("store.db", write=True)) as db:
        db.insert("assets", [("C", "native")])
        db.insert("eventless_runs", [(2, T0, T0, 2, 2)])
    restore("store.db", url)
    backup("back.db", url)
    for table in METERING_TABLES:
        before, after = (sorted(rows(db, f"SELECT * FROM {table}")) for db in ("store.db", "back.db"))
        assert before == after != [], table
    assert contents(url) == contents("store.db") == contents("back.db")


def test_a_good_backup_is_not_replaced_by_a_damaged_store(db):
    ingest(db, 5)
    backup("copy.db", db)
    before = Path("copy.db").read_bytes()
    ingest(db)
    execute(db, "DELETE FROM pieces WHERE id = (SELECT min(id) FROM pieces)")
    with pytest.raises(DataError, match="fails its check, so nothing was backed up\n.*ledger 2 "):
        backup("copy.db", db)
    assert (Path("copy.db").read_bytes(), list(Path().glob("copy.db?*"))) == (before, [])


@pytest.mark.parametrize(
    ("other", "options", "lost"),
    [
        (Emulator(ledgers=24, interval=1800, seed=2), {}, "ledgers 2 to 11 of another chain"),
        (Emulator(ledgers=24, interval=1800, seed=2), {"ledger_retention": "1h"}, "ledgers 2 to 11 of another chain"),
        (Emulator(ledgers=24, network="testnet"), {"start": 2}, "ledgers 2 to 11 of another chain, on standalone"),
        (Bytes(encode(CHAIN[2:6])), {}, "ledgers 2 to 3 and ledgers 8 to 11"),
        (Bytes(b""), {}, "ledgers 2 to 11"),
        (Bytes(encode(CHAIN)), {}, "the meters and totals of a store that was begun separately"),
    ],
)
def test_a_backup_and_a_restore_name_the_ledgers_that_they_would_drop(other, options, lost, caplog):
    ingest("store.db", 10)
    backup("copy.db", "store.db")
    run_ingest(other, "other.db", **options)
    with pytest.raises(UsageError, match=f"copy.db holds {lost}.*left alone"):
        backup("copy.db", "other.db")
    assert contents("copy.db") == contents("store.db")
    restore("other.db", "store.db", replace=True)
    assert f"overwriting it drops {lost}" in caplog.text


def test_a_backup_is_renewed_after_its_ledgers_have_expired_but_not_once_it_is_damaged():
    ingest("store.db", 3, ledger_retention="1h")
    backup("copy.db", "store.db")
    ingest("store.db")
    assert backup("copy.db", "store.db").last_ledger == 25
    os.truncate("copy.db", 5000)
    with pytest.raises(UsageError, match="too damaged to tell, so it is left alone"):
        backup("copy.db", "store.db")
    assert os.path.getsize("copy.db") == 5000


def test_a_file_that_is_named_like_a_draft_is_left_alone():
    ingest("store.db.partial", 3)
    assert restore("store.db.partial", "store.db") == status("store.db.partial")


def test_pg_dump_gives_a_store_that_goes_on(postgres, whole):
    old, new = postgres.new_database(), postgres.new_database()
    ingest(old, 10)
    tools = postgres_folder()
    subprocess.run([tools / "pg_dump", "--format=custom", "--schema=headerlast", "--file=store.dump", old], check=True)
    subprocess.run([tools / "pg_restore", "--single-transaction", "--dbname", new, "store.dump"], check=True)
    ingest(new)
    assert contents(new) == whole


def test_nothing_is_restored_from_a_damaged_backup_or_under_a_writer(db, whole):
    ingest(db)
    backup("copy.db", db)
    with contextlib.closing(connect(db, write=True)), pytest.raises(UnavailableError, match="locked"):
        restore("copy.db", db, replace=True)
    with contextlib.closing(connect("copy.db", write=True)) as copy:
        copy.query("DELETE FROM pieces WHERE id = (SELECT min(id) FROM pieces)")
    with pytest.raises(DataError, match="nothing was restored"):
        restore("copy.db", db, replace=True)
    assert contents(db) == whole


def test_no_other_file_is_overwritten(whole):
    ingest("store.db")
    ingest("other.db", 2)
    Path("notes").write_text("mine")
    for name in ("store.db", "./store.db-wal", "other.db", "notes", ".", "nowhere/copy.db"):
        with pytest.raises(HeaderlastError, match=r"is the store|belongs to a store|not a backup|can't write"):
            backup(name, "store.db")
    for name in ("store.db", "notes"):
        with pytest.raises(HeaderlastError, match=r"is the store|not a headerlast store"):
            restore("store.db", name, replace=True)
    assert (Path("notes").read_text(), status("other.db").last_ledger, contents("store.db")) == ("mine", 3, whole)


def test_a_backup_that_fails_leaves_the_earlier_one(monkeypatch):
    ingest("store.db", 3)
    assert cli("backup", "copy.db", "--db", "store.db").stdout == "backed up ledgers 2 to 4\n"
    ingest("store.db")

    def fill_the_disk(db, path):
        Path(path).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Sqlite, "copy_to", fill_the_disk)
    with pytest.raises(UnavailableError, match="No space"):
        backup("copy.db", "store.db")
    assert (status("copy.db").last_ledger, list(Path().glob("copy.db?*"))) == (4, [])


def test_a_store_whose_header_is_damaged_can_be_replaced(whole):
    ingest("store.db")
    backup("copy.db", "store.db")
    with open("store.db", "r+b") as file:
        file.write(bytes(512))
    with pytest.raises(UsageError, match="too damaged to tell"):
        restore("copy.db", "store.db")
    with pytest.raises(UnavailableError, match="no store at mistyped.db\nName a file that"):
        restore("mistyped.db", "store.db", replace=True)
    restore("copy.db", "store.db", replace=True)
    assert contents("store.db") == whole


def test_a_copy_is_as_private_as_its_store_and_a_restored_store_keeps_its_owner():
    ingest("store.db", 2)
    owner = 12345 if os.geteuid() == 0 else os.geteuid()
    os.chown("store.db", owner, -1)
    os.chmod("store.db", 0o640)
    backup("copy.db", "store.db")
    assert os.stat("copy.db").st_mode & 0o777 == 0o640
    os.chmod("copy.db", 0o444)
    restore("copy.db", "store.db", replace=True)
    assert (os.stat("store.db").st_mode & 0o777, os.stat("store.db").st_uid) == (0o640, owner)
