"""Whatever takes records: the pipeline, your own consumers, the store and its meters."""

from headerlast.consumers.archive.history import History
from headerlast.consumers.consuming import Consumer, consume
from headerlast.consumers.cursor import Cursor
from headerlast.consumers.export.exporting import export, read_arrow
from headerlast.consumers.following import PendingLedger, follow
from headerlast.consumers.ingestion import ingest
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.meter_file import load_meters
from headerlast.consumers.metering.query.audit import RawReading, RejectedReading, SeriesStatus
from headerlast.consumers.metering.query.statement import Statement
from headerlast.consumers.metering.query.volume import Volume
from headerlast.consumers.metering.registry import StoredMeter
from headerlast.consumers.pipeline.run import RunOptions
from headerlast.consumers.reading import read
from headerlast.consumers.rebuild.rebuilding import Rebuilt, rebuild_meter, retire_meter
from headerlast.consumers.store.backups import backup, restore
from headerlast.consumers.store.store import Status, Store
from headerlast.consumers.store.writer import Committed
from headerlast.consumers.summary import Summary

__all__ = [
    "Committed",
    "Consumer",
    "Cursor",
    "History",
    "Meter",
    "PendingLedger",
    "RawReading",
    "Rebuilt",
    "RejectedReading",
    "RunOptions",
    "SeriesStatus",
    "Statement",
    "Status",
    "Store",
    "StoredMeter",
    "Summary",
    "Volume",
    "backup",
    "consume",
    "export",
    "follow",
    "ingest",
    "load_meters",
    "read",
    "read_arrow",
    "rebuild_meter",
    "restore",
    "retire_meter",
]
