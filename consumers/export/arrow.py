"""A table's schema and chunks in Arrow's terms."""

from typing import Any

import pyarrow as pa

from headerlast.consumers.export.tables import Chunk, Kind, Table

_MICROSECONDS = 1_000_000
_TYPES: dict[Kind, Any] = {
    Kind.INTEGER: pa.int64(),
    Kind.BOOLEAN: pa.bool_(),
    # Parquet has no seconds, and microseconds are what every warehouse takes.
    Kind.TIME: pa.timestamp("us", "UTC"),
    Kind.TEXT: pa.string(),
    Kind.DIGITS: pa.string(),
    Kind.JSON: pa.string(),
    Kind.XDR: pa.binary(),
}


def schema_of(table: Table) -> pa.Schema:
    return pa.schema([(column.name, _TYPES[column.kind]) for column in table.columns])


def batch_of(table: Table, schema: pa.Schema, chunk: Chunk) -> pa.RecordBatch:
    arrays = []
    for column, values in zip(table.columns, chunk):
        if column.kind is Kind.TIME and values[0]:  # a chunk is of one ledger
            values = [values[0] * _MICROSECONDS] * len(values)
        arrays.append(pa.array(values, _TYPES[column.kind], from_pandas=False))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
