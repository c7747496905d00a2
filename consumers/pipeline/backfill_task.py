"""A worker's part of a backfill: the plain pipeline over a range, with a consumer that packs what the store needs."""

import functools
from typing import Any

import trio
from msgspec import Struct

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.cursor import Position
from headerlast.consumers.db.part import Extractor
from headerlast.consumers.pipeline.engine import Shipped
from headerlast.consumers.pipeline.run import consume
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.source import Request, Seekable
from headerlast.stream.wire.records import Open, Trailer


class Task(Struct, kw_only=True):
    source: Seekable
    ledgers: range
    request: Request
    is_first: bool
    verify: bool
    extractors: list[Extractor[Any]]


class _Packer(Consumer):
    def __init__(self, task: Task) -> None:
        self._task = task
        self.shipped: list[Shipped] = []

    def _position(self) -> Position | None:
        request = self._task.request
        return Position(str(request.network), request.after) if request.after and self._task.is_first else None

    def extract(self, batch: TxBatch) -> list[Any]:
        return [extractor.extract(batch.columns) for extractor in self._task.extractors]

    def open(self, ledger: Open) -> None:
        self._opened = ledger
        self._extracts: list[list[Any]] = []
        self._trailers: list[Trailer] = []

    def transactions(self, extracts: list[Any]) -> None:
        self._extracts.append(extracts)

    def _trailer(self, record: Trailer) -> None:
        self._trailers.append(record)

    def commit(self, ledger: Ledger) -> None:
        packed = [extractor.pack(list(own)) for extractor, own in zip(self._task.extractors, zip(*self._extracts))]
        if ledger.sequence in self._task.ledgers:
            self.shipped.append(Shipped(self._opened, list(zip(*packed)), self._trailers, ledger))


def run_task(task: Task) -> tuple[list[Shipped], DataError | None]:
    """The range's ledgers up to any bad one, and what is wrong with that. Other failures are Dask's to retry."""
    shipped, error = _read(task, task.ledgers.start)
    if shipped and shipped[0].opened.version == 0 and not task.is_first:
        # A ledger that upgrades the protocol applied under that of the ledger before it.
        shipped, error = _read(task, task.ledgers.start - 1)
    return shipped, error


def _read(task: Task, start: int) -> tuple[list[Shipped], DataError | None]:
    packer = _Packer(task)
    run = functools.partial(
        consume,
        network=task.request.network,
        start=start,
        end=task.ledgers[-1],
        verify=task.verify,
        workers=0,
    )
    try:
        trio.run(run, task.source, packer)
    except DataError as error:
        return packer.shipped, error
    return packer.shipped, None
