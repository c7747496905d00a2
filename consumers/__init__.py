"""Whatever takes records: the pipeline, your own consumers, the store and its meters."""

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.cursor import Cursor
from headerlast.consumers.following import PendingLedger, follow
from headerlast.consumers.ingestion import ingest
from headerlast.consumers.metering.audit import RawReading, RejectedReading, SeriesCursor
from headerlast.consumers.metering.meter import Meter, load_meters
from headerlast.consumers.metering.volume import Volume
from headerlast.consumers.pipeline import consume
from headerlast.consumers.queries import Status, Store
from headerlast.consumers.summary import Summary
from headerlast.consumers.writer import Committed

__all__ = [
    "Committed",
    "Consumer",
    "Cursor",
    "Meter",
    "PendingLedger",
    "RawReading",
    "RejectedReading",
    "SeriesCursor",
    "Status",
    "Store",
    "Summary",
    "Volume",
    "consume",
    "follow",
    "ingest",
    "load_meters",
]
