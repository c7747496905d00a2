"""Plain values for records: decoded on first use, and named as XDR-JSON names them."""

import functools
from typing import Any

from headerlast.stream.xdr.pack import i32
from headerlast.stream.xdr.schema import Choice, definitions
from headerlast.stream.xdr.values import decoder


class Decoded:
    """An attribute NAME that is the plain value of NAME_xdr, or None if that is. The record keeps the value.

    This does the job of `functools.cached_property`, whose lock in Python 3.11 costs as much as the decoding.
    """

    def __init__(self, type_name: str) -> None:
        self._type_name = type_name
        self.__doc__ = f"A plain `{type_name}`, or None. It is decoded on first use."

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._field = name, f"{name}_xdr"

    def __get__(self, record: object, owner: type | None = None) -> Any:
        if record is None:
            return self
        xdr = getattr(record, self._field)
        value = record.__dict__[self._name] = None if xdr is None else decoder(self._type_name).value(xdr)
        return value


@functools.cache
def enum_names(type_name: str) -> dict[int, str]:
    members = definitions()[type_name]
    assert isinstance(members, Choice)
    return {value: decoder(type_name).value(i32(value)) for value, *_ in members.arms}
