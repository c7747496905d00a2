"""Sends a real SIGINT at random moments to programs that use the library, and runs them again until they finish.

    python -m tests.faults.interrupts [--interrupts 200] [--seed 0]

Each store must equal an undisturbed run's, and each consumer must have committed every ledger, in order.
"""

import argparse
import functools
import random
import signal
import tempfile
import threading
import time

import trio

from headerlast.consumers import Consumer, Cursor, consume, ingest, read
from tests.support.building import Bytes, emulated, encode
from tests.support.stores import contents

SETTINGS = {"meters": ["readings", "transfers"], "raw_retention": "3h", "ledger_retention": "4h"}


class Slow(Consumer):
    def __init__(self, cursor):
        self.cursor, self.committed = cursor, []

    def open(self, ledger):
        self.count = 0

    def transactions(self, batch):
        time.sleep(0.001)
        self.count += len(batch)

    def commit(self, ledger):
        assert self.count == ledger.transactions
        self.committed.append(ledger.sequence)


def into_a_store(source, db, consumer):
    trio.run(functools.partial(ingest, source, db, **SETTINGS))


def beside_a_store(source, db, consumer):
    trio.run(functools.partial(ingest, source, db, consumers=[consumer], **SETTINGS))


def into_a_consumer(source, db, consumer):
    trio.run(consume, source, consumer)


def in_a_loop(source, db, consumer):
    for ledger in read(source, cursor=consumer.cursor):
        time.sleep(0.001)
        consumer.committed.append(ledger.sequence)


PROGRAMS = (into_a_store, beside_a_store, into_a_consumer, in_a_loop)


def interrupted(program, seconds):
    """Whether the signal came while the program ran."""
    timer = threading.Timer(seconds, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    finished = False
    try:
        try:
            timer.start()
            program()
            finished = True
        finally:
            timer.cancel()
            timer.join()
            time.sleep(0.001)  # a signal that is on its way lands here
    except KeyboardInterrupt:
        return not finished
    return False


def interrupt_repeatedly(interrupts, seed, ledgers=60):
    rng, chain, done, runs = random.Random(seed), emulated(ledgers, interval=600), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        into_a_store(Bytes(encode(chain), 3000), f"{folder}/undisturbed.db", None)
        expected, seconds = contents(f"{folder}/undisturbed.db"), time.monotonic() - began
        while done < interrupts or runs < len(PROGRAMS):
            program, db, runs = PROGRAMS[runs % len(PROGRAMS)], f"{folder}/{runs}.db", runs + 1
            with Cursor(db, f"{folder}/cursors.db") as cursor:
                consumer, source = Slow(cursor), Bytes(encode(chain), rng.choice([700, 3000, 1 << 20]))
                run = functools.partial(program, source, db, consumer)
                for _ in range(rng.randint(1, 5)):
                    done += interrupted(run, 0.002 + rng.random() * seconds / 3)
                run()
            where = f"seed {seed}, {program.__name__}"
            if program is not into_a_store:
                assert sorted(consumer.committed) == consumer.committed, where
                assert set(consumer.committed) == set(range(2, ledgers + 2)), f"{where}: a ledger is lost"
            if program in (into_a_store, beside_a_store):
                assert contents(db) == expected, f"{where}: the store differs from an undisturbed run's"
    return done, runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--interrupts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "{} interrupts of {} programs: nothing is lost".format(*interrupt_repeatedly(options.interrupts, options.seed))
    )
