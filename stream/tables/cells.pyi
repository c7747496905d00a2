from collections.abc import Collection, Container, Iterable, Sequence
from enum import IntEnum
from typing import Any

from headerlast.stream.tables.table import Column

# A column of names has this many, and a cell's number picks one by its lowest byte.
NAMES: int

class Field(IntEnum):
    """Everything that a builder can say of a row. cells.pxd lists the members."""

    LEDGER = ...

class Concern(IntEnum):
    CONTRACTS = ...
    ACCOUNTS = ...

class Form(IntEnum):
    """How a column's cells read: as a Python object, and in Arrow."""

    INTEGER = ...
    BOOLEAN = ...
    TIME = ...  # Unix seconds; a timestamp
    DECIMAL = ...  # an int; a decimal of 38 digits, or null if it has more
    NAME = ...  # one of the column's names, or else as TEXT
    TEXT = ...  # a str, escaped as XDR-JSON escapes a string
    HASH = ...  # bytes; hex
    ADDRESS = ...
    EVENT_ID = ...
    DIGITS = ...  # an int; its digits as a string
    MEMO_TEXT = ...  # a str, an int or bytes; a string
    JSON = ...  # XDR; XDR-JSON
    JSON_TEXT = ...  # JSON that the builder wrote
    BYTES = ...

class Cells:
    """Rows with these fields. A mask has a byte for each row, which is 1 for those that pass."""

    network: str
    kept: list[object]

    def __init__(self, network: str, fields: Iterable[Field], concerns: Collection[Concern] = ()) -> None: ...
    def __len__(self) -> int: ...
    def add_row(self, values: dict[Field, int | bytes]) -> None: ...
    def objects(self, column: Column, *, as_text: bool = False) -> list[Any]:
        """A column's values. With `as_text`, those that are strings in Arrow are given as such."""
    def buffers(self, columns: Sequence[Column]) -> list[list[Any]]:
        """Each column's Arrow buffers. Releases the GIL."""
    def named(self, column: Column, wanted: Container[str]) -> bytearray:
        """The mask of the rows whose value in a column is wanted."""
    def concerning(self, concern: Concern, wanted: Container[str]) -> bytearray:
        """The mask of the rows that concern one of these addresses."""
    def where(self, mask: bytes | bytearray, start: int = 0) -> Cells:
        """The rows that pass a mask, whose first byte is for the row `start`. They no longer know what they concern."""
