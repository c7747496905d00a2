"""Reads a reading's fields out of contract values. Whatever a contract wrote, the worst is `UnreadableError`."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from headerlast.consumers.metering.buckets import MAX_UNITS, MIN_UNITS
from headerlast.stream.text import printable
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import opaque, read_opaque, u32

# An id that is not an address is a short name, and has to fit an index.
_MAX_NAME_BYTES = 128

# An event's data follows its topics.
DATA = -1
# The types that `name_of` reads.
NAMES = (scval.ADDRESS, *scval.INTEGERS, scval.SYMBOL, scval.STRING, scval.BYTES)

_T = TypeVar("_T")


class UnreadableError(Exception):
    pass


def symbol(text: str) -> bytes:
    return u32(scval.SYMBOL) + opaque(text.encode())


def entries_of(value: bytes, what: str) -> dict[bytes, bytes]:
    if value[3] != scval.MAP:
        raise UnreadableError(f"{what} is not a map")
    items = scval.items_of(value)
    return dict(zip(items[::2], items[1::2]))


def steps_of(path: str) -> tuple[int, list[int | str]]:
    """A path's root, which is DATA or the index of a topic or an argument, and its indexes and keys from there."""
    topic = re.match(r"(?:topics|args)\[(\d+)\]", path)
    steps = re.findall(r"\.(\w+)|\[(\d+)\]", path[topic.end() if topic else 0 :])
    return int(topic[1]) if topic else DATA, [int(item) if item else key for key, item in steps]


def first_fit(paths: Sequence[str], read: Callable[[bytes], _T]) -> Callable[[list[bytes]], _T]:
    """Reads a field from the first of the paths that leads to a value which it can read."""
    getters = list(map(_getter, paths))

    def first(parts: list[bytes]) -> _T:
        causes = []
        for get in getters:
            try:
                return read(get(parts))
            except UnreadableError as error:
                causes.append(str(error))
        raise UnreadableError(", and ".join(dict.fromkeys(causes)))

    return first


def _getter(path: str) -> Callable[[list[bytes]], bytes]:
    """From an event's topics, followed by its data, to one value in them."""
    index, names = steps_of(path)
    steps = [n if isinstance(n, int) else (symbol(n), u32(scval.STRING) + opaque(n.encode())) for n in names]

    def get(parts: list[bytes]) -> bytes:
        found = parts[index] if index < len(parts) - 1 else None
        for step in steps:
            if found is None or found[3] != (scval.VEC if isinstance(step, int) else scval.MAP):
                found = None
            elif isinstance(step, int):
                found = next(iter(scval.items_of(found)[step:]), None)
            else:
                entries = entries_of(found, path)
                found = entries.get(step[0]) or entries.get(step[1])
        if found is None:
            raise UnreadableError(f"it has no {path}")
        return found

    return get


def name_of(value: bytes, what: str) -> str:
    """A device or source as text: an address, or else a symbol, string, number or bytes."""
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
        raise UnreadableError(f"its {what} is not an address, a number, or a name of 1 to {_MAX_NAME_BYTES} bytes")
    return name


def address_of(value: bytes | None, what: str) -> str:
    if value is None or value[3] != scval.ADDRESS:
        raise UnreadableError(f"its {what} is not an address")
    return address_text(value[4:])


def i128_of(value: bytes | None) -> int:
    if value is None or value[3] != scval.I128:
        raise UnreadableError("its value is not an i128")
    return int.from_bytes(value[4:], signed=True)


def units_of(value: bytes) -> int:
    if value[3] not in scval.INTEGERS or not MIN_UNITS <= (units := scval.to_python(value)) <= MAX_UNITS:
        raise UnreadableError("its value is not an integer that fits an i128")
    return int(units)


def time_of(value: bytes | None) -> int:
    if (
        value is None
        or value[3] not in scval.INTEGERS
        or not 0 <= (seconds := int.from_bytes(value[4:], signed=scval.INTEGERS[value[3]])) < 2**64
    ):
        raise UnreadableError("its timestamp is not a u64")
    return seconds
