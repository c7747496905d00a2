"""Live stores that take ledgers in turn, so that a machine whose speed drifts treats them alike."""

import functools
import statistics
import time
from collections.abc import Iterable, Sequence
from typing import Any

import trio

from headerlast.consumers import Consumer, ingest
from headerlast.stream import Ledger, Network, Record, Request, Source
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.source import Send
from headerlast.stream.wire.records import in_chunks

Records = list[Record]


class Feed(Source, Consumer):
    """Ingests the ledgers that it is given into one store."""

    def __init__(self, nursery: trio.Nursery, db: str, network: str = "standalone", **options: Any) -> None:
        self._network = PASSPHRASES[network]
        self._sender, self._receiver = trio.open_memory_channel[Records](0)
        self._committed = 0
        self._changed = trio.lowlevel.ParkingLot()
        nursery.start_soon(functools.partial(ingest, self, db, consumers=[self], **options))

    async def produce(self, request: Request, send: Send) -> None:
        await send([Network(self._network)])
        async for chunk in self._receiver:
            await send(chunk)

    async def commit(self, ledger: Ledger) -> None:
        """This follows the store's commit and its checkpoint."""
        self._committed = ledger.sequence
        self._changed.unpark_all()

    async def take(self, ledgers: Iterable[Records]) -> float:
        """The seconds until all are in."""
        began, last = time.perf_counter(), 0
        for ledger in ledgers:
            last = ledger[0].sequence
            for chunk in in_chunks(ledger):
                await self._sender.send(chunk)
        while self._committed < last:
            await self._changed.park()
        return time.perf_counter() - began

    def close(self) -> None:
        self._sender.close()


async def in_turn(feeds: Sequence[Feed], ledgers: Sequence[Sequence[Records]]) -> list[float]:
    """Each feed's median seconds for a ledger, with a durable commit for each. The feeds are closed."""
    rounds = [[await feed.take([ledger]) for feed, ledger in zip(feeds, turn)] for turn in zip(*ledgers)]
    for feed in feeds:
        feed.close()
    return [statistics.median(times) for times in zip(*rounds)]
