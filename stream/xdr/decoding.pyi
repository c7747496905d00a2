from collections.abc import Callable
from enum import IntEnum
from typing import Any

_Bytes = bytes | bytearray | memoryview

class Form(IntEnum):
    """What a node reads, and what it gives. The words in backquotes are the node's."""

    CHOICE = ...  # a word, less `first`, picks one of `parts`: {its name: value}, or the value if its name is None
    STRUCT = ...  # its `size` `parts` under their `names`, in a copy of the dict `value`
    LIST = ...  # `parts[0]`, `size` times or as often as a word says
    TUPLE = ...  # the same, as a tuple
    MAPPING = ...  # keys and values in turn
    CONSTANT = ...  # reads nothing, and gives `value`
    SIGNED = ...
    UNSIGNED = ...
    BYTES = ...
    BYTE_LIST = ...  # bytes, which JSON gives as a list of numbers
    ESCAPED = ...  # a string, as SEP-51 escapes it
    UTF8 = ...
    ASSET_CODE = ...  # escaped, less its zeros at the end, but no shorter than `first`
    KEY = ...  # a strkey whose version byte is `first`, as are the next three
    TYPED_KEY = ...
    MUXED_KEY = ...
    SIGNED_PAYLOAD = ...
    FOREIGN = ...  # an arm that `value(bytes from its union on)` decodes: it gives the object and its size, or size 0

class Node:
    form: Form
    names: list[str | None]
    parts: list[Node | None]
    def __init__(self, form: Form, *, size: int = 0, limit: int = 0, first: int = 0, value: object = None) -> None:
        """`size` is a fixed number of bytes or parts, and `limit` the most that a length in the data may be."""

class Decoder:
    """Decodes values of one type. With an `end`, a value must end there; without, anything may follow it."""

    def __init__(self, root: Node, check: Callable[[Any, int, int], object]) -> None:
        """`check(data, start, end)` raises if the bytes are malformed or too deep."""
    def value(self, data: _Bytes, start: int = 0, end: int = -1) -> Any: ...
    def json(self, data: _Bytes, start: int = 0, end: int = -1) -> str: ...
