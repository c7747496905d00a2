"""Addresses, between their XDR and their strkey text (SEP-23).

Writing one is on the path of every reading, so it is done here. Reading one is left to stellar-sdk.
"""

import functools

from headerlast.stream.errors import UsageError
from headerlast.stream.xdr.walker import strkey

# By address type: the strkey's version byte, and where in the XDR its payload starts. G, C, B and L.
_PLAIN = {0: (0x30, 8), 1: (0x10, 4), 3: (0x08, 7), 4: (0x58, 4)}


def address_text(xdr: bytes) -> str:
    """The strkey of an `SCAddress`."""
    if plain := _PLAIN.get(xdr[3]):
        return strkey(plain[0], xdr[plain[1] :])
    from stellar_sdk import Address
    from stellar_sdk.xdr import SCAddress

    return Address.from_xdr_sc_address(SCAddress.from_xdr_bytes(xdr)).address


@functools.lru_cache(maxsize=4096)
def contract_text(contract_id: bytes) -> str:
    return address_text(b"\0\0\0\1" + contract_id)


@functools.lru_cache(maxsize=4096)
def contract_id(text: str) -> bytes:
    """The 32 bytes that a contract's strkey stands for."""
    from stellar_sdk import StrKey

    if not StrKey.is_valid_contract(text):
        raise UsageError(f"{text!r} is not a valid contract address: one has 56 characters and starts with C")
    return StrKey.decode_contract(text)


def is_address(text: str) -> bool:
    from stellar_sdk import Address

    try:
        Address(text)
    except ValueError:
        return False
    return True
