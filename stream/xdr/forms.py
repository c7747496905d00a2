"""Turns an XDR type into the decoder's table of nodes, by the rules of SEP-51.

A node reads one value and names the nodes of its parts, so a type that holds itself is a circle of nodes. An
enum, a bool, an optional and a union are all one kind of node: a word picks a part, which may be a constant.
"""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from itertools import takewhile

from headerlast.stream.xdr import schema
from headerlast.stream.xdr.decoding import Form, Node
from headerlast.stream.xdr.plan import Plan, ShapeError
from headerlast.stream.xdr.walker import Spans

_MOST_ARMS = 256


def choice(arms: Mapping[int, Node], names: Mapping[int, str] | None = None) -> Node:
    """A node that gives its arm's value, under the arm's name if it has one."""
    values = range(min(arms), max(arms) + 1)
    node = Node(Form.CHOICE, first=values.start)
    node.parts = [arms.get(value) for value in values]
    node.names = [(names or {}).get(value) for value in values]
    return node


def constant(value: object) -> Node:
    return Node(Form.CONSTANT, value=value)


def left_to(convert: Callable[[bytes], object], plan: Plan) -> dict[int, Node]:
    """Arms that hand the whole union's XDR to `convert`. The walker says which of them exist."""

    def decode(data: bytes) -> tuple[object, int]:
        try:
            size = plan.end(data)
        except ShapeError:
            return None, 0
        return convert(bytes(data[:size])), size

    return dict.fromkeys(range(_MOST_ARMS), Node(Form.FOREIGN, value=decode))


def _repeated(item: Node, *, size: int = 0, limit: int = 0) -> Node:
    node = Node(Form.LIST, size=size, limit=limit)
    node.parts = [item]
    return node


def _key(letter: str, form: Form = Form.KEY, size: int = 32, limit: int = 0) -> Node:
    """A strkey, whose version byte is what makes it start with its letter."""
    return Node(form, size=size, limit=limit, first=(ord(letter) - ord("A")) << 3)


def _sdk_address(data: bytes) -> str:
    from stellar_sdk import Address
    from stellar_sdk.xdr import SCAddress

    return Address.from_xdr_sc_address(SCAddress.from_xdr_bytes(data)).address


BOOL = choice({0: constant(False), 1: constant(True)})
_ACCOUNT, _CONTRACT, _POOL, _BALANCE = _key("G"), _key("C"), _key("L"), _key("B", Form.TYPED_KEY)
_MUXED_ACCOUNT, _MUXED_CONTRACT = _key("M", Form.MUXED_KEY, 40), _key("W", Form.MUXED_KEY, 40)
_SIGNED_PAYLOAD = _key("P", Form.SIGNED_PAYLOAD, limit=64)
_CODE4, _CODE12 = Node(Form.ASSET_CODE, size=4), Node(Form.ASSET_CODE, size=12, first=5)
# The unions that are given as one string, and how. An arm that a later protocol adds keeps the usual form.
_STRING_ARMS = {
    "PublicKey": {0: _ACCOUNT},
    "MuxedAccount": {0: _ACCOUNT, 0x100: _MUXED_ACCOUNT},
    "SignerKey": {0: _ACCOUNT, 1: _key("T"), 2: _key("X"), 3: _SIGNED_PAYLOAD},
    "ClaimableBalanceID": {0: _BALANCE},
    "AssetCode": {1: _CODE4, 2: _CODE12},
    "SCAddress": {
        0: choice({0: _ACCOUNT}),
        1: _CONTRACT,
        2: _MUXED_ACCOUNT,
        3: choice({0: _BALANCE}),
        4: _POOL,
        5: _MUXED_CONTRACT,
    },
}
# This one is always a strkey, and is ready without the definitions.
ADDRESS = choice(left_to(_sdk_address, Plan("SCAddress")) | _STRING_ARMS["SCAddress"])
# The other types that are given as one value, whatever their definition says.
_SPECIAL = {
    "bool": BOOL,
    "ContractID": _CONTRACT,
    "PoolID": _POOL,
    "MuxedAccountMed25519": _MUXED_ACCOUNT,
    "MuxedEd25519Account": _MUXED_ACCOUNT,
    "MuxedContract": _MUXED_CONTRACT,
    "SignerKeyEd25519SignedPayload": _SIGNED_PAYLOAD,
    "AssetCode4": _CODE4,
    "AssetCode12": _CODE12,
    "Int128Parts": Node(Form.SIGNED, size=16),
    "UInt128Parts": Node(Form.UNSIGNED, size=16),
    "Int256Parts": Node(Form.SIGNED, size=32),
    "UInt256Parts": Node(Form.UNSIGNED, size=32),
}


