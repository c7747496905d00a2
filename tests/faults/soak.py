"""Runs two real `ingest`s unattended, while everything around them fails.

    python -m tests.faults.soak [--seconds 600] [--seed 0]

One reads a stand-in core's FIFO and fills its gaps from a flaky RPC server, and the other follows that server.
Core crashes inside ledgers, repeats some and skips others. Each `ingest` is stopped, killed and started again with
the same command, and its store is backed up while it runs and later restored. No run may end by itself in an error,
no stop may lose what core delivered, and both stores must end in the emulator's true totals.

The seed fixes each actor's choices, though not how they interleave. A failure leaves its folder behind, with the logs.
"""

import argparse
import collections
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from random import Random

from headerlast.consumers import Store
from headerlast.producers import Emulator
from tests.support.building import split
from tests.support.core import Core
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of
from tests.support.processes import cli, started
from tests.support.stores import status, totals

LEDGERS_PER_SECOND = 3
LONGEST_LIFE_SECONDS = 12
PATIENCE_SECONDS = 300
# A shell's background job ignores SIGINT, and so do its children until they have set their own handler.
CTRL_C = signal.SIGTERM if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else signal.SIGINT
RPC_FAULTS = [
    *(429, 500, 502, 503, 504, "cut", "html", "queue"),
    (-32003, "request failed to process due to internal issue"),
    (-32005, "rate limit exceeded"),
    (-31000, "something new"),
    (-32600, "start ledger must be between the oldest ledger: 999998 and the latest ledger: 999999"),
]


class World:
    """The network, with its core and its RPC server. The last ledger closes only once `calm` is set."""

    def __init__(self, folder, seconds, seed):
        self.folder, self.seconds, self.seed = folder, seconds, seed
        self.emulator = Emulator(ledgers=seconds * LEDGERS_PER_SECOND + 2, txs=6, interval=600, seed=seed)
        self.lcms = lcms_of(split(self.emulator.records()))
        self.last = max(self.lcms)
        self.core = Core(folder / "meta.pipe", self.lcms)
        os.mkfifo(self.core.path)
        self.rpc = FakeRpc({2: self.lcms[2]})
        self.rpc.max_bytes = 20 * max(map(len, self.lcms.values()))
        self.calm, self.over = threading.Event(), threading.Event()
        self.counts = collections.Counter()
        self.written = []  # the ledgers whose write has returned, in that order
        self.began = time.monotonic()

    def share(self):
        return (time.monotonic() - self.began) / self.seconds

    def latest(self):
        return self.last if self.calm.is_set() else min(2 + int(self.share() * (self.last - 2)), self.last - 1)

    def serve(self):
        """The server lags a little behind core."""
        rng = Random(f"{self.seed} rpc")
        while not self.over.wait(0.5):
            self.rpc.lcms = {sequence: self.lcms[sequence] for sequence in range(2, self.latest() + 1)}
            while len(self.rpc.faults) < 100:
                self.rpc.faults += [rng.choice(RPC_FAULTS) if rng.random() < 0.25 else None]

    def run_core(self):
        core, rng = self.core, Random(f"{self.seed} core")

        def await_close():
            if core.delivered > first:
                self.written.append(core.delivered)
            while core.delivered >= self.latest() and not self.over.wait(0.05):
                pass
            return 0

        def crash_after(marked):
            return rng.randrange(len(marked)) if rng.random() < 0.03 else None

        while not self.over.is_set():
            first = core.delivered
            end = core.run(min(first + rng.randrange(1, 100), self.last), await_close, crash_after)
            self.counts[f"core: {end}"] += 1
            self.over.wait(rng.choice([0, 0, 0.3, 2]))
            # It comes back where it was, or a little earlier, or catches up with the network and writes no meta.
            resumed = rng.choice([core.delivered] * 3 + [core.delivered - rng.randrange(5), self.latest() - 1])
            core.delivered = min(max(resumed, 1), self.last - 1)
            if core.path.is_file() or rng.random() < 0.05:  # a boot on which the FIFO is missing, and the next
                self.counts["pipe replaced"] += 1
                (os.mkfifo if core.path.is_file() else Path.touch)(self.folder / "next")
                os.replace(self.folder / "next", core.path)


