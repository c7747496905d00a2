import contextlib
import functools
import gzip
import io
import json
import os
import random
import selectors
import signal
import threading
from pathlib import Path

import pytest
import trio

from headerlast.consumers import ingest
from headerlast.producers import open_source, publish
from headerlast.producers.files.forms import Reader, read_content
from headerlast.producers.files.source import to_records
from headerlast.producers.pipes import source as pipes
from headerlast.stream import Close, DataError, Framer, Network
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.lcm.to_lcm import mark
from headerlast.stream.tasks import open_nursery
from tests.producers.test_sockets import sequences, serving, subscribe
from tests.support.building import NETWORK, emulated, encode, run_consume
from tests.support.core import Core
from tests.support.lakes import lcms_of
from tests.support.processes import freeze, started, wait_until
from tests.support.stores import status

CHAIN = emulated(140, txs=3)
LCMS = lcms_of(CHAIN)
PIPE = Path("meta.pipe")


def marked(first, last):
    return b"".join(mark(LCMS[sequence]) for sequence in range(first, last + 1))


@contextlib.asynccontextmanager
async def following(path=PIPE, db="store.db", **options):
    """Gives a function that waits for a ledger's commit. Leaving the block stops the run."""
    seen = [0]

    async def reached(ledger):
        with trio.fail_after(60):
            while seen[-1] < ledger:
                await trio.sleep(0.002)

    source = open_source(path, follow=True, **options)
    run = functools.partial(ingest, source, db, on_commit=lambda done: seen.append(done.ledger.sequence))
    async with open_nursery() as nursery:
        nursery.start_soon(run)
        yield reached
        nursery.cancel_scope.cancel()


def test_sigterm_commits_every_ledger_that_core_has_written():
    os.mkfifo(PIPE)
    core = Core(PIPE, LCMS)
    with started("ingest", PIPE, "--follow", "--json") as process:
        core.run(until=2)
        assert json.loads(process.stdout.readline())["ledger"] == 2
        freeze(process)  # so that the signal finds ledgers in the pipe, and core in a write
        life = core.start()
        wait_until(lambda: core.delivered > 3)
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        reported = [json.loads(line)["ledger"] for line in process.stdout]
        assert process.wait() == 0
        life.join()
    assert reported == list(range(3, core.delivered + 1))
    assert status("headerlast.db").last_ledger == core.delivered


@pytest.mark.parametrize("selector", [selectors.PollSelector, selectors.SelectSelector])
async def test_no_stop_loses_a_ledger_whenever_it_comes(selector, monkeypatch):
    monkeypatch.setattr(pipes, "_Selector", selector)
    os.mkfifo(PIPE)
    core, rng = Core(PIPE, LCMS), random.Random(1)
    while core.delivered < 100:
        before, life = core.delivered, core.start(pause=lambda: rng.choice([0, 0, 0.004, 0.03]))
        async with following() as reached:
            await reached(before + 1)
        life.join()
        assert status("store.db").last_ledger == core.delivered


def test_a_write_between_the_last_read_and_the_close_is_kept(monkeypatch):
    os.mkfifo(PIPE)
    stopping, late = threading.Event(), [b"second", b"first"]
    stopping.set()
    reader = pipes.PipeReader(PIPE, True, stopping)
    close = reader.close
    with open(PIPE, "wb", buffering=0) as writer:
        monkeypatch.setattr(reader, "close", lambda: (late and writer.write(late.pop()), close()))
        assert b"".join(iter(reader.read, b"")) == b"firstsecond"
        with pytest.raises(BrokenPipeError):
            writer.write(b"third")


def test_sigterm_keeps_what_standard_input_holds_and_drops_half_a_ledger():
    with started("ingest", "-", "--json") as process:
        process.stdin.write(marked(2, 2))
        process.stdout.readline()
        freeze(process)
        process.stdin.write(marked(3, 7)[:-100])
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    assert status("headerlast.db").last_ledger == 6


async def test_a_stopped_conversion_writes_all_that_core_delivered():
    os.mkfifo(PIPE)
    core = Core(PIPE, LCMS)
    async with open_nursery() as nursery:
        nursery.start_soon(functools.partial(publish, open_source(PIPE, follow=True), "copy", form="lcm"))
        await trio.to_thread.run_sync(core.run, 40)
        nursery.cancel_scope.cancel()
    assert Path("copy").read_bytes() == marked(2, 40)


