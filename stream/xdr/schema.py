"""The XDR types, parsed from the installed stellar-sdk and from records.x.

Each of the SDK's XDR classes quotes its definition in its docstring, so a newer SDK brings newer types
(coverage.py says where that is not enough). The quotes are read from the source files: importing the SDK takes
half a second.

Five classes give the layout of the bytes, which is all that the walker needs. Their subclasses add what the
bytes mean, for the decoder.
"""

import functools
import importlib.resources
import importlib.util
import re
from importlib.resources.abc import Traversable
from pathlib import Path

from msgspec import Struct

UNBOUNDED = 0xFFFFFFFF


class Fixed(Struct, frozen=True):
    """Any `size` bytes, and their padding."""

    size: int


class Integer(Fixed, frozen=True):
    signed: bool


class Opaque(Struct, frozen=True):
    """A length, that many bytes, and their padding."""

    limit: int


class Text(Opaque, frozen=True):
    """A `string`. XDR says nothing of its encoding."""


class Array(Struct, frozen=True):
    item: "Type"
    limit: int


class Fields(Struct, frozen=True):
    """A struct. Void has no fields."""

    fields: tuple[tuple[str, "Type"], ...] = ()


class FixedArray(Fields, frozen=True):
    """One field without a name, repeated."""


class Choice(Struct, frozen=True):
    """A word that picks an arm. Each arm has its value, its name and its type."""

    label: str
    arms: tuple[tuple[int, str, "Type"], ...]


class Enumeration(Choice, frozen=True):
    """Void arms, and the name of each."""

    members: tuple[str, ...]


class Union(Choice, frozen=True):
    discriminant: str


class Option(Choice, frozen=True):
    """A void arm, and an unnamed one for the value."""


# A string refers to a named type.
Type = Fixed | Opaque | Array | Fields | Choice | str
VOID = Fields()
_BUILT_IN: dict[str, Type] = {
    "int": Integer(4, signed=True),
    "unsigned int": Integer(4, signed=False),
    "hyper": Integer(8, signed=True),
    "unsigned hyper": Integer(8, signed=False),
    "bool": Choice("bool", ((0, "", VOID), (1, "", VOID))),
}


class _Parser:
    """Recursive descent over the part of RFC 4506's language that Stellar uses."""

    def __init__(self, source: str, constants: dict[str, str]) -> None:
        self._tokens = re.findall(r"-?\w+|\S", source)[::-1]
        self._constants = constants

    def definitions(self) -> dict[str, Type]:
        types = dict(_BUILT_IN)
        while self._tokens:
            keyword = self._tokens.pop()
            if keyword == "typedef":
                name, types[name] = self._declaration()
            else:
                name = self._tokens.pop()
                types[name] = self._body(keyword, name)
                self._expect(";")
                _name_inline_types(name, types[name], types)
        return types

    def _accept(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise SyntaxError(f"expected {token!r} in XDR before {' '.join(self._tokens[:-9:-1])!r}")

    def _number(self) -> int:
        token = self._tokens.pop()
        while token in self._constants:
            token = self._constants[token]
        return int(token, 0)

    def _body(self, keyword: str, name: str) -> Type:
        if keyword == "union":
            return self._union(name)
        self._expect("{")
        fields, values, members = [], [], []
        while not self._accept("}"):
            if keyword == "struct":
                fields.append(self._declaration())
            else:
                members.append(self._tokens.pop())
                self._expect("=")
                values.append((self._number(), "", VOID))
                self._accept(",")
        return Fields(tuple(fields)) if keyword == "struct" else Enumeration(name, tuple(values), tuple(members))

    def _union(self, name: str) -> Union:
        _, _, discriminant, *_ = (self._tokens.pop() for _ in ["switch", "(", "type", "name", ")", "{"])
        arms = []
        while not self._accept("}"):
            values = []
            while self._accept("case"):
                values.append(self._number())
                self._expect(":")
            field, arm = self._declaration()
            arms += [(value, field, arm) for value in values]
        return Union(f"{name} version" if discriminant == "int" else discriminant, tuple(arms), discriminant)

    def _declaration(self) -> tuple[str, Type]:
        base = f"unsigned {self._tokens.pop()}" if self._accept("unsigned") else self._tokens.pop()
        if base == "void":
            self._expect(";")
            return "", VOID
        item = self._body(base, "extension") if base in ("struct", "union", "enum") else base
        if self._accept("*"):
            item = Option("optional flag", ((0, "", VOID), (1, "", item)))
        name = self._tokens.pop()
        if self._accept("["):
            count = self._number()
            self._expect("]")
            item = Fixed(count) if base == "opaque" else FixedArray((("", item),) * count)
        elif self._accept("<"):
            limit = UNBOUNDED if self._tokens[-1] == ">" else self._number()
            self._expect(">")
            item = Opaque(limit) if base == "opaque" else Text(limit) if base == "string" else Array(item, limit)
        self._expect(";")
        return name, item


def _name_inline_types(name: str, outer: Type, types: dict[str, Type]) -> None:
    """Name each struct or union that is defined inside another as the SDKs do, such as `OperationBody`."""
    parts = outer.fields if isinstance(outer, Fields) else outer.arms if isinstance(outer, Union) else ()
    for *_, field, kind in parts:
        if field and type(kind) in (Fields, Union):
            inner = name + field[0].upper() + field[1:]
            types.setdefault(inner, kind)
            _name_inline_types(inner if isinstance(kind, Fields) else name, kind, types)


@functools.cache
def definitions() -> dict[str, Type]:
    """Every named type."""
    folder = _sdk_files() / "xdr"
    if not (folder / "constants.py").is_file():
        raise ImportError("stellar-sdk is installed without its .py files, from which the XDR types are read")
    # Inline structs and unions are quoted again, without a name, in classes of their own.
    quote = re.compile(rb'XDR Source Code::\s+((?:typedef|struct \w|enum \w|union (?!switch)).*?)"""', re.S)
    quotes = (quote.search(file.read_bytes()) for file in folder.iterdir() if file.name.endswith(".py"))
    source = "\n".join(match[1].decode() for match in quotes if match)
    source += Path(__file__).with_name("records.x").read_text()
    source = re.sub(r"//[^\n]*|/\*.*?\*/", "", source, flags=re.DOTALL)
    constants = re.findall(r"const (\w+) = (\w+);", (folder / "constants.py").read_text("utf-8"))
    constants += re.findall(r"\b(\w+)\s*=\s*(-?\w+)", source)
    return _Parser(source, dict(constants)).definitions()


def _sdk_files() -> Traversable:
    """The SDK's files, in a folder or a zip archive. The module that stands for it here is never run."""
    spec = importlib.util.find_spec("stellar_sdk")
    assert spec is not None
    return importlib.resources.files(importlib.util.module_from_spec(spec))