class Service:
    """One command and its store, under a supervisor that starts it again, and an operator who gets in its way."""

    def __init__(self, world, name, *source):
        self.world, self.name, self.rng = world, name, Random(f"{world.seed} {name}")
        self.db, self.backup = world.folder / f"{name}.db", world.folder / f"{name}.backup"
        self.command = "ingest", *source, "--db", self.db, "--network", "standalone", "--start", 2, "--end", world.last
        self.command += "--raw-retention", "2d", "--ledger-retention", "1d", "--json"
        self.tip, self.restored, self.lives = 0, False, 0

    def count(self, what, times=1):
        self.world.counts[f"{self.name}: {what}"] += times

    def disturb(self):
        world = self.world
        while not (world.over.is_set() or (self.restored and world.share() > 1)):
            assert time.monotonic() < world.began + world.seconds + PATIENCE_SECONDS, f"{self.name} makes no headway"
            self.live(self.rng.choice([signal.SIGTERM, signal.SIGTERM, CTRL_C, signal.SIGKILL, signal.SIGKILL]))
            if self.backup.exists() and not self.restored and world.share() > 0.6:
                cli("restore", self.backup, "--db", self.db, "--replace")
                self.count("ledgers undone by the restore", self.tip - status(self.db).last_ledger)
                self.tip, self.restored = status(self.db).last_ledger, True
            time.sleep(self.rng.choice([0, 0, 1]))

    def live(self, ending=None):
        """One run, until the signal `ending` or the last ledger."""
        world, self.lives = self.world, self.lives + 1
        log, output = (world.folder / f"{self.name}-{self.lives}.{kind}" for kind in ("log", "jsonl"))
        written, replaced = len(world.written), world.counts["pipe replaced"]
        with log.open("w") as err, output.open("w") as out, started(*self.command, stdout=out, stderr=err) as process:
            if ending:
                # Most lives are timed from their first commit, so that a slow machine does more than start them.
                deadline = time.monotonic() + LONGEST_LIFE_SECONDS * (self.rng.random() < 0.8)
                while not output.stat().st_size and time.monotonic() < deadline:
                    time.sleep(0.05)
                time.sleep(self.rng.uniform(0, min(LONGEST_LIFE_SECONDS, world.seconds / 4)))
                if world.share() > 0.3 and (self.tip or output.stat().st_size) and not self.backup.exists():
                    cli("backup", self.backup, "--db", self.db)
                    self.count("backups")
                assert process.poll() is None, f"{log}: it ended by itself: {log.read_text()}"
                process.send_signal(ending)
                self.count(ending.name)
            code = process.wait(PATIENCE_SECONDS)
        said = log.read_text()
        reported = [json.loads(line)["ledger"] for line in output.read_text().split("\n")[:-1]]
        # A signal may come while Python is still starting, before there is a handler for it.
        if ending == signal.SIGKILL or reported or not ending:
            assert code == (-ending if ending == signal.SIGKILL else 0) and "Traceback" not in said, f"{log}: {said}"
        assert code not in (2, 3), f"{log}: {said}"
        self.count("gaps filled", said.count("filling the gap"))
        self.count("splices", said.count("dropped a piece"))
        self.count("retries", said.count("trying again"))
        if reported:
            assert reported[0] > self.tip, f"{output}: a ledger was committed twice"
            assert reported == list(range(reported[0], reported[-1] + 1)), f"{output}: a ledger was missed"
            self.tip = status(self.db).last_ledger
            assert self.tip >= reported[-1], f"{output}: a reported ledger is lost"
        # The first ledger that core wrote in this time may have been meant for the run before.
        delivered = world.written[written + 2 :]
        on_fifo = self.name == "pipe" and replaced == world.counts["pipe replaced"] and world.core.path.is_fifo()
        if ending and code == 0 and on_fifo and delivered and "stopped before the gap was filled" not in said:
            assert self.tip >= max(delivered), f"{log}: core delivered {max(delivered)}, and the tip is {self.tip}"
            self.count("stops checked against core")

    def finish(self):
        self.live()
        assert self.tip == self.world.last, f"{self.db} ends at ledger {self.tip}"
        assert totals(self.db) == self.world.emulator.totals("readings"), f"{self.db} has other totals"
        with Store(self.db) as store:
            assert store.check() == []


def soak(seconds, seed):
    """Returns how often each thing happened."""
    world = World(Path(tempfile.mkdtemp(prefix="headerlast-soak-")), seconds, seed)
    services = [
        Service(world, "pipe", world.core.path, "--follow", "--fill-from", world.rpc.url),
        Service(world, "rpc", world.rpc.url),
    ]

    def each(step):
        for future in as_completed([pool.submit(step, service) for service in services]):
            future.result()

    with world.rpc, ThreadPoolExecutor() as pool:
        for actor in (world.serve, world.run_core):
            threading.Thread(target=actor, daemon=True).start()
        try:
            each(Service.disturb)
            world.calm.set()
            each(Service.finish)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            error.add_note(f"seed {seed}; the logs are in {world.folder}")
            raise
        finally:
            world.over.set()
            os.close(os.open(world.core.path, os.O_RDONLY | os.O_NONBLOCK))  # core may be waiting for a reader
    shutil.rmtree(world.folder)
    return {"ledgers": len(world.lcms), **dict(sorted(world.counts.items()))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for what, count in soak(options.seconds, options.seed).items():
        if count:
            print(f"{count:6,}  {what}")
    print("both stores hold the emulator's true totals")
