"""A table's rows as a Parquet file."""

import contextlib
from collections.abc import Callable
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from headerlast.stream.limits import MIB
from headerlast.stream.tables.cells import Cells, Form
from headerlast.stream.tables.table import Table

# Each open file holds this much of its rows in memory.
_ROW_GROUP_BYTES = 16 * MIB
# A batch of one row takes far more memory than its values, so this many are joined.
_LOOSE_BATCHES = 128
# Columns of these forms have few distinct values.
_REPEATING = Form.NAME, Form.TEXT, Form.ADDRESS
# A file ends with its footer, the footer's length and this.
_MAGIC = b"PAR1"
_END_BYTES = 4 + len(_MAGIC)


class Parquet:
    def __init__(self, table: Table, file: IO[bytes]) -> None:
        self._table, self._file = table, file
        self._writer = pq.ParquetWriter(
            file,
            table.schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=[column.name for column in table.columns if column.form in _REPEATING],  # type: ignore[arg-type]
            # These let a reader skip row groups by ledger or time. Other columns are in no order.
            write_statistics=[column.name for column in table.columns if column.form in (Form.INTEGER, Form.TIME)],
        )
        self._joined: list[pa.RecordBatch] = []
        self._loose: list[pa.RecordBatch] = []
        self._held_bytes = 0

    @property
    def size(self) -> int:
        """The bytes written, and those that wait to be compressed."""
        return self._file.tell() + self._held_bytes

    def write(self, chunk: Cells) -> None:
        self._loose.append(batch := self._table.arrow(chunk))
        self._held_bytes += batch.get_total_buffer_size()
        if self._held_bytes >= _ROW_GROUP_BYTES:
            self._write_group()
        elif len(self._loose) == _LOOSE_BATCHES:
            self._joined += pa.Table.from_batches(self._loose).combine_chunks().to_batches()
            self._loose = []

    def finish(self, notes: dict[str, str] | None = None) -> None:
        self._write_group()
        self._writer.add_key_value_metadata(notes or {})
        self._writer.close()

    def abandon(self) -> None:
        """pyarrow would otherwise write a footer when the writer is collected, and complain of the closed file."""
        with contextlib.suppress(Exception):
            self._writer.close()
        self._writer.is_open = False

    def _write_group(self) -> None:
        batches, self._joined, self._loose, self._held_bytes = self._joined + self._loose, [], [], 0
        if batches:
            self._writer.write_table(pa.Table.from_batches(batches))


def note_in(tail: Callable[[int], bytes], name: str) -> str:
    """One of a file's notes. `tail(size)` gives the file's last bytes. Raises ValueError if it has no such note."""
    end = tail(_END_BYTES)
    if not end.endswith(_MAGIC):
        raise ValueError("it is not a whole Parquet file")
    footer = _MAGIC + tail(int.from_bytes(end[: -len(_MAGIC)], "little") + _END_BYTES)
    try:
        return (pq.read_metadata(pa.BufferReader(footer)).metadata or {})[name.encode()].decode()
    except KeyError:
        raise ValueError("another program wrote it") from None
    except OSError:
        raise ValueError("its footer is damaged") from None
