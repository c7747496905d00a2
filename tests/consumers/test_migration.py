"""Stores of earlier releases. tests/release holds them to the answers that they gave."""

import contextlib
import functools
import inspect
import itertools
import logging
import os
import re
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import psycopg
import pytest
import trio
from msgspec.structs import replace

from headerlast.consumers import Meter, Store, backup, read, rebuild_meter, restore, retire_meter
from headerlast.consumers.archive.pieces import records_in
from headerlast.consumers.db.locations import connect, is_postgres
from headerlast.consumers.db.postgres import Postgres
from headerlast.consumers.db.schema.tables import METERING_TABLES
from headerlast.consumers.db.sqlite import Sqlite
from headerlast.consumers.store import opening
from headerlast.consumers.store.migration import archive, meters, steps
from headerlast.consumers.store.migration.old_formats import OLD_TABLES
from headerlast.producers import Emulator, open_source
from headerlast.stream import DataError, HeaderlastError, UnavailableError
from headerlast.stream.compression import zstd
from tests.release.recorded import recorded, released_store, unpack
from tests.support.building import Bytes, address, run_ingest
from tests.support.marks import slow_on_postgres
from tests.support.processes import cli
from tests.support.stores import contents, rows, status

FORMAT_1, FORMAT_2, MIXED = STORES = "075aa00/store", "977d1fc/store", "977d1fc/upgraded"


def as_it_is(db, write=False):
    return contextlib.closing(connect(db, write=write, outdated=True))


def format_of(db):
    with as_it_is(db) as connection:
        return connection.format_version()


def dump(db):
    with as_it_is(db) as connection, connection.transaction():
        return {
            table: sorted(str(list(row)) for some in connection.scan(table) for row in some)
            for table in connection.tables()
        }


def shape(db):
    if is_postgres(db):
        columns = "table_name::text, column_name::text, data_type::text, is_nullable::text"
        return sorted(rows(db, f"SELECT {columns} FROM information_schema.columns WHERE table_schema = 'headerlast'"))
    return sorted(rows(db, "SELECT s.type, s.name, c.* FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c"))


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(meters, "ROWS_AT_ONCE", 50)
    monkeypatch.setattr(archive, "LEDGERS_AT_ONCE", 5)


@slow_on_postgres
@pytest.mark.parametrize("name", STORES)
def test_a_migrated_store_has_the_tables_of_a_new_one(name, db, request):
    new = request.getfixturevalue("postgres").new_database() if is_postgres(db) else "new.db"
    connect(new, write=True).close()
    assert shape(released_store(name, db)) == shape(new) and format_of(db) == 3
    assert not {"raw", "sequences", "tx_index", "migration"} & dump(new).keys()


def test_the_archive_of_format_1_becomes_what_ingest_writes(db):
    run_ingest(Emulator(ledgers=60, txs=3, interval=4 * 3600), "new.db", ledger_retention="2d")
    released_store(FORMAT_1, db)
    for sql in ("SELECT * FROM pieces WHERE id >= 49 << 20", "SELECT * FROM ledgers WHERE sequence >= 49"):
        assert sorted(rows(db, sql)) == sorted(rows("new.db", sql)) != []
    assert contents(db)["events"] == contents("new.db")["events"]


class KilledError(Exception):
    pass


@slow_on_postgres
@pytest.mark.parametrize("name", STORES)
def test_a_migration_that_is_stopped_at_every_commit_gives_the_same_store(name, db, small_steps, monkeypatch):
    """Each try makes one commit, and is stopped with the next one's work done and not committed."""
    expected, kind = contents(released_store(name, "undisturbed.db")), Postgres if is_postgres(db) else Sqlite
    released_store(name, db)
    query = kind.query
    for tries in itertools.count():
        commits = itertools.count()

        def stopping(self, sql, *parameters, commits=commits):
            # A try that resumes commits once before its first step.
            if sql == "COMMIT" and next(commits) > 1:
                raise KilledError
            return query(self, sql, *parameters)

        with monkeypatch.context() as patch, as_it_is(db, write=True) as connection, contextlib.suppress(KilledError):
            patch.setattr(kind, "query", stopping)
            steps.migrate(connection)
            break
        assert format_of(db) == 3 and tries < 200
    assert tries > 10 and contents(db) == expected


