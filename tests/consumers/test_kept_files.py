"""Neither an output nor another copy of SQLite in the process can harm a store, a backup or a file of cursors."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trio

from headerlast.consumers import Cursor, Store, backup, restore
from headerlast.consumers.db.locations import connect
from headerlast.consumers.store.source import names_store
from headerlast.producers import Emulator, publish
from headerlast.stream import UsageError
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.processes import cli
from tests.support.stores import contents

# A connection that finds no lock on the file takes itself for the last one, and deletes the WAL when it closes.
OPEN_AND_CLOSE = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA user_version'); db.close()"


def is_locked(path):
    subprocess.run([sys.executable, "-c", OPEN_AND_CLOSE, path], check=True)
    return os.path.exists(f"{path}-wal")


@pytest.fixture
def kept():
    Path("ledgers").write_bytes(encode(emulated(3)))
    run_ingest(Bytes(Path("ledgers").read_bytes()), "store.db")
    backup("backup.db", "store.db")
    Cursor("one", "cursors.db").close()
    return {name: Path(name).read_bytes() for name in ("store.db", "backup.db", "cursors.db")}


@pytest.mark.parametrize("opener", [lambda: connect("store.db", write=True), lambda: Cursor("one", "cursors.db")])
def test_no_other_close_in_the_process_drops_our_locks(kept, opener):
    with contextlib.closing(opener()) as held:
        path = "cursors.db" if isinstance(held, Cursor) else "store.db"
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("SELECT * FROM sqlite_schema").fetchall()
        Path(path).read_bytes()
        assert is_locked(path)
    assert not is_locked(path)


def test_we_drop_no_lock_of_another_copy_of_sqlite_and_leak_no_descriptors(kept):
    before = len(os.listdir("/dev/fd"))
    with contextlib.closing(sqlite3.connect("store.db")) as other:
        other.execute("SELECT * FROM daily_totals").fetchall()
        for _ in range(20):
            Store("store.db").close()
            assert names_store("store.db")
        assert is_locked("store.db")
        assert len(os.listdir("/dev/fd")) < before + 10
    Store("store.db").close()
    assert len(os.listdir("/dev/fd")) <= before


def test_a_forked_child_that_closes_its_copy_of_a_store_leaves_the_parents_locks(kept):
    with Store("store.db") as store:
        if not (child := os.fork()):
            store.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert is_locked("store.db")


@pytest.mark.parametrize("name", ["file:store.db?mode=ro", "file:store.db"])
def test_views_are_read_with_sqlite3_on_a_thread_beside_ingest(name):
    chain, done, counts = emulated(150), threading.Event(), []
    run_ingest(Bytes(encode(chain)), "alone.db")
    run_ingest(Bytes(encode(chain[:1])), "store.db")

    def read():
        while not done.is_set():
            with contextlib.closing(sqlite3.connect(name, uri=True)) as other:
                counts.append(other.execute("SELECT sum(count) FROM daily_totals").fetchone()[0])
        counts.append(10**9)

    (reader := threading.Thread(target=read)).start()
    try:
        for stop in range(30, 151, 30):
            run_ingest(Bytes(encode(chain[:stop])), "store.db")
    finally:
        done.set()
        reader.join()
    assert counts == sorted(counts) and counts[-1] == 10**9 and len(set(counts)) > 2
    assert contents("store.db") == contents("alone.db")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("convert ledgers -o", "store.db"),
        ("emulate --ledgers 1 --speed max --to", "backup.db"),
        ("replay ledgers --speed max --to", "cursors.db"),
        ("export transactions ledgers --format csv -o", "store.db"),
        ("export transactions ledgers --format csv -o", "store.db-wal"),
        ("export transactions ledgers -o", "store.db-wal/"),
        ("volume --db store.db --plot", "link.png"),
    ],
)
def test_no_command_writes_its_output_over_one(kept, command, output):
    os.symlink("backup.db", "link.png")
    assert "so it is left alone" in cli(*command.split(), output, expect=2).stderr
    assert kept == {name: Path(name).read_bytes() for name in kept}
    assert not os.path.exists("store.db-wal")


@pytest.mark.parametrize("name", ["store.db-wal", "store.db-shm", "store.db-lock", "cursors.db-wal"])
def test_nothing_takes_the_name_of_a_file_that_belongs_beside_one(kept, name):
    for write in (
        lambda: trio.run(publish, Emulator(ledgers=1), name),
        lambda: backup(name, "backup.db"),
        lambda: restore("backup.db", name),
        lambda: connect(name, write=True),
        lambda: Cursor("one", name),
    ):
        with pytest.raises(UsageError, match="belongs to a"):
            write()
