import contextlib
import os
import random
import resource
import sys
from pathlib import Path

import pytest
import trio.testing

from headerlast.consumers.db import sqlite
from headerlast.consumers.db.locations import connect
from headerlast.stream import Framer, Source, UnavailableError
from tests.faults.disk import Disk
from tests.faults.interrupts import interrupt_repeatedly
from tests.faults.kills import kill_repeatedly
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.processes import cli, json_lines
from tests.support.stores import contents, status

CHAIN = emulated(40)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    db = tmp_path_factory.mktemp("whole") / "whole.db"
    run_ingest(Bytes(encode(CHAIN)), db)
    return contents(db)


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()
    monkeypatch.setattr(sqlite, "VFS", "faulty")
    monkeypatch.setattr(os, "fsync", disk.fsync)
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # apsw also reports a file system's errors there
    yield disk
    disk.unregister()


class Live(Source):
    """Sends each ledger only once the pipeline is idle, so that each has a commit of its own."""

    def __init__(self, ledgers):
        self.ledgers = ledgers

    async def produce(self, request, send):
        for ledger in self.ledgers:
            await send(list(Framer().feed(encode([ledger]))))
            await trio.testing.wait_all_tasks_blocked()


@pytest.mark.slow
def test_sigkill_at_random_moments():
    assert kill_repeatedly(5, seed=1, ledgers=120)[0] == 5


@pytest.mark.parametrize("interrupts", [12, pytest.param(200, marks=pytest.mark.slow)])
def test_ctrl_c_at_random_moments(interrupts):
    assert interrupt_repeatedly(interrupts, seed=interrupts)[0] >= interrupts


@pytest.mark.parametrize("room", [0, 50_000, 150_000, 220_000])
@pytest.mark.parametrize("source", [Bytes(encode(CHAIN)), Live(CHAIN)], ids=["catching up", "live"])
def test_a_full_disk_and_then_space_again(disk, whole, room, source):
    disk.room, reported = room, [1]
    with pytest.raises(UnavailableError, match="disk is full(.|\n)*Committed ledgers are safe"):
        run_ingest(source, "store.db", workers=0, on_commit=lambda c: reported.append(c.ledger.sequence))
    disk.room = float("inf")
    assert run_ingest(source, "store.db", workers=0).skipped == reported[-1] - 1
    assert contents("store.db") == whole


def test_a_file_system_that_refuses_to_grow_the_file(whole):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    cli("ingest", "-", stdin=encode(CHAIN[:3]))
    done = cli("ingest", "-", "--json", stdin=encode(CHAIN), preexec_fn=limit, expect=1)
    assert "free space" in done.stderr
    assert status("headerlast.db").last_ledger == 4 + len(json_lines(done.stdout))
    cli("ingest", "-", stdin=encode(CHAIN))
    assert contents("headerlast.db") == whole


def power_losses(disk, monkeypatch, chance):
    """Folders with what the disk held at random moments, each with the last ledger reported by then."""
    monkeypatch.setattr(sqlite, "_CHECKPOINT_BYTES", 200_000)
    rng, reported, images = random.Random(1), [1], []

    def maybe_lose_power(chance=chance):
        if rng.random() < chance:
            share, folder = rng.choice([0, 0, 0.5, 0.9]), Path(f"image{len(images)}")
            disk.after_power_loss(folder, lambda: rng.random() < share)
            images.append((folder / "store.db", reported[-1]))

    def report(committed):
        reported.append(committed.ledger.sequence)
        maybe_lose_power(0.3)

    disk.on_step = maybe_lose_power
    run_ingest(Live(CHAIN), "store.db", workers=0, on_commit=report)
    monkeypatch.setattr(sqlite, "VFS", None)
    assert len(images) > 20
    return images


@pytest.mark.slow
def test_power_loss_keeps_every_reported_ledger(disk, whole, monkeypatch):
    for image, reported in power_losses(disk, monkeypatch, 0.012):
        assert run_ingest(Bytes(encode(CHAIN)), image).skipped >= reported - 1
        assert contents(image) == whole


def test_the_power_loss_test_can_fail(disk, monkeypatch):
    begin = sqlite.Sqlite.begin
    monkeypatch.setattr(
        sqlite.Sqlite,
        "begin",
        lambda db, write: (db.query("PRAGMA synchronous = NORMAL"), begin(db, write=write)),
    )
    images = power_losses(disk, monkeypatch, 0.012)
    assert any(run_ingest(Bytes(encode(CHAIN)), image).skipped < reported - 1 for image, reported in images)


@pytest.mark.slow
def test_the_wal_shrinks_after_a_reader_lets_go_of_its_snapshot():
    chain, sizes = emulated(1100, txs=2), []
    run_ingest(Bytes(encode(chain[:1])), "store.db")
    with contextlib.closing(connect("store.db", write=False)) as reader:
        reader.begin(write=False)
        seen = reader.query("SELECT * FROM state")

        def report(committed):
            sizes.append(os.path.getsize("store.db-wal"))
            if len(sizes) == 1000:
                assert reader.query("SELECT * FROM state") == seen
                reader.rollback()

        run_ingest(Live(chain[1:]), "store.db", workers=0, on_commit=report)
    assert sizes[999] > 1.2 * sqlite._WAL_LIMIT_BYTES >= sizes[-1] * 1.2
    assert status("store.db").last_ledger == 1101
