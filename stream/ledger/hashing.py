"""Transaction hashes, from the spans of a walk."""

import functools
from hashlib import sha256

from headerlast.stream.xdr.pack import ZERO, u32

_TX, _FEE_BUMP = u32(2), u32(5)


def signed_paths(envelope: str) -> str:
    """The paths from an envelope at `envelope` to the part of it that is signed."""
    return f"{envelope}.v0|v1|feeBump.tx"


@functools.lru_cache(maxsize=16)
def _prefixes(passphrase: str) -> dict[int, bytes]:
    """What goes before the signed part, by the last byte of the envelope's type."""
    network = sha256(passphrase.encode()).digest()
    # A V0 transaction is a V1 one without the key type of its source account, which is 0.
    return {0: network + _TX + ZERO, 2: network + _TX, 5: network + _FEE_BUMP}


def tx_hashes(passphrase: str, envelopes: list[bytes], signed: list[bytes]) -> list[bytes]:
    prefixes = _prefixes(passphrase)
    return [sha256(prefixes[envelope[3]] + part).digest() for envelope, part in zip(envelopes, signed)]


def inner_hashes(passphrase: str, signed: list[bytes]) -> list[bytes]:
    prefix = _prefixes(passphrase)[2]
    return [sha256(prefix + part).digest() for part in signed]
