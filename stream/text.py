"""Keeps text from ledgers, peers and users from acting as anything but text."""


def printable(text: str) -> str:
    """The text with control, format and other unprintable characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
