"""What a page of events costs, and what its reader holds while it waits."""

import contextlib
import sqlite3

import pytest

from headerlast.consumers import Store
from headerlast.consumers.archive import event_table
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import invoke
from tests.support.building import T0, Bytes, Ledgers, emulated, encode, key, run_ingest
from tests.support.processes import started, wait_until
from tests.support.serving import Stream, result, served


def test_paging_through_one_transaction_reads_its_events_once(monkeypatch):
    count, built, looked_at = 20_000, [], []
    events = [values.event(key("loud"), [values.unsigned(n % 2)], values.unsigned(n)) for n in range(count)]
    run_ingest(Ledgers().close(T0, invoke(key("loud"), values.symbol("shout"), [], events=events)).source(), "store.db")
    rows_of, take = event_table.rows_of, event_table.take
    monkeypatch.setattr(event_table, "rows_of", lambda *given: built.append(given) or rows_of(*given))
    monkeypatch.setattr(event_table, "take", lambda *given: looked_at.append(len(given[1])) or take(*given))
    with served("store.db") as url:
        pages = [result(url, "getEvents", startLedger=2, pagination={"limit": 500})]
        while pages[-1]["events"]:
            pages.append(result(url, "getEvents", pagination={"cursor": pages[-1]["cursor"], "limit": 500}))
    ids = [event["id"] for page in pages for event in page["events"] if event["transactionIndex"] == 1]
    assert ids == [f"{2 << 32 | 1 << 12:019}-{n:010}" for n in range(count)]
    assert len(built) <= 4 and sum(looked_at) < 4 * count
    with Store("store.db") as store:
        assert [event.data for event in store.events(topics=[1], start=ids[5000])] == list(range(5001, count, 2))
        backwards = store.events(topics=[1], newest_first=True, after=ids[5001])
        assert [event.data for event in backwards] == list(range(4999, 0, -2))


@contextlib.contextmanager
def a_loop():
    with Store("store.db") as store:
        events = store.events(follow=True, start=2)
        yield next(events)


@contextlib.contextmanager
def a_history():
    with Store("store.db") as store:
        transfers = store.transfers(next(store.events(topics="transfer")).topics[1])
        yield next(transfers)


@contextlib.contextmanager
def a_command():
    with started("events", "--db", "store.db", "--json") as process:
        yield process.stdout.read(1)
        assert process.poll() is None


@contextlib.contextmanager
def a_stream():
    with served("store.db") as url, Stream(url, "/stream/events?start=2") as stream:
        yield next(stream)


@pytest.mark.parametrize("reader", [a_loop, a_history, a_command, a_stream])
def test_a_reader_that_waits_for_its_user_lets_the_log_start_afresh(reader):
    *first, last = emulated(4, workload="transfers", txs=300)
    run_ingest(Bytes(encode(first)), "store.db")
    with reader(), contextlib.closing(sqlite3.connect("store.db", timeout=0)) as db:
        run_ingest(Bytes(encode([last])), "store.db")
        wait_until(lambda: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0), 10)
