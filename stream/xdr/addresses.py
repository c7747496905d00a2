"""Addresses, between their XDR and their strkey text (SEP-23).

Both ways are on the path of every reading or listed device, and stellar-sdk takes a second and 40 MB to import.
"""

import functools
import re
import string
from collections.abc import Callable

from headerlast.stream.errors import UsageError
from headerlast.stream.xdr import forms
from headerlast.stream.xdr.decoding import Decoder
from headerlast.stream.xdr.pack import ZERO, u32
from headerlast.stream.xdr.plan import Plan

KEY_BYTES = 32
_STRKEY = re.compile(r"[GCL][A-Z2-7]{55}|B[A-Z2-7]{57}|[MW][A-Z2-7]{68}")
_AS_DIGITS = str.maketrans(string.ascii_uppercase + "234567", string.digits + string.ascii_lowercase[:22])
# What an `SCAddress` starts with, by the first letter of its strkey.
_TYPES = {"G": u32(0) + ZERO, "C": u32(1), "M": u32(2), "B": u32(3) + ZERO, "L": u32(4), "W": u32(5)}

# The strkey of the `SCAddress` in some bytes, or at an offset in them.
address_text: Callable[..., str] = Decoder(forms.ADDRESS, functools.partial(forms.check, Plan("SCAddress"))).value


@functools.lru_cache(maxsize=4096)
def contract_text(contract_id: bytes) -> str:
    return address_text(b"\0\0\0\1" + contract_id)


def address_xdr(text: str) -> bytes | None:
    """The `SCAddress` that a strkey stands for, which ends with its key. None unless that is written back the same."""
    if not _STRKEY.fullmatch(text):
        return None
    size, spare_bits = divmod(5 * len(text), 8)
    payload = (int(text.translate(_AS_DIGITS), 32) >> spare_bits).to_bytes(size)[1 + text.startswith("B") : -2]
    xdr = _TYPES[text[0]] + payload[KEY_BYTES:] + payload[:KEY_BYTES]  # a muxed id comes before the key
    return xdr if address_text(xdr) == text else None


def is_address(text: str) -> bool:
    return address_xdr(text) is not None


@functools.lru_cache(maxsize=4096)
def contract_id(text: str) -> bytes:
    if not (text.startswith("C") and (xdr := address_xdr(text))):
        raise UsageError(f"{text!r} is not a valid contract address: one has 56 characters and starts with C")
    return xdr[-KEY_BYTES:]
