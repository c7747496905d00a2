"""Addresses, between their XDR and their strkey text (SEP-23).

Writing one is on the path of every reading, so the decoder does it. Reading one is left to stellar-sdk.
"""

import functools
from collections.abc import Callable

from headerlast.stream.errors import UsageError
from headerlast.stream.xdr import forms
from headerlast.stream.xdr.decoding import Decoder
from headerlast.stream.xdr.plan import Plan

# The strkey of the `SCAddress` in some bytes, or at an offset in them.
address_text: Callable[..., str] = Decoder(forms.ADDRESS, functools.partial(forms.check, Plan("SCAddress"))).value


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
