"""Describes to the compiled finder, as data, what a meter's readings look like.

A pattern is written in the XDR of contract values, so the finder reads it with the code that reads the ledger. An
entry is taken like an event, whose one topic is the device and whose data is the entry's value.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from headerlast.consumers.metering.extract.fields import DATA, steps_of, symbol
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.pack import u32

# In place of a topic's symbol: any value.
ANY = u32(scval.VOID)
_END_OF_PATH, _U32 = u32(scval.VOID), u32(3)


class Field(Struct, frozen=True):
    """The first of the paths that leads to one of the types, which are a set of bits, gives the field."""

    types: int = 0
    paths: bytes = b""


class Pattern(Struct, frozen=True):
    """Without a timestamp a reading has the close time, and without a source the device."""

    topics: tuple[bytes, ...]
    device: Field
    value: Field
    timestamp: Field = Field()
    source: Field = Field()


def field(types: Iterable[int], paths: Sequence[str]) -> Field:
    """A path is its root and then its steps: a u32 for an index, and a symbol for a key."""
    encoded = []
    for path in paths:
        root, steps = steps_of(path)
        encoded.append(u32(0xFFFFFFFF if root == DATA else root))
        encoded += (_U32 + u32(step) if isinstance(step, int) else symbol(step) for step in steps)
        encoded.append(_END_OF_PATH)
    return Field(sum(1 << kind for kind in types), b"".join(encoded))


def address(*paths: str) -> Field:
    return field([scval.ADDRESS], paths)