async def test_a_stopped_relay_sends_on_all_that_core_delivered_and_no_goodbye():
    os.mkfifo(PIPE)
    core = Core(PIPE, LCMS)
    async with serving(open_source(PIPE, follow=True)) as address:
        stream = await subscribe(address, 2)
        await trio.to_thread.run_sync(core.run, 2)
        received = await stream.receive_some(1)
        core.run(until=8)  # this blocks trio, so the relay has passed none of them on
    async with stream:
        records = list(Framer().feed(received + b"".join([data async for data in stream])))
    assert sequences(records) == list(range(2, 9)) and isinstance(records[-1], Close)


SIZE = len(mark(LCMS[4]))


@pytest.mark.parametrize("cut", [1, 3, 4, 5, 9, 50, 400, 700, SIZE // 2, SIZE // 2 + 1, SIZE - 40, SIZE - 4, SIZE - 1])
@pytest.mark.parametrize("first", [2, 4])
def test_the_next_cores_ledgers_are_found_behind_a_piece_of_one(cut, first, caplog):
    os.mkfifo(PIPE)
    data = marked(first, 3) + mark(LCMS[4])[:cut] + marked(4, 6)
    threading.Thread(target=PIPE.write_bytes, args=(data,), daemon=True).start()
    summary = run_consume(open_source(PIPE, follow=True), end=6, workers=0)
    assert (summary.first_ledger, summary.last_hash) == (first, CHAIN[4][-1].header.hash)
    assert "dropped a piece of a ledger" in caplog.text


def test_the_network_that_a_piece_of_a_ledger_showed_is_not_lost_with_it():
    converter, cut = LcmConverter(), Reader(io.BytesIO(marked(4, 4)[:-8]).read)
    sent = []
    with pytest.raises(DataError):
        for item in read_content(cut):
            for records in to_records(item, converter):
                sent += records
    assert sent == [Network(NETWORK)]


@pytest.mark.parametrize("skipped", [1, 4, 100, 1001, SIZE - 8])
def test_a_reader_that_starts_inside_a_ledger_finds_the_next(skipped):
    os.mkfifo(PIPE)
    threading.Thread(target=PIPE.write_bytes, args=(marked(4, 6)[skipped:],), daemon=True).start()
    assert run_consume(open_source(PIPE, follow=True), end=6, workers=0).first_ledger == 5


async def test_cores_that_crash_at_any_byte_lose_nothing():
    os.mkfifo(PIPE)
    core, rng = Core(PIPE, LCMS), random.Random(2)

    def live():
        while core.run(crash_after=lambda data: rng.randrange(len(data)) if rng.random() < 0.4 else None) != "finished":
            pass

    async with following() as reached:
        threading.Thread(target=live, daemon=True).start()
        await reached(141)


def test_a_whole_ledger_that_is_damaged_is_not_passed_over():
    os.mkfifo(PIPE)
    damaged = mark(LCMS[3][:600] + b"\xff" * 300 + LCMS[3][900:])
    threading.Thread(target=PIPE.write_bytes, args=(marked(2, 2) + damaged + marked(4, 5),), daemon=True).start()
    with pytest.raises(DataError) as raised:
        run_consume(open_source(PIPE, follow=True), end=5)
    assert "gap" not in str(raised.value)


async def test_the_file_that_core_creates_is_followed_until_a_fifo_replaces_it(caplog):
    core = Core(PIPE, LCMS)
    core.run(until=3)
    async with following() as reached:
        await reached(3)
        core.run(crash_after=lambda data: 999 if core.delivered == 5 else None)
        core.run(until=9)
        await reached(9)
        PIPE.write_bytes(marked(9, 20))  # emptied, and written again past its old length
        await reached(20)
        PIPE.unlink()
        os.mkfifo(PIPE)
        core.delivered = 20
        core.start(until=25)
        await reached(25)
    assert "meta.pipe is a regular file, not a FIFO" in caplog.text


async def test_a_growing_file_of_records_is_followed():
    data = encode(CHAIN[:4])
    PIPE.write_bytes(data[:-50])
    async with following() as reached:
        await reached(4)
        with PIPE.open("ab") as file:
            file.write(data[-50:])
        await reached(5)


def test_follow_says_so_where_it_has_no_effect(caplog):
    Path("folder").mkdir()
    Path("folder/chain.gz").write_bytes(gzip.compress(marked(2, 4)))
    for name in ("folder", "folder/chain.gz"):
        assert run_consume(open_source(name, follow=True)).ledgers == 3
        assert f"`follow=True` has no effect on {name}:" in caplog.text
