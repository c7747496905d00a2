"""The members of enums, named as XDR-JSON names them."""

import functools

from headerlast.stream.xdr.pack import i32
from headerlast.stream.xdr.schema import Choice, definitions
from headerlast.stream.xdr.values import decoder


@functools.cache
def enum_names(type_name: str) -> dict[int, str]:
    members = definitions()[type_name]
    assert isinstance(members, Choice)
    return {value: decoder(type_name).value(i32(value)) for value, *_ in members.arms}
