import pytest

from headerlast.stream import UsageError
from headerlast.stream.tables.ledger import parse_token, token_of
from tests.support.building import NETWORK, emulated


def test_a_token_holds_the_place_and_tells_the_network():
    header = emulated(1)[0][-1].header
    text = token_of(NETWORK, header)
    token = parse_token(f" {text}\r\n")
    assert text.isascii() and len(text) <= 83
    for field in ("sequence", "close_time", "version", "hash"):
        assert getattr(token.tip, field) == getattr(header, field)
    assert token.network == NETWORK and parse_token(token_of("another", header)).network is None


def test_a_damaged_token_is_refused():
    text = token_of(NETWORK, emulated(1)[0][-1].header)
    changed = [text[:at] + ("3" if text[at] != "3" else "4") + text[at + 1 :] for at in range(len(text))]
    for wrong in [*changed, text[:-1], text + "A", "0" + text, text.lower(), "", 2, text.encode()]:
        with pytest.raises(UsageError, match="not a ledger's token"):
            parse_token(wrong)
