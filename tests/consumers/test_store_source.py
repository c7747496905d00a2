import pickle
import threading
from datetime import UTC, datetime

import pytest

from headerlast.consumers import Store, read
from headerlast.consumers.store import source as archive_source
from headerlast.producers import Emulator
from headerlast.stream import DataError, RefusedError, UsageError
from headerlast.stream.errors import GapError
from tests.support.archives import FORMAT_1, eventful, execute, format_1_store, shrink
from tests.support.building import T0, Bytes, emulated, encode, run_ingest
from tests.support.processes import cli
from tests.support.stores import contents


def source_of(db, *bounds, **options):
    with Store(db) as store:
        return store.source(*bounds, **options)


def sequences(source, **options):
    return [ledger.sequence for ledger in read(source, **options)]


def closed(ledger, later=0):
    return datetime.fromtimestamp(T0 + 5 * (ledger - 2) + later, UTC)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(archive_source, "_PAGE_LEDGERS", 4)


def test_a_copy_equals_the_store_and_resumes(db):
    run_ingest(Bytes(encode(emulated(6))), db)
    assert run_ingest(source_of(db), "copy.db").ledgers == 6
    run_ingest(Bytes(encode(emulated(15))), db)
    assert run_ingest(pickle.loads(pickle.dumps(source_of(db))), "copy.db").ledgers == 9
    assert run_ingest(source_of(db), "copy.db").ledgers == 0
    assert contents("copy.db") == contents(db)


def test_real_ledgers_come_back_whole(pubnet_store, pubnet_lcms):
    first = min(pubnet_lcms)
    run_ingest(source_of(pubnet_store), "copy.db", end=first + 1)
    with Store("copy.db") as store:
        assert [store.ledger_xdr(first + n) for n in range(3)] == [pubnet_lcms[first], pubnet_lcms[first + 1], None]


def test_ranges(db):
    run_ingest(Bytes(encode(eventful(20))), db, ledger_retention="70s")
    for start, end, expected in [
        (None, None, range(7, 22)),
        (9, 17, range(9, 18)),
        (21, 99, [21]),
        (closed(9), closed(17), range(9, 17)),
        (closed(9, 0.5), closed(17, 0.5), range(10, 18)),
        (closed(2), 8, [7, 8]),
        (closed(99), None, []),
        (22, None, []),
    ]:
        assert sequences(source_of(db), start=start, end=end) == list(expected), (start, end)
        assert sequences(source_of(db, start, end)) == list(expected), (start, end)
    assert sequences(source_of(db, 9, 17), start=11, end=20) == list(range(11, 18))
    for source, start in [(source_of(db), 4), (source_of(db, 4), None)]:
        with pytest.raises(GapError, match="ledgers 4 to 6 are missing: the archive of .* is read from ledger 7"):
            sequences(source, start=start)


@pytest.mark.parametrize("end", [13, closed(14)])
def test_it_follows_the_writer_from_an_empty_store(db, end):
    def write():
        for count in (3, 4, 14):
            run_ingest(Bytes(encode(eventful(20)[:count])), db)

    run_ingest(Bytes(b""), db)
    source, writer = source_of(db, follow=True), threading.Thread(target=write)
    writer.start()
    try:
        assert sequences(source, end=end) == list(range(2, 14))
    finally:
        writer.join()


def test_following_outlasts_a_lost_connection(postgres, monkeypatch):
    monkeypatch.setattr(archive_source, "_RETRY_SECONDS", 0)
    # So that the loss is met inside a query, and not found while the connection is idle.
    monkeypatch.setattr("headerlast.consumers.db.postgres.Postgres.check_in_place", lambda self: None)
    url = postgres.new_database()
    run_ingest(Bytes(encode(emulated(2))), url)
    source, seen = source_of(url, end=5, follow=True), []
    for ledger in read(source):
        seen.append(ledger.sequence)
        if ledger.sequence == 3:
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            execute(url, f"SELECT pg_terminate_backend(pid, 10000) {others} AND backend_type = 'client backend'")
            run_ingest(Bytes(encode(emulated(4))), url)
    assert seen == [2, 3, 4, 5] and source.reconnects


