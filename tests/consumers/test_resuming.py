"""Every entry point takes the same options, and none passes over a ledger when it resumes."""

import contextlib
from pathlib import Path

import pytest

from headerlast.consumers import Cursor, Summary, read
from headerlast.producers import Emulator, open_source
from headerlast.stream import DataError, GapError, Source, UsageError
from tests.support.building import Bytes, emulated, encode, run_consume, run_ingest
from tests.support.entry_points import RESUMING, Taker, by_arrow, by_export, by_ingest, by_read
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of
from tests.support.processes import cli
from tests.support.stores import status

CHAIN = emulated(8)
LCMS = lcms_of(CHAIN)


class Failing(Source):
    """Passes another source on, and fails before its first CLOSE."""

    def __init__(self, source):
        self.source = source

    async def produce(self, request, send):
        async def cut(records):
            for record in records:
                if record.NAME == "CLOSE":
                    raise KeyError("in the first ledger")
                await send([record])

        await self.source.produce(request, cut)


@contextlib.contextmanager
def begun_at_4(entry, **options):
    """The entry point has failed in ledger 4, an RPC server's newest then. The server has gone on to ledger 9."""
    with FakeRpc({n: LCMS[n] for n in range(2, 5)}) as server:
        with pytest.raises(KeyError):
            entry(Failing(open_source(server.url)), cursor=Cursor("new"), **options)
        server.lcms = LCMS
        yield open_source(server.url)


@pytest.mark.parametrize("entry", RESUMING)
def test_a_run_that_failed_in_its_first_ledger_begins_there_again(entry):
    with begun_at_4(entry) as source:
        assert entry(source, cursor=Cursor("new"), end=9) == [4, 5, 6, 7, 8, 9]


def test_each_kind_of_store_remembers_where_it_began(db):
    with begun_at_4(by_ingest, db=db) as source:
        assert by_ingest(source, db=db, end=9) == [4, 5, 6, 7, 8, 9]


def test_a_loop_that_raises_in_its_first_ledger_gets_it_again():
    with FakeRpc({n: LCMS[n] for n in range(2, 5)}) as server:
        with pytest.raises(KeyError):
            for _ in read(open_source(server.url), cursor=Cursor("new")):
                raise KeyError
        server.lcms = LCMS
        assert by_read(open_source(server.url), cursor=Cursor("new"), end=6) == [4, 5, 6]


@pytest.mark.parametrize("entry", [by_read, by_ingest, by_export])
def test_where_it_began_binds_no_earlier_ledger_and_yields_to_a_start(entry, tmp_path, monkeypatch):
    for name, source, options, expected in [
        ("earlier", Emulator(ledgers=4), {}, [2, 3, 4, 5]),
        ("start", Emulator(first=6, ledgers=2), {"start": 6}, [6, 7]),
        ("network", Emulator(first=6, ledgers=2, network="testnet"), {}, [6, 7]),
    ]:
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with begun_at_4(entry), pytest.raises(GapError, match="ledgers 4 to 5 are missing(.|\n)*`start=6`"):
            entry(Emulator(first=6, ledgers=2), cursor=Cursor("new"))
        assert entry(source, cursor=Cursor("new"), **options) == expected


@pytest.mark.parametrize("entry", [*RESUMING, by_arrow])
def test_every_entry_point_takes_the_same_options(entry):
    token, summary = next(iter(read(Emulator(), start=4))).token, Summary()
    with pytest.raises(TypeError, match="'strat'"):
        entry(Emulator(ledgers=8), strat=4)
    with pytest.raises(UsageError, match="not a source"):
        entry("ledgers/")
    with pytest.raises(DataError, match="another chain"):
        entry(Emulator(ledgers=8, seed=2), after=token)
    trust = f"7:{CHAIN[5][-1].header.hash.hex()}"
    options = {"after": token, "network": "standalone", "trust": trust, "workers": 1, "verify": True}
    assert entry(Emulator(ledgers=8), summary=summary, **options) == [5, 6, 7]
    assert (summary.first_ledger, summary.last_ledger) == (5, 7)


def test_a_consumer_goes_on_from_its_token_beside_a_store_that_is_ahead():
    token = next(iter(read(Emulator(), start=4))).token
    run_ingest(Emulator(ledgers=6), "store.db")
    run_ingest(Emulator(ledgers=8), "store.db", consumers=[taker := Taker()], after=token)
    assert taker.taken == [5, 6, 7, 8, 9] and status("store.db").last_ledger == 9
    with pytest.raises(UsageError, match="not from both"):
        run_consume(Emulator(ledgers=8), Taker(Cursor("both")), after=token)


def test_a_store_is_a_source_by_its_name(db):
    run_ingest(Emulator(ledgers=8), db)
    assert by_read(open_source(db), start=4) == [4, 5, 6, 7, 8, 9]
    assert by_read(open_source(Bytes(encode([CHAIN[0], CHAIN[3]])), fill_from=db)) == [2, 3, 4, 5]


def test_convert_replaces_a_file_only_with_a_whole_one():
    Path("out").write_bytes(b"earlier")
    Path("cut").write_bytes(encode(CHAIN)[:-9])
    Path("whole").write_bytes(encode(CHAIN))
    cli("convert", "cut", "-o", "out", expect=3)
    assert Path("out").read_bytes() == b"earlier"
    cli("convert", "whole", "-o", "out")
    assert Path("out").read_bytes() == encode(CHAIN) and not list(Path().glob(".*"))
