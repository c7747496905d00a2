"""What consumers are told, and the rules for restarts. Tests that take `db` run on both stores."""

import fcntl
import json
import os
import signal
import sys
import termios
import threading
from pathlib import Path

import pytest
import trio
from msgspec.structs import replace

from headerlast.consumers import Consumer, Cursor, consume, follow, ingest
from headerlast.consumers.db.sqlite import Sqlite
from headerlast.producers import CoreTiming, Emulator, Paced, open_source
from headerlast.producers.emulator import values
from headerlast.stream import DataError, Framer, GapError, Goodbye, TxSet, UnavailableError, UsageError
from tests.support.building import (
    DAY,
    T0,
    Bytes,
    Ledgers,
    address,
    contract,
    emit,
    emulated,
    encode,
    key,
    run_consume,
    run_ingest,
)
from tests.support.processes import cli, json_lines, started, wait_until
from tests.support.stores import contents, rows, status

CHAIN = emulated(24)


def source(first=0, stop=None, step=1 << 20):
    return Bytes(encode(CHAIN[first:stop]), step)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    db = tmp_path_factory.mktemp("whole") / "whole.db"
    run_ingest(source(), db)
    return contents(db)


class Diary(Consumer):
    def __init__(self, fails_in=None, cursor=None):
        self.calls, self.threads, self.committed = [], set(), []
        self.fails_in, self.cursor = fails_in, cursor

    def note(self, call):
        self.threads.add(threading.get_ident())
        if self.calls[-1:] != [call]:
            self.calls.append(call)
        if (call, self.sequence) == self.fails_in:
            raise KeyError("the consumer's own")

    def open(self, ledger):
        self.sequence = ledger.sequence
        self.note("open")

    def transactions(self, batch):
        self.note("transactions")

    def upgrade(self, upgrade):
        self.note(upgrade.decode().upgrade.type.name)

    def eviction(self, eviction):
        self.note(eviction.decode()[1].type.name)

    def prepare(self):
        self.note("prepare")

    def commit(self, ledger):
        self.note("commit")
        self.committed.append(ledger.sequence)

    def abort(self):
        self.note("abort")


def test_the_calls_for_a_ledger_come_in_order_on_one_thread():
    diary = Diary()
    run_consume(Bytes(encode([CHAIN[18][:3], *CHAIN[18:20]]) + CHAIN[20][0].encode() + Goodbye(0).encode()), diary)
    assert diary.calls == [
        *("open", "transactions", "abort"),
        *(
            "open",
            "transactions",
            "LEDGER_UPGRADE_VERSION",
            "LEDGER_UPGRADE_MAX_TX_SET_SIZE",
            "prepare",
            "commit",
        ),
        *("open", "transactions", "CONTRACT_DATA", "prepare", "commit"),
        *("open", "abort"),
    ]
    assert len(diary.threads) == 1 and threading.get_ident() not in diary.threads


@pytest.mark.parametrize(("workers", "step"), [(0, 100), (1, 3001), (4, 1 << 20)])
def test_the_store_does_not_depend_on_batching_or_workers(db, whole, workers, step):
    run_ingest(source(step=step), db, workers=workers)
    assert contents(db) == whole


def test_a_large_ledger_is_the_same_on_any_number_of_workers():
    data = encode(emulated(2, workload="transfers", txs=2100))
    run_ingest(Bytes(data), "many.db", workers=4, meters=["transfers"])
    run_ingest(Bytes(data, 70_001), "one.db", workers=1, meters=["transfers"])
    assert contents("many.db") == contents("one.db")
    assert rows("many.db", "SELECT * FROM pieces") == rows("one.db", "SELECT * FROM pieces")
    assert len(rows("one.db", "SELECT id FROM pieces")) > 140


def test_a_restart_skips_what_the_store_has(db, whole):
    run_ingest(source(0, 10), db)
    summary = run_ingest(Bytes(encode([*CHAIN[5:15], CHAIN[14], *CHAIN[15:]])), db)
    assert (summary.skipped, summary.ledgers) == (6, 14)
    assert contents(db) == whole


def test_a_store_keeps_to_one_network_and_one_unbroken_chain(db):
    run_ingest(source(), db, start=6, end=10)
    before = contents(db)
    summary = run_ingest(source(0, 6), db)
    assert (summary.skipped, summary.predating) == (6, 4)
    for other, error, cause in [
        (source(12), GapError, "ledgers 11 to 13 are missing"),
        (Emulator(seed=2, first=8, ledgers=1), DataError, "ledger 8 .*its hash differs"),
        (Emulator(seed=2, first=11, ledgers=1), DataError, "ledger 11 .*previousLedgerHash"),
        (Emulator(start_time=T0 + DAY, ledgers=1), DataError, "ledger 2 .*closed later than ledger 10"),
        (
            Emulator(network="testnet", ledgers=1),
            DataError,
            "wrong network: the source is testnet, not standalone",
        ),
    ]:
        with pytest.raises(error, match=cause):
            run_ingest(other, db, meters=["transfers"], raw_retention=0, archive=False, yes=True)
    with pytest.raises(DataError, match="belongs to standalone, not pubnet"):
        run_ingest(source(), db, network="pubnet")
    assert contents(db) == before


