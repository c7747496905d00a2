"""Contract values (`SCVal`), read straight from well-formed XDR."""

import functools

from headerlast.stream.xdr import forms
from headerlast.stream.xdr.decoding import Decoder, Form, Node
from headerlast.stream.xdr.pack import read_u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import UNBOUNDED

BOOL, VOID, U64, TIMEPOINT, I128 = 0, 1, 5, 7, 10
BYTES, STRING, SYMBOL, VEC, MAP, ADDRESS = range(13, 19)
# The integer types, and whether each is signed.
INTEGERS = {
    3: False,
    4: True,
    U64: False,
    6: True,
    TIMEPOINT: False,
    8: False,
    9: False,
    I128: True,
    11: False,
    12: True,
}
_INTEGER_BYTES = {3: 4, 4: 4, 9: 16, I128: 16, 11: 32, 12: 32}  # the others have 8
_SYMBOL_BYTES = 32
VALUE = Plan("SCVal")


def integer_bytes(kind: int) -> int:
    return _INTEGER_BYTES.get(kind, 8)


def items_of(value: bytes) -> list[bytes]:
    """The items of a vector, or the keys and values of a map in turn."""
    count = read_u32(value, 8) * (2 if value[3] == MAP else 1)
    return VALUE.machine.split(value, 12, count) if count else []


def _sdk_value(value: bytes) -> object:
    from stellar_sdk.xdr import SCVal

    try:
        return SCVal.from_xdr_bytes(value)
    except (ValueError, RecursionError):  # a contract instance, nested deeper than the SDK goes
        return value


def _python_nodes() -> tuple[Node, Node]:
    """Those of an `SCVal` and of an `SCVec`."""
    vector, mapping = Node(Form.TUPLE, limit=UNBOUNDED), Node(Form.MAPPING, limit=UNBOUNDED)
    arms = forms.left_to(_sdk_value, VALUE)
    for kind, signed in INTEGERS.items():
        arms[kind] = Node(Form.SIGNED if signed else Form.UNSIGNED, size=integer_bytes(kind))
    arms |= {
        BOOL: forms.BOOL,
        VOID: forms.constant(None),
        BYTES: Node(Form.BYTES, limit=UNBOUNDED),
        STRING: Node(Form.UTF8, limit=UNBOUNDED),
        SYMBOL: Node(Form.UTF8, limit=_SYMBOL_BYTES),
        # An absent vector or map reads as an empty one.
        VEC: forms.choice({0: Node(Form.TUPLE), 1: vector}),
        MAP: forms.choice({0: Node(Form.MAPPING), 1: mapping}),
        ADDRESS: forms.ADDRESS,
    }
    value = forms.choice(arms)
    vector.parts = mapping.parts = [value]
    return value, vector


_VALUE_NODE, _VECTOR_NODE = _python_nodes()
# Integers give `int`; symbols, strings and addresses `str`; vectors `tuple`; maps `dict`, or a tuple of pairs where a
# dict would lose an entry. Types with no Python kin give stellar-sdk's `SCVal`.
to_python = Decoder(_VALUE_NODE, functools.partial(forms.check, VALUE)).value
to_tuple = Decoder(_VECTOR_NODE, functools.partial(forms.check, Plan("SCVec"))).value
