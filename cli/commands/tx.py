"""`tx`."""

import click
import msgspec

from headerlast.cli import options, printing
from headerlast.consumers import Store, text_forms
from headerlast.consumers.json_forms import to_json
from headerlast.stream import Operation, RefusedError, xdr_to_json
from headerlast.stream.text import exact

_PARTS = {"envelope": "TransactionEnvelope", "result": "TransactionResult", "meta": "TransactionMeta"}


@click.command()
@click.argument("tx_hash", metavar="HASH")
@options.db
@options.as_json
@click.option("--xdr-json", is_flag=True, help="As --json, with the envelope, result and meta also as XDR-JSON.")
def tx(tx_hash: str, db: str, as_json: bool, xdr_json: bool) -> None:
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
    row = to_json(found) | text_forms.sender_fields(found)
    row["error"] = next((call.error for call in found.calls()), None)
    if xdr_json:
        row |= {part: msgspec.Raw(xdr_to_json(kind, getattr(found.record, part))) for part, kind in _PARTS.items()}
    if as_json or xdr_json:
        printing.json_line(row)
        return
    row["memo"] = row["memo"] and exact(row["memo"])
    printing.fields({name: value for name, value in row.items() if not name.endswith("_xdr") and name != "error"})
    for operation in found.operations():
        print(_operation_line(operation))
    for call in found.calls():
        print("call", call.contract, call.function, text_forms.python_value(call.args), text_forms.call_outcome(call))
    for transfer in found.transfers():
        print(printing.transfer_line(transfer))
    for event in found.events():
        print(f"event {event.contract} {printing.event_values(event)}" + " (not proven)" * (not event.proven))
    print("For all of it, pass --xdr-json, or --json for its XDR.")


def _operation_line(operation: Operation) -> str:
    code, body = text_forms.operation_code(operation), text_forms.operation_body(operation)
    words = f"operation {operation.index} {operation.type} by {operation.source}", code and f"({code})", body
    return " ".join(filter(None, words))
