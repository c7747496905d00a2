"""All that a store keeps of a batch. Any thread, or another machine, can make it."""

from msgspec import Struct

from headerlast.consumers.archive.pieces import Piece, index_entries
from headerlast.consumers.metering.extract.extraction import Extractor, Reading, Rejection
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.wire.records import TxRun


class Parcel(Struct):
    """The archive gets `run` to cut and compress, or `pieces` where that is done already."""

    readings: list[Reading]
    rejections: list[Rejection]
    classic_events: bool | None
    entries: list[int] = []
    run: TxRun | None = None
    pieces: list[Piece] = []

    @classmethod
    def of(cls, batch: TxBatch, extractor: Extractor, *, archive: bool) -> "Parcel":
        parcel = cls(*extractor.extract(batch.columns), batch.columns.classic_events())
        if archive:
            parcel.entries, parcel.run = index_entries(batch.columns), batch.columns.run
        return parcel
