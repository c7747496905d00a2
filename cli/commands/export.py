"""`export`."""

import functools
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.cli.commands.verify import caveats, describe
from headerlast.cli.running import progress, run
from headerlast.cli.sources import typed, with_source
from headerlast.consumers.export.encoders import FORMATS
from headerlast.consumers.export.records import Scope
from headerlast.consumers.export.single import export_file, is_stream
from headerlast.consumers.export.tables import TABLES, Table, tables_named
from headerlast.consumers.export.tally import Tally
from headerlast.consumers.export.targets import format_of
from headerlast.consumers.pipeline.run import Options
from headerlast.stream import Request, Source, UnavailableError, UsageError
from headerlast.stream.errors import require_extra
from headerlast.stream.limits import MIB

_log = logging.getLogger("headerlast")


@click.command()
@click.argument("names", metavar="TABLE")
@with_source
@click.option("-o", "--output", default="-", metavar="FILE|FOLDER", help="A path, or an s3:// or gs:// URL.")
@click.option("--format", "form", type=click.Choice(FORMATS), help="Usually the file's name gives it.")
@click.option("--contract", "contracts", multiple=True, metavar="C…", help="Only rows of this contract.")
@click.option("--account", "accounts", multiple=True, metavar="G…", help="Only rows of this account.")
@click.option(
    "--file-size",
    type=click.IntRange(1, 4096),
    default=128,
    metavar="MIB",
    help="In a folder, close a file at about this size (128).",
)
@click.option("--file-age", type=options.DURATION, default="10m", help="Or once it has been open this long (10m).")
@options.checking
def export(
    names: str,
    source: Source,
    output: str,
    form: str | None,
    contracts: tuple[str, ...],
    accounts: tuple[str, ...],
    file_size: int,
    file_age: int,
    **flags: Any,
) -> None:
    """Write verified ledgers as a table: JSON Lines, CSV or Parquet.

    TABLE is ledgers, transactions, operations, changes, events or transfers. A folder takes several, with commas
    between them, or `all`. It holds Parquet files, and the same command goes on where it ended.

    Example: headerlast export transfers ledgers/ -o transfers.parquet
    """
    scope = Scope.of(contracts or None, accounts or None)
    tables = tables_named(TABLES if names == "all" else [name.strip() for name in names.split(",")], scope)
    request = Request.of(flags["network"], flags["start"], flags["end"])
    checking = Options(trust=flags["trust"], workers=flags["workers"], scheduler=flags["scheduler"])
    form, tally = format_of(output, form), Tally()
    work: Callable[[], Awaitable[None]]
    if form:
        _check_single(tables, output, form, request, checking)
        served = not source.finite and any("://" in name for name in typed("sources"))
        if served and request.end is None and not checking.trust and not is_stream(output):
            _log.warning("the file appears only if the source ends, and a live server doesn't: pass --end or a folder")
        work = functools.partial(export_file, source, tables[0], scope, output, form, request, checking, tally)
    else:
        if typed("follow") and checking.scheduler:
            raise UsageError("--scheduler reads a lake to its present end: follow it in a later run, without the flag")
        require_extra("arrow", "pyarrow.parquet")
        from headerlast.consumers.export.series import FileLimits, export_folder

        limits = FileLimits(file_size * MIB, file_age)
        work = functools.partial(export_folder, source, tables, scope, output, limits, request, checking, tally)
    summary, streams = tally.summary, is_stream(output)
    bar = progress(lambda: (summary.ledgers, summary.last_ledger), source, request.end)
    finished = run(work) if streams and sys.stdout.isatty() else run(work, bar)
    if not finished and form and not streams:
        raise UnavailableError(
            "interrupted: the file was not written", hint="A folder keeps what is done, and can be resumed."
        )
    if not finished and (source.finite or request.end is not None or checking.trust):
        done = printing.count(summary.ledgers, "ledger")
        raise UnavailableError(f"interrupted after {done}", hint=None if form else "The same command goes on.")
    if not streams:
        print(*_outcome(tally, tables), sep="\n")


def _check_single(tables: list[Table], output: str, form: str, request: Request, checking: Options) -> None:
    if len(tables) > 1 or checking.scheduler:
        what = "several tables need" if len(tables) > 1 else "--scheduler needs"
        raise UsageError(f"{what} a folder", hint="Pass -o FOLDER/.")
    if typed("follow") and request.end is None and not checking.trust and (form == "parquet" or not is_stream(output)):
        raise UsageError("a file is whole only at the source's end", hint="To follow, pass -o FOLDER/ or --end.")
    if os.path.isfile(output) and any(
        os.path.exists(one) and os.path.samefile(one, output) for one in typed("sources")
    ):
        raise UsageError(f"{output} is a source, and the export would replace it")
    if output == "-" and form == "parquet" and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal", hint="Pass -o FILE.")


def _outcome(tally: Tally, tables: list[Table]) -> list[str]:
    summary = tally.summary
    lines = [f"exported {describe(summary)}" if summary.ledgers else "exported no new ledger"]
    if summary.ledgers:
        lines += [f"{table.name}: {printing.count(tally.rows[table.name], 'row')}" for table in tables]
    if summary.predating:
        lines.append(f"skipped {printing.count(summary.predating, 'ledger')} from before the folder's first")
    return lines + caveats(summary)
