"""The ledgers that benchmarks read."""

import contextlib
import functools
import gzip
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio

from examples.latency import record
from headerlast.producers import Emulator
from headerlast.stream import Close, Framer, Open, Record, Request, Source
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.source import Send
from headerlast.stream.wire.records import in_chunks

# What the next Stellar is built for: so many transfers in each ledger, and a ledger this often.
TRANSFERS, PERIOD_SECONDS = 6000, 0.6


class InMemory(Source):
    """A record stream's bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.began = 0.0

    async def produce(self, request: Request, send: Send) -> None:
        self.began = time.perf_counter()
        for records in in_chunks(Framer().feed(self.data)):
            await send(records)


def pubnet_folder() -> Path:
    folder = Path(os.environ.get("HEADERLAST_LEDGERS", "../shared/ledgers")) / "pubnet"
    if not folder.is_dir():
        sys.exit(f"{folder} is missing: set HEADERLAST_LEDGERS to a folder with gzipped LCMs in pubnet/")
    return folder


@functools.cache
def pubnet_lcms() -> list[bytes]:
    return [gzip.decompress(path.read_bytes()) for path in sorted(pubnet_folder().iterdir())]


@functools.cache
def pubnet_records() -> bytes:
    converter = LcmConverter()
    return b"".join(one.encode() for lcm in pubnet_lcms() for one in converter.feed(Lcm(lcm)))


@functools.cache
def sac_records(ledgers: int) -> bytes:
    return b"".join(one.encode() for one in Emulator("transfers", ledgers=ledgers, txs=TRANSFERS).records())


def transfers_lcms(ledgers: int) -> list[bytes]:
    network, *records = Framer().feed(sac_records(ledgers))
    return [to_lcm(ledger, network.passphrase) for ledger in ledgers_in(records)]


@contextlib.contextmanager
def recording(ledgers: int) -> Iterator[Path]:
    """A folder of ledgers of 6,000 transfers for examples/latency.py to play."""
    with tempfile.TemporaryDirectory() as name:
        trio.run(functools.partial(record, Emulator("transfers", txs=TRANSFERS), Request(), Path(name), ledgers))
        os.sync()
        yield Path(name)


def ledgers_in(records: Iterable[Record]) -> Iterator[list[Record]]:
    ledger: list[Record] = []
    for one in records:
        ledger = [one] if isinstance(one, Open) else [*ledger, one]
        if isinstance(one, Close):
            yield ledger
