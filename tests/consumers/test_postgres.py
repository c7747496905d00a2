"""What only PostgreSQL has. The tests that take `db` are the contract that it shares with SQLite."""

import contextlib
import itertools
import json
import re
import signal
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
import trio

from headerlast.consumers import Consumer, Meter, Store, Summary, ingest
from headerlast.consumers.archive.pieces import POSITION_BITS
from headerlast.consumers.db.locations import connect
from headerlast.stream import UnavailableError, UsageError
from tests.conftest import missing
from tests.support import servers
from tests.support.building import (
    DAY,
    MAX,
    T0,
    Bytes,
    Ledgers,
    address,
    contract,
    emulated,
    encode,
    reading,
    run_ingest,
)
from tests.support.processes import cli, free_port, freeze, started, wait_until
from tests.support.servers import PASSWORD, Proxy
from tests.support.stores import contents, rows, status, totals

CHAIN = emulated(12)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    db = tmp_path_factory.mktemp("whole") / "whole.db"
    run_ingest(Bytes(encode(CHAIN)), db)
    return contents(db)


def test_views_give_exact_totals(postgres):
    url = postgres.new_database()
    run_ingest(
        Ledgers().close(T0 + 3600, reading("a", T0, MAX - 5), reading("a", T0 + 3600, 5)).source(),
        url,
        meters=[Meter("readings", decimals=3)],
    )
    with psycopg.connect(url) as connection:
        series, midnight = ("readings", contract(), address("a")), datetime.fromtimestamp(T0, UTC)
        assert connection.execute("SELECT * FROM headerlast.daily_totals").fetchall() == [
            (*series, midnight, MAX, Decimal(f"{MAX}e-3"), 2, False, str(MAX), f"{MAX // 1000}.{MAX % 1000}")
        ]
        hourly = connection.execute("SELECT total, count FROM headerlast.hourly_totals ORDER BY start").fetchall()
        assert hourly == [(Decimal(f"{MAX - 5}e-3"), 1), (Decimal("0.005"), 1)]
        assert connection.execute(
            "SELECT meter, first_ledger, last_ledger FROM headerlast.meter_coverage"
        ).fetchall() == [("readings", 2, 2)]


def test_the_manuals_query_sums_only_whole_days(postgres):
    url, manual = postgres.new_database(), Path(__file__).parents[2] / "docs/metering.md"
    chain = Ledgers()
    for day, units in enumerate((1, 20, 300)):
        chain.close(T0 + day * DAY + 60, reading("a", T0 + day * DAY + 60, units))
    run_ingest(chain.source(), url)
    with psycopg.connect(url) as connection:
        found = connection.execute(re.search(r"```sql\n([^`]*)", manual.read_text())[1]).fetchall()
    assert found == [(contract(), address("a"), Decimal("20e-7"))]


@pytest.mark.parametrize("moment", ["before COMMIT arrives", "after COMMIT is done", "while staging"])
def test_a_lost_connection_is_recovered_from_the_stored_cursor(postgres, whole, moment):
    url, reported, commits, copies = postgres.new_database(), [], itertools.count(), itertools.count()
    run_ingest(Bytes(encode(CHAIN[:1])), url)

    def cut(connection, upstream, data):
        if moment == "while staging":
            return data, upstream and b"COPY" in data and next(copies) in (7, 20)
        mine = upstream == (moment == "before COMMIT arrives")
        return (b"", True) if mine and b"COMMIT\0" in data and next(commits) < 2 else (data, False)

    with Proxy(postgres.port, cut) as proxy:
        through = url.replace(f":{postgres.port}", f":{proxy.port}") + "?sslmode=disable"
        run_ingest(Bytes(encode(CHAIN[1:])), through, on_commit=lambda c: reported.append(c.ledger.sequence))
    assert proxy.connections >= 2
    assert reported == list(range(3, 14))
    assert contents(url) == whole


@pytest.mark.parametrize("refused", range(3, 8))
@pytest.mark.parametrize("table", ["state", "pieces"])
def test_a_write_that_the_server_refuses_is_never_reported(postgres, whole, table, refused):
    url, reported, summary = postgres.new_database(), [2], Summary()
    run_ingest(Bytes(encode(CHAIN[:1])), url)
    sequence = {"state": "(json::json -> 'tip' ->> 'sequence')::int", "pieces": f"id >> {POSITION_BITS}"}[table]
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"ALTER TABLE headerlast.{table} ADD CONSTRAINT fault CHECK ({sequence} <> {refused})")
        with pytest.raises(UnavailableError, match="fault"):
            run_ingest(
                Bytes(encode(CHAIN)), url, on_commit=lambda c: reported.append(c.ledger.sequence), summary=summary
            )
        stored = admin.execute("SELECT last_ledger FROM headerlast.meter_coverage").fetchone()[0]
        assert reported[-1] == stored == (summary.last_ledger or 2) == refused - 1
        admin.execute(f"ALTER TABLE headerlast.{table} DROP CONSTRAINT fault")
    run_ingest(Bytes(encode(CHAIN)), url)
    assert contents(url) == whole


