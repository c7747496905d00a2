from array import array

from headerlast.stream.xdr.walker import Spans

# A column of hashes is one `bytes`, with 32 for each.

# The ways to compute SHA-256 that this processor has. The first is the one in use.
VARIANTS: tuple[str, ...]

def digests(head: bytes, bodies: list[bytes], variant: str) -> bytes:
    """The SHA-256 of `head` and then each body, by one of VARIANTS, so that each can be tested."""

def tx_hashes(network_id: bytes, data: bytes, parts: Spans) -> bytes:
    """The hash of each transaction, given the part of its envelope that is signed."""

def event_hashes(data: bytes, values: Spans, events: Spans) -> bytes:
    """For each return value, the SHA-256 of it and of the array of its row's events."""

def mismatched_events(data: bytes, promised: Spans, values: Spans, events: Spans) -> list[int]:
    """The rows whose result promises a hash that is not their `event_hashes`."""

class Unclaimed:
    """Hashes, each of which can be claimed once."""

    def __init__(self, hashes: bytes) -> None: ...
    def __contains__(self, wanted: bytes) -> bool: ...
    def claim(self, wanted: bytes) -> array[int]:
        """The index of each wanted hash. Raises KeyError if one is not there, or is claimed already."""
    def order(self) -> tuple[int, ...]:
        """For each hash, how many were claimed before it."""
