"""Keeps text from ledgers, peers and users from acting as anything but text."""

import json
import re

# A spreadsheet would run a cell that starts with one of these.
_FORMULA = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """The text with control, format and other unprintable characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_json(encoded: bytes) -> bytes:
    """The same JSON, with escapes also for the unprintable characters past ASCII, on which some terminals act."""
    if encoded.isascii():
        return encoded
    return re.sub(rb"[\x80-\xff]+", lambda run: _escaped(run[0].decode()).encode(), encoded)


def _escaped(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)[1:-1]


def spreadsheet_text(text: str) -> str:
    """The printable text, after an apostrophe if it would be taken for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
