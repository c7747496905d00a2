"""`tx`."""

import click

from headerlast.cli import options, printing
from headerlast.consumers import Store
from headerlast.consumers.json_forms import to_json
from headerlast.stream import RefusedError
from headerlast.stream.text import printable


@click.command()
@click.argument("tx_hash", metavar="HASH")
@options.db
@options.as_json
def tx(tx_hash: str, db: str, as_json: bool) -> None:
    """Show an archived transaction, by its hash or a fee bump's inner hash.

    Example: headerlast tx d37d9a452a610f3772d970282c1628cb169a659ef531ddbf8216fda6c9d6dc03
    """
    with Store(db) as store:
        found = store.transaction(tx_hash)
        if found is None:
            held = store.status()
            first, last = held.archive_first_ledger, held.last_ledger
            hint = f"The archive holds ledgers {first} to {last}." if first else "The store's archive is empty or off."
            raise RefusedError(f"no transaction has the hash {tx_hash}", hint=hint)
    row = to_json(found)
    if as_json:
        printing.json_line(row)
        return
    printing.fields({name: value for name, value in row.items() if not name.endswith("_xdr")})
    for event in found.events():
        try:
            shown = f"{event.topics!r} {event.data!r}"
        except RecursionError:
            shown = "(nested too deeply to show)"
        print(f"event {event.contract} {printable(shown)}")
    print("For its XDR, pass --json.")
