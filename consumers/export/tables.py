"""The six tables: their columns, and where each column's values come from.

No schema depends on the data, and no value loses a digit in any reader. That is why amounts are digits in a text:
an i128 has one digit more than Parquet's common decimal, and DuckDB reads any wider decimal as a float.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec import Struct

from headerlast.consumers.export.records import Scope
from headerlast.stream.errors import UsageError
from headerlast.stream.tables import filters
from headerlast.stream.tables.events import data_json, topics_json
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.rows import memo_text, memo_type
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.xdr.values import decoder

# Rows that are turned into columns at a time, which bounds what a huge ledger takes.
_CHUNK_ROWS = 4096
# A list of values for each column.
Chunk = list[list[Any]]
Values = Callable[[Ledger, list[Any]], list[Any]]


class Kind(Enum):
    """A column's type, by its name in the manual. A chunk holds a time as Unix seconds, and digits as a `str`."""

    INTEGER = "integer"
    BOOLEAN = "boolean"
    TIME = "time"
    TEXT = "text"
    DIGITS = "digits"
    JSON = "json"
    XDR = "xdr"


class Column(Struct, frozen=True):
    """One that `repeats` has few distinct values."""

    name: str
    kind: Kind
    values: Values
    repeats: bool = False


class Table(Struct, frozen=True):
    name: str
    records: Callable[[Scope, Ledger], Iterable[Any]]
    columns: list[Column]

    def chunks(self, ledger: Ledger, scope: Scope) -> Iterator[Chunk]:
        records = iter(self.records(scope, ledger))
        while some := list(islice(records, _CHUNK_ROWS)):
            yield [column.values(ledger, some) for column in self.columns]


def _field(
    name: str, kind: Kind, convert: Callable[[Any], Any] | None = None, *, of: str = "", repeats: bool = False
) -> Column:
    """A column of each record's attribute, which is named as the column is unless `of` names it. None stays None."""
    get = attrgetter(of or name)

    def values(ledger: Ledger, records: list[Any]) -> list[Any]:
        found = map(get, records)
        return list(found) if convert is None else [None if value is None else convert(value) for value in found]

    return Column(name, kind, values, repeats)


def _integers(*names: str) -> list[Column]:
    return [_field(name, Kind.INTEGER) for name in names]


def _names(*names: str) -> list[Column]:
    return [_field(name, Kind.TEXT, repeats=True) for name in names]


def _hash(name: str, of: str = "") -> Column:
    return _field(name, Kind.TEXT, bytes.hex, of=of)


def _json(name: str, type_name: str, of: str = "") -> Column:
    return _field(name, Kind.JSON, lambda xdr: decoder(type_name).json(xdr), of=of or f"{name}_xdr")


def _close_times(ledger: Ledger, records: list[Any]) -> list[Any]:
    """A ledger may claim a time that no calendar holds."""
    return [ledger.close_time if ledger.close_time < LAST_SECOND else None] * len(records)


_TIME = Column("close_time", Kind.TIME, _close_times)
_PLACE = [*_integers("ledger"), _TIME, *_integers("position")]
_IN_OPERATION = [*_PLACE, *_integers("operation"), _hash("tx_hash")]
_SUCCESSFUL = _field("successful", Kind.BOOLEAN)
_MEMO = [_field("memo_type", Kind.TEXT, memo_type, of="memo", repeats=True), _field("memo", Kind.TEXT, memo_text)]
_LEDGERS = [
    *_integers("sequence"),
    _TIME,
    _hash("hash"),
    _hash("previous_hash", of="header.previous_hash"),
    _field("protocol", Kind.INTEGER, of="header.version"),
    Column("transactions", Kind.INTEGER, lambda ledger, _: [len(ledger)]),
    _json("header", "LedgerHeader", of="header.xdr"),
]
_TRANSACTIONS = [
    *_PLACE,
    _hash("hash"),
    _hash("inner_hash"),
    _SUCCESSFUL,
    *_names("result_code", "source", "fee_source"),
    _field("sequence", Kind.DIGITS, str),
    *_MEMO,
    *_integers("fee_charged"),
    _field("base_fee", Kind.INTEGER, of="record.base_fee"),
    Column("operations", Kind.INTEGER, lambda _, transactions: [len(list(tx.operations())) for tx in transactions]),
]
_OPERATIONS = [
    *_PLACE,
    *_integers("index"),
    _hash("tx_hash"),
    _SUCCESSFUL,
    *_names("type", "source"),
    _json("body", "OperationBody"),
    _json("result", "OperationResult"),
]
_CHANGES = [
    *_IN_OPERATION,
    *_names("reason", "kind", "entry"),
    _json("before", "LedgerEntry"),
    _json("after", "LedgerEntry"),
    _json("key", "LedgerKey"),
    _field("before_xdr", Kind.XDR),
    _field("after_xdr", Kind.XDR),
]
_EVENTS = [
    _field("id", Kind.TEXT),
    *_IN_OPERATION,
    *_names("type", "contract"),
    _field("topics", Kind.JSON, topics_json, of="xdr"),
    _field("data", Kind.JSON, data_json, of="xdr"),
    _field("xdr", Kind.XDR),
]
_TRANSFERS = [
    _field("id", Kind.TEXT),
    *_IN_OPERATION,
    *_names("kind", "contract", "asset", "sender", "recipient"),
    _field("amount", Kind.DIGITS, str),
    _field("muxed_id", Kind.DIGITS, str),
    *_MEMO,
]
TABLES = {
    table.name: table
    for table in (
        Table("ledgers", Scope.ledgers, _LEDGERS),
        Table("transactions", Scope.transactions, _TRANSACTIONS),
        Table("operations", Scope.operations, _OPERATIONS),
        Table("changes", Scope.changes, _CHANGES),
        Table("events", Scope.events, _EVENTS),
        Table("transfers", Scope.transfers, _TRANSFERS),
    )
}


def tables_named(names: str | Iterable[str], scope: Scope) -> list[Table]:
    wanted = filters.names(names, TABLES, "a table")
    if not wanted:
        raise UsageError("name at least one table", hint=f"Choose from: {', '.join(TABLES)}.")
    if set(wanted) == {"ledgers"} and scope != Scope():
        raise UsageError("the table `ledgers` can't be filtered by contract or account")
    return [table for name, table in TABLES.items() if name in wanted]
