"""What each kind of meter matches, said twice: in plain Python, and as a shape for the compiled finder.

The Python is the definition. The finder takes the ordinary cases, and leaves to it whatever it is not sure of. A
shape is written in the XDR of contract values, so the finder reads it with the code that reads the ledger. An entry is
taken like an event, whose one topic is the device and whose data is the entry's value.

Whatever a contract wrote, the worst outcome is a claim that has a problem.
"""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec import Struct

from headerlast.consumers.metering.buckets import MAX_UNITS, MIN_UNITS
from headerlast.consumers.metering.extract.reading import Claim
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.events import CONTRACT_EVENT, EVENT_HEAD
from headerlast.stream.text import printable
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import ONE, ZERO, opaque, read_opaque, u32

# An id that is not an address is a short name, and has to fit an index.
_MAX_NAME_BYTES = 128

# An event's data follows its topics.
_DATA = -1
# The types that `_name_of` reads.
_NAMES = (scval.ADDRESS, *scval.INTEGERS, scval.SYMBOL, scval.STRING, scval.BYTES)

_T = TypeVar("_T")
# A contract's id, and the values to read a claim from.
Match = tuple[bytes, list[bytes]]

_ANY_TOPIC = "*"
# A ContractDataEntry of a contract: ext, the address type, the contract's id, and the key.
_ENTRY_OF_CONTRACT, _ENTRY_CONTRACT, _ENTRY_KEY = ZERO + ONE, 8, 40
_NAMESPACE_BYTES = 4
# A ContractEvent's ext, and that it has a contract.
_EVENT_OF_CONTRACT = ZERO + ONE
# In a shape: a topic of any value, the end of a path, and the type of an index.
_ANY, _END_OF_PATH, _U32 = u32(scval.VOID), u32(scval.VOID), u32(3)


class _UnreadableError(Exception):
    pass


def _symbol(text: str) -> bytes:
    return u32(scval.SYMBOL) + opaque(text.encode())


_SOURCE, _TIMESTAMP, _VALUE = map(_symbol, ("source", "timestamp", "value"))
_RAW_READING = u32(scval.VEC) + ONE + u32(3) + _symbol("RawReading")


def _entries_of(value: bytes, what: str) -> dict[bytes, bytes]:
    if value[3] != scval.MAP:
        raise _UnreadableError(f"{what} is not a map")
    items = scval.items_of(value)
    return dict(zip(items[::2], items[1::2]))


def _steps_of(path: str) -> tuple[int, list[int | str]]:
    """A path's root, which is _DATA or the index of a topic or an argument, and its indexes and keys from there."""
    topic = re.match(r"(?:topics|args)\[(\d+)\]", path)
    steps = re.findall(r"\.(\w+)|\[(\d+)\]", path[topic.end() if topic else 0 :])
    return int(topic[1]) if topic else _DATA, [int(item) if item else key for key, item in steps]


def _first_fit(paths: Sequence[str], read: Callable[[bytes], _T]) -> Callable[[list[bytes]], _T]:
    """Reads a field from the first of the paths that leads to a value which it can read."""
    getters = list(map(_getter, paths))

    def first(parts: list[bytes]) -> _T:
        causes = []
        for get in getters:
            try:
                return read(get(parts))
            except _UnreadableError as error:
                causes.append(str(error))
        raise _UnreadableError(", and ".join(dict.fromkeys(causes)))

    return first


def _getter(path: str) -> Callable[[list[bytes]], bytes]:
    """From an event's topics, followed by its data, to one value in them."""
    index, names = _steps_of(path)
    steps = [n if isinstance(n, int) else (_symbol(n), u32(scval.STRING) + opaque(n.encode())) for n in names]

    def get(parts: list[bytes]) -> bytes:
        found = parts[index] if index < len(parts) - 1 else None
        for step in steps:
            if found is None or found[3] != (scval.VEC if isinstance(step, int) else scval.MAP):
                found = None
            elif isinstance(step, int):
                found = next(iter(scval.items_of(found)[step:]), None)
            else:
                entries = _entries_of(found, path)
                found = entries.get(step[0]) or entries.get(step[1])
        if found is None:
            raise _UnreadableError(f"it has no {path}")
        return found

    return get


def _name_of(value: bytes, what: str) -> str:
    """A device or source as text: an address, or else a _symbol, string, number or bytes."""
    kind = value[3]
    if kind == scval.ADDRESS:
        name = address_text(value[4:])
    elif kind in scval.INTEGERS:
        name = str(scval.to_python(value))
    elif (
        kind in (scval.SYMBOL, scval.STRING, scval.BYTES) and 0 < len(data := read_opaque(value, 4)) <= _MAX_NAME_BYTES
    ):
        # Backslashes are doubled first, so that no two ids get the same escapes.
        text = data.replace(b"\\", b"\\\\").decode(errors="surrogateescape")
        name = data.hex() if kind == scval.BYTES else printable(text)
    else:
        raise _UnreadableError(f"its {what} is not an address, a number, or a name of 1 to {_MAX_NAME_BYTES} bytes")
    return name


def _address_of(value: bytes | None, what: str) -> str:
    if value is None or value[3] != scval.ADDRESS:
        raise _UnreadableError(f"its {what} is not an address")
    return address_text(value[4:])


