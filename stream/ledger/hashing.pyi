from headerlast.stream.xdr.walker import Spans

# The ways to compute SHA-256 that this processor has. The first is the one in use.
VARIANTS: tuple[str, ...]

def digests(head: bytes, bodies: list[bytes], variant: str) -> list[bytes]:
    """The SHA-256 of `head` and then each body, by one of VARIANTS, so that each can be tested."""

def tx_hashes(network_id: bytes, data: bytes, parts: Spans) -> list[bytes]:
    """The hash of each transaction, given the part of its envelope that is signed."""

def event_hashes(data: bytes, values: Spans, events: Spans) -> list[bytes]:
    """For each return value, the SHA-256 of it and of the array of its row's events."""
