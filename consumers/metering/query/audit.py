"""The single readings behind the totals, and those that did not count."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.query.row import to_decimal
from headerlast.consumers.metering.query.series import Filter, Series, stand_ins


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
    """`reason` starts with `unreadable`, `source`, `future`, `late`, `order`, `reset` or `overflow`."""

    meter: str
    contract: str
    device: str | None
    ledger: int
    close_time: datetime
    tx_hash: bytes
    reason: str


class SeriesCursor(Struct, frozen=True):
    """A series: the oldest sequence number that is still kept raw, or the next one if none is; and the next one.

    Its last reading is the one with the latest timestamp, and `register` is what a cumulative series last showed.
    A device that never reported has neither. For a series that has been silent since its store had format 1 and
    whose raw readings are pruned, `last_value` is None and `last_timestamp` is the end of its last bucket.
    """

    meter: str
    contract: str
    device: str
    oldest_sequence: int
    next_sequence: int
    last_timestamp: datetime | None = None
    last_value: Decimal | None = None
    register: Decimal | None = None


def raw_readings(
    db: Database, state: State, chosen: Filter, series: list[Series], times: range
) -> Iterator[RawReading]:
    by_id = {one.id: one for one in series}
    for raw in sorted(stored.raw(db, state, by_id, [(times.start, times.stop)]), key=attrgetter("series", "sequence")):
        one = by_id[raw.series]
        meter = chosen.seen[one.meter].meter
        yield RawReading(
            meter=meter.name,
            contract=one.contract,
            device=one.device,
            sequence=raw.sequence,
            timestamp=datetime.fromtimestamp(raw.time, UTC),
            value=to_decimal(raw.units, meter.decimals),
            units=raw.units,
            source=raw.source or one.device,
            ledger=raw.ledger,
            tx_hash=raw.tx_hash,
        )


def series_cursors(db: Database, state: State, chosen: Filter, silent: int | None) -> Iterator[SeriesCursor]:
    """With `silent`, only the series whose last reading is at least so many seconds before the meter's last close."""
    series = chosen.series()
    if silent is not None and not chosen.devices:  # the most silent of a meter's own devices have no series
        heard = {(one.meter, one.device) for one in series}
        listed = ((number, device) for number, seen in chosen.seen.items() for device in seen.meter.devices or ())
        series += stand_ins(chosen.name(*one) for one in listed if one not in heard)
    series.sort(key=lambda one: (one.meter, one.device) if one.unknown else ())
    spans = stored.spans(db, state, [one.id for one in series])
    if silent is not None:
        series = [
            s for s in series if s.id not in spans or spans[s.id].latest + silent < chosen.seen[s.meter].closes.stop
        ]
    oldest = stored.oldest_sequences(db, state, [one.id for one in series if one.id in spans])
    for one in series:
        meter, span = chosen.seen[one.meter].meter, spans.get(one.id)
        if span is None:
            yield SeriesCursor(meter.name, one.contract, one.device, 0, 0)
            continue
        yield SeriesCursor(
            meter=meter.name,
            contract=one.contract,
            device=one.device,
            oldest_sequence=oldest.get(one.id, span.count),
            next_sequence=span.count,
            last_timestamp=datetime.fromtimestamp(span.latest, UTC),
            last_value=None if span.last_units is None else to_decimal(span.last_units, meter.decimals),
            register=None if span.register is None else to_decimal(span.register, meter.decimals),
        )


def rejected_readings(db: Database, chosen: Filter, times: range) -> Iterator[RejectedReading]:
    for _, meter, contract, device, time, ledger, tx_hash, reason in db.query(
        f"SELECT * FROM rejected WHERE {chosen.sql} AND time >= ? AND time < ? ORDER BY id",
        *(*chosen.parameters, times.start, times.stop),
    ):
        name = chosen.seen[meter].meter.name
        yield RejectedReading(name, contract, device, ledger, datetime.fromtimestamp(time, UTC), tx_hash, reason)
