"""A table's rows as the bytes of JSON Lines or CSV, and the choice among the formats."""

import csv
import functools
import io
from collections.abc import Callable, Iterable
from typing import IO, Any, Protocol

import msgspec

from headerlast.consumers.json_forms import b64
from headerlast.stream.errors import require_extra
from headerlast.stream.tables.cells import Cells, Form
from headerlast.stream.tables.table import Table
from headerlast.stream.text import exact, printable_json, spreadsheet_text
from headerlast.stream.times import LAST_SECOND, format_time

FORMATS = ("json", "csv", "parquet")
_Conversions = dict[Form, Callable[[Any], Any]]
_FOR_JSON: _Conversions = {
    Form.TIME: functools.lru_cache(maxsize=1)(lambda time: format_time(time) if time < LAST_SECOND else None),
    Form.BYTES: b64,
    Form.DECIMAL: str,  # since most readers of JSON would round a large number to a float
}
# XDR-JSON is printable, and starts with a bracket or a quote. The XDR here starts with a small word, and so a letter.
_FOR_CSV: _Conversions = _FOR_JSON | {
    Form.MEMO_TEXT: lambda memo: spreadsheet_text(exact(memo)),
    Form.NAME: spreadsheet_text,
    Form.TEXT: spreadsheet_text,
    Form.BOOLEAN: ("false", "true").__getitem__,
}


class Encoder(Protocol):
    """Writes to a file that its caller opens and closes."""

    def write(self, chunk: Cells) -> None: ...

    def finish(self) -> None: ...

    def abandon(self) -> None: ...


class _Lines:
    def __init__(self, table: Table, file: IO[bytes], conversions: _Conversions) -> None:
        self._file, self._columns = file, table.columns
        self._names = [column.name for column in table.columns]
        self._conversions = [conversions.get(column.form) for column in table.columns]

    def _converted(self, chunk: Cells) -> list[list[Any]]:
        return [
            values if convert is None else [None if value is None else convert(value) for value in values]
            for convert, values in zip(self._conversions, (chunk.objects(one, as_text=True) for one in self._columns))
        ]

    def finish(self) -> None:
        pass

    def abandon(self) -> None:
        pass


class _JsonLines(_Lines):
    def __init__(self, table: Table, file: IO[bytes]) -> None:
        super().__init__(table, file, _FOR_JSON)
        self._row = msgspec.defstruct("Row", self._names, gc=False)

    def write(self, chunk: Cells) -> None:
        lines = msgspec.json.Encoder().encode_lines(map(self._row, *self._converted(chunk)))
        self._file.write(printable_json(lines))


class _Csv(_Lines):
    def __init__(self, table: Table, file: IO[bytes]) -> None:
        super().__init__(table, file, _FOR_CSV)
        self._write([self._names])

    def write(self, chunk: Cells) -> None:
        self._write(zip(*self._converted(chunk)))

    def _write(self, rows: Iterable[Iterable[Any]]) -> None:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        self._file.write(text.getvalue().encode())


def encoder_of(form: str) -> Callable[[Table, IO[bytes]], Encoder]:
    if form != "parquet":
        return _Csv if form == "csv" else _JsonLines
    require_extra("arrow", "pyarrow.parquet")
    from headerlast.consumers.export.parquet import Parquet

    return Parquet
