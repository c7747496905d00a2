"""Which events a query wants, by Stellar RPC's rules, and how plain values become such a filter."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from headerlast.stream.errors import UsageError
from headerlast.stream.xdr import pack, scval
from headerlast.stream.xdr.addresses import contract_id, is_address

# The types of integer value, by their size in bytes.
_INTEGER_BYTES = {3: 4, 4: 4, 5: 8, 6: 8, 7: 8, 8: 8, 9: 16, 10: 16, 11: 32, 12: 32}

# The values that one topic may have, as XDR. With none it may have any.
Segment = tuple[bytes, ...]


class Fields(Struct, frozen=True, gc=False):
    """What a filter looks at in an event."""

    type: int
    contract: bytes | None
    topics: list[bytes]


class Pattern(Struct, frozen=True):
    """An event fits if it has one topic for each segment, or at least that many where `more` is set."""

    segments: tuple[Segment, ...]
    more: bool = False

    def fits(self, topics: Sequence[bytes]) -> bool:
        enough = len(topics) >= len(self.segments) if self.more else len(topics) == len(self.segments)
        return enough and all(not values or topic in values for values, topic in zip(self.segments, topics))


class EventFilter(Struct, frozen=True):
    """An event matches if it has one of the types and one of the contracts, and fits one of the patterns.

    An empty field allows any. Types are those of the XDR, and contracts are their 32 bytes.
    """

    types: tuple[int, ...] = ()
    contracts: tuple[bytes, ...] = ()
    topics: tuple[Pattern, ...] = ()

    def matches(self, event: Fields) -> bool:
        """For an event that is at hand. A search of the archive applies the same rule in compiled code."""
        return (
            (not self.contracts or event.contract in self.contracts)
            and (not self.types or event.type in self.types)
            and (not self.topics or any(pattern.fits(event.topics) for pattern in self.topics))
        )


def plain_filter(contracts: Iterable[str], topics: Sequence[str]) -> EventFilter:
    """The filter for contracts and leading topics as people type them. The topic `*` is any."""
    patterns = (Pattern(tuple(map(_typed, topics)), more=True),) if topics else ()
    return EventFilter((), tuple(contract_id(text.strip()) for text in contracts), patterns)


def segment_of(value: Any) -> Segment:
    """The values that `to_python` makes this one of. It is empty, and so allows any, if they can't be listed."""
    if isinstance(value, str):
        text = pack.opaque(value.encode(errors="surrogateescape"))
        return (pack.u32(scval.SYMBOL) + text, pack.u32(scval.STRING) + text, *_as_address(value))
    if isinstance(value, bytes):
        return (pack.u32(scval.BYTES) + pack.opaque(value),)
    if not isinstance(value, int):
        return ()
    found = [pack.u32(scval.BOOL) + pack.u32(value)] if value in (0, 1) else []
    for kind, size in _INTEGER_BYTES.items():
        signed = scval.INTEGERS[kind]
        lowest = -(1 << 8 * size - 1) if signed else 0
        if lowest <= value < lowest + (1 << 8 * size):
            found.append(pack.u32(kind) + value.to_bytes(size, signed=signed))
    return tuple(found)


def _typed(text: str) -> Segment:
    """A mistyped or muxed address is refused, since it would match nothing and so look like a quiet account."""
    if text == "*":
        return ()
    if re.fullmatch(r"[GCLB][A-Z0-9]{53,59}|M[A-Z0-9]{66,70}", address := text.strip()):
        if not is_address(address):
            raise UsageError(f"the topic {address} is not a valid address", hint="Check it for a mistyped character.")
        if address.startswith("M"):
            raise UsageError(
                f"the topic {address} is a muxed address",
                hint="Name the account that it stands for. A token's event has the id in its data, as `to_muxed_id`.",
            )
        return segment_of(address)
    return segment_of(text) + (segment_of(int(text)) if re.fullmatch(r"-?[0-9]{1,78}", text) else ())


def _as_address(text: str) -> Segment:
    if not re.fullmatch(r"[A-Z2-7]{56,69}", text) or not is_address(text):
        return ()
    from stellar_sdk import Address

    return (Address(text).to_xdr_sc_val().to_xdr_bytes(),)
