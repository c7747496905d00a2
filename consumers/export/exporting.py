"""The ways to get a table out: as files with `export`, and as an Arrow reader with `read_arrow`."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Unpack

from headerlast.consumers.export.encoders import FORMATS, Encoder, encoder_of
from headerlast.consumers.export.storage import is_bucket, open_file, open_folder
from headerlast.consumers.pipeline.run import Run, RunOptions
from headerlast.consumers.pipeline.trust import require_vouched
from headerlast.consumers.reading import read
from headerlast.consumers.sink import Sink
from headerlast.consumers.summary import Summary
from headerlast.stream.drafts import is_stream
from headerlast.stream.errors import DataError, UsageError, require_extra
from headerlast.stream.kept_files import refuse_if_read
from headerlast.stream.limits import MIB
from headerlast.stream.source import Source
from headerlast.stream.tables.catalog import TABLES, tables_named
from headerlast.stream.tables.filters import Filter, RowFilter
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.table import Table
from headerlast.stream.tasks import require_trio, uninterrupted
from headerlast.stream.times import parse_duration

if TYPE_CHECKING:
    import pyarrow

_SUFFIXES = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".csv": "csv", ".parquet": "parquet"}
# A bucket can't move a file of more than 5 GiB.
MAX_FILE_BYTES = 4096 * MIB


def read_arrow(
    source: Source, table: str, *, contracts: Filter = None, accounts: Filter = None, **options: Unpack[RunOptions]
) -> "pyarrow.RecordBatchReader":
    """One of `export`'s tables as an Arrow reader, which pandas, Polars and DuckDB take as it is.

    Ledgers are read and verified as the reader is used, and it can be used once. This needs the `arrow` extra.
    `RunOptions` explains the options.
    """
    require_extra("arrow", "pyarrow")
    import pyarrow

    wanted, ledgers = RowFilter.of(contracts=contracts, accounts=accounts), read(source, **options)
    (chosen,) = tables_named([table], wanted)

    def batches() -> Iterator[pyarrow.RecordBatch]:
        for ledger in ledgers:
            yield from map(chosen.arrow, ledger.chunks(chosen, wanted))

    return pyarrow.RecordBatchReader.from_batches(chosen.schema, batches())


async def export(
    source: Source,
    tables: str | Sequence[str],
    output: str | os.PathLike[str],
    *,
    form: str | None = None,
    contracts: Filter = None,
    accounts: Filter = None,
    file_bytes: int = 128 * MIB,
    file_age: int | str = "10m",
    **options: Unpack[RunOptions],
) -> Summary:
    """Write verified ledgers as tables, to a path, an `s3://` or `gs://` URL, or `-` for standard output.

    A file takes one table, as `json`, `csv` or `parquet`, which its name tells unless `form` does. It appears only
    if the run ends well. A folder takes several tables, or `all`, as Parquet files, and a later call goes on where
    this one ended. There a file is closed at about `file_bytes`, or once it has been open for `file_age` (seconds,
    or text such as `10m`). `RunOptions` explains the other options.
    """
    require_trio("export")
    run, wanted, output = Run(source, options), RowFilter.of(contracts=contracts, accounts=accounts), os.fspath(output)
    names = [name.strip() for name in tables.split(",")] if isinstance(tables, str) else list(tables)
    chosen = tables_named(TABLES if names == ["all"] else names, wanted)
    run.summary.rows = {table.name: 0 for table in chosen} | run.summary.rows
    if form := format_of(output, form):
        if len(chosen) > 1 or run.scheduler:
            what = "`scheduler=` needs" if run.scheduler else "several tables need"
            raise UsageError(f"{what} a folder", hint="End the output's name with /.")
        refuse_if_read(source, output, run.paths)
        await uninterrupted(functools.partial(_export_file, run, chosen[0], wanted, output, form))
    else:
        require_extra("arrow", "pyarrow.parquet")
        from headerlast.consumers.export.folder import Folder, export_folder

        if not 0 < file_bytes <= MAX_FILE_BYTES:
            raise UsageError(f"`file_bytes=` must be between 1 and {MAX_FILE_BYTES:,}")
        folder = Folder(open_folder(output), wanted, file_bytes)
        await uninterrupted(functools.partial(export_folder, run, folder, chosen, parse_duration(str(file_age))))
    return run.summary


def format_of(output: str, form: str | None) -> str | None:
    """The format of the one file or stream that `output` names, or None if it names a folder."""
    if not output:
        raise UsageError("the output's name is empty")
    if form not in (None, *FORMATS):
        raise UsageError(f"{form!r:.80} is not a format", hint=f"Choose from: {', '.join(FORMATS)}.")
    if is_bucket(output):
        name, folder = output.partition("?")[0].partition("://")[2].partition("/")[2], False
    else:
        name, folder = output, os.path.isdir(os.path.expanduser(output))
    suffix = PurePosixPath(name).suffix.lower()
    named = _SUFFIXES.get(suffix)
    if is_stream(output):
        return form or named or "json"
    if folder or not name or name.endswith("/") or (not suffix and form in (None, "parquet")):
        if form not in (None, "parquet"):
            raise UsageError("a folder holds Parquet files", hint=f"For {form}, name a file.")
        return None
    if form and named and form != named:
        raise UsageError(f"the file's name ends in {suffix}, but the format is {form}")
    if not (form or named):
        raise UsageError(
            f"{suffix} is not a format that can be exported",
            hint="Name a .jsonl, .csv or .parquet file, pass `form=`, or end a folder's name with /.",
        )
    return form or named


class _FileSink(Sink):
    """One that `must_end` is of no use until it is finished."""

    reads_contents = True

    def __init__(
        self, run: Run, table: Table, wanted: RowFilter, encoder: Encoder, file: IO[bytes], must_end: bool
    ) -> None:
        self._run, self._table, self._wanted = run, table, wanted
        self._encoder, self._file, self._must_end = encoder, file, must_end

    async def commit(self, ledger: Ledger) -> None:
        # A pipe or a socket may end at any time. What a URL leads to is known only once it has answered.
        if self._must_end and self._run.source.repeatable and not self._run.ends:
            raise UsageError(
                "a file is whole only at the source's end, and this source has none",
                hint="Pass `end=`, or export to a folder.",
            )
        for chunk in ledger.chunks(self._table, self._wanted):
            self._encoder.write(chunk)
            self._run.summary.rows[self._table.name] += len(chunk)
        self._file.flush()  # a pipe's reader gets each ledger as it closes


async def _export_file(run: Run, table: Table, wanted: RowFilter, output: str, form: str) -> None:
    new_encoder = encoder_of(form)
    with open_file(output) as file:
        encoder = new_encoder(table, file)
        try:
            await run.into([_FileSink(run, table, wanted, encoder, file, form == "parquet" or not is_stream(output))])
            require_vouched(run.summary)
            if not run.summary.ledgers:
                raise DataError("the source holds no ledger to export")
            encoder.finish()
        finally:
            encoder.abandon()
