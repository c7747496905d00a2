"""Ledgers full of random events, the plain scan that queries must agree with, and stores in particular states."""

import contextlib
import functools
import gzip
import random
import subprocess
from pathlib import Path
from unittest import mock

from headerlast.consumers import read
from headerlast.consumers.archive import merging, pieces
from headerlast.consumers.archive.merging import IndexWriter
from headerlast.consumers.db.locations import connect, is_postgres
from headerlast.consumers.db.part import Due
from headerlast.consumers.db.state import State
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import invoke
from headerlast.stream.xdr.pack import u32
from tests.support.building import T0, Ledgers, key, run_ingest
from tests.support.servers import postgres_folder

ALL_TYPES = ("contract", "system", "fee")
# The emulator's options for the ledgers of the format 1 store. It has 60, and its archive the last 13.
FORMAT_1 = {"txs": 3, "interval": 4 * 3600}
_TOPICS = [
    *map(values.symbol, ["transfer", "mint", "fee", "a", "7"]),
    *map(values.string, ["transfer", "native", "héllo wörld", ""]),
    *(values.account(key(name)) for name in ("sender", "ann", "bob")),
    *(values.unsigned(7), values.i128(7), values.i128(-7), values.blob(b"\0\1"), values.VOID),
    values.vector(values.symbol("a"), values.unsigned(7)),
]


@functools.cache
def eventful(count, seed=1):
    """Ledgers 5 seconds apart. Some are empty, some transactions fail, and some contracts and topics are rare."""
    rng, chain = random.Random(seed), Ledgers()

    def event():
        emitter = key(f"contract {int(rng.paretovariate(0.8))}")
        topics = rng.choices(_TOPICS, k=rng.randrange(7))
        if rng.random() < 0.1:
            return values.event(rng.choice([None, emitter]), topics, values.VOID, u32(0))
        return values.event(emitter, topics, values.unsigned(rng.randrange(1000)))

    def call():
        events = [event() for _ in range(rng.choice([0, 1, 1, 2, 5]))]
        return invoke(key("caller"), values.symbol("emit"), [], events=events, successful=rng.random() > 0.1)

    for number in range(count):
        chain.close(T0 + 5 * number, *(call() for _ in range(rng.choice([0, 1, 3, 9]))))
    return chain.ledgers


def scan(source):
    """Every event and every transaction of a source, found with no store."""
    events, transactions = [], []
    for ledger in read(source):
        events += ledger.events(types=ALL_TYPES)
        transactions += ledger
    return events, transactions


def shrink(monkeypatch):
    """With these sizes, a few small ledgers have several pieces and blocks each, and a merge takes many steps."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 4000)
    monkeypatch.setattr(merging, "BLOCK_BYTES", 200)
    monkeypatch.setattr(merging, "STEP_BLOCKS", 24)


def merge(db, steps=10**6):
    """Take the index's steps as an idle writer would, each after a restart. Returns how many there were."""
    with contextlib.closing(connect(db, write=True)) as connection:
        for step in range(steps):
            with connection.transaction(write=True):
                state = State.load(connection)
                index = IndexWriter(connection, state)
                if index.due() == Due.NEVER:
                    return step
                index.step()
                state.save(connection)
    return steps


def execute(db, sql, *parameters):
    with contextlib.closing(connect(db, write=True)) as connection:
        return connection.query(sql, *parameters)


def store_sizes(source, folder):
    """The bytes of a store of these ledgers, and of one with no event tables and so no entries for events."""
    no_tables = mock.patch.object(pieces.event_table, "tables_of", lambda columns, stops: [b""] * len(stops))
    return _sizes(source, folder, no_tables)


def history_sizes(source, folder):
    """The same, of a store and of one with no entries for addresses."""
    return _sizes(source, folder, mock.patch.object(pieces.entries, "of_addresses", lambda *_: b""))


def _sizes(source, folder, leaving_out):
    run_ingest(source, f"{folder}/with.db")
    with leaving_out:
        run_ingest(source, f"{folder}/without.db")
    sql = "SELECT sum(pgsize) FROM dbstat"
    return [execute(f"{folder}/{name}.db", sql)[0][0] for name in ("with", "without")]


def format_1_store(db):
    """Put the store that the first release made at a place of either kind."""
    folder = Path(__file__).parents[1] / "release/075aa00"
    if is_postgres(db):
        command = [postgres_folder() / "psql", "--quiet", "--set", "ON_ERROR_STOP=1", db]
        dump = gzip.decompress((folder / "store.sql.gz").read_bytes())
        subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)
    else:
        Path(db).write_bytes(gzip.decompress((folder / "store.db.gz").read_bytes()))
    return db