def test_a_commit_that_the_server_turns_into_a_rollback_is_never_reported(postgres, monkeypatch):
    monkeypatch.setattr("headerlast.consumers.pipeline.engine._FLUSH_SECONDS", 600)
    url, reported, summary = postgres.new_database(), [], Summary()

    def spoil(connection, upstream, data):
        return data.replace(b"SAVEPOINT ledger", b"SELECT 1/0".ljust(16)) if b"RELEASE" not in data else data, False

    with Proxy(postgres.port, spoil) as proxy, pytest.raises(UnavailableError, match="division by zero"):
        through = url.replace(f":{postgres.port}", f":{proxy.port}") + "?sslmode=disable"
        run_ingest(Bytes(encode(CHAIN)), through, on_commit=reported.append, summary=summary)
    assert (reported, summary.ledgers, status(url).last_ledger) == ([], 0, None)


async def test_a_run_that_is_stopped_while_the_server_is_away_counts_only_what_is_durable(
    postgres, monkeypatch, caplog
):
    monkeypatch.setattr("headerlast.consumers.pipeline.engine._FLUSH_SECONDS", 600)
    monkeypatch.setattr("headerlast.consumers.pipeline.driver._STOP_SECONDS", 0.1)
    url, summary, releases = postgres.new_database(), Summary(), itertools.count()
    scope, token = trio.CancelScope(), trio.lowlevel.current_trio_token()

    def go_away(connection, upstream, data):
        if cut := upstream and b"RELEASE" in data and next(releases) == 3:
            token.run_sync_soon(scope.cancel)
        return (b"", True) if cut or connection else (data, False)

    with Proxy(postgres.port, go_away) as proxy, scope:
        through = url.replace(f":{postgres.port}", f":{proxy.port}") + "?sslmode=disable"
        await ingest(Bytes(encode(CHAIN)), through, summary=summary)
    assert (summary.ledgers, status(url).last_ledger) == (0, None)
    assert "the next run reads again from ledger 2" in caplog.text


def test_a_run_with_no_new_ledger_saves_its_settings_over_a_lost_connection(postgres):
    url, commits = postgres.new_database(), itertools.count()
    run_ingest(Bytes(encode(CHAIN)), url)

    def cut(connection, upstream, data):
        return (b"", True) if upstream and b"COMMIT\0" in data and not next(commits) else (data, False)

    with Proxy(postgres.port, cut) as proxy:
        through = url.replace(f":{postgres.port}", f":{proxy.port}") + "?sslmode=disable"
        run_ingest(Bytes(encode(CHAIN)), through, meters=["readings", "transfers"])
    assert proxy.connections == 2
    assert rows(url, "SELECT name FROM meters ORDER BY name") == [("readings",), ("transfers",)]


def test_a_writer_that_lost_its_lock_does_not_commit_over_its_successor(postgres, whole):
    url = postgres.new_database()

    class Usurper(Consumer):
        def open(self, ledger):
            self.sequence = ledger.sequence

        def prepare(self):
            if self.sequence == 4:  # the first writer has staged it, and has only to commit
                with psycopg.connect(url, autocommit=True) as admin:
                    admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'")
                assert "to 8)" in cli("ingest", "-", "--db", url, stdin=encode(CHAIN[:7])).stdout

    run_ingest(Bytes(encode(CHAIN)), url, consumers=[Usurper()])
    assert contents(url) == whole


