"""Contract values (`SCVal`), read straight from well-formed XDR."""

from typing import Any

from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import read_opaque, read_u32
from headerlast.stream.xdr.plan import Plan

BOOL, VOID, U64, TIMEPOINT, I128, BYTES, STRING, SYMBOL, VEC, MAP, ADDRESS = (
    0,
    1,
    5,
    7,
    10,
    13,
    14,
    15,
    16,
    17,
    18,
)
# The integer types, and whether each is signed.
INTEGERS = {
    3: False,
    4: True,
    U64: False,
    6: True,
    TIMEPOINT: False,
    8: False,
    9: False,
    I128: True,
    11: False,
    12: True,
}
VALUE = Plan("SCVal")


def items_of(value: bytes) -> list[bytes]:
    """The items of a vector, or the keys and values of a map in turn."""
    count = read_u32(value, 8) * (2 if value[3] == MAP else 1)
    return VALUE.machine.split(value, 12, count) if count else []


def to_python(value: bytes) -> Any:
    """A value as a Python object.

    Integers give `int`; symbols, strings and addresses `str`; vectors `tuple`; maps `dict`, or a tuple of
    pairs where a dict would lose an entry. Types with no Python kin give stellar-sdk's `SCVal`. There is no
    recursion, since the chain allows deeper values than Python's stack does.
    """
    at = 0
    unfinished: list[tuple[int, int, list[Any]]] = []  # type, number of items, the items so far
    while True:
        kind = value[at + 3]
        if kind in (VEC, MAP):
            present = value[at + 7]
            count = read_u32(value, at + 8) * (2 if kind == MAP else 1) if present else 0
            at += 12 if present else 8
            if count:
                unfinished.append((kind, count, []))
                continue
            done = _container(kind, [])
        else:
            (part,) = VALUE.machine.split(value, at, 1)
            at += len(part)
            done = _scalar(part)
        while unfinished:
            kind, count, items = unfinished[-1]
            items.append(done)
            if len(items) < count:
                break
            unfinished.pop()
            done = _container(kind, items)
        else:
            return done


def _container(kind: int, items: list[Any]) -> Any:
    if kind == VEC:
        return tuple(items)
    pairs = tuple(zip(items[::2], items[1::2]))
    try:
        mapping = dict(pairs)
    except (TypeError, RecursionError):  # a key holds a map
        return pairs
    return mapping if len(mapping) == len(pairs) else pairs


def _scalar(value: bytes) -> Any:
    kind = value[3]
    if kind in INTEGERS:
        return int.from_bytes(value[4:], signed=INTEGERS[kind])
    if kind in (SYMBOL, STRING):
        return read_opaque(value, 4).decode(errors="backslashreplace")
    if kind == ADDRESS:
        return address_text(value[4:])
    if kind == BYTES:
        return read_opaque(value, 4)
    if kind in (BOOL, VOID):
        return bool(value[7]) if kind == BOOL else None
    from stellar_sdk.xdr import SCVal

    try:
        return SCVal.from_xdr_bytes(value)
    except (ValueError, RecursionError):  # a contract instance, nested deeper than the SDK goes
        return value
