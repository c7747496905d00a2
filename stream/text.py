"""Keeps text from ledgers, peers and users from acting as anything but text."""

# A spreadsheet would run a cell that starts with one of these.
_FORMULA = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """The text with control, format and other unprintable characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_text(text: str) -> str:
    """The printable text, after an apostrophe if it would be taken for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