def _snake_case(name: str) -> str:
    return sys.intern(re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower())


@functools.cache
def _member_names(enum: schema.Enumeration) -> dict[int, str]:
    """Each member's name, less the whole words that all members start with."""
    columns = zip(*(member.split("_")[:-1] for member in enum.members)) if len(enum.members) > 1 else ()
    shared = sum(len(words[0]) + 1 for words in takewhile(lambda words: len(set(words)) == 1, columns))
    names = {}
    for (value, _, _), member in zip(enum.arms, enum.members):
        rest = member[shared:]
        name = _snake_case(member[0] + rest if rest[0].isdigit() else rest)
        names[value] = sys.intern(re.sub(r"_(?=\d)", "", name))
    return names


class _Table:
    def __init__(self) -> None:
        self._named = dict(_SPECIAL)

    def node(self, kind: schema.Type, name: str = "") -> Node:
        """The node for a type. `name` is given when `kind` is that name's definition."""
        match kind:
            case str():
                if kind not in self._named:
                    self._named[kind] = self.node(schema.definitions()[kind], kind)
                return self._named[kind]
            case schema.Integer():
                return Node(Form.SIGNED if kind.signed else Form.UNSIGNED, size=kind.size)
            case schema.Fixed():
                return Node(Form.BYTES if name else Form.BYTE_LIST, size=kind.size)
            case schema.Opaque():
                return Node(Form.ESCAPED if isinstance(kind, schema.Text) else Form.BYTES, limit=kind.limit)
            case schema.Array():
                return _repeated(self.node(kind.item), limit=kind.limit)
            case schema.FixedArray():
                return _repeated(self.node(kind.fields[0][1]), size=len(kind.fields))
            case schema.Fields():
                return self._struct(kind, name)
            case schema.Enumeration():
                return choice({value: constant(member) for value, member in _member_names(kind).items()})
            case schema.Union():
                return self._union(kind, name)
            case schema.Choice():
                return choice({0: constant(None), 1: self.node(kind.arms[1][2])})

    def _struct(self, kind: schema.Fields, name: str) -> Node:
        keys = [_snake_case(field.rstrip("_")) for field, _ in kind.fields]  # stellar-sdk writes `from_`
        # Copying a dict that has the keys is quicker than growing a new one.
        node = self._named[name] = Node(Form.STRUCT, size=len(keys), value=dict.fromkeys(keys))
        node.names = [*keys]
        node.parts = [self.node(field) for _, field in kind.fields]
        return node

    def _union(self, kind: schema.Union, name: str) -> Node:
        enum = schema.definitions()[kind.discriminant]
        members = _member_names(enum) if isinstance(enum, schema.Enumeration) else {}
        names = {value: members.get(value) or sys.intern(f"v{value}") for value, _, _ in kind.arms}
        strings = _STRING_ARMS.get(name, {})
        named = {value: arm for value, _, arm in kind.arms if arm != schema.VOID and value not in strings}
        bare = {value: strings.get(value) or constant(arm) for value, arm in names.items()}
        node = self._named[name] = choice(bare, {value: names[value] for value in named})
        for value, arm in named.items():
            node.parts[value - min(names)] = self.node(arm)
        return node


def node_of(name: str) -> Node:
    return _Table().node(name)


def check(plan: Plan, data: bytes, start: int, end: int) -> object:
    """Have the walker raise its error for the bytes that a decoder was given, if it has one."""
    return plan.end(data, start) if end < 0 else plan.walk(data, Spans.one(start, end))