def test_ledgers_staged_under_other_meters_are_never_committed(postgres, monkeypatch):
    monkeypatch.setattr("headerlast.consumers.pipeline.engine._FLUSH_SECONDS", 600)
    url, both = postgres.new_database(), {"meters": ["readings", "transfers"]}
    run_ingest(Bytes(encode(CHAIN[:1])), url)

    def add_a_meter_meanwhile(connection, upstream, data):
        if connection == 1 and upstream and b"headerlast\0" in data:  # the writer is on its way back
            run_ingest(Bytes(b""), url, standby=True, **both)
        return (b"", True) if not connection and upstream and b"COMMIT\0" in data else (data, False)

    with Proxy(postgres.port, add_a_meter_meanwhile) as proxy, pytest.raises(UnavailableError, match="another writer"):
        run_ingest(Bytes(encode(CHAIN)), url.replace(f":{postgres.port}", f":{proxy.port}") + "?sslmode=disable")
    assert status(url).last_ledger == 2
    run_ingest(Bytes(encode(CHAIN)), url)
    run_ingest(Bytes(encode(CHAIN[:1])), "clean.db")
    run_ingest(Bytes(encode(CHAIN)), "clean.db", **both)
    assert totals(url, "transfers") == totals("clean.db", "transfers") != {}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_standby_takes_over_from_a_killed_or_frozen_writer(postgres, whole, monkeypatch, caplog, fault):
    monkeypatch.setattr("headerlast.consumers.db.postgres.FROZEN_SECONDS", 0.2)
    url = postgres.new_database()
    with started("ingest", "-", "--db", url, "--json") as active:
        active.stdin.write(encode([CHAIN[0], CHAIN[1][:-1]]))
        active.stdout.readline()
        freeze(active) if fault == signal.SIGSTOP else active.kill()
        assert run_ingest(Bytes(encode(CHAIN[:6])), url, standby=True).first_ledger == 3
        if fault == signal.SIGSTOP:  # it wakes with a ledger staged, in a session that is gone
            assert "its session is ended" in caplog.text
            active.send_signal(signal.SIGCONT)
            reported = active.communicate(CHAIN[1][-1].encode() + encode(CHAIN[2:], None))[0]
            assert json.loads(reported.splitlines()[0])["ledger"] == 8
    run_ingest(Bytes(encode(CHAIN)), url)
    assert contents(url) == whole


def test_an_idle_writer_is_not_taken_for_frozen(postgres, monkeypatch):
    monkeypatch.setattr("headerlast.consumers.db.postgres.HEARTBEAT_SECONDS", 0.01)
    url, sql = postgres.new_database(), "SELECT state_change FROM pg_stat_activity WHERE pid = %s"
    with contextlib.closing(connect(url, write=True)) as writer, psycopg.connect(url, autocommit=True) as admin:
        pid = writer.value("SELECT pg_backend_pid()")
        spoke = admin.execute(sql, [pid]).fetchone()
        wait_until(lambda: admin.execute(sql, [pid]).fetchone() > spoke)
        with pytest.raises(UnavailableError, match="locked"):
            connect(url, write=True)
        assert writer.value("SELECT pg_backend_pid()") == pid


def test_a_writer_outlasts_a_restart_of_the_server(postgres, whole, caplog):
    url = postgres.new_database()

    class Restarts(Consumer):
        def commit(self, ledger):
            if ledger.sequence == 5:
                postgres.stop()
                postgres.start()

    run_ingest(Bytes(encode(CHAIN)), url, consumers=[Restarts()])
    assert "reconnecting" in caplog.text and PASSWORD not in caplog.text
    assert contents(url) == whole


def test_a_pooler_that_shares_sessions_takes_readers_and_no_writer(postgres, whole):
    if not servers.pgbouncer_program():
        missing("PgBouncer is not installed")
    url = postgres.new_database()
    with postgres.pooled(url, "session") as pooled:
        run_ingest(Bytes(encode(CHAIN)), pooled)
    with postgres.pooled(url, "transaction") as pooled:
        with pytest.raises(UsageError, match="behind a pooler that shares sessions"):
            run_ingest(Bytes(encode(CHAIN)), pooled)
        assert contents(pooled) == whole
        with psycopg.connect(pooled) as other:
            found = other.execute("SELECT current_setting('search_path'), current_setting('enable_seqscan')")
            assert found.fetchone() == ('"$user", public', "on")


@pytest.mark.slow
def test_passwords_reach_no_message(postgres):
    good = postgres.url("nowhere")
    for url, exit_status in [
        (good, 1),
        (good.replace(PASSWORD, f"wrong{PASSWORD}"), 1),
        (good.replace(str(postgres.port), str(free_port())), 1),
        (good.replace(PASSWORD, f"a@{PASSWORD}"), 2),
        (good.replace(PASSWORD, f"{PASSWORD}/a"), 2),
        (good.replace(PASSWORD, f"{PASSWORD}%zz"), 2),
        (good.replace("postgresql:", "postgresql+psycopg:"), 2),
    ]:
        done = cli("status", "--db", url, expect=exit_status)
        assert done.stderr.startswith("error:") and PASSWORD not in done.stderr


def test_a_reader_does_not_create_a_store(postgres):
    with pytest.raises(UnavailableError, match="there is no store at postgresql:"):
        Store(postgres.new_database())


def test_a_database_must_hold_any_text(postgres):
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
        for encoding in ("latin1", "sql_ascii"):
            admin.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    with pytest.raises(UnavailableError, match="is in LATIN1"):
        run_ingest(Bytes(encode(CHAIN)), postgres.url("latin1"))
    assert run_ingest(Bytes(encode(CHAIN)), postgres.url("sql_ascii")).ledgers == 12
