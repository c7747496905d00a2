"""`statement`."""

import sys
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.consumers import Store
from headerlast.stream.drafts import write_new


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
    else:
        write_new(output, made.csv)
    flagged = sum(bool(line.flags) for line in made.lines)
    summary = f"{printing.count(len(made.lines), 'line')}, {flagged:,} flagged\nSHA-256 {made.sha256}"
    print(summary, file=sys.stderr if output in ("-", "/dev/stdout") else sys.stdout)
