"""What each kind of meter matches, said twice: in plain Python, and as a shape for the compiled finder.

The Python is the definition. The finder takes the ordinary cases, and leaves to it whatever it is not sure of. A
shape is written in the XDR of contract values, so the finder reads it with the code that reads the ledger. An entry is
taken like an event, whose one topic is the device and whose data is the entry's value.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from msgspec import Struct

from headerlast.consumers.metering.extract import fields
from headerlast.consumers.metering.extract.fields import UnreadableError
from headerlast.consumers.metering.extract.reading import Claim
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.events import CONTRACT_EVENT, EVENT_HEAD
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.pack import ONE, ZERO, read_opaque, u32

# A contract's id, and the values to read a claim from.
Match = tuple[bytes, list[bytes]]

_ANY_TOPIC = "*"
_SOURCE, _TIMESTAMP, _VALUE = map(fields.symbol, ("source", "timestamp", "value"))
_RAW_READING = u32(scval.VEC) + ONE + u32(3) + fields.symbol("RawReading")
# A ContractDataEntry of a contract: ext, the address type, the contract's id, and the key.
_ENTRY_OF_CONTRACT, _ENTRY_CONTRACT, _ENTRY_KEY = ZERO + ONE, 8, 40
_NAMESPACE_BYTES = 4
# A ContractEvent's ext, and that it has a contract.
_EVENT_OF_CONTRACT = ZERO + ONE
# In a shape: a topic of any value, the end of a path, and the type of an index.
_ANY, _END_OF_PATH, _U32 = u32(scval.VOID), u32(scval.VOID), u32(3)


class Field(Struct, frozen=True):
    """The first of the paths that leads to one of the types, which are a set of bits, gives the field."""

    types: int = 0
    paths: bytes = b""


class Shape(Struct, frozen=True):
    """Without a timestamp a reading has the close time, and without a source the device."""

    topics: tuple[bytes, ...]
    device: Field
    value: Field
    timestamp: Field = Field()
    source: Field = Field()


def _field(types: Iterable[int], paths: Sequence[str]) -> Field:
    """A path is its root and then its steps: a u32 for an index, and a symbol for a key."""
    encoded = []
    for path in paths:
        root, steps = fields.steps_of(path)
        encoded.append(u32(0xFFFFFFFF if root == fields.DATA else root))
        encoded += (_U32 + u32(step) if isinstance(step, int) else fields.symbol(step) for step in steps)
        encoded.append(_END_OF_PATH)
    return Field(sum(1 << kind for kind in types), b"".join(encoded))


def _address(*paths: str) -> Field:
    return _field([scval.ADDRESS], paths)


class Matcher(ABC):
    """`shape` is None where the finder can't serve."""

    shape: Shape | None
    # What an entry's key starts with, if the readings are entries and not events.
    key_prefix = b""

    def claim(self, xdr: bytes, columns: Columns) -> Claim | None:
        """What an entry or event of a batch says, if it is meant as a reading."""
        return self.read(*match, columns) if (match := self.match(xdr)) else None

    def read(self, contract: bytes, parts: list[bytes], columns: Columns) -> Claim:
        device = None
        try:
            device = self.device(parts)
            return Claim(contract, device, *self.rest(parts, device, columns.ledger.close_time))
        except UnreadableError as error:
            return Claim(contract, device, problem=str(error))

    @abstractmethod
    def match(self, xdr: bytes) -> Match | None: ...

    @abstractmethod
    def device(self, parts: list[bytes]) -> str: ...

    @abstractmethod
    def rest(self, parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        """The timestamp, units and source."""


class RawReadings(Matcher):
    key_prefix = _RAW_READING

    def __init__(self) -> None:
        value, timestamp = _field([scval.I128], ["data.value"]), _field(scval.INTEGERS, ["data.timestamp"])
        self.shape = Shape((_ANY,), _address("topics[0]"), value, timestamp, _address("data.source"))

    def match(self, xdr: bytes) -> Match | None:
        if not xdr.startswith(_ENTRY_OF_CONTRACT):
            return None
        split = scval.VALUE.machine.split
        (key,) = split(xdr, _ENTRY_KEY, 1)
        vector = read_opaque(key, 4)[_NAMESPACE_BYTES:] if key[3] == scval.BYTES else key
        if not (vector.startswith(_RAW_READING) and scval.VALUE.fits(vector)):  # no walk has looked inside bytes
            return None
        device, number = split(vector, len(_RAW_READING), 2)
        if device[3] != scval.ADDRESS or number[3] != scval.U64:
            return None
        return xdr[_ENTRY_CONTRACT:_ENTRY_KEY], [device, *split(xdr, _ENTRY_KEY + len(key) + 4, 1)]

    def device(self, parts: list[bytes]) -> str:
        return fields.address_of(parts[0], "device")

    def rest(self, parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        entry = fields.entries_of(parts[1], "its entry").get
        units = fields.i128_of(entry(_VALUE))
        return fields.time_of(entry(_TIMESTAMP)), units, fields.address_of(entry(_SOURCE), "source")


def _event(xdr: bytes, min_topics: int) -> Match | None:
    if not xdr.startswith(_EVENT_OF_CONTRACT):
        return None
    contract, kind, count = EVENT_HEAD.unpack_from(xdr)
    if kind != CONTRACT_EVENT or count < min_topics:
        return None
    return contract, scval.VALUE.machine.split(xdr, EVENT_HEAD.size, count + 1)


class ByPaths(Matcher):
    """A contract's own events. A call is read like one whose topics are its arguments."""

    def __init__(self, meter: Meter) -> None:
        device, value, timestamp, source = map(meter.paths, ("device", "value", "timestamp", "source"))
        self._topics = meter.topics
        self._device = fields.first_fit(device, functools.partial(fields.name_of, what="device"))
        self._value = fields.first_fit(value, fields.units_of)
        self._timestamp = timestamp and fields.first_fit(timestamp, fields.time_of)
        self._source = source and fields.first_fit(source, functools.partial(fields.address_of, what="source"))
        shape = Shape(
            tuple(_ANY if topic == _ANY_TOPIC else fields.symbol(topic) for topic in meter.topics if _is_plain(topic)),
            _field(fields.NAMES, device),
            _field(scval.INTEGERS, value),
            _field(scval.INTEGERS, timestamp),
            _address(*source),
        )
        self.shape = shape if all(map(_is_plain, meter.topics)) else None

    def match(self, xdr: bytes) -> Match | None:
        found = _event(xdr, len(self._topics))
        return found if found and all(map(_is_named, found[1], self._topics)) else None

    def device(self, parts: list[bytes]) -> str:
        return self._device(parts)

    def rest(self, parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        timestamp = self._timestamp(parts) if self._timestamp else close_time
        return timestamp, self._value(parts), self._source(parts) if self._source else device


def _is_plain(name: str) -> bool:
    """Whether a symbol of these very bytes, and no other, has this name."""
    return bool(name) and name.isprintable() and "\\" not in name


def _is_named(topic: bytes, name: str) -> bool:
    try:
        return name == _ANY_TOPIC or fields.name_of(topic, "topic") == name
    except UnreadableError:
        return False
