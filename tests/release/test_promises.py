"""Programs and stores of release 075aa00 keep working. record.py made the files here with that release."""

import gzip
import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from headerlast.consumers import Consumer, Cursor, Store, load_meters
from headerlast.producers import Emulator, open_source
from headerlast.stream import Framer, Unknown
from tests.release import observing
from tests.support.building import run_consume, run_ingest
from tests.support.processes import listening
from tests.support.servers import postgres_folder
from tests.support.stores import contents, rows, totals

RELEASE = Path(__file__).parent / "075aa00"


def recorded(name):
    return gzip.decompress((RELEASE / f"{name}.gz").read_bytes())


def unpack(*names):
    for name in names:
        Path(name).write_bytes(recorded(name))


PROMISES = json.loads(recorded("promises.json"))


def chain(ledgers):
    return Emulator(ledgers=ledgers, txs=3, interval=4 * 3600)


def broken(old, new, path=""):
    """Where `new` lacks or changes something of `old`. It may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in broken(old[key], new.get(key, "missing"), f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for n, pair in enumerate(zip(old, new)) for place in broken(*pair, f"{path}/{n}")]
    return [] if old == new else [f"{path}: {old!r:.200} became {new!r:.200}"]


@pytest.fixture
def released(db):
    """The release's store, in each kind of database."""
    if db.startswith("postgresql:"):
        command = [postgres_folder() / "psql", "--quiet", "--set", "ON_ERROR_STOP=1", db]
        subprocess.run(command, input=recorded("store.sql"), check=True, stdout=subprocess.DEVNULL)
    else:
        Path(db).write_bytes(recorded("store.db"))
    return db


def format_of(db):
    return json.loads(rows(db, "SELECT json FROM state")[0][0]).get("format", 1)


def test_a_break_is_noticed():
    assert broken({"a": [{"b": 1}], "c": 2}, {"a": [{"b": 2, "new": 3}]}) == [
        "/a/0/b: 1 became 2",
        "/c: 2 became 'missing'",
    ]


def test_public_names_keep_their_members_and_arguments():
    old, new = PROMISES["names"], observing.names()
    assert broken(old, new) == []
    for name in old:
        added = new[name]["parameters"].keys() - old[name]["parameters"].keys()
        assert [p for p in added if new[name]["parameters"][p]["default"] == "required"] == [], name


def test_commands_keep_their_flags():
    assert broken(PROMISES["flags"], observing.flags()) == []


def test_a_stream_gives_the_same_json_and_metrics():
    assert broken(PROMISES["streamed"], observing.streamed(recorded("server.bytes"))) == []


@pytest.mark.slow
@pytest.mark.parametrize("migrated", [False, True])
def test_a_store_gives_the_same_answers(released, migrated):
    if migrated:
        run_ingest(chain(60), released)
    assert broken(PROMISES["printed"], observing.printed(released)) == []
    assert broken(PROMISES["served"], observing.served(released, PROMISES["printed"]["tx"][0]["hash"])) == []
    assert format_of(released) == (2 if migrated else 1)


def test_a_store_opens_whole_and_goes_on(released):
    unpack("strict.toml")
    meters = ["readings", "transfers", *load_meters("strict.toml")]
    with Store(released) as store:
        assert store.check() == []
        assert [bool(store.ledger_xdr(n)) for n in range(49, 62)] == [True] * 13
    assert totals(released, "transfers") == chain(60).totals("transfers") != {}
    assert format_of(released) == 1, "only a writer migrates"
    for ledgers in (60, 64, 120):
        run_ingest(chain(ledgers), released, meters=meters)
        run_ingest(chain(ledgers), "fresh.db", meters=meters, ledger_retention="2d")
        assert answers(released) == answers("fresh.db")
        if ledgers == 60 and released.startswith("postgresql:"):
            assert broken(PROMISES["viewed"], observing.viewed(released)) == []
    assert contents(released)["status"].last_ledger == 121 and format_of(released) == 2


def answers(db):
    with Store(db) as store:
        assert store.check() == []
        status = store.status()
        readings = list(store.readings([series.device for series in store.series()]))
        archived = [r.tx_hash for r in readings if r.ledger >= status.archive_first_ledger]
        found = [store.transaction(tx_hash).record for tx_hash in archived]
        # Format 1 kept no count of the rejections that it pruned.
        days = [
            replace(day, rejected=0) if day.start < status.raw_horizon else day
            for day in store.volume(by="day", tz="Asia/Kolkata")
        ]
        return status, readings, found, list(store.rejected()), days


def test_a_read_only_store_is_read_as_it_is(monkeypatch):
    """Root may write anywhere, so the folder's mode would show nothing."""
    unpack("store.db")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with Store("store.db") as store:
        assert (store.status().last_ledger, store.check(), os.listdir()) == (61, [], ["store.db"])
    assert Path("store.db").read_bytes() == recorded("store.db")


def test_a_cursor_goes_on():
    unpack("cursors.db", "cursors.db-wal")
    follower = Consumer()
    with Cursor("follower", "cursors.db") as follower.cursor:
        assert follower.cursor.ledger == 6
        assert (run_consume(chain(8), follower).first_ledger, follower.cursor.ledger) == (7, 9)


def known(data):
    return b"".join(record.encode() for record in Framer().feed(data) if not isinstance(record, Unknown))


def test_a_released_subscriber_is_served():
    with listening("emulate", "--ledgers", 5, *observing.CHAIN, "--to", "tcp://0") as (_, address):
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as peer:
            peer.sendall(recorded("subscriber.bytes"))
            assert known(peer.makefile("rb").read()) == recorded("server.bytes")


def test_a_released_server_is_understood():
    asked = []

    def answer():
        with server.accept()[0] as peer:
            asked.append(peer.recv(4096))
            peer.sendall(recorded("server.bytes"))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        summary = run_consume(open_source(f"tcp://{server.getsockname()[1]}"), start=4, end=6)
    assert (summary.first_ledger, summary.last_ledger, asked) == (4, 6, [recorded("subscriber.bytes")])
