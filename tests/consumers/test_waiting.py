"""Restarts under `trust`, where the source can't send again the ledgers that were still waiting."""

import functools
import os
import re
import signal
from pathlib import Path

import pytest
import trio.testing

from headerlast.consumers import Cursor, export, read
from headerlast.producers import Emulator, open_source
from headerlast.producers.emulator.chain import Chain
from headerlast.stream import (
    DataError,
    GapError,
    Goodbye,
    Source,
)
from headerlast.stream.xdr.pack import u32
from tests.support.archives import FORMAT_1, format_1_store
from tests.support.building import T0, Bytes, emulated, encode, run_consume, run_ingest
from tests.support.entry_points import RESUMING, Taker, by_export, by_ingest, by_read
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of, write_lake
from tests.support.processes import cli, json_lines, listening, started, wait_until
from tests.support.signing import CHAIN, SIGNERS, STRANGERS, TRUST, Forger, source, with_header
from tests.support.stores import contents, rows, status

pytestmark = pytest.mark.usefixtures("listed")


def once(ledgers):
    """A source that sends nothing twice."""
    one = source(ledgers)
    one.repeatable = False
    return one


@pytest.mark.parametrize("signers", [1, 3])
def test_a_store_keeps_what_waited_for_a_source_that_cannot_send_it_again(db, signers):
    for ledgers in (CHAIN[:1], CHAIN[1:4], [CHAIN[4][:2], [Goodbye(0)]], CHAIN[4:5], CHAIN[4:]):
        run_ingest(once(ledgers), db, meters=["transfers"], signers=signers, **TRUST)
    run_ingest(source(), "plain.db", meters=["transfers"], end=11 - signers)
    assert contents(db) == contents("plain.db")


def test_a_forged_ledger_that_waited_is_left_out():
    chain = Chain(b"empty", signers=SIGNERS)
    true = [chain.close(T0 + n, []) for n in range(5)]
    forger = Chain(b"empty", signers=Forger(lambda n, *value: (SIGNERS if n < 4 else STRANGERS).sign(n, *value)))
    run_ingest(once([forger.close(T0 + n, []) for n in range(3)]), "store.db", **TRUST)
    with pytest.raises(GapError):
        run_ingest(once(true[3:]), "store.db", **TRUST)
    assert run_ingest(once(true[2:]), "store.db", **TRUST).last_ledger == 5
    assert status("store.db").last_hash == true[3][-1].header.hash


@pytest.mark.parametrize("entry", RESUMING)
@pytest.mark.parametrize("signers", [1, 3])
def test_whatever_keeps_its_place_also_keeps_what_waited(entry, signers):
    cursor, taken = Cursor("restarted"), []
    for ledgers in (CHAIN[:4], CHAIN[4:5], CHAIN[5:6], CHAIN[6:]):
        taken += entry(once(ledgers), cursor=cursor, signers=signers, **TRUST)
    whole = list(range(2, 12 - signers))
    assert (sorted(set(taken)) if entry in (by_ingest, by_export) else taken) == whole


def test_what_waited_is_taken_before_a_filler_is_asked_and_the_filler_replaces_a_forgery():
    run_ingest(once(CHAIN[:5]), "store.db", **TRUST)
    assert run_ingest(open_source(once(CHAIN[5:]), fill_from=source(CHAIN[:4])), "store.db", **TRUST).first_ledger == 6
    run_ingest(once([*CHAIN[:4], with_header(CHAIN[4], u32(5_000_000), u32(1))]), "lied.db", **TRUST)
    run_ingest(open_source(once(CHAIN[5:]), fill_from=source()), "lied.db", **TRUST)
    assert contents("lied.db") == contents("store.db")


def test_what_waited_also_leads_to_a_trusted_hash_and_to_a_server_that_has_moved_on():
    for store in ("hash.db", "socket.db"):
        run_ingest(once(CHAIN[:5]), store, signers=2, **TRUST)
    assert run_ingest(source(CHAIN[5:]), "hash.db", trust=f"8:{CHAIN[6][-1].header.hash.hex()}").ledgers == 4
    Path("later").write_bytes(encode(CHAIN[5:]))
    with listening("replay", "later", "--speed", "max", "--to", "tcp://127.0.0.1:0") as (_, address):
        assert run_ingest(open_source(address), "socket.db", **TRUST).ledgers == 6


@pytest.mark.parametrize("filler", [(), Bytes(encode([]))], ids=["alone", "filled"])
def test_what_waited_leads_to_a_server_a_lake_or_a_store_that_begins_behind_it(filler):
    run_ingest(source(CHAIN[5:]), "later.db")
    with FakeRpc(lcms := lcms_of(CHAIN[5:])) as server:
        for n, name in enumerate((server.url, write_lake(Path("lake").absolute(), lcms), "later.db")):
            run_ingest(once(CHAIN[:5]), f"{n}.db", **TRUST)
            assert run_ingest(open_source(name, fill_from=filler), f"{n}.db", end=9, **TRUST).ledgers == 4


def test_a_run_that_stopped_with_nothing_vouched_for_goes_on_through_a_filler():
    run_ingest(once(CHAIN[:1]), "store.db", **TRUST)
    assert by_ingest(open_source(source(CHAIN[3:]), fill_from=source()), **TRUST) == list(range(2, 11))


