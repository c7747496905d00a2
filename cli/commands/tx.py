"""`tx`."""

from collections.abc import Iterator, Sequence

import click
import msgspec

from headerlast.cli import options, printing
from headerlast.consumers import Store, text_forms
from headerlast.consumers.json_forms import b64, row_json
from headerlast.stream import RefusedError, Transaction, xdr_to_json
from headerlast.stream.text import printable

_PARTS = {"envelope": "TransactionEnvelope", "result": "TransactionResult", "meta": "TransactionMeta"}
_FIELDS = (
    *("hash", "inner_hash", "ledger", "close_time", "position", "successful", "result_code", "error"),
    *("source", "sequence", "fee_source", "fee_charged", "base_fee", "memo_type", "memo"),
)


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
            status = store.status()
            held = range(first, (status.last_ledger or 0) + 1) if (first := status.archive_first_ledger) else range(0)
            raise RefusedError(f"no transaction has the hash {tx_hash}", hint=text_forms.archive_reach(held))
    known = row_json(found) | {"base_fee": found.record.base_fee}
    row = {name: known[name] for name in _FIELDS}
    if as_json or xdr_json:
        row |= {f"{part}_xdr": b64(getattr(found.record, part)) for part in _PARTS}
        if xdr_json:
            row |= {part: msgspec.Raw(xdr_to_json(kind, getattr(found.record, part))) for part, kind in _PARTS.items()}
        printing.json_line(row)
        return
    printing.fields(row | {"memo": None if found.memo is None else text_forms.memo_text(found.memo)})
    for words in _lines(found):
        print(printable(" ".join(filter(None, words))))
    print("For all of it, pass --xdr-json, or --json for its XDR.")


def _lines(found: Transaction) -> Iterator[Sequence[str | None]]:
    for operation in found.operations():
        code, body = text_forms.operation_code(operation), text_forms.operation_body(operation)
        yield [f"operation {operation.index} {operation.type} by {operation.source}", code and f"({code})", body]
    for call in found.calls():
        outcome = f"returned {text_forms.python_value(call.result)}" if call.successful else f"failed: {call.error}"
        yield ["call", call.contract, call.function, text_forms.python_value(call.args), outcome]
        yield from (["authorised by", signer] for signer in call.signers)
    for transfer in found.transfers():
        yield [printing.transfer_line(transfer)]
    for event in found.events():
        yield ["event", event.contract or "-", printing.event_values(event), None if event.proven else "(not proven)"]
