"""A table for programs, with no file in between."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from headerlast.consumers.export.records import Scope
from headerlast.consumers.export.tables import tables_named
from headerlast.consumers.reading import read
from headerlast.stream.errors import require_extra
from headerlast.stream.source import Bound, Source
from headerlast.stream.tables.filters import Filter

if TYPE_CHECKING:
    import pyarrow


def read_arrow(
    source: Source,
    table: str,
    *,
    contracts: Filter = None,
    accounts: Filter = None,
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
) -> "pyarrow.RecordBatchReader":
    """One of `headerlast export`'s tables as an Arrow reader, which pandas, Polars and DuckDB take as it is.

    Ledgers are read and verified as the reader is used, and it can be used once. This needs the `arrow` extra.
    """
    require_extra("arrow", "pyarrow")
    import pyarrow

    from headerlast.consumers.export.arrow import batch_of, schema_of

    scope, ledgers = Scope.of(contracts, accounts), read(source, network=network, start=start, end=end)
    (chosen,) = tables_named([table], scope)
    schema = schema_of(chosen)

    def batches() -> Iterator[pyarrow.RecordBatch]:
        for ledger in ledgers:
            yield from (batch_of(chosen, schema, chunk) for chunk in chosen.chunks(ledger, scope))

    return pyarrow.RecordBatchReader.from_batches(schema, batches())
