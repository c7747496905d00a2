"""`statement`."""

import sys
from pathlib import Path
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.consumers import Store
from headerlast.stream import UsageError
from headerlast.stream.drafts import drafted, is_stream
from headerlast.stream.kept_files import refuse_to_replace


@click.command()
@click.argument("meter")
@options.db
@click.option("--from", "start", metavar="TIME", required=True, help="ISO 8601 or Unix seconds; included.")
@click.option("--to", "end", metavar="TIME", required=True, help="Likewise; not included.")
@click.option("--tz", default="UTC", metavar="ZONE", help="The zone of times with no offset, and of windows (UTC).")
@options.windows
@click.option("--accept", is_flag=True, help="Write it although lines are flagged.")
@click.option("-o", "--output", default="-", metavar="FILE", help="Where to write it, in place of standard output.")
def statement(meter: str, db: str, output: str, **query: Any) -> None:
    """Close a period: write each device's dials, total and flags as CSV, once none of that can change.

    Example: headerlast statement power --from 2026-01 --to 2026-02 --tz Asia/Kolkata -o january.csv
    """
    with Store(db) as store:
        made = store.statement(meter, **query)
    if output in ("-", "/dev/stdout"):
        sys.stdout.buffer.write(made.csv)
    elif is_stream(output):
        Path(output).write_bytes(made.csv)
    else:
        _write(Path(output).expanduser(), made.csv)
    flagged = sum(bool(line.flags) for line in made.lines)
    summary = f"{printing.count(len(made.lines), 'line')}, {flagged:,} flagged\nSHA-256 {made.sha256}"
    print(summary, file=sys.stderr if output in ("-", "/dev/stdout") else sys.stdout)


def _write(path: Path, data: bytes) -> None:
    """An earlier statement may be the only record of what was billed, so no other file is ever replaced."""
    refuse_to_replace(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder", hint="Name a file in it.")
    if path.is_file() and path.stat().st_size:
        if path.stat().st_size != len(data) or path.read_bytes() != data:
            raise UsageError(f"{path} exists and is not this statement, so it is left alone", hint="Name another file.")
        return
    with drafted(path) as draft:
        draft.write_bytes(data)
