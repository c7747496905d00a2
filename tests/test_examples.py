import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from headerlast.consumers import read
from headerlast.producers import Emulator
from tests.support.building import emulated, encode, split
from tests.support.processes import listening

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, *arguments, stdin=b""):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, *map(str, arguments)], input=stdin, capture_output=True, timeout=100
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()


def test_pipe_from_emulator():
    first, second = emulated(2)
    lines = example("pipe_from_emulator.py", stdin=encode([first, second[:3], second]))
    fees = sum(int.from_bytes(tx.result[:8]) for tx in first[1:9])
    assert lines[:2] == [f"ledger 2: 8 transactions paid {fees} stroops", "ledger 3 was aborted"] and len(lines) == 3


def test_socket_subscriber():
    with listening("emulate", "--ledgers", 3, "--speed", "max", "--to", "tcp://0") as (_, address):
        assert example("socket_subscriber.py", address) == [
            f"{n + 2} {one[-1].header.hash.hex()} 8" for n, one in enumerate(emulated(3))
        ]


def test_token_transfers_resumes_after_a_restart():
    chain, truth = (
        emulated(4, workload="transfers", txs=3),
        Emulator("transfers", ledgers=4, txs=3).totals("transfers"),
    )
    token, lines = next(iter(truth))[0], []
    for known in (2, 4, 4):
        Path("chain").write_bytes(encode(chain[:known]))
        lines += example("token_transfers.py", "chain", token)
    sent = {sender: [int(line.split()[3]) for line in lines if line.split()[1] == sender] for _, sender in truth}
    assert {(token, sender): (sum(amounts), len(amounts)) for sender, amounts in sent.items()} == truth
    assert len({line.split()[0] for line in lines}) == 12


@pytest.mark.parametrize("over", ["pipe", "socket"])
@pytest.mark.slow
def test_latency_prints_and_draws(over):
    flags = f"--over {over} --ledgers 2 --txs 40 --period 0.1 --windows 0 --plot chart"
    lines = example("latency.py", *flags.split())
    assert [line[:12] for line in lines if line.startswith("header")] == [
        "header-first",
        "header-last,",
        "header-last,",
    ]
    assert sorted(path.name for path in Path().glob("*.svg")) == [
        f"chart-{name}.svg" for name in ("distribution", "timeline", "window")
    ]


@pytest.mark.slow
def test_latency_takes_a_source(ledgers):
    lines = example("latency.py", ledgers / "pubnet", "--start", 63092990, "--period", 0.1)
    assert lines[1].startswith("4 ledgers of ") and lines[1].endswith("over a pipe")
    first, *others = (line.split() for line in lines[3:])
    assert first[0] == "header-first" and first[2] == "-"  # no p99 from so few
    assert [row[1] for row in others] == ["one-by-one", "burst"]
    for row in others:
        assert float(row[-1]) == pytest.approx(float(first[1]) - float(row[2]), abs=0.2)


def test_deposits_are_credited_only_from_ledgers_that_the_listed_validators_vouch_for():
    emulator = Emulator(ledgers=12, signed=True)
    Path("validators.toml").write_text(emulator.validators())
    chain = split(emulator.records())
    for name, ledgers in (("early", chain[:5]), ("late", chain[5:])):
        Path(name).write_bytes(encode(ledgers))
    paid = [one for ledger in read(emulator) for one in ledger.transfers(kinds="transfer") if ledger.sequence < 13]
    flags = "deposits.py", "--trust", "validators.toml"
    assert example(*flags, "early", "mine.db", paid[0].recipient)[-1] == "ledger 5"
    assert example(*flags, "--fill-from", "early", "late", "mine.db", paid[0].recipient)[-1] == "ledger 12"
    with contextlib.closing(sqlite3.connect("mine.db")) as db:
        assert db.execute("SELECT id, amount FROM deposits").fetchall() == [(one.id, str(one.amount)) for one in paid]
