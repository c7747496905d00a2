"""`verify`."""

import functools
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.cli.running import caveats, describe, ends, run_on
from headerlast.cli.sources import with_source
from headerlast.consumers import consume
from headerlast.consumers.json_forms import to_json
from headerlast.stream import DataError, Source, UnavailableError

_FIELDS = (
    *("network", "first_ledger", "last_ledger", "last_hash", "ledgers", "transactions"),
    *("unchecked_tx_sets", "unproven_transactions", "proven_transfers", "unproven_transfers", "skipped", "unvouched"),
)


@click.command()
@with_source
@options.checking
@options.as_json
def verify(source: Source, as_json: bool, **flags: Any) -> None:
    """Check that each ledger agrees with its header, and that the headers form a chain.

    Example: headerlast verify ledgers/
    """
    summary, finished = run_on(functools.partial(consume, source), source, flags)
    if not finished and (ends(source, flags) or not summary.ledgers):
        raise UnavailableError(
            f"interrupted after {printing.count(summary.ledgers, 'ledger')}: the rest is not verified"
        )
    if summary.unvouched and not summary.ledgers:
        raise DataError("no ledger of the source is vouched for")
    if not summary.ledgers:
        raise DataError(
            "the source holds no ledger to verify" + (" in that range" if flags["start"] or flags["end"] else "")
        )
    row = to_json(summary)
    if as_json:
        printing.json_line({name: row[name] for name in _FIELDS})
        return
    print(f"verified {describe(summary)}", f"last hash {row['last_hash']}", *caveats(summary), sep="\n")
    if summary.skipped:
        print(f"skipped {printing.count(summary.skipped, 'repeated ledger')}")