def _i128_of(value: bytes | None) -> int:
    if value is None or value[3] != scval.I128:
        raise _UnreadableError("its value is not an i128")
    return int.from_bytes(value[4:], signed=True)


def _units_of(value: bytes) -> int:
    if value[3] not in scval.INTEGERS or not MIN_UNITS <= (units := scval.to_python(value)) <= MAX_UNITS:
        raise _UnreadableError("its value is not an integer that fits an i128")
    return int(units)


def _time_of(value: bytes | None) -> int:
    if (
        value is None
        or value[3] not in scval.INTEGERS
        or not 0 <= (seconds := int.from_bytes(value[4:], signed=scval.INTEGERS[value[3]])) < 2**64
    ):
        raise _UnreadableError("its timestamp is not a u64")
    return seconds


class Field(Struct, frozen=True):
    """The first of the paths that leads to one of the types, which are a set of bits, gives the field."""

    types: int = 0
    paths: bytes = b""


class Shape(Struct, frozen=True):
    """What the finder looks for. Without a timestamp a reading has the close time, and without a source the device."""

    topics: tuple[bytes, ...]
    device: Field
    value: Field
    timestamp: Field = Field()
    source: Field = Field()


def _field(types: Iterable[int], paths: Sequence[str]) -> Field:
    """A path is its root and then its steps: a u32 for an index, and a symbol for a key."""
    encoded = []
    for path in paths:
        root, steps = _steps_of(path)
        encoded.append(u32(0xFFFFFFFF if root == _DATA else root))
        encoded += (_U32 + u32(step) if isinstance(step, int) else _symbol(step) for step in steps)
        encoded.append(_END_OF_PATH)
    return Field(sum(1 << kind for kind in types), b"".join(encoded))


def _address(*paths: str) -> Field:
    return _field([scval.ADDRESS], paths)


class Matcher(ABC):
    """Reads claims out of entries or events. `shape` is None where the finder can't serve."""

    shape: Shape | None
    _device: Callable[[list[bytes]], str]
    # What an entry's key starts with, if the readings are entries and not events.
    key_prefix = b""

    def claim(self, xdr: bytes, columns: Columns) -> Claim | None:
        """What an entry or event of a batch says, if it is meant as a reading."""
        return self.read(*match, columns) if (match := self.match(xdr)) else None

    def read(self, contract: bytes, parts: list[bytes], columns: Columns) -> Claim:
        device = None
        try:
            device = self._device(parts)
            return Claim(contract, device, *self.rest(parts, device, columns.ledger.close_time))
        except _UnreadableError as error:
            return Claim(contract, device, problem=str(error))

    @abstractmethod
    def match(self, xdr: bytes) -> Match | None: ...

    @abstractmethod
    def rest(self, parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        """The timestamp, units and source."""


class RawReadings(Matcher):
    """The entries that the kind `readings` reads."""

    key_prefix = _RAW_READING

    def __init__(self) -> None:
        value, timestamp = _field([scval.I128], ["data.value"]), _field(scval.INTEGERS, ["data.timestamp"])
        self.shape = Shape((_ANY,), _address("topics[0]"), value, timestamp, _address("data.source"))
        self._device = lambda parts: _address_of(parts[0], "device")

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

    def rest(self, parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        entry = _entries_of(parts[1], "its entry").get
        units = _i128_of(entry(_VALUE))
        return _time_of(entry(_TIMESTAMP)), units, _address_of(entry(_SOURCE), "source")


class ByPaths(Matcher):
    """A contract's own events. A call is read like one whose topics are its arguments."""

    def __init__(self, meter: Meter) -> None:
        device, value, timestamp, source = map(meter.paths, ("device", "value", "timestamp", "source"))
        self._topics = meter.topics
        self._device = _first_fit(device, functools.partial(_name_of, what="device"))
        self._value = _first_fit(value, _units_of)
        self._timestamp = timestamp and _first_fit(timestamp, _time_of)
        self._source = source and _first_fit(source, functools.partial(_address_of, what="source"))
        shape = Shape(
            tuple(_ANY if topic == _ANY_TOPIC else _symbol(topic) for topic in meter.topics if _is_plain(topic)),
            _field(_NAMES, device),
            _field(scval.INTEGERS, value),
            _field(scval.INTEGERS, timestamp),
            _address(*source),
        )
        self.shape = shape if all(map(_is_plain, meter.topics)) else None

    def match(self, xdr: bytes) -> Match | None:
        if not xdr.startswith(_EVENT_OF_CONTRACT):
            return None
        contract, kind, count = EVENT_HEAD.unpack_from(xdr)
        if kind != CONTRACT_EVENT or count < len(self._topics):
            return None
        parts = scval.VALUE.machine.split(xdr, EVENT_HEAD.size, count + 1)
        return (contract, parts) if all(map(_is_named, parts, self._topics)) else None

    def rest(self, parts: list[bytes], device: str, close_time: int) -> tuple[int, int, str]:
        timestamp = self._timestamp(parts) if self._timestamp else close_time
        return timestamp, self._value(parts), self._source(parts) if self._source else device


def _is_plain(name: str) -> bool:
    """Whether a symbol of these very bytes, and no other, has this name."""
    return bool(name) and name.isprintable() and "\\" not in name


def _is_named(topic: bytes, name: str) -> bool:
    try:
        return name == _ANY_TOPIC or _name_of(topic, "topic") == name
    except _UnreadableError:
        return False
