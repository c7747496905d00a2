"""`tx`."""

from decimal import Decimal
from typing import Any

import click
import msgspec

from headerlast.cli import options, printing
from headerlast.consumers import Store
from headerlast.consumers.json_forms import to_json
from headerlast.stream import Call, Operation, RefusedError, Transaction, Transfer, xdr_to_json
from headerlast.stream.text import exact, printable

_ASSET_DECIMALS = 7
_PARTS = {"envelope": "TransactionEnvelope", "result": "TransactionResult", "meta": "TransactionMeta"}
_MAX_SHOWN_CHARACTERS = 2000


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
    row = to_json(found) | _sender_fields(found)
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
        print(_call_line(call))
    for transfer in found.transfers():
        print(_transfer_line(transfer) + " (trade)" * transfer.trade + " (not proven)" * (not transfer.proven))
    for event in found.events():
        print(f"event {event.contract} {printing.event_values(event)}" + " (not proven)" * (not event.proven))
    print("For all of it, pass --xdr-json, or --json for its XDR.")


def _sender_fields(found: Transaction) -> dict[str, Any]:
    """Numbers of 64 bits are strings, as in XDR-JSON."""
    memo = found.memo
    return {
        "result_code": found.result_code,
        "source": found.source,
        "fee_source": found.fee_source,
        "sequence": str(found.sequence),
        "memo_type": found.memo_type,
        "memo": memo.hex() if isinstance(memo, bytes) else None if memo is None else str(memo),
    }


def _operation_line(operation: Operation) -> str:
    line = f"operation {operation.index} {operation.type} by {operation.source}"
    if (outcome := operation.result) and not operation.successful:
        # The code is the last name on the way down: that of the operation's own result, if it has one.
        if isinstance(outcome, dict):
            (outcome,) = outcome["op_inner"].values()
        line += f" ({outcome if isinstance(outcome, str) else next(iter(outcome))})"
    if isinstance(operation.body, str):
        return line
    body = xdr_to_json("OperationBody", operation.body_xdr).partition(":")[2][:-1]
    if len(body) > _MAX_SHOWN_CHARACTERS:  # such as a contract's whole code
        body = f"{body[:_MAX_SHOWN_CHARACTERS]}… ({len(body) - _MAX_SHOWN_CHARACTERS:,} more characters)"
    return f"{line} {printable(body)}"


def _call_line(call: Call) -> str:
    outcome = f"gave {printing.python_value(call.result)}" if call.successful else f"failed: {call.error}"
    return f"call {call.contract} {call.function} {printing.python_value(call.args)} {outcome}"


def _transfer_line(transfer: Transfer) -> str:
    """Only an asset's decimals are known, so another token's amount stays in units."""
    refund = transfer.kind == "fee" and transfer.amount < 0
    units = -transfer.amount if refund else transfer.amount
    amount = f"{units} units of {transfer.contract}"
    if transfer.asset:
        amount = f"{Decimal(f'{units}e-{_ASSET_DECIMALS}'):f} {transfer.asset}"
    if refund:
        return f"refund {amount} to {transfer.sender}"
    ends = (("from", transfer.sender), ("to", transfer.recipient), ("muxed id", transfer.muxed_id))
    return " ".join([transfer.kind, amount, *(f"{word} {end}" for word, end in ends if end is not None)])
