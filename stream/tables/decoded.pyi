from typing import Any

class Decoded:
    """An attribute NAME that is the plain value of NAME_xdr, or None if that is. The record keeps the value."""

    def __init__(self, type_name: str | None = None) -> None:
        """With no type, it is a contract value, and is given as a Python object."""
    def __set_name__(self, owner: type, name: str) -> None: ...
    def __get__(self, record: object, owner: type | None = None) -> Any: ...