def test_format_1_is_read_before_and_after_it_is_migrated(db):
    whole = {ledger.sequence: ledger.hash for ledger in read(Emulator(ledgers=64, **FORMAT_1))}
    format_1_store(db)
    assert [(one.sequence, one.hash) for one in read(source_of(db))] == [(n, whole[n]) for n in range(49, 62)]
    run_ingest(Emulator(ledgers=64, **FORMAT_1), db)
    assert [(one.sequence, one.hash) for one in read(source_of(db))] == [(n, whole[n]) for n in range(53, 66)]


def test_a_store_that_is_behind_shows_its_chain():
    run_ingest(Bytes(encode(eventful(20)[:5])), "behind.db")
    run_ingest(Bytes(encode(eventful(20))), "same.db")
    run_ingest(Bytes(encode(eventful(20, seed=2))), "other.db")
    assert run_ingest(source_of("behind.db"), "same.db").ledgers == 0
    with pytest.raises(DataError, match="hash differs"):
        run_ingest(source_of("behind.db"), "other.db")


def test_a_store_without_ledgers_or_with_damage_says_so():
    run_ingest(Bytes(b""), "empty.db")
    run_ingest(Bytes(encode(emulated(2))), "off.db", archive=False)
    run_ingest(Bytes(encode(emulated(6))), "damaged.db")
    execute("damaged.db", "UPDATE pieces SET data = substr(data, 1, 99) WHERE id = 4 << 20")
    with pytest.raises(RefusedError, match="holds no ledgers yet"):
        sequences(source_of("empty.db"))
    with pytest.raises(RefusedError, match="has its archive off"):
        sequences(source_of("off.db"))
    with pytest.raises(DataError, match="damaged.db: the archive of ledger 4 is damaged"):
        run_ingest(source_of("damaged.db"), "copy.db")
    assert contents("copy.db")["status"].last_ledger == 3


def test_a_closed_store_gives_nothing_but_its_source():
    run_ingest(Emulator(ledgers=2), "store.db")
    (store := Store("store.db")).close()
    assert sequences(store.source()) == [2, 3]
    for call in (store.status, store.check):
        with pytest.raises(UsageError, match="the store is closed"):
            call()


@pytest.mark.slow
def test_workers_read_it(db):
    run_ingest(Bytes(encode(emulated(15))), db)
    run_ingest(source_of(db), "copy.db", scheduler="local", workers=1)
    found, expected = contents("copy.db"), contents(db)
    assert (found["status"], found["archive"]) == (expected["status"], expected["archive"])


@pytest.mark.slow
def test_commands_take_a_store_as_a_source_and_to_fill_from(db):
    chain = emulated(9)
    run_ingest(Bytes(encode(chain[:6])), db)
    assert cli("replay", db, "--speed", "max", "--start", 4, "--end", 6).raw == encode(chain[2:5])
    cli("ingest", "-", "--fill-from", db, "--db", "filled.db", stdin=encode([chain[0], *chain[5:]]))
    run_ingest(Bytes(encode(chain)), db)
    assert contents("filled.db") == contents(db)


def test_readers_that_wait_for_their_user_hold_no_snapshot(monkeypatch):
    monkeypatch.setattr(archive_source, "_PAGE_LEDGERS", 2)
    run_ingest(Bytes(encode(eventful(20)[:10])), "store.db")
    with Store("store.db") as store:
        events, ledgers = store.events(), iter(read(store.source()))
        assert next(ledgers) and next(events) and store.check() == []
        run_ingest(Bytes(encode(eventful(20))), "store.db")
        assert execute("store.db", "PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]
        assert list(ledgers) and list(events)
