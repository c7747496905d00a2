"""What users stored with a release opens whole, and goes on. record.py made the files here with each release."""

from pathlib import Path

import pytest

from headerlast.consumers import Consumer, Cursor, load_meters, read
from headerlast.producers import open_source
from headerlast.stream import DataError
from tests.release import observing
from tests.release.recorded import answers, broken, differences, released_store, unexcused, unpack
from tests.support.building import run_consume, run_ingest
from tests.support.marks import slow_on_postgres
from tests.support.processes import cli

# "upgraded" is the store of 075aa00, which 977d1fc upgraded and went on with.
STORES = ["977d1fc/store", "977d1fc/upgraded"]


def chain(name):
    return open_source(unpack(f"{name}.records"))


def kind(db):
    return "postgres" if db.startswith("postgresql:") else "sqlite"


def test_a_break_is_noticed():
    assert unexcused(differences({"a": [{"b": 1}], "c": 2}, {"a": [{"b": 2, "new": 3}]})) == [
        "/a/0/b: 1 became 2",
        "/c: 2 became 'missing'",
    ]


@slow_on_postgres
@pytest.mark.parametrize("name", STORES)
def test_a_store_opens_whole_and_goes_on(name, db):
    assert broken(f"{name}/asked", observing.asked(released_store(name, db))) == []
    assert broken(f"{name}/viewed/{kind(db)}", observing.viewed(db)) == []
    run_ingest(chain(name), db)
    assert broken(f"{name}/later", observing.asked(db)) == []


def test_a_service_starts_again_with_its_file_of_meters():
    db = released_store("977d1fc/store", "store.db")
    run_ingest(chain("977d1fc/store"), db, meters=load_meters(unpack("977d1fc/meters.toml")))
    assert broken("977d1fc/store/later", observing.asked(db)) == []


@slow_on_postgres
def test_a_store_of_the_first_release_opens_whole_and_goes_on(db):
    observing.asked(released_store("075aa00/store", db))
    if kind(db) == "postgres":
        run_ingest(chain("977d1fc/upgraded"), db, end=61)
        assert broken("075aa00/viewed", observing.viewed(db)) == []
    run_ingest(chain("977d1fc/upgraded"), db, end=65)
    assert broken("977d1fc/upgraded/asked", observing.asked(db)) == []
    run_ingest(chain("977d1fc/upgraded"), db)
    assert broken("977d1fc/upgraded/later", observing.asked(db)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["075aa00/store", *STORES])
def test_commands_and_the_server_give_the_same_answers(name, db):
    path = name if name in STORES else "075aa00"
    printed = observing.printed(released_store(name, db), name)
    assert broken(f"{path}/printed", printed) == []
    assert broken(f"{path}/served", observing.served(db, printed["readings"][-1]["tx_hash"])) == []


@pytest.mark.parametrize(
    ("files", "name"),
    [(["075aa00/cursors.db", "075aa00/cursors.db-wal"], "977d1fc/upgraded"), (["977d1fc/cursors.tar"], STORES[0])],
)
def test_a_cursor_goes_on(files, name):
    for file in files:
        unpack(file)
    follower = Consumer()
    with Cursor("follower", "cursors.db") as follower.cursor:
        assert run_consume(chain(name), follower, end=8).first_ledger == 7
        assert [ledger.sequence for ledger in read(chain(name), cursor=follower.cursor, end=10)] == [9, 10]


def test_a_token_goes_on_and_knows_its_chain():
    token = answers("977d1fc")["token"]
    assert [ledger.sequence for ledger in read(chain("977d1fc/store"), after=token, end=8)] == [7, 8]
    with pytest.raises(DataError):
        list(read(chain("977d1fc/upgraded"), after=token, end=8))


def test_an_exports_folder_goes_on_and_reads_as_one_table():
    unpack("977d1fc/tables.tar")
    before = {path: path.read_bytes() for path in Path("tables").glob("*/*.parquet")}
    cli("export", ",".join(observing.TABLES), unpack("977d1fc/store.records"), "-o", "tables", "--end", 10)
    assert broken("977d1fc/exported", observing.exported("tables")) == []
    assert {path: path.read_bytes() for path in before} == before != {}
