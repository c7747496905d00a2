"""Addresses, between their XDR and their strkey text. stellar-sdk is imported only when one is needed."""

import functools
from collections.abc import Callable

from headerlast.stream.errors import UsageError

_CONTRACT = 1


@functools.cache
def _encoders() -> dict[int, Callable[[bytes], str]]:
    from stellar_sdk import StrKey

    return {0: StrKey.encode_ed25519_public_key, _CONTRACT: StrKey.encode_contract}


def address_text(xdr: bytes) -> str:
    """The strkey of an `SCAddress`."""
    if encode := _encoders().get(xdr[3]):
        return encode(xdr[-32:])
    from stellar_sdk import Address
    from stellar_sdk.xdr import SCAddress

    return Address.from_xdr_sc_address(SCAddress.from_xdr_bytes(xdr)).address


@functools.lru_cache(maxsize=4096)
def contract_text(contract_id: bytes) -> str:
    return _encoders()[_CONTRACT](contract_id)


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