def test_an_abort_while_catching_up_keeps_the_ledgers_before_it(db, whole):
    broken = [record for record in CHAIN[12] if not isinstance(record, TxSet)]
    broken[1], broken[2] = broken[2], broken[1]
    reported = []
    with pytest.raises(DataError, match="ledger 14 fails"):
        run_ingest(
            Bytes(encode([*CHAIN[:12], broken, *CHAIN[13:]])),
            db,
            on_commit=lambda c: reported.append(c.ledger.sequence),
        )
    assert reported == list(range(2, 14))
    run_ingest(Bytes(encode([CHAIN[12], CHAIN[13][:-1], *CHAIN[13:]])), db)  # with a repeated OPEN
    assert contents(db) == whole


async def test_a_pending_ledger_is_processed_and_no_other_process_sees_it(db):
    os_pipe, seen = trio.Path("pipe"), []
    os.mkfifo(os_pipe)
    prepared, committed = trio.Event(), trio.Event()

    class Watcher(Consumer):
        async def transactions(self, batch):
            seen.extend(tx.hash for tx in batch if tx.ledger == 3)

        async def prepare(self):
            if len(seen) == 8:
                prepared.set()

    def look():
        (row,) = json_lines(cli("status", "--db", db, "--json").stdout)
        return (
            row["last_ledger"],
            row["transactions"],
            cli("tx", seen[0].hex(), "--db", db, expect=row["last_ledger"] == 2).returncode,
        )

    async with trio.open_nursery() as nursery:

        async def work():
            await ingest(open_source(os_pipe), db, consumers=[Watcher()])
            committed.set()

        nursery.start_soon(work)
        async with await os_pipe.open("wb", buffering=0) as pipe:
            await pipe.write(encode([CHAIN[0], CHAIN[1][:-1]]))
            await prepared.wait()
            assert await trio.to_thread.run_sync(look) == (2, 8, 1)
            await pipe.write(CHAIN[1][-1].encode())
        await committed.wait()
    assert look() == (3, 16, 0)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drops_the_pending_ledger(signal_number):
    with started("ingest", "-", "--json") as process:
        process.stdin.write(encode([CHAIN[0], CHAIN[1][:-1]]))
        assert json.loads(process.stdout.readline())["ledger"] == 2
        process.send_signal(signal_number)
        assert (process.wait(), process.stdout.read()) == (0, b"")
    run_ingest(source(0, 1), "clean.db")
    assert contents("headerlast.db") == contents("clean.db")


def test_a_second_writer_is_refused(db):
    with started("ingest", "-", "--json", "--db", db) as first:
        first.stdin.write(encode(CHAIN[:1]))
        first.stdout.readline()
        assert "locked by another writer" in cli("ingest", "-", "--db", db, stdin=encode(CHAIN), expect=1).stderr
        with pytest.raises(UnavailableError, match="locked"):
            run_ingest(source(), db)
    assert status(db).last_ledger == 2


@pytest.mark.parametrize("call", ["open", "transactions", "prepare", "commit"])
def test_a_consumer_that_raises_is_told_again_after_a_restart(db, whole, call):
    failing = Diary((call, 9), Cursor("diary"))
    with pytest.raises(KeyError, match="the consumer's own"):
        run_ingest(source(), db, consumers=[failing])
    assert failing.calls[-1] == "abort" and failing.committed == list(range(2, 9))
    assert status(db).last_ledger == (9 if call == "commit" else 8)
    again = Diary(cursor=Cursor("diary"))
    run_ingest(source(), db, consumers=[again])
    assert again.committed == list(range(9, 26)) and Cursor("diary").ledger == 25 and Cursor("other").ledger is None
    assert contents(db) == whole


def test_cursors_stay_out_of_a_store():
    run_ingest(source(0, 1), "store.db")
    with pytest.raises(UnavailableError, match="not a file of cursors"):
        Cursor("name", "store.db")


async def test_transactions_reach_a_consumer_before_close_is_written(autojump_clock):
    times, began = {}, trio.current_time()

    class Timer(Consumer):
        async def transactions(self, batch):
            times.setdefault("first", trio.current_time() - began)

        async def prepare(self):
            times["prepared"] = trio.current_time() - began

        async def commit(self, ledger):
            times["closed"] = trio.current_time() - began

    await consume(Paced(Bytes(encode(emulated(1, workload="transfers", txs=90))), 1, CoreTiming()), Timer(), workers=0)
    assert times == pytest.approx({"first": 0.00622 / 90, "prepared": 0.00622, "closed": 0.01032})


