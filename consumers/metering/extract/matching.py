"""Finds each kind of meter's readings in a batch, by looking at bytes where the walker marked them."""

from collections.abc import Callable, Iterator

from headerlast.consumers.metering.extract import fields
from headerlast.consumers.metering.extract.fields import UnreadableError
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.contents.events import CONTRACT_EVENT, EVENT_HEAD
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.pack import ONE, ZERO, read_opaque, u32
from headerlast.stream.xdr.walker import Spans

# The row of a match's transaction, its contract's id, and the values to read it from.
Matches = Iterator[tuple[int, bytes, list[bytes]]]
# From those values to the device; and, given the device and the close time, to timestamp, units and source.
ReadDevice = Callable[[list[bytes]], str]
ReadRest = Callable[[list[bytes], str, int], tuple[int, int, str]]
Matcher = tuple[Callable[[Columns], Matches], ReadDevice, ReadRest]

_ANY_TOPIC = "*"
_AMOUNT, _SOURCE, _TIMESTAMP, _VALUE = map(fields.symbol, ("amount", "source", "timestamp", "value"))
_RAW_READING = u32(scval.VEC) + ONE + u32(3) + fields.symbol("RawReading")
_BYTES = u32(scval.BYTES)
# A ContractDataEntry of a contract: ext, the address type, the contract's id, and the key.
_ENTRY_OF_CONTRACT, _ENTRY_CONTRACT, _ENTRY_KEY = ZERO + ONE, 8, 40
_NAMESPACE_BYTES = 4


def matcher(meter: Meter) -> Matcher:
    if meter.kind == "readings":
        return _raw_readings, _entry_device, _entry_rest
    if meter.kind == "transfers":
        return _events(fields.symbol("transfer"), 3), _sender, _transfer_rest
    return _own_events(meter)


def _of_successful(columns: Columns, spans: Spans) -> list[tuple[int, int]]:
    return [(row, start) for row, start in zip(spans.rows(), spans.starts()) if columns.successful[row]]


def _raw_readings(columns: Columns) -> Matches:
    buffer, split = columns.data, scval.VALUE.machine.split
    for row, start in _of_successful(columns, columns.created):
        at = start + _ENTRY_KEY
        wrapped = buffer.startswith(_BYTES, at)
        if not (
            buffer.startswith(_RAW_READING, at + 8 + _NAMESPACE_BYTES if wrapped else at)
            and buffer.startswith(_ENTRY_OF_CONTRACT, start)
        ):
            continue
        (key,) = split(buffer, at, 1)
        vector = read_opaque(key, 4)[_NAMESPACE_BYTES:] if wrapped else key
        if wrapped and not scval.VALUE.fits(vector):  # the walker has not looked inside the bytes
            continue
        device, number = split(vector, len(_RAW_READING), 2)
        if device[3] == scval.ADDRESS and number[3] == scval.U64:
            yield row, buffer[start + _ENTRY_CONTRACT : at], [device, *split(buffer, at + len(key) + 4, 1)]


def _entry_device(parts: list[bytes]) -> str:
    return fields.address_of(parts[0], "device")


def _entry_rest(parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
    entry = fields.entries_of(parts[1], "its entry").get
    units = fields.i128_of(entry(_VALUE))
    return fields.time_of(entry(_TIMESTAMP)), units, fields.address_of(entry(_SOURCE), "source")


def _events(first_topic: bytes, min_topics: int) -> Callable[[Columns], Matches]:
    def find(columns: Columns) -> Matches:
        buffer, split, unpack = columns.data, scval.VALUE.machine.split, EVENT_HEAD.unpack_from
        for row, start in _of_successful(columns, columns.events):
            if buffer[start + 7] and buffer.startswith(first_topic, start + EVENT_HEAD.size):
                emitter, kind, count = unpack(buffer, start)
                if kind == CONTRACT_EVENT and count >= min_topics:
                    yield row, emitter, split(buffer, start + EVENT_HEAD.size, count + 1)

    return find


def _sender(parts: list[bytes]) -> str:
    return fields.address_of(parts[1], "sender")


def _transfer_rest(parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
    data = parts[-1]
    amount = fields.entries_of(data, "its data").get(_AMOUNT) if data[3] == scval.MAP else data
    return close_time, fields.i128_of(amount), device


def _own_events(meter: Meter) -> Matcher:
    assert meter.device and meter.value
    wanted = [(index, topic) for index, topic in enumerate(meter.topics) if topic != _ANY_TOPIC]
    candidates = _events(b"", len(meter.topics))
    device, value = fields.getter(meter.device), fields.getter(meter.value)
    timestamp, source = (fields.getter(path) if path else None for path in (meter.timestamp, meter.source))

    def is_named(topic: bytes, name: str) -> bool:
        try:
            return fields.name_of(topic, "topic") == name
        except UnreadableError:
            return False

    def find(columns: Columns) -> Matches:
        return (
            match for match in candidates(columns) if all(is_named(match[2][index], name) for index, name in wanted)
        )

    def rest(parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        return (
            fields.time_of(timestamp(parts)) if timestamp else close_time,
            fields.units_of(value(parts)),
            fields.address_of(source(parts), "source") if source else device,
        )

    return find, lambda parts: fields.name_of(device(parts), "device"), rest
