"""`export`."""

import functools
import logging
import sys
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.cli.running import caveats, describe, ends, run_on
from headerlast.cli.sources import typed, with_source
from headerlast.consumers import Summary
from headerlast.consumers import export as export_tables
from headerlast.consumers.export.encoders import FORMATS
from headerlast.consumers.export.exporting import MAX_FILE_BYTES, format_of
from headerlast.stream import Source, UnavailableError, UsageError
from headerlast.stream.drafts import is_stream
from headerlast.stream.limits import MIB

_log = logging.getLogger("headerlast")


@click.command()
@click.argument("names", metavar="TABLE")
@with_source
@click.option("-o", "--output", default="-", metavar="FILE|FOLDER", help="A path, or an s3:// or gs:// URL.")
@click.option("--format", "form", type=click.Choice(FORMATS), help="Usually the file's name gives it.")
@click.option("--contract", "contracts", multiple=True, metavar="C…|ASSET", help="Only rows of this contract.")
@click.option("--account", "accounts", multiple=True, metavar="G…", help="Only rows of this account.")
@click.option(
    "--file-size",
    type=click.IntRange(1, MAX_FILE_BYTES // MIB),
    default=128,
    metavar="MIB",
    help="In a folder, close a file at about this size (128).",
)
@click.option("--file-age", type=options.DURATION, default="10m", help="Or once it has been open this long (10m).")
@options.checking
def export(
    names: str, source: Source, output: str, contracts: tuple[str, ...], accounts: tuple[str, ...], **flags: Any
) -> None:
    """Write verified ledgers as a table: JSON Lines, CSV or Parquet.

    TABLE is ledgers, transactions, operations, changes, events, transfers, calls or trades. A folder takes several,
    with commas between them, or `all`. It holds Parquet files, and the same command goes on where it ended.

    Example: headerlast export transfers ledgers/ -o transfers.parquet
    """
    form, streams = format_of(output, flags["form"]), is_stream(output)
    if form:
        _check_file(source, output, form, flags)
    flags |= {"contracts": contracts or None, "accounts": accounts or None, "file_bytes": flags.pop("file_size") * MIB}
    work = functools.partial(export_tables, source, names, output)
    summary, finished = run_on(work, source, flags, quiet=streams and sys.stdout.isatty())
    if not finished and form and not streams:
        raise UnavailableError(
            "interrupted: the file was not written", hint="A folder keeps what is done, and can be resumed."
        )
    if not finished and ends(source, flags):
        done = printing.count(summary.ledgers, "ledger")
        raise UnavailableError(f"interrupted after {done}", hint=None if form else "The same command goes on.")
    if not streams:
        print(*_outcome(summary), sep="\n")


def _check_file(source: Source, output: str, form: str, flags: dict[str, Any]) -> None:
    if not ends(source, flags) and (form == "parquet" or not is_stream(output)):
        if typed("follow"):
            raise UsageError("a file is whole only at the source's end", hint="To follow, pass -o FOLDER/ or --end.")
        if not source.repeatable and any("://" in name for name in typed("sources")):
            _log.warning("the file appears only once the server ends its stream: pass --end or a folder")
    if output == "-" and form == "parquet" and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal", hint="Pass -o FILE.")


def _outcome(summary: Summary) -> list[str]:
    lines = [f"exported {describe(summary)}" if summary.ledgers else "exported no new ledger"]
    if summary.ledgers:
        lines += [f"{table}: {printing.count(rows, 'row')}" for table, rows in summary.rows.items()]
    if summary.predating:
        lines.append(f"skipped {printing.count(summary.predating, 'ledger')} from before the folder's first")
    return lines + caveats(summary)
