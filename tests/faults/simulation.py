"""Emulator, server, store and a user's consumer in one process, under a mock clock and seeded faults.

    python -m tests.faults.simulation [--seconds 600] [--seed 0]

Connections are cut at any byte, stall, and replay ledgers; the source repeats OPENs; the consuming task is
cancelled at any checkpoint; and any call to the database may fail. After every attempt the store must hold
exactly the emulator's ledgers up to its tip, which is past all that was reported and before all that has not
closed. At the end it must equal the store of an undisturbed run.

Half of the seeds have no consumer, since only then may ledgers share a commit. Folds are made small, so that they
happen all the time. Even seeds run everything in trio's own thread, so that they can repeat. Odd ones use real threads.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import logging
import random
import tempfile
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from unittest import mock

import trio
import trio.testing

from headerlast.consumers import Consumer, Cursor, ingest
from headerlast.consumers.db.sqlite import Sqlite
from headerlast.consumers.metering.rollup import folding
from headerlast.consumers.pipeline.threads import Threads
from headerlast.producers import CoreTiming, Emulator, Paced
from headerlast.producers.sockets.server import HeldLedgers, Server
from headerlast.producers.sockets.subscription import Subscription
from headerlast.stream import Close, Request, Source, Subscribe, UnavailableError
from headerlast.stream.tasks import open_nursery
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.stores import contents, rows, status, totals

LEDGERS, CHAINS = 24, 8
SETTINGS = {"raw_retention": 6 * 3600, "hourly_retention": 12 * 3600, "ledger_retention": 10 * 3600}

FAULTS = "cuts", "stalls", "replays", "repeated OPENs", "cancellations", "store errors"
REACHED = "shared commits", "folds", "failed folds"


def chain_options(seed):
    return {"seed": seed % CHAINS, "txs": 4, "interval": 3600}


@functools.cache
def truth(chain, ledgers):
    return Emulator(ledgers=ledgers, **chain_options(chain)).totals("readings")


@functools.cache
def undisturbed(chain):
    with tempfile.TemporaryDirectory() as folder:
        run_ingest(Bytes(encode(emulated(LEDGERS, **chain_options(chain)))), f"{folder}/store.db", **SETTINGS)
        return contents(f"{folder}/store.db")


class Tally(Consumer):
    """A user's consumer: it may hear of a ledger twice, but never miss one."""

    def __init__(self, cursor, heard):
        self.cursor, self.heard = cursor, heard

    async def commit(self, ledger):
        await trio.lowlevel.checkpoint()
        self.heard.append(ledger.sequence)


class Canceller(trio.abc.Instrument):
    def __init__(self):
        self.scope, self.steps = trio.CancelScope(), -1

    def before_task_step(self, task):
        self.steps -= 1
        if self.steps == 0:
            self.scope.cancel()


class World(Source):
    def __init__(self, seed, folder):
        self.rng, self.seed, self.folder = random.Random(seed), seed, folder
        self.db = f"{folder}/store.db"
        self.chain = emulated(LEDGERS, **chain_options(seed))
        self.server = Server(HeldLedgers(1 << 30, keep_all=False))
        self.canceller = Canceller()
        self.workers = (0, 1, 0, 3)[seed % 4]
        self.has_consumer = seed // 4 % 2 == 0
        self.calls_until_failure = -1
        self.closed = 1  # the last ledger whose CLOSE has left the source
        self.reported, self.heard = [], []
        self.reports_since_commit = 0
        self.counts = dict.fromkeys(FAULTS + REACHED, 0)

    async def produce(self, request, send):
        """The emulator's ledgers, some begun twice, paced so that consumers are at times live and at times behind."""
        ledgers = []
        for ledger in self.chain:
            if self.rng.random() < 0.2:
                self.counts["repeated OPENs"] += 1
                ledgers.append(ledger[: self.rng.randrange(1, len(ledger))])
            ledgers.append(ledger)

        async def note(records):
            self.closed = max([self.closed, *(r.header.sequence for r in records if isinstance(r, Close))])
            await send(records)

        timing = CoreTiming(apply_ms=2e9, finish_ms=1e9, burst=self.rng.random() < 0.5)
        await Paced(Bytes(encode(ledgers)), 360, timing).produce(request, note)

    async def connect(self, nursery):
        (client, near), (far, server) = trio.testing.memory_stream_pair(), trio.testing.memory_stream_pair()
        nursery.start_soon(self.server.handle, server)
        nursery.start_soon(self.relay, near, far)
        return client

    async def relay(self, near, far):
        rng = self.rng
        with contextlib.suppress(trio.BrokenResourceError):
            async with near, far:
                first = int.from_bytes((await near.receive_some())[-4:])
                if first > 2 and rng.random() < 0.3:
                    self.counts["replays"] += 1
                    first = rng.randrange(2, first)
                await far.send_all(Subscribe(first).encode())
                allowed = rng.randrange(1, 150_000)
                while allowed and (data := await far.receive_some(min(rng.choice([7, 500, 9000, 10**6]), allowed))):
                    allowed -= len(data)
                    if rng.random() < 0.01:
                        self.counts["stalls"] += 1
                        await trio.sleep(rng.choice([5, 40]))
                    await near.send_all(data)
                self.counts["cuts"] += not allowed

    def failing(self, method):
        def call(database, *arguments, **options):
            self.reports_since_commit *= arguments[:1] != ("COMMIT",)
            self.calls_until_failure -= 1
            if self.calls_until_failure != 0:
                return method(database, *arguments, **options)
            self.counts["store errors"] += 1
            how = self.rng.choice(["before", "after", "with the transaction lost"])
            if how == "after":
                method(database, *arguments, **options)
            elif how != "before":
                database.rollback()
            raise UnavailableError("a planted store error")

        return call

    def counted(self, fold):
        def call(*arguments):
            self.counts["folds"] += 1
            if self.calls_until_failure > 0 and self.rng.random() < 0.05:  # a fold is a small target for chance alone
                self.calls_until_failure = self.rng.randrange(1, 8)
            try:
                return fold(*arguments)
            except UnavailableError:
                self.counts["failed folds"] += 1
                raise

        return call

    async def attempt(self, nursery):
        """One run of a process. True if it got to the end."""
        self.canceller.scope, self.canceller.steps = trio.CancelScope(), self.rng.randrange(1, 2500)
        self.calls_until_failure = self.rng.randrange(1, 600)
        source = Subscription("server", functools.partial(self.connect, nursery))
        try:
            with self.canceller.scope:
                consumers = [Tally(self.cursor, self.heard)] if self.has_consumer else []
                options = {"consumers": consumers, "on_commit": self.report, **SETTINGS}
                await ingest(source, self.db, start=2, workers=self.workers, **options)
                return True
            self.counts["cancellations"] += 1
        except UnavailableError as error:
            assert "planted" in str(error) or "savepoint" in str(error), error
        finally:
            self.calls_until_failure = self.canceller.steps = -1
        return False

    def report(self, committed):
        assert committed.ledger.sequence not in self.reported, "a ledger was reported twice"
        self.reported.append(committed.ledger.sequence)
        self.reports_since_commit += 1
        self.counts["shared commits"] += self.reports_since_commit == 2

    def check(self):
        try:
            tip = status(self.db).last_ledger or 1
        except UnavailableError:  # the store was never made
            assert not self.reported
            return
        assert not rows(self.db, f"SELECT 1 FROM pieces WHERE id >= {tip + 1} << 20"), "an unclosed ledger left a trace"
        found = contents(self.db)
        assert max(self.reported, default=1) <= tip <= self.closed, "the tip is not between reported and closed"
        if tip > 1:
            held = self.chain[tip - 1 - len(found["archive"]) : tip - 1]
            assert found["archive"] == [sha256(encode([ledger], None)).hexdigest() for ledger in held]
            assert totals(self.db) == truth(self.seed % CHAINS, tip - 1), "the totals are not the emulator's"

    async def run(self):
        self.cursor = Cursor("tally", f"{self.folder}/cursors.db")
        async with open_nursery() as nursery:
            nursery.start_soon(self.server.feed, self, Request())
            while not await self.attempt(nursery):
                self.check()
                await trio.sleep(self.rng.choice([0, 1, 50]))
            nursery.cancel_scope.cancel()
        self.check()