KILLED = """
import itertools, os, sys
from headerlast.consumers import Store
from headerlast.consumers.db.state import State
from headerlast.consumers.store.migration import archive, meters

meters.ROWS_AT_ONCE, archive.LEDGERS_AT_ONCE, save, saves = 50, 5, State.save, itertools.count()
State.save = lambda *arguments: (save(*arguments), next(saves) < int(sys.argv[2]) or os.kill(os.getpid(), 9))
Store(sys.argv[1]).status()
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", STORES)
def test_a_migration_survives_real_kills(name, db):
    expected, kills = contents(released_store(name, "undisturbed.db")), 0
    released_store(name, db)
    while code := subprocess.run([sys.executable, "-c", KILLED, db, str(2 * kills)], timeout=100).returncode:
        assert code == -9 and format_of(db) == (3 if kills else 1 + (name != FORMAT_1))
        kills += 1
    assert kills > 2 and contents(db) == expected


def test_a_migration_reports_its_progress_and_uses_the_old_rows_room(small_steps, monkeypatch, caplog):
    monkeypatch.setattr(steps, "_LOG_SECONDS", 0)
    size = os.path.getsize(released_store(MIXED, "store.db"))
    with caplog.at_level(logging.INFO):
        status("store.db")
    assert re.search(r"(?s)migrating store.db to store format 3.*indexing the archive: [1-9]\d%", caplog.text)
    new = METERING_TABLES.keys() - OLD_TABLES[2].keys()  # each takes a page, however little it holds
    assert os.path.getsize("store.db") < 1.15 * size + 4096 * len(new)


@slow_on_postgres
@pytest.mark.parametrize("name", [FORMAT_1, FORMAT_2])
def test_a_command_that_fails_does_not_migrate(name, db):
    before = dump(released_store(name, db))
    chain = recorded("977d1fc/upgraded.records" if name == FORMAT_1 else "977d1fc/store.records")
    with as_it_is(db) as connection, connection.transaction():
        following = steps.state_of(connection).tip.sequence + 1
    opened = cli("convert", "-", "--start", following, "--end", following, stdin=chain).raw

    def ask(query):
        with Store(db) as store:
            query(store)

    for command in (
        lambda: retire_meter("nosuch", db),
        lambda: trio.run(rebuild_meter, "nosuch", db),
        lambda: run_ingest(Bytes(chain), db, meters=[Meter("readings", devices=("other",))]),
        lambda: run_ingest(Bytes(chain), db, raw_retention=0),
        lambda: run_ingest(Bytes(chain), db, network="pubnet"),
        lambda: run_ingest(Emulator(ledgers=70, seed=99), db),
        lambda: run_ingest(Bytes(opened[:-50]), db),
        lambda: run_ingest(open_source("nosuch.records"), db),
        lambda: ask(lambda store: store.events(start=3)),
        lambda: ask(lambda store: store.history(address("anyone"), start=3)),
        lambda: trio.run(functools.partial(rebuild_meter, "readings", db, since="2999-01-01")),
        lambda: ask(lambda store: store.volume(start="2999-01-01")),
        lambda: ask(lambda store: store.volume("G" * 55, meter="readings")),
        lambda: ask(lambda store: store.rejected(start="1971-01-01")),
        lambda: ask(lambda store: store.readings(address("anyone"), start="1971-01-01")),
        lambda: ask(lambda store: store.statement("readings", start="2999-01", end="2999-02")),
        lambda: list(read(open_source(db), start=3)),
        lambda: list(read(open_source(db), network="pubnet")),
    ):
        with pytest.raises(HeaderlastError):
            command()
        assert dump(db) == before, inspect.getsource(command)
    cli("meter", "rebuild", "nosuch", "--db", db, expect=1)
    assert dump(db) == before
    assert run_ingest(Bytes(opened), db).ledgers == 1 and format_of(db) == 3 and contents(db)


def test_the_demo_does_not_migrate_a_store_that_it_refuses_to_replace():
    before = dump(released_store(FORMAT_2, "headerlast-demo.db"))
    assert "the demo did not make" in cli("demo", expect=2).stderr and dump("headerlast-demo.db") == before


@slow_on_postgres
@pytest.mark.parametrize("name", [FORMAT_1, MIXED])
def test_a_backup_keeps_its_format_whoever_reads_or_restores_it(name, db):
    before = dump(released_store(name, db))
    assert backup("copy.db", db).last_ledger == backup("copy.db", db).last_ledger == status("copy.db").last_ledger
    assert dump(db) == dump("copy.db") == before
    assert restore("copy.db", db, replace=True) == status(db) and format_of(db) == 3
    assert contents(db) == contents("copy.db") == contents(released_store(name, "other.db"))
    assert dump("copy.db") == before and [path.name for path in Path().glob("*copy*")] == ["copy.db"]


def test_a_store_on_a_read_only_disk_answers_and_stays_as_it_is(monkeypatch):
    """Root may write anywhere, so the folder's mode would show nothing."""
    before, here = Path(released_store(FORMAT_1, "store.db")).read_bytes(), os.getcwd()
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK or not path.startswith(here))
    with Store("store.db") as store:
        assert (store.status().last_ledger, store.check(), os.listdir()) == (61, [], ["store.db"])
    assert Path("store.db").read_bytes() == before


