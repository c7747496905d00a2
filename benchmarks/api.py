"""The read API beside a running `ingest`, on a store of 5 million transactions with pubnet's events.

The real ledgers that follow the store's tip are shared out among the three measurements.
"""

import asyncio
import contextlib
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Iterator, Sequence
from typing import IO, NamedTuple, TypeVar
from urllib.parse import urlsplit

from benchmarks import large_store
from benchmarks.api_clients import Call, Subscriber, at_rate, call, sustained
from benchmarks.inputs import ledgers_in, pubnet_records
from benchmarks.report import p99, show
from headerlast.stream import Framer, Network
from headerlast.stream.networks import PASSPHRASES
from tests.support.processes import COMMAND, await_line

TRANSACTIONS, RATE, CLIENTS = 5_000_000, 500, 100
SECONDS_PER_LEDGER = 5
_NETWORK = Network(PASSPHRASES["pubnet"]).encode()
_T = TypeVar("_T")


class Ledger(NamedTuple):
    body: bytes
    close: bytes


@contextlib.contextmanager
def running(*command: str) -> Iterator["subprocess.Popen[bytes]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(program: Sequence[str], db: str, *flags: str) -> Iterator[int]:
    with running(*program, "serve", "--db", db, "--listen", "0", *flags) as server:
        yield urlsplit(await_line(server.stderr, "listening on ")).port or 0


@contextlib.contextmanager
def ingesting(program: Sequence[str], db: str) -> Iterator[IO[bytes]]:
    with running(*program, "ingest", "-", "--db", db) as ingest:
        assert ingest.stdin
        ingest.stdin.write(_NETWORK)
        yield ingest.stdin
        ingest.stdin.close()
        assert ingest.wait() == 0, ingest.stderr and ingest.stderr.read()


async def feed(pipe: IO[bytes], ledger: Ledger, seconds: float) -> float:
    """Write a ledger, with its CLOSE halfway through the time. Returns when that was."""
    await asyncio.to_thread(lambda: (pipe.write(ledger.body), pipe.flush()))
    await asyncio.sleep(seconds / 2)
    closed = time.monotonic()
    pipe.write(ledger.close)
    pipe.flush()
    await asyncio.sleep(seconds / 2)
    return closed


async def beside(pipe: IO[bytes], ledgers: Sequence[Ledger], work: Awaitable[_T]) -> _T:
    task = asyncio.ensure_future(work)
    for ledger in ledgers:
        await feed(pipe, ledger, SECONDS_PER_LEDGER)
    return await task


def lookups(hashes: Sequence[bytes]) -> list[Call]:
    return [call("getTransaction", b"applicationOrder", hash=one.hex()) for one in hashes]


def mixed(built: large_store.Built, pipe: IO[bytes], ledgers: Sequence[Ledger], port: int, rate: int) -> None:
    """Each `getEvents` starts anywhere in the store, and nearly each fills its page of 100 events."""
    rng, count = random.Random(rate), rate * SECONDS_PER_LEDGER * len(ledgers)

    def searches(contracts: Sequence[str]) -> list[Call]:
        asked = zip(rng.choices(built.ledgers, k=count // 4), rng.choices(contracts, k=count // 4))
        return [call("getEvents", b'"events"', startLedger=n, filters=[{"contractIds": [one]}]) for n, one in asked]

    common, rare = searches(built.contracts[:5]), searches(built.contracts[len(built.contracts) // 2 :])
    found = lookups(rng.choices(built.hashes, k=count // 2))
    calls = rng.sample(found + common + rare, count)
    asyncio.run(at_rate(port, calls, 100 * rate))  # so that the pages that they need are in memory
    if rate == RATE:
        show("mixed requests that 2 processes sustain", asyncio.run(sustained(port, calls, 5)), "a second")
    latencies = asyncio.run(beside(pipe, ledgers, at_rate(port, calls, rate)))
    for name, chosen in {
        "getTransaction": found,
        "getEvents, common contract": common,
        "getEvents, rare": rare,
    }.items():
        members = set(chosen)
        times = [milliseconds for one, milliseconds in latencies if one in members]
        show(f"{rate} requests a second, 2 processes: {name}, p50", statistics.median(times), "ms")
        show("  p99", p99(times), "ms", at_most=40 if rate == RATE else None)


async def pushed(port: int, pipe: IO[bytes], ledgers: Sequence[Ledger], contracts: Sequence[str]) -> None:
    """Five clients follow each of the 20 busiest contracts, the native asset with all its fees among them."""
    paths = [f"/stream/events?contract={contracts[n % 20]}" for n in range(CLIENTS)]
    connected = [await Subscriber.connect(port, path) for path in paths]
    first, last = [], []
    for ledger in ledgers:
        closed = await feed(pipe, ledger, 1)
        for _, subscriber in connected:
            first += [(moment - closed) * 1000 for moment in subscriber.arrivals[:1]]
            last += [(moment - closed) * 1000 for moment in subscriber.arrivals[-1:]]
            subscriber.arrivals.clear()
    for transport, _ in connected:
        transport.close()
    show(f"CLOSE to the first event at each of {CLIENTS} clients, p50", statistics.median(first), "ms")
    show(f"CLOSE to the first event at each of {CLIENTS} clients, p99", p99(first), "ms", at_most=25)
    show(f"CLOSE to the last event at each of {CLIENTS} clients, p99", p99(last), "ms", at_most=25)


def lookup_rate(db: str, pipe: IO[bytes], ledger: Ledger, hashes: Sequence[bytes]) -> None:
    with serving(COMMAND, db) as port:
        rate = asyncio.run(beside(pipe, [ledger], sustained(port, lookups(hashes), SECONDS_PER_LEDGER)))
    show("getTransaction, one process", rate, "a second")


def run() -> None:
    records = ledgers_in(Framer().feed(pubnet_records()))
    ledgers = [Ledger(b"".join(one.encode() for one in body), close.encode()) for *body, close in records]
    with tempfile.TemporaryDirectory() as folder:
        built = large_store.build(db := f"{folder}/large.db", TRANSACTIONS)
        with ingesting(COMMAND, db) as pipe:
            with serving(COMMAND, db, "--processes", "2") as port:
                mixed(built, pipe, ledgers[1:3], port, RATE // 5)
                mixed(built, pipe, ledgers[3:5], port, RATE)
            lookup_rate(db, pipe, ledgers[5], random.Random(1).sample(built.hashes[: len(built.hashes) // 3], 1000))
            with serving(COMMAND, db) as port:
                asyncio.run(pushed(port, pipe, ledgers[6:], built.contracts))
