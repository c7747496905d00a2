"""A user's consumer can't reach into the pipeline, and Ctrl-C in their program loses nothing."""

import asyncio
import signal
import sqlite3
import threading

import pytest
import trio

from headerlast.consumers import Consumer, Cursor, Store, consume, follow, ingest, read
from headerlast.stream import DataError, Ledger, UsageError
from tests.support.building import Bytes, emulated, encode, run_consume, run_ingest

CHAIN = emulated(6)
SEQUENCES = list(range(2, 8))


def source():
    return Bytes(encode(CHAIN))


def test_a_subclass_may_use_any_name_of_its_own():
    class Buffered(Consumer):
        def __init__(self):
            self._position, self.cursor = 0, sqlite3.connect(":memory:").cursor()
            self.position = self.flush = self.tidy = None
            self.emitted = []

        def open(self, ledger):
            self._staged = ledger.sequence

        def _flush(self):
            self.emitted.append(self._staged)

        def commit(self, ledger):
            self._flush()
            return len(self.emitted)

    unverified = (*CHAIN[2][:-1], CHAIN[3][-1])
    with pytest.raises(DataError):
        run_consume(Bytes(encode([*CHAIN[:2], unverified])), buffered := Buffered())
    assert buffered.emitted == [2, 3]


def test_a_cursor_that_is_only_a_name_is_pointed_out():
    consumer = Consumer()
    consumer.cursor = "payments"
    with pytest.raises(UsageError, match=r"Write Cursor\('payments'\)"):
        run_consume(source(), consumer)


def test_an_async_on_commit_is_awaited():
    reported = []

    async def report(committed):
        await trio.lowlevel.checkpoint()
        reported.append(committed.ledger.sequence)

    run_ingest(source(), "store.db", on_commit=report)
    assert reported == SEQUENCES


@pytest.mark.parametrize("method", ["transactions", "prepare", "commit"])
def test_ctrl_c_during_a_slow_method_loses_no_ledger(method):
    calls, committed, aborted = [], [], threading.Event()

    class Slow(Consumer):
        cursor = Cursor("slow")

        def note(self, name):
            if (name, self.sequence) == (method, 4) and not calls:
                calls.append("began")
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                aborted.wait(0.2)  # an abort beside this call would end the wait
                calls.append("overlapped" if aborted.is_set() else "ended")

        def open(self, ledger):
            self.sequence = ledger.sequence

        def transactions(self, batch):
            self.note("transactions")

        def prepare(self):
            self.note("prepare")

        def commit(self, ledger):
            self.note("commit")
            committed.append(ledger.sequence)

        def abort(self):
            aborted.set()

    with pytest.raises(KeyboardInterrupt):
        trio.run(consume, source(), Slow())
    assert Slow.cursor.ledger == committed[-1]
    trio.run(consume, source(), Slow())
    assert (calls, committed) == (["began", "ended"], SEQUENCES)


def test_trios_entry_points_say_so_under_asyncio():
    async def main():
        for call in (consume(source()), ingest(source()), follow(source()).__aenter__()):
            with pytest.raises(UsageError, match=r"only in trio(.|\n)*read\(source\)"):
                await call

    asyncio.run(main())


def test_threads_share_a_store(db):
    run_ingest(source(), db)
    found, barrier = [], threading.Barrier(4)

    def ask():
        barrier.wait()
        found.extend((store.volume(), list(store.series()), store.ledger_xdr(3)) for _ in range(5))

    with Store(db) as store:
        threads = [threading.Thread(target=ask) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert found == [(store.volume(), list(store.series()), store.ledger_xdr(3))] * 20


def test_a_closed_cursor_says_so():
    with Cursor("done") as cursor:
        assert cursor.ledger is None
    with pytest.raises(UsageError, match="is closed"):
        assert cursor.ledger


def test_every_entry_point_gives_the_same_ledger():
    def facts(ledger):
        return type(ledger), ledger.token, ledger.transactions, [tx.hash for tx in ledger], list(ledger.changes())

    async def followed():
        async with follow(source()) as ledgers:
            return [facts(await pending.closed()) async for pending in ledgers]

    class Keeper(Consumer):
        def extract(self, batch):
            return None

        def commit(self, ledger):
            committed.append(facts(ledger))

    committed = []
    run_ingest(source(), "store.db", consumers=[Keeper()])
    assert committed == trio.run(followed) == list(map(facts, read(source())))
    assert {row[0] for row in committed} == {Ledger} and [len(row[3]) for row in committed] == [8] * 6


def test_a_store_alone_keeps_no_contents():
    reported = []
    run_ingest(source(), "store.db", on_commit=reported.append)
    assert [len(one.ledger) for one in reported] == [8] * 6
    with pytest.raises(UsageError, match="contents of ledger 2 were not kept"):
        list(reported[0].ledger.transfers())
