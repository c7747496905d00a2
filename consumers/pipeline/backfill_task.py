"""A worker's part of a backfill: the plain pipeline over a range, with a consumer that packs what the store needs."""

import functools

import trio
from msgspec import Struct
from msgspec.structs import astuple

from headerlast.consumers.archive.part import Unarchived
from headerlast.consumers.archive.pieces import Cutter, compress
from headerlast.consumers.consumer import Consumer
from headerlast.consumers.cursor import Position
from headerlast.consumers.metering.extract.extraction import Extractor
from headerlast.consumers.pipeline.engine import Shipped
from headerlast.consumers.pipeline.run import consume
from headerlast.consumers.store.parcel import Parcel
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.source import Request, Seekable
from headerlast.stream.wire.records import Open, Trailer


class Task(Struct, kw_only=True):
    """Ledgers that closed before `keep_from`, or all if it is None, would not stay in the archive."""

    source: Seekable
    ledgers: range
    request: Request
    is_first: bool
    verify: bool
    extractor: Extractor | None
    keep_from: int | None


class _Packer(Consumer):
    def __init__(self, task: Task) -> None:
        self._task = task
        self.shipped: list[Shipped] = []

    def _position(self) -> Position | None:
        request = self._task.request
        return Position(str(request.network), request.after) if request.after and self._task.is_first else None

    def _keeps(self, ledger: Open) -> bool:
        return self._task.keep_from is not None and ledger.close_time >= self._task.keep_from

    def extract(self, batch: TxBatch) -> Parcel | None:
        extractor = self._task.extractor
        return Parcel.of(batch, extractor, archive=self._keeps(batch.ledger)) if extractor else None

    def open(self, ledger: Open) -> None:
        self._opened = ledger if self._keeps(ledger) else Unarchived(*astuple(ledger))
        self._parcels: list[Parcel] = []
        self._trailers: list[Trailer] = []
        self._cutter = Cutter()

    def transactions(self, parcel: Parcel | None) -> None:
        if parcel:
            if parcel.run:
                parcel.pieces, parcel.run = compress(self._cutter.feed(parcel.run)), None
            self._parcels.append(parcel)

    def _trailer(self, record: Trailer) -> None:
        if self._keeps(self._opened):
            self._trailers.append(record)

    def commit(self, ledger: Ledger) -> None:
        if self._parcels:
            self._parcels[-1].pieces += compress(self._cutter.finish())
        if ledger.sequence in self._task.ledgers:
            self.shipped.append(Shipped(self._opened, self._parcels, self._trailers, ledger))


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
