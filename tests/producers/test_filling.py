import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trio

from headerlast.consumers import consume
from headerlast.producers import Emulator, joining, open_source, publish, rpc
from headerlast.producers.lake import source as lake_source
from headerlast.stream import DataError, GapError, UsageError
from headerlast.stream.lcm.to_lcm import mark
from headerlast.stream.wire.records import Goodbye, Reason
from tests.producers.test_pipes import PIPE, following
from tests.producers.test_sockets import Live, serving
from tests.support.building import T0, Bytes, emulated, encode, run_consume, run_ingest
from tests.support.core import Core
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of, write_lake
from tests.support.processes import cli, started
from tests.support.stores import status, totals

CHAIN = emulated(40)
LCMS = lcms_of(CHAIN)
HOLED = encode(CHAIN[:5] + CHAIN[9:20] + CHAIN[21:])


def part(first, last):
    return {sequence: LCMS[sequence] for sequence in range(first, last + 1)}


@pytest.fixture(params=["lake", "rpc", "files"])
def filler(request):
    if request.param == "rpc":
        with FakeRpc(LCMS, faults=[503]) as server:
            yield server.url
    elif request.param == "lake":
        yield write_lake(Path("filler"), LCMS, per_batch=4)
    else:
        Path("filler").write_bytes(encode(CHAIN))
        yield "filler"


def test_gaps_at_the_start_inside_and_at_the_end_are_filled(filler):
    run_ingest(open_source(Bytes(encode(CHAIN[2:4])), fill_from=filler), "store.db", start=2)
    run_ingest(open_source(Bytes(encode(CHAIN[9:20] + CHAIN[25:])), fill_from=filler), "store.db", end=24)
    assert status("store.db").last_ledger == 24
    run_ingest(open_source(Bytes(encode(CHAIN[30:])), fill_from=filler), "store.db")
    assert totals("store.db") == Emulator(ledgers=40).totals("readings")


def test_a_lakes_holes_and_a_servers_short_history_are_filled(filler, monkeypatch):
    monkeypatch.setattr(rpc, "_TRIES", 2)
    monkeypatch.setattr(lake_source, "LATE_SECONDS", 0)
    lake = write_lake(Path("lake"), part(5, 10) | part(15, 20))
    with FakeRpc(part(30, 41)) as server:
        assert run_consume(open_source(lake, server.url, fill_from=filler), start=2, end=41).ledgers == 40


def test_what_one_filler_lacks_is_asked_of_the_next(filler, monkeypatch):
    monkeypatch.setattr(rpc, "_TRIES", 2)
    with FakeRpc(part(9, 41)) as short:
        for first in (short.url, Bytes(encode(CHAIN[6:8]))):
            assert run_consume(open_source(Bytes(HOLED), fill_from=[first, filler])).ledgers == 40


@pytest.mark.parametrize(("repeatable", "first"), [(False, 8), (True, 30)])
def test_a_start_that_is_a_time_is_filled_from_there(filler, repeatable, first):
    source = Bytes(encode(CHAIN[first:]))
    source.repeatable = repeatable
    summary = run_consume(open_source(source, fill_from=filler), start=datetime.fromtimestamp(T0 + 24, UTC))
    assert (summary.first_ledger, summary.ledgers) == (7, 35)


async def test_what_has_left_a_sockets_window_is_filled(filler):
    live = Live()
    async with serving(live, window_bytes=100_000) as address:
        await live.send(encode(CHAIN))
        assert (await consume(open_source(address, fill_from=filler), start=2, end=41)).ledgers == 40


async def test_a_relay_whose_core_died_in_a_ledger_and_skips_it_leaves_a_plain_gap():
    live = Live()
    async with serving(live) as address:
        await live.send(encode([*CHAIN[:3], (*CHAIN[3][:2], Goodbye(Reason.FINISHED)), *CHAIN[6:8]]))
        with pytest.raises(GapError, match="ledgers 5 to 7 are missing"):
            await consume(open_source(address), end=9)
        assert (await consume(open_source(address, fill_from=Bytes(encode(CHAIN))), end=9)).ledgers == 8