def test_a_query_that_may_not_migrate_says_what_to_do(postgres):
    url = released_store(FORMAT_2, postgres.new_database())
    with pytest.raises(UnavailableError, match="older store format.*read-only(.|\n)*Run `headerlast status`"):
        status(f"{url}{'&' if '?' in url else '?'}options=-c%20default_transaction_read_only%3Don")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE VIEW public.mine AS SELECT meter, count FROM headerlast.daily_totals")
        assert status(url).readings == connection.execute("SELECT sum(count) FROM public.mine").fetchone()[0]


def test_a_query_beside_an_earlier_writer_says_to_stop_it(db, monkeypatch):
    monkeypatch.setattr(opening, "GRACE_SECONDS", 0)
    with (
        as_it_is(released_store(FORMAT_2, db), write=True),
        pytest.raises(UnavailableError, match="Stop one of an earlier"),
    ):
        status(db)


def test_queries_and_the_writer_wait_for_a_migration_that_is_under_way(db, monkeypatch):
    found, waiting = [], threading.Semaphore(0)
    others = [
        threading.Thread(target=lambda: found.append(status(db).first_ledger)),
        threading.Thread(target=lambda: found.append(run_ingest(open_source(chain), db, end=64).ledgers)),
    ]

    def start_the_others(*_):
        for thread in others:
            thread.start()
            assert waiting.acquire(timeout=30)
        yield 0

    chain = unpack("977d1fc/store.records")
    monkeypatch.setattr(opening._log, "info", lambda text, *_: "waiting for" in text and waiting.release())
    monkeypatch.setattr(steps, "STEPS", [("", start_the_others), *steps.STEPS])
    status(released_store(FORMAT_2, db))
    for thread in others:
        thread.join()
    assert sorted(found) == [1, 2]


def change(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        for sql in statements:
            assert connection.execute(sql).rowcount


def test_a_damaged_ledger_costs_the_archive_before_it_only_with_consent():
    change(released_store(FORMAT_1, "store.db"), "DELETE FROM pieces WHERE id = 55 << 20")
    with pytest.raises(DataError, match="fails its check, so nothing was backed up\n.*ledger 55 is damaged"):
        backup("copy.db", "store.db")
    with pytest.raises(DataError, match="ledger 55 is damaged(.|\n)*deletes the archive of ledgers 49 to 55"):
        status("store.db")
    run_ingest(Bytes(b""), "store.db", yes=True)
    assert contents("store.db")["status"].archive_first_ledger == 56


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE series SET contract = 'CA' || substr(contract, 4) WHERE id = 1",
        "UPDATE state SET json = json_remove(json, '$.readings')",
        "UPDATE state SET json = json_set(json, '$.tip.sequence', 60)",
        "UPDATE sequences SET next = next + 1 WHERE series = 1",
        "DELETE FROM raw WHERE id = (SELECT max(id) - 5 FROM raw)",
    ],
)
def test_a_migration_hides_no_damage(damage):
    change(released_store(FORMAT_1, "store.db"), damage)
    cli("check", "--db", "store.db", expect=3)
    assert format_of("store.db") == 1


def test_a_ledger_that_an_earlier_release_took_without_the_checks_is_not_proven():
    with as_it_is(released_store(FORMAT_2, "store.db")) as db:
        piece = db.value("SELECT data FROM pieces WHERE id = 55 << 20")
    first, *others = (record for run in records_in(piece, 55) for record in run)
    forged = [replace(first, result=(1).to_bytes(8) + first.result[8:]), *others]
    data = zstd.compress(b"".join(record.encode() for record in forged))
    change("store.db", f"UPDATE pieces SET data = x'{data.hex()}' WHERE id = 55 << 20")
    with Store("store.db") as store:
        events = list(store.events(start=54, end=56))
    assert {event.ledger for event in events} == {54, 55, 56}
    assert {event.ledger for event in events if event.proven} == {54, 56}


def test_what_an_overflow_left_in_format_1_is_understood():
    with Store(released_store(FORMAT_1, "plain.db")) as store:
        expected = store.series()
    change(
        released_store(FORMAT_1, "store.db"),
        *(f"INSERT OR IGNORE INTO hours SELECT start + {at}, series{', 0' * 9} FROM days" for at in (0, 23 * 3600)),
        f"UPDATE days SET units = '{2**126}' WHERE series = 3",
    )
    with Store("store.db") as store:
        assert store.series() == expected
    assert rows("store.db", "SELECT series FROM weights") == [(3,)]


def test_a_store_that_another_writer_is_just_creating_is_locked_and_not_absent():
    with contextlib.closing(Sqlite("store.db", write=True)), pytest.raises(UnavailableError, match="locked"):
        opening.lock("store.db")
