"""The single readings behind the totals, those that did not count, and where each series stands."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.volume import to_decimal
from headerlast.consumers.metering.registry import stored_meters
from headerlast.consumers.metering.stored import Series


class RawReading(Struct, frozen=True):
    """`sequence` numbers a series' accepted readings from 0, in the order in which they counted.

    `value` is None where the decimals are unknown. A register's reading has what it adds there, and what it showed
    in `register`. If it was held, `ledger` is the later one in which it counted.
    """

    meter: str
    contract: str
    device: str
    sequence: int
    timestamp: datetime
    value: Decimal | None
    units: int
    source: str
    ledger: int
    tx_hash: bytes
    register: Decimal | None = None


class RejectedReading(Struct, frozen=True):
    """A reading that was rejected in `ledger`. `reason` starts with one word, such as `late` or `duplicate`."""

    meter: str
    contract: str
    device: str | None
    ledger: int
    close_time: datetime
    tx_hash: bytes
    reason: str


class SeriesStatus(Struct, frozen=True):
    """A series: the oldest sequence number that is still kept raw, or the next one if none is; and the next one.

    Its last reading is the one with the latest timestamp, and a device that never reported has none. `register` is
    the last good value of a cumulative series, and `held` a later one that is still in doubt. Values are None where
    the decimals are unknown. Where nothing is left of the last reading but its bucket, so are `last_value` and
    `last_units`, and `last_timestamp` is the end of that bucket.
    """

    meter: str
    contract: str
    device: str
    oldest_sequence: int
    next_sequence: int
    last_timestamp: datetime | None = None
    last_value: Decimal | None = None
    register: Decimal | None = None
    held: Decimal | None = None
    last_units: int | None = None
    customer: str | None = None


def raw_readings(
    db: Database, state: State, chosen: Selection, series: list[Series], times: range
) -> Iterator[RawReading]:
    by_id, assets = {one.id: one for one in series}, chosen.assets(series)
    for raw in sorted(stored.raw(db, state, by_id, [(times.start, times.stop)]), key=attrgetter("series", "sequence")):
        one = by_id[raw.series]
        meter = chosen.seen[one.meter].meter
        decimals, (timestamp, register) = meter.decimals_of(assets.get(one.contract)), raw.shown or (raw.time, None)
        yield RawReading(
            meter=meter.name,
            contract=one.contract,
            device=one.device,
            sequence=raw.sequence,
            timestamp=datetime.fromtimestamp(timestamp, UTC),
            value=to_decimal(raw.units, decimals),
            units=raw.units,
            source=raw.source or one.device,
            ledger=raw.ledger,
            tx_hash=raw.tx_hash,
            register=to_decimal(None if register is None else int(register), decimals),
        )


def series_statuses(db: Database, state: State, chosen: Selection, silent: int | None) -> Iterator[SeriesStatus]:
    """Each series' status. `silent` keeps those in their meter's list that have had no reading for so many seconds."""
    series = chosen.series(listed=silent is not None)
    series.sort(key=lambda one: (one.meter, one.device) if one.unknown else ())
    spans = stored.spans(db, state, [one.id for one in series])
    if silent is not None:
        series = [
            one
            for one in series
            if chosen.fleets[one.meter].listings(one.device)[-1].status != "excluded"
            and (one.id not in spans or spans[one.id].heard + silent < chosen.seen[one.meter].closes.stop)
        ]
    oldest = stored.oldest_sequences(db, state, [one.id for one in series if one.id in spans])
    assets = chosen.assets(series)
    for one in series:
        meter, span = chosen.seen[one.meter].meter, spans.get(one.id)
        customer = chosen.fleets[one.meter].listings(one.device)[-1].customer
        if span is None:
            yield SeriesStatus(meter.name, one.contract, one.device, 0, 0, customer=customer)
            continue
        decimals, register = meter.decimals_of(assets.get(one.contract)), span.register
        yield SeriesStatus(
            meter=meter.name,
            contract=one.contract,
            device=one.device,
            oldest_sequence=oldest.get(one.id, span.count),
            next_sequence=span.count,
            last_timestamp=datetime.fromtimestamp(span.heard, UTC),
            last_value=to_decimal(span.last_units, decimals),
            register=to_decimal(register.value if register else None, decimals),
            held=to_decimal(register.hold.shown.value if register and register.hold else None, decimals),
            last_units=span.last_units,
            customer=customer,
        )


def silent_devices(db: Database, state: State, only: Callable[[int, Meter], bool] | None = None) -> dict[str, int]:
    """By running meter of devices, how many have been silent for over its `max_silence` in all of their series."""
    return {
        meter.name: _silent(db, state, Selection(db, state, (), meter.name, None))
        for number, meter in stored_meters(db).items()
        if number in state.metering.coverage and not (state.metering.is_retired(number) or meter.counts_payments)
        if only is None or only(number, meter)
    }


def _silent(db: Database, state: State, chosen: Selection) -> int:
    ((number, seen),), series = chosen.seen.items(), chosen.series(listed=True)
    fleet, spans, now = chosen.fleets[number], stored.spans(db, state, [one.id for one in series]), seen.closes[-1]
    heard = {
        one.device
        for one in series
        if not any(
            m.kind == "silent" and m.stop == now for m in marks.unwritten(seen, fleet, one, spans.get(one.id), now)
        )
    }
    return len({one.device for one in series} - heard)


def rejected_readings(db: Database, chosen: Selection, times: range) -> Iterator[RejectedReading]:
    for _, meter, contract, device, time, ledger, tx_hash, reason in db.query(
        f"SELECT * FROM rejected WHERE {chosen.sql} AND time >= ? AND time < ? ORDER BY id",
        *(*chosen.parameters, times.start, times.stop),
    ):
        name = chosen.seen[meter].meter.name
        yield RejectedReading(name, contract, device, ledger, datetime.fromtimestamp(time, UTC), tx_hash, reason)
