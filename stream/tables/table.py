"""What a table is: its columns, and the forms in which its rows are handed out.

The compiled builder makes a table's `Cells`. A column names one field of those and says how it reads. Python rows,
Arrow and the files of an export are all made from the same columns, so they can't disagree.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from msgspec import Struct

from headerlast.stream.errors import require_extra
from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.cells import NAMES, Cells, Field, Form
from headerlast.stream.tables.ids import Stage
from headerlast.stream.text import brief_repr
from headerlast.stream.xdr.pack import i32
from headerlast.stream.xdr.schema import Choice, definitions
from headerlast.stream.xdr.values import decoder

if TYPE_CHECKING:
    import pyarrow

_Row = TypeVar("_Row", bound="Row")


class _Fields:
    """Lets a row pass for a dataclass, which is how pandas and Polars find its columns."""

    def __get__(self, row: object, kind: type[Struct]) -> Mapping[str, Any]:
        return _dataclass_fields(kind)


@functools.cache
def _dataclass_fields(kind: type[Struct]) -> Mapping[str, Any]:
    names = [name for name in kind.__struct_fields__ if not name.startswith("_")]
    return {field.name: field for field in dataclasses.fields(dataclasses.make_dataclass(kind.__name__, names))}


class Row(Struct, frozen=True, gc=False):
    """A row of a table as a Python object. Each field is the column of its name, or with `_xdr` that column's bytes."""

    __dataclass_fields__: ClassVar[Any] = _Fields()

    __repr__ = brief_repr


def enum_names(type_name: str) -> dict[int, str]:
    """The members of an enum, named as XDR-JSON names them."""
    members = definitions()[type_name]
    assert isinstance(members, Choice)
    return {value: decoder(type_name).value(i32(value)) for value, *_ in members.arms}


class Column(Struct, frozen=True, dict=True, eq=False):
    """`of` names its field, where that is not its own name. `to_object` finishes a value for a Python row.

    A column of JSON has its XDR type in `holds`. One of names has the names, or the enum that they come from, or a
    function that gives them by number.
    """

    name: str
    form: Form
    holds: str | tuple[str, ...] | Callable[[], dict[int, str]] = ""
    of: str = ""
    to_object: Callable[[Any], Any] | None = None

    @functools.cached_property
    def field(self) -> Field:
        return Field[(self.of or self.name).upper()]

    @functools.cached_property
    def names(self) -> dict[int, str]:
        if isinstance(self.holds, tuple):
            return {number: name for number, name in enumerate(self.holds) if name}
        return enum_names(self.holds) if isinstance(self.holds, str) else self.holds()

    @functools.cached_property
    def detail(self) -> object:
        """What the compiled code needs to spell a cell."""
        if self.form is Form.NAME:
            by_byte = {number % NAMES: name for number, name in self.names.items()}
            return tuple(by_byte.get(byte, "") for byte in range(NAMES))
        return decoder(str(self.holds)) if self.form is Form.JSON else None

    def objects(self, cells: Cells) -> list[Any]:
        found, convert = cells.objects(self), self.to_object
        return found if convert is None else [None if value is None else convert(value) for value in found]


LEDGER, CLOSE_TIME = Column("ledger", Form.INTEGER), Column("close_time", Form.TIME)
POSITION, OPERATION = Column("position", Form.INTEGER), Column("operation", Form.INTEGER)
TX_HASH, SUCCESSFUL = Column("tx_hash", Form.HASH), Column("successful", Form.BOOLEAN)
ID, CONTRACT = Column("id", Form.EVENT_ID), Column("contract", Form.ADDRESS)
SOURCE, PROVEN = Column("source", Form.ADDRESS), Column("proven", Form.BOOLEAN)
MEMO_TYPE = Column("memo_type", Form.NAME, ("", "text", "id", "hash", "return", "bytes"))
MEMO = Column("memo", Form.MEMO_TEXT)
IN_LEDGER = LEDGER, CLOSE_TIME, POSITION
IN_OPERATION = *IN_LEDGER, OPERATION, TX_HASH


class Table(Struct, frozen=True, dict=True, eq=False):
    """A filter's `names` are values of the column `named_by`, and a message calls one `what_names`. An export has only
    the rows with the `usual` ones, if those are given.

    `stages` are those of a ledger in which the builder's `job` has rows. `hidden` columns are only for Python rows.
    """

    name: str
    job: Job | None
    columns: tuple[Column, ...]
    stages: tuple[Stage, ...] = (Stage.TRANSACTIONS,)
    named_by: str = ""
    what_names: str = ""
    usual: frozenset[str] | None = None
    hidden: tuple[Column, ...] = ()

    def __getitem__(self, name: str) -> Column:
        return self._by_name[name]

    @functools.cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns + self.hidden}

    @functools.cache  # noqa: B019
    def columns_of(self, kind: type[Row]) -> list[Column]:
        names = _dataclass_fields(kind)
        return [Column(name, Form.BYTES, of=name[:-4]) if name.endswith("_xdr") else self[name] for name in names]

    def rows(self, kind: type[_Row], cells: Cells, *more: Any) -> Iterator[_Row]:
        """`more` are iterables, with the values of the row's private fields."""
        return map(kind, *(column.objects(cells) for column in self.columns_of(kind)), *more)

    @functools.cached_property
    def schema(self) -> "pyarrow.Schema":
        require_extra("arrow", "pyarrow")
        import pyarrow as pa

        types: dict[Form, Any] = {
            Form.INTEGER: pa.int64(),
            Form.BOOLEAN: pa.bool_(),
            # Parquet has no seconds, and microseconds are what every warehouse takes.
            Form.TIME: pa.timestamp("us", "UTC"),
            # An i128 has one digit more, but DuckDB reads any wider decimal as a float.
            Form.DECIMAL: pa.decimal128(38),
            Form.BYTES: pa.binary(),
        }
        return pa.schema([(column.name, types.get(column.form, pa.string())) for column in self.columns])

    def arrow(self, cells: Cells) -> "pyarrow.RecordBatch":
        import pyarrow as pa

        arrays = [
            pa.Array.from_buffers(kind, len(cells), list(map(pa.py_buffer, buffers)))
            for kind, buffers in zip(self.schema.types, cells.buffers(self.columns))
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)
