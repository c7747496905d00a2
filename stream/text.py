"""Keeps text from ledgers, peers and users from acting as anything but text."""

import json
import re

from msgspec import Struct

# A spreadsheet would run a cell that starts with one of these, but for the last, which marks a cell as text.
_FORMULA = ("=", "+", "-", "@", "'")
_MAX_SHOWN_CHARACTERS = 80


def printable(text: str) -> str:
    """The text with control, format and other unprintable characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def exact(text: str) -> str:
    """The printable text with each backslash doubled, so that no two texts look alike."""
    return printable(text.replace("\\", "\\\\"))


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


def brief_repr(struct: Struct) -> str:
    """A repr that fits a notebook: with no XDR and no Nones, and with bytes and long values cut short."""
    values = ((name, getattr(struct, name)) for name in struct.__struct_fields__ if not name.endswith("xdr"))
    shown = (f"{name}={_brief(value)}" for name, value in values if value is not None)
    return f"{type(struct).__name__}({', '.join(shown)})"


def _brief(value: object) -> str:
    try:
        text = f"<{value[:4].hex()}…>" if isinstance(value, bytes) else repr(value)
    except RecursionError:  # a contract's value
        return "…"
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}…"
