"""`verify`."""

import functools
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.cli.running import progress, run
from headerlast.cli.sources import with_source
from headerlast.consumers import Summary, consume
from headerlast.consumers.json_forms import to_json
from headerlast.stream import DataError, Source, UnavailableError
from headerlast.stream.networks import name_of

_FIELDS = (
    *("network", "first_ledger", "last_ledger", "last_hash", "ledgers", "transactions"),
    *("unchecked_tx_sets", "unproven_transactions", "skipped"),
)


def describe(summary: Summary) -> str:
    return (
        f"{printing.count(summary.ledgers, 'ledger')} of {name_of(str(summary.network))} "
        f"({summary.first_ledger} to {summary.last_ledger}), {printing.count(summary.transactions, 'transaction')}"
    )


def caveats(summary: Summary) -> list[str]:
    notes = {
        "ledger": (summary.unchecked_tx_sets, "came without TX_SET: signatures and base fees are unchecked"),
        "transaction": (
            summary.unproven_transactions,
            "with unproven events: core rewrote them after hashing",
        ),
    }
    return [f"{printing.count(number, noun)} {note}" for noun, (number, note) in notes.items() if number]


@click.command()
@with_source
@options.checking
@options.as_json
def verify(source: Source, as_json: bool, **flags: Any) -> None:
    """Check that each ledger agrees with its header, and that the headers form a chain.

    Example: headerlast verify ledgers/
    """
    summary = Summary()
    bar = progress(lambda: (summary.ledgers, summary.last_ledger), source, flags["end"])
    finished = run(functools.partial(consume, source, summary=summary, **flags), bar)
    if not finished and (source.finite or flags["trust"] or flags["end"] or not summary.ledgers):
        raise UnavailableError(
            f"interrupted after {printing.count(summary.ledgers, 'ledger')}: the rest is not verified"
        )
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