async def test_following_tells_commits_from_aborts_and_resumes():
    data, outcomes = encode([CHAIN[0], CHAIN[1][:4], *CHAIN[1:5]]), []
    async with follow(Bytes(data), cursor=Cursor("loop")) as ledgers:
        async for pending in ledgers:
            positions = [tx.position async for tx in pending]
            closed = await pending.closed()
            outcomes.append((pending.sequence, len(positions), closed and closed.hash))
            if pending.sequence == 4:
                break
    hashes = [ledger[-1].header.hash for ledger in CHAIN]
    assert outcomes == [(2, 8, hashes[0]), (3, 3, None), (3, 8, hashes[1]), (4, 8, hashes[2])]
    again = []
    with pytest.raises(DataError, match="cut short"):
        async with follow(Bytes(data[:-1]), cursor=Cursor("loop")) as ledgers:
            async for pending in ledgers:
                again.append(pending.sequence)
    assert again == [4, 5, 6] and Cursor("loop").ledger == 5


def test_events_are_filtered_decoded_and_have_stable_ids():
    def paid(name, where):
        return emit([values.symbol("paid"), values.account(key(name))], values.mapping(amount=values.i128(-7)), where)

    failed = replace(paid("a", "shop"), successful=False)
    chain, found = Ledgers().close(T0, paid("a", "shop"), paid("b", "shop"), paid("a", "other"), failed), []

    class Collector(Consumer):
        def transactions(self, batch):
            found.extend(batch)

    run_consume(chain.source(), Collector())

    def positions(**wanted):
        return [tx.position for tx in found for _ in tx.events(**wanted)]

    assert positions() == [0, 1, 2]
    assert positions(contract=contract("shop")) == [0, 1]
    assert positions(topics=[None, address("a")]) == [0, 2]
    assert positions(topics=["paid", None, None]) == []
    (event,) = found[1].events()
    assert (event.id, event.topics, event.data) == (
        f"{2 << 32 | 2 << 12:019}-0000000000",
        ("paid", address("b")),
        {"amount": -7},
    )
    assert event.decode().body.v0.topics[0].sym.sc_symbol == b"paid"
    assert found[1].envelope.v1.tx.fee.uint32 == 60_100 and found[1].meta.v == 4
    assert found[3].result.result.code.name == "txFAILED"
    with pytest.raises(UsageError, match="not a valid contract"):
        positions(contract="CABC")


def test_an_end_does_not_hide_a_gap(caplog):
    with pytest.raises(GapError, match="ledgers 5 to 7 are missing"):
        run_consume(Bytes(encode([*CHAIN[:3], *CHAIN[8:]])), end=7)
    with pytest.raises(GapError, match="ledgers 5 to 9 are missing"):
        run_ingest(source(8), "store.db", start=5, end=9)
    run_consume(source(0, 3), end=9)
    assert "ends before ledger 5, and does not reach 9" in caplog.text


def test_a_new_store_or_cursor_begins_at_the_start_beside_an_older_one(whole):
    run_consume(source(0, 3), Diary(cursor=Cursor("old")))
    old = Diary(cursor=Cursor("old"))
    with pytest.raises(GapError, match="ledger 5 is missing"):
        run_ingest(source(), "store.db", consumers=[old], start=6)
    run_ingest(source(), "store.db", consumers=[old], start=2)
    assert old.committed == list(range(5, 26)) and contents("store.db") == whole
    new = Diary(cursor=Cursor("new"))
    run_ingest(source(), "store.db", consumers=[new], start=20)
    assert new.committed == list(range(20, 26))


def test_a_consumer_never_gets_ahead_of_the_store_beside_it():
    tips = []

    class Watcher(Consumer):
        def commit(self, ledger):
            tips.append(status("store.db").last_ledger)

    run_ingest(source(), "store.db", consumers=[Watcher()])
    assert tips == list(range(2, 26))


def test_a_new_cursor_gets_the_first_ledger_again_that_only_the_store_committed():
    with pytest.raises(KeyError):
        run_ingest(source(), "store.db", consumers=[Diary(("commit", 2), Cursor("new"))])
    assert status("store.db").last_ledger == 2
    again = Diary(cursor=Cursor("new"))
    run_ingest(source(), "store.db", consumers=[again])
    assert again.committed == list(range(2, 26))


@pytest.mark.slow
def test_a_signal_stops_a_command_whose_output_is_blocked():
    Path("chain").write_bytes(encode(emulated(300, txs=8)))
    with started("inspect", "chain", "--records", "--json", pipesize=4096) as process:
        process.stdout.read(1)
        wait_until(
            lambda: int.from_bytes(fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)), sys.byteorder) > 4000
        )
        process.terminate()
        assert process.wait(30) == 1


@pytest.mark.parametrize("close_is_late", [False, True])
def test_a_store_syncs_ahead_only_while_the_close_is_awaited(monkeypatch, close_is_late):
    synced, ((*body, close),) = threading.Event(), emulated(1)
    monkeypatch.setattr(Sqlite, "presync", lambda db: synced.set())

    class Closing(Bytes):
        async def produce(self, request, send):
            records = list(Framer().feed(self.data))
            await send(records if close_is_late else [*records, close])
            if close_is_late:
                assert await trio.to_thread.run_sync(synced.wait, 60)
                await send([close])

    run_ingest(Closing(encode([body])), "store.db")
    assert (synced.is_set(), status("store.db").last_ledger) == (close_is_late, 2)
