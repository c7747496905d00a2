"""Kills a real `ingest` with SIGKILL at random moments.

    python -m tests.faults.kills [--kills 500] [--seed 0]

Each restart must have every ledger that was reported. Each finished store must equal an undisturbed run's.
"""

import argparse
import json
import random
import tempfile
import threading
import time
from contextlib import suppress

from headerlast.producers import Emulator
from tests.support.building import Bytes, encode, run_ingest, split
from tests.support.processes import started
from tests.support.stores import contents, status

FLAGS = {"raw_retention": "6h", "hourly_retention": "1d", "ledger_retention": "12h"}


def feed(pipe, ledgers, rng):
    """In pieces and with pauses, so that ingest is at times inside a ledger and at times catching up."""
    data, at = encode(ledgers, None), 0
    with suppress(BrokenPipeError), pipe:
        while at < len(data):
            at += pipe.write(data[at : at + rng.choice([3000, 40_000, 400_000])])
            time.sleep(rng.random() / 200)


def kill_repeatedly(kills, seed, ledgers=400):
    rng, chain = (
        random.Random(seed),
        split(Emulator(ledgers=ledgers, txs=20, interval=600, seed=seed).records()),
    )
    flags = [part for name, value in FLAGS.items() for part in (f"--{name.replace('_', '-')}", value)]
    done = stores = 0
    with tempfile.TemporaryDirectory() as folder:
        run_ingest(Bytes(encode(chain)), f"{folder}/undisturbed.db", **FLAGS)
        expected = contents(f"{folder}/undisturbed.db")
        while done < kills:
            stores += 1
            db, tip = f"{folder}/{stores}.db", 1
            while tip <= ledgers:
                with started("ingest", "-", "--db", db, "--json", *flags) as process:
                    # The clock starts once it is up: it has skipped some ledgers, and committed one.
                    process.stdin.write(encode(chain[max(tip - 3, 0) : tip]))
                    lines = [process.stdout.readline()]
                    assert lines[0], process.stderr.read()
                    feeder = threading.Thread(
                        target=feed, args=(process.stdin, chain[tip:], random.Random(rng.random()))
                    )
                    feeder.start()
                    if done < kills:
                        time.sleep(rng.random() * 0.08)
                        process.kill()
                    lines += process.stdout
                    done += process.wait() < 0
                    feeder.join()
                reported = [json.loads(line)["ledger"] for line in lines if line.endswith(b"\n")]
                assert reported == list(range(tip + 1, tip + 1 + len(reported))), (
                    f"seed {seed}: a ledger was repeated or missed"
                )
                tip = status(db).last_ledger
                assert tip >= reported[-1] and not contents(db)["beyond the tip"], (
                    f"seed {seed}: a reported ledger is lost"
                )
            assert contents(db) == expected, f"seed {seed}: the store differs from an undisturbed run's"
    return done, stores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "{} kills over {} stores: each equals an undisturbed run's".format(
            *kill_repeatedly(options.kills, options.seed)
        )
    )
