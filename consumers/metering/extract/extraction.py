"""From a batch to its readings, and to those that a meter's rules reject. This needs no store."""

from operator import attrgetter
from typing import Any

from msgspec import Struct

from headerlast.consumers.db.part import Extractor
from headerlast.consumers.metering.buckets import HOUR
from headerlast.consumers.metering.extract.fields import UnreadableError
from headerlast.consumers.metering.extract.matching import matcher
from headerlast.consumers.metering.meter import DEVICE, Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.addresses import contract_id, contract_text

# How far after its ledger's close a reading may be dated: clocks drift.
MAX_AHEAD_SECONDS = 300

# A meter's id, a contract, a device, and the start of the hour: all that decides which rows a reading changes.
Place = tuple[int, str, str, int]


class Reading(Struct, gc=False):
    """`source` is None where it is the device. `covered` is whether a checked hash vouches for the reading."""

    place: Place
    timestamp: int
    units: int
    source: str | None
    position: int
    tx_hash: bytes
    covered: bool


class Rejection(Struct, gc=False):
    meter: int
    contract: str
    device: str | None
    position: int
    tx_hash: bytes
    reason: str


class Readings(Struct):
    """What the meters found in a batch."""

    accepted: list[Reading]
    rejections: list[Rejection]
    classic_events: bool | None


class MeterExtractor(Extractor[Readings]):
    def __init__(self, meters: dict[int, Meter]) -> None:
        self._meters = meters
        self._rules = [
            (
                number,
                meter,
                matcher(meter),
                frozenset(map(contract_id, meter.contracts)),
                frozenset(meter.sources or ()),
            )
            for number, meter in meters.items()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return MeterExtractor, (self._meters,)

    def extract(self, columns: Columns) -> Readings:
        """Readings come by transaction and then by meter, so their order doesn't depend on batching."""
        readings: list[Reading] = []
        rejections: list[Rejection] = []
        close_time, first = columns.ledger.close_time, columns.first
        for number, meter, (find, read_device, read_rest), contracts, sources in self._rules:
            hour = close_time - close_time % HOUR  # one object for all the places that have it
            proven = bytes(columns.count) if meter.kind == "readings" else columns.proven
            oldest = close_time - meter.max_lateness if isinstance(meter.max_lateness, int) else 0
            for row, emitter, parts in find(columns):
                if contracts and emitter not in contracts:
                    continue
                contract, device = contract_text(emitter), None
                try:
                    device = read_device(parts)
                    timestamp, units, source = read_rest(parts, device, close_time)
                except UnreadableError as error:
                    reason = f"unreadable: {error}"
                else:
                    if sources and not (
                        (source in sources and source != DEVICE) or (source == device and DEVICE in sources)
                    ):
                        reason = f"source: {source} is not one of the meter's sources"
                    elif timestamp > close_time + MAX_AHEAD_SECONDS:
                        reason = f"future: dated {timestamp - close_time} s after its ledger's close"
                    elif timestamp < oldest:
                        reason = f"late: dated {close_time - timestamp} s before its ledger's close"
                    else:
                        other = None if source == device else source
                        readings.append(
                            Reading(
                                (
                                    number,
                                    contract,
                                    device,
                                    hour if timestamp == close_time else timestamp - timestamp % HOUR,
                                ),
                                timestamp,
                                units,
                                other,
                                first + row,
                                columns.hash(row),
                                bool(proven[row]),
                            )
                        )
                        continue
                rejections.append(Rejection(number, contract, device, first + row, columns.hash(row), reason))
        if len(self._rules) > 1:
            readings.sort(key=attrgetter("position"))
        return Readings(readings, rejections, columns.classic_events())
