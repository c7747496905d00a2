"""`getTransaction` and `getTransactions`."""

import time

from headerlast.consumers.api.rpc.call import (
    INVALID_PARAMS,
    PAGE_BYTES,
    SEARCH_SECONDS,
    Call,
    Form,
    Json,
    NoParams,
    PageParams,
    RpcError,
    must_be_in,
)
from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.queries import parse_hash
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.events import events_xdr

DEFAULT_TRANSACTIONS, MAX_TRANSACTIONS = 50, 200
# A cursor holds a ledger, how many of its transactions were given, and the number 1.
_LEDGER_SHIFT, _ORDER_SHIFT = 32, 12


class TransactionParams(NoParams):
    hash: str


def _details(columns: Columns, row: int, form: Form) -> Json:
    record, write, suffix = columns.record(row), form.write, form.suffix
    operations, own, diagnostic = events_xdr(record.meta)
    events = {
        f"transactionEvents{suffix}": [write("TransactionEvent", event) for event in own],
        f"contractEvents{suffix}": [[write("ContractEvent", event) for event in listed] for listed in operations],
    }
    details: Json = {
        "status": "SUCCESS" if columns.successful[row] else "FAILED",
        "applicationOrder": columns.first + row + 1,
        "feeBump": row in columns.inner_rows,
        f"envelope{suffix}": write("TransactionEnvelope", record.envelope),
        f"result{suffix}": write("TransactionResult", record.result),
        f"resultMeta{suffix}": write("TransactionMeta", record.meta),
        "events": {name: listed for name, listed in events.items() if listed},
        "ledger": columns.ledger.sequence,
    }
    if diagnostic:
        details[f"diagnosticEvents{suffix}"] = [write("DiagnosticEvent", event) for event in diagnostic]
    return details


def get_transaction(call: Call, params: TransactionParams) -> Json:
    tx_hash = parse_hash(params.hash)
    call.archived()
    reply = call.ends(str) | {"txHash": params.hash}
    found = lookup.find_transaction(call.db, call.state, tx_hash)
    if found is None:
        return reply | {"status": "NOT_FOUND"}
    return reply | _details(found.columns, 0, params.form()) | {"createdAt": str(found.ledger.close_time)}


def get_transactions(call: Call, params: PageParams) -> Json:
    held, form = call.archived(), params.form()
    cursor, limit = params.cursor_number(held), params.limit(DEFAULT_TRANSACTIONS, MAX_TRANSACTIONS)
    ledger, rest = (params.start_ledger or 0, 0) if cursor is None else divmod(cursor, 1 << _LEDGER_SHIFT)
    if ledger < held.start:
        raise RpcError(INVALID_PARAMS, f"cursor ('{cursor}') {must_be_in(held)}")
    given, deadline = rest >> _ORDER_SHIFT, time.monotonic() + SEARCH_SECONDS
    found: list[Json] = []

    def is_full() -> bool:
        return len(found) == limit or form.size >= PAGE_BYTES

    while ledger in held:
        batches = lookup.batches_from(call.db, call.state, ledger, given)
        for columns, row in ((batch.columns, row) for batch in batches for row in range(len(batch))):
            details = _details(columns, row, form)
            found.append({"txHash": columns.hash(row).hex(), **details, "createdAt": columns.ledger.close_time})
            given += 1
            if is_full():
                break
        if is_full() or ledger == held[-1] or time.monotonic() > deadline:
            break
        ledger, given = ledger + 1, 0
    following = ledger << _LEDGER_SHIFT | given << _ORDER_SHIFT | 1
    return {"transactions": found, **call.ends(int, "CloseTimestamp"), "cursor": str(following)}
