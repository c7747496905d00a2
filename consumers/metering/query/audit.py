"""The single readings behind the totals, and those that did not count."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from operator import itemgetter

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import HOUR
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query.series import Filter, Series
from headerlast.consumers.metering.query.volume import to_decimal


class RawReading(Struct, frozen=True):
    """`sequence` numbers a series' accepted readings from 0, in the order that they arrived."""

    meter: str
    contract: str
    device: str
    sequence: int
    timestamp: datetime
    value: Decimal
    units: int
    source: str
    ledger: int
    tx_hash: bytes


class RejectedReading(Struct, frozen=True):
    """`reason` starts with `unreadable`, `source`, `future`, `late` or `overflow`."""

    meter: str
    contract: str
    device: str | None
    ledger: int
    close_time: datetime
    tx_hash: bytes
    reason: str


class SeriesCursor(Struct, frozen=True):
    """The oldest sequence number that is still kept raw, or the next one if none is; and the next one."""

    meter: str
    contract: str
    device: str
    oldest_sequence: int
    next_sequence: int


def raw_readings(db: Database, meter: Meter, series: Series, start: int, end: int) -> Iterator[RawReading]:
    starts = buckets.starts_between(db, "hours", start - start % HOUR, end)
    rows = buckets.raw_of(
        db, buckets.load(db, "hours", starts, [series.id]), "sequence, time, units, source, ledger, tx_hash"
    )
    for sequence, time, units, source, ledger, tx_hash in sorted(rows, key=itemgetter(0)):
        if start <= time < end:
            when, value = datetime.fromtimestamp(time, UTC), to_decimal(units, meter.decimals)
            yield RawReading(
                meter.name,
                series.contract,
                series.device,
                sequence,
                when,
                value,
                int(units),
                source or series.device,
                ledger,
                tx_hash,
            )


def series_cursor(db: Database, meter: Meter, series: Series, horizon: int) -> SeriesCursor:
    following = db.value("SELECT next FROM sequences WHERE series = ?", series.id)
    oldest = next((reading.sequence for reading in raw_readings(db, meter, series, horizon, 2**62)), following)
    return SeriesCursor(meter.name, series.contract, series.device, oldest, following)


def rejected_readings(
    db: Database, meters: dict[int, Meter], chosen: Filter, start: int, end: int
) -> Iterator[RejectedReading]:
    for _, meter, contract, device, time, ledger, tx_hash, reason in db.query(
        f"SELECT * FROM rejected WHERE {chosen.sql} AND time >= ? AND time < ? ORDER BY id",
        *chosen.parameters,
        start,
        end,
    ):
        yield RejectedReading(
            meters[meter].name, contract, device, ledger, datetime.fromtimestamp(time, UTC), tx_hash, reason
        )
