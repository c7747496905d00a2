"""A worker's part of a backfill: the plain pipeline over a range, into a sink that packs what the writer needs."""

import functools
from typing import Any

import trio
from msgspec import Struct

from headerlast.consumers.db.part import Extractor
from headerlast.consumers.pipeline.driver import drive
from headerlast.consumers.pipeline.engine import Engine, Shipped
from headerlast.consumers.pipeline.intake import take_in
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.sink import Position, Sink, Waits
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import DataError
from headerlast.stream.source import Request, Seekable
from headerlast.stream.tables.batch import TxBatch
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.records import Open, Trailer


class Task(Struct, kw_only=True):
    """With no `extractor`, the ledgers are only verified. The first task of a run follows on `request.after`."""

    source: Seekable
    ledgers: range
    request: Request
    verify: bool
    extractor: Extractor[Any] | None
    is_first: bool = True


class _Packer(Sink):
    def __init__(self, task: Task) -> None:
        self._task = task
        self.shipped: list[Shipped] = []

    def position(self) -> Position | None:
        request = self._task.request
        return Position(request.network, request.after) if request.after and self._task.is_first else None

    def extract(self, batch: TxBatch) -> Any:
        return self._task.extractor and self._task.extractor.extract(batch.columns)

    def open(self, ledger: Open) -> Waits:
        self._opened = ledger
        self._extracts: list[Any] = []
        self._trailers: list[Trailer] = []
        return ()

    def add(self, extract: Any) -> Waits:
        self._extracts.append(extract)
        return ()

    def trailer(self, record: Trailer) -> Waits:
        self._trailers.append(record)
        return ()

    def commit(self, ledger: Ledger) -> Waits:
        if ledger.sequence in self._task.ledgers:
            extractor = self._task.extractor
            packed, trailers = (extractor.pack(self._extracts), self._trailers) if extractor else ([], [])
            self.shipped.append(Shipped(self._opened, packed, trailers, ledger))
        return ()


def run_task(task: Task) -> tuple[list[Shipped], DataError | None]:
    """The range's ledgers up to any bad one, and what is wrong with that. Other failures are Dask's to retry."""
    shipped, error = _read(task, task.ledgers.start)
    if shipped and shipped[0].opened.version == 0 and not task.is_first:
        # A ledger that upgrades the protocol applied under that of the ledger before it.
        shipped, error = _read(task, task.ledgers.start - 1)
    return shipped, error


def _read(task: Task, start: int) -> tuple[list[Shipped], DataError | None]:
    packer, threads = _Packer(task), Threads(0)
    resumption = Resumption([packer], Request(network=task.request.network, start=start, end=task.ledgers[-1]))
    engine = Engine(resumption, task.verify, Summary())
    try:
        trio.run(drive, functools.partial(take_in, task.source, resumption.request, engine, threads), engine, threads)
    except DataError as error:
        return packer.shipped, error
    return packer.shipped, None
