"""The ledgers that benchmarks read, held uncompressed in memory."""

import functools
import gzip
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from headerlast.producers import Emulator
from headerlast.stream import Close, Framer, Open, Record, Request, Source
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.source import Send
from headerlast.stream.wire.records import in_chunks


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
    return b"".join(record.encode() for lcm in pubnet_lcms() for record in converter.feed(Lcm(lcm)))


@functools.cache
def sac_records(ledgers: int) -> bytes:
    return b"".join(record.encode() for record in Emulator("transfers", ledgers=ledgers).records())


def ledgers_in(records: Iterable[Record]) -> Iterator[list[Record]]:
    ledger: list[Record] = []
    for record in records:
        ledger = [record] if isinstance(record, Open) else [*ledger, record]
        if isinstance(record, Close):
            yield ledger
