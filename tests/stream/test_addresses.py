"""Addresses are read as stellar-sdk reads them."""

import random

import pytest
from stellar_sdk import Address, StrKey

from headerlast.stream.xdr.addresses import address_xdr

ENCODERS = {
    "G": (StrKey.encode_ed25519_public_key, b"", 32),
    "C": (StrKey.encode_contract, b"", 32),
    "M": (StrKey.encode_med25519_public_key, b"", 40),
    "B": (StrKey.encode_claimable_balance, b"\0", 32),
    "L": (StrKey.encode_liquidity_pool, b"", 32),
}


@pytest.mark.parametrize("letter", ENCODERS)
def test_an_address_has_the_sdks_xdr_and_none_with_any_character_changed(letter):
    (encode, head, size), rng = ENCODERS[letter], random.Random(letter)
    for _ in range(5):
        text = encode(head + rng.randbytes(size))
        assert address_xdr(text) == Address(text).to_xdr_sc_address().to_xdr_bytes()
        changed = {
            text[:at] + new + text[at + 1 :] for at in range(len(text)) for new in ("", "A", "B", "7", "1", "AA")
        }
        assert not any(map(address_xdr, {*changed, text.lower(), f"{text}\n", f" {text}"} - {text}))


def test_other_strkeys_are_no_addresses():
    others = StrKey.encode_ed25519_secret_seed(bytes(32)), StrKey.encode_pre_auth_tx(bytes(32)), ""
    assert not any(map(address_xdr, others))
