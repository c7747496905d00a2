"""Classic assets, and the contracts that stand for them.

An asset's name is `native` or `CODE:ISSUER`. Its contract's id is a hash of the network and the asset, and the
network lets no other code run under that id. So the id proves a name, where an event's word does not.
"""

import functools
import re
from hashlib import sha256

from headerlast.stream.xdr.addresses import address_xdr
from headerlast.stream.xdr.pack import ONE, ZERO, u32

NATIVE = "native"
_CREDIT = re.compile(r"([A-Za-z0-9]{1,12}):(G[A-Z2-7]{55})")
_CONTRACT_ID_PREIMAGE = u32(8)
_CACHED_ASSETS = 1 << 14


def asset_xdr(name: str) -> bytes | None:
    """The `Asset` with this name, or None if it is no asset's."""
    if not ((match := _CREDIT.fullmatch(name)) and (account := address_xdr(match[2]))):
        return ZERO if name == NATIVE else None
    code, issuer = match[1].encode(), account[4:]
    return (ONE + code.ljust(4, b"\0") if len(code) <= 4 else u32(2) + code.ljust(12, b"\0")) + issuer


@functools.lru_cache(maxsize=_CACHED_ASSETS)
def contract_of(network: str, name: str) -> bytes | None:
    """The id of the asset's contract, deployed or not."""
    asset = asset_xdr(name)
    return asset and sha256(_CONTRACT_ID_PREIMAGE + sha256(network.encode()).digest() + ONE + asset).digest()