def test_what_waited_before_the_start_does_not_break_into_a_ledger_that_opens_again():
    run_ingest(once(CHAIN[:1]), "store.db", **TRUST)
    assert by_ingest(once([CHAIN[1][:3], *CHAIN[1:]]), start=5, **TRUST) == list(range(5, 11))


def test_an_older_store_keeps_what_waited_too(db):
    chain = emulated(62, **FORMAT_1)
    assert run_ingest(once(chain[60:61]), format_1_store(db), **TRUST).unvouched == 1
    assert run_ingest(once(chain[61:]), db, yes=True).first_ledger == 62


def test_what_waited_long_ago_is_in_nobodys_way_and_is_dropped(db):
    cursor = Cursor("moved")
    for run in (
        functools.partial(run_ingest, db=db, yes=True),
        lambda one, **own: run_consume(one, Taker(cursor), **own),
    ):
        run(once(CHAIN[:1]), **TRUST)
        run(once(CHAIN[5:6]), start=7, **TRUST)
        assert run(once(CHAIN[6:]), **TRUST).first_ledger == 7 and run(source()).ledgers == 1
    assert rows(db, "SELECT * FROM waiting") == [] and cursor.waiting() == {}


def test_any_table_of_a_folder_takes_what_waited():
    by_export(once(CHAIN[:5]), **TRUST)
    assert trio.run(functools.partial(export, once(CHAIN[5:]), "events", "tables", **TRUST)).first_ledger == 6


def test_a_folder_keeps_what_a_shorter_run_did_not_reach_and_prefers_a_tables_own():
    forged = [*CHAIN[:6], with_header(CHAIN[6], u32(5_000_000), u32(1))]
    for table, ledgers in (("transfers", forged), ("events", CHAIN[:7]), ("events", CHAIN[4:5]), ("events", CHAIN[7:])):
        summary = trio.run(functools.partial(export, once(ledgers), table, "tables", signers=3, **TRUST))
    assert (summary.first_ledger, summary.last_ledger) == (6, 8)


def test_all_that_was_held_at_the_bound_is_there_once_its_signers_are_listed(monkeypatch):
    monkeypatch.setattr("headerlast.stream.limits.MAX_HELD_BYTES", 300_000)
    chain, cursor = emulated(12, signed=True, seed=666), Cursor("strangers")
    with pytest.raises(DataError, match="no more ledgers can be held") as refusal:
        by_read(once(chain), cursor=cursor, **TRUST)
    read_so_far = sum(map(int, re.findall(r"\((\d+)\)", str(refusal.value))))
    Path("validators.toml").write_text(Emulator(seed=666).validators())
    assert by_read(once(chain[read_so_far:]), cursor=cursor, **TRUST) == list(range(2, 13))


def test_a_token_has_nowhere_to_keep_them_so_they_are_filled_in():
    *_, last = read(once(CHAIN[:3]), **TRUST)
    with pytest.raises(GapError, match="ledger 4 is missing"):
        by_read(once(CHAIN[3:]), after=last.token, **TRUST)
    assert by_read(open_source(once(CHAIN[3:]), fill_from=source()), after=last.token, **TRUST) == list(range(4, 11))


def test_a_damaged_ledger_that_waited_is_a_gap():
    by_read(once(CHAIN[:3]), cursor=(cursor := Cursor("damaged")), **TRUST)
    cursor.keep_waiting({4: cursor.waiting()[4][:-9]})
    by_export(once(CHAIN[:3]), **TRUST)
    (kept := Path("tables/_headerlast/ledgers.waiting")).write_bytes(kept.read_bytes()[:-9])
    for entry in (by_read, by_export):
        with pytest.raises(GapError, match="ledger 4 is missing"):
            entry(once(CHAIN[3:]), cursor=cursor, **TRUST)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_pipe_goes_on_after_a_stop_or_a_kill(db, stop):
    os.mkfifo("pipe")
    flags = "--db", db, "--trust", "validators.toml", "--json"
    with started("ingest", "pipe", *flags) as process, open("pipe", "wb", buffering=0) as pipe:
        pipe.write(encode(CHAIN[:1]))
        for sequence in (3, 4):
            pipe.write(encode([CHAIN[sequence - 2]]))
            assert json_lines(process.stdout.readline().decode())[0]["ledger"] == sequence - 1
            wait_until(lambda sequence=sequence: rows(db, "SELECT sequence FROM waiting") == [(sequence,)])
        process.send_signal(stop)
        assert process.wait(60) == -9 * (stop == signal.SIGKILL) and status(db).last_ledger == 3
    done = cli("ingest", "-", "--standby", *flags, stdin=encode(CHAIN[3:]))
    assert [line["ledger"] for line in json_lines(done.stdout)] == list(range(4, 11))


def test_a_cursor_has_what_waits_before_its_run_ends():
    class Pausing(Source):
        async def produce(self, request, send):
            await source(CHAIN[:3]).produce(request, send)
            await trio.to_thread.run_sync(wait_until, lambda: 4 in cursor.waiting())

    cursor = Cursor("paused")
    assert by_read(Pausing(), cursor=cursor, **TRUST) == [2, 3]