def holding_time(clock, call):
    """The mock clock would jump as soon as all tasks wait, also where one waits only for a thread."""

    async def held(threads, function):
        clock.autojump_threshold = 0.002
        try:
            return await call(threads, function)
        finally:
            clock.autojump_threshold = 0

    return held


def at_once(_executor, work, *arguments):
    done = Future()
    done.set_result(work(*arguments))
    return done


def simulate(seed):
    """Run one seed, and return how often each thing happened. A failure is run again, to see whether it repeats."""
    try:
        return _simulate(seed)
    except Exception as error:
        if seed % 2:
            error.add_note(f"seed {seed} uses real threads, so it may pass when it is run again")
        elif _failure(seed) == _sketch(error):
            error.add_note(f"to repeat: python -m tests.faults.simulation --seed {seed} --seconds 0")
        else:
            error.add_note(f"seed {seed} went otherwise when it was run again, so something in it is left to chance")
        raise


def _sketch(error):
    """A message may name a temporary folder, so the place of the failure and all that led to it stand for it."""
    return type(error), traceback.extract_tb(error.__traceback__)[-1], getattr(error, "history", None)


def _failure(seed):
    try:
        _simulate(seed)
    except Exception as error:
        return _sketch(error)


def _simulate(seed):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as patches:
        world = World(seed, folder)
        expected = undisturbed(seed % CHAINS)
        for name in ("query", "insert", "save", "presync"):
            patches.enter_context(mock.patch.object(Sqlite, name, world.failing(getattr(Sqlite, name))))
        patches.enter_context(
            mock.patch.multiple(folding, IDLE_READINGS=6, STEP_READINGS=5, step=world.counted(folding.step))
        )
        if not world.workers:  # how far the archive's compressors have come decides which database call is next
            patches.enter_context(mock.patch.object(ThreadPoolExecutor, "submit", at_once))
        # trio shuffles the tasks that are ready, and these are its own hooks for making that repeatable.
        patches.enter_context(mock.patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True))
        patches.enter_context(mock.patch("trio._core._run._r", random.Random(seed)))
        try:
            clock = trio.testing.MockClock(autojump_threshold=0)
            patches.enter_context(mock.patch("time.monotonic", clock.current_time))  # it decides what shares a commit
            patches.enter_context(mock.patch.object(Threads, "call", holding_time(clock, Threads.call)))
            trio.run(world.run, clock=clock, instruments=[world.canceller])
            assert contents(world.db) == expected, "the store differs from an undisturbed run's"
            if world.has_consumer:
                assert set(world.heard) == set(range(2, 2 + LEDGERS)), "the user's consumer missed a ledger"
        except Exception as error:
            error.history = world.counts, world.reported
            raise
        return world.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    options = parser.parse_args()
    logging.disable()
    deadline, counts = time.monotonic() + options.seconds, collections.Counter()
    for seed in itertools.count(options.seed):
        counts.update(simulate(seed))
        if time.monotonic() >= deadline:
            break
    print(
        f"seeds {options.seed} to {seed} passed, with",
        ", ".join(f"{count:,} {name}" for name, count in counts.items()),
    )


if __name__ == "__main__":
    main()