@pytest.mark.parametrize("form", ["records", "lcm"])
async def test_so_does_one_that_writes_to_a_pipe_or_a_file(form):
    died = Bytes(encode([*CHAIN[:3], (*CHAIN[3][:2], Goodbye(Reason.FINISHED)), *CHAIN[6:8]]))
    await publish(died, "relayed", form=form)
    with pytest.raises(GapError, match="ledgers 5 to 7 are missing"):
        await consume(open_source("relayed"))
    assert (await consume(open_source("relayed", fill_from=Bytes(encode(CHAIN))))).ledgers == 8


@pytest.mark.slow
def test_ingest_behind_a_relay_outlives_a_core_that_dies_in_a_ledger_and_waits_for_a_store_that_lags():
    os.mkfifo(PIPE)
    run_ingest(Bytes(encode(CHAIN[:4])), "lagging.db")
    with (
        started("replay", PIPE, "--follow", "--speed", "max") as relay,
        started("ingest", "-", "--fill-from", "lagging.db", "--end", 9, "--json", stdin=relay.stdout) as ingest,
    ):
        core = Core(PIPE, part(2, 5))
        assert core.run(crash_after=lambda data: len(data) - 8 if core.delivered == 4 else None) == "crashed"
        assert [json.loads(ingest.stdout.readline())["ledger"] for _ in range(3)] == [2, 3, 4]
        Core(PIPE, part(8, 9)).run()
        assert json.loads(ingest.stdout.readline())["ledger"] == 5
        run_ingest(Bytes(encode(CHAIN[:6])), "lagging.db")
        assert ingest.wait() == 0, ingest.stderr.read()
    assert status("headerlast.db").last_ledger == 9


def test_a_filler_is_checked_like_any_source_and_may_lack_the_ledgers_too():
    with pytest.raises(DataError, match="another chain"):
        run_consume(open_source(Bytes(HOLED), fill_from=Emulator(ledgers=40, seed=2)))
    with pytest.raises(GapError, match="ledgers 9 to 10 are missing.*lacks them too"):
        run_consume(open_source(Bytes(HOLED), fill_from=Bytes(encode(CHAIN[:7]))))
    with pytest.raises(UsageError, match="a pipe can't fill gaps"):
        open_source(Bytes(HOLED), fill_from="-")


async def test_a_filler_that_lags_is_waited_for_and_does_not_hold_up_a_stop(monkeypatch, caplog):
    monkeypatch.setattr(joining, "_STOP_SECONDS", 0.05)
    os.mkfifo(PIPE)
    core, lake = Core(PIPE, part(2, 4)), write_lake(Path("lake"), part(2, 6))
    async with following(fill_from=lake) as reached:
        await trio.to_thread.run_sync(core.run)
        await trio.to_thread.run_sync(Core(PIPE, part(9, 10)).run)
        await reached(6)
    assert "stopped before the gap was filled" in caplog.text
    async with following(fill_from=lake) as reached:
        Core(PIPE, part(11, 12)).start()
        write_lake(lake, part(7, 10))
        await reached(12)


@pytest.mark.slow
def test_the_command_takes_its_sources_and_keys_from_the_environment():
    Path("my ledgers").write_bytes(mark(LCMS[2]) + mark(LCMS[9]))
    with FakeRpc(LCMS) as server:
        environment = {
            "HEADERLAST_SOURCE": "'my ledgers'",
            "HEADERLAST_FILL_FROM": server.url,
            "HEADERLAST_HEADER": "Authorization: Bearer a:b\r\nX-Team:  blue \n",
        }
        assert "verified 8 ledgers" in cli("verify", env=os.environ | environment).stdout
    assert {(seen["authorization"], seen["x-team"]) for seen in server.headers} == {("Bearer a:b", "blue")}
    for typed in (["SECRET"], ["X-Key:", "SECRET"]):
        assert "SECRET" not in cli("verify", server.url, "--header", *typed, expect=2).stderr
