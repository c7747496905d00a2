"""`getLatestLedger` and `getLedgers`."""

import contextlib

from headerlast.consumers.api.rpc.call import (
    INVALID_PARAMS,
    PAGE_BYTES,
    Call,
    Json,
    NoParams,
    PageParams,
    RpcError,
    must_be_in,
)
from headerlast.consumers.archive import lookup
from headerlast.stream.errors import DataError
from headerlast.stream.lcm.to_lcm import history_entry, to_lcm
from headerlast.stream.wire.records import TxSet

DEFAULT_LEDGERS, MAX_LEDGERS = 50, 200


def _latest_lcm(call: Call) -> bytes:
    """A ledger that can't be rebuilt is given with no transactions, since clients fail on meta that is not XDR."""
    tip, network = call.tip(), str(call.state.network)
    if call.state.archived:
        with contextlib.suppress(DataError):  # it came without a TX_SET
            return to_lcm(lookup.ledger_records(call.db, call.state, tip.sequence), network)
    opened, close = tip.open_and_close()
    return to_lcm([opened, TxSet(phases=()), close], network)


def get_latest_ledger(call: Call, params: NoParams) -> Json:
    header, form = call.tip().header, params.form()
    return {
        "id": header.hash.hex(),
        "protocolVersion": header.version,
        "sequence": header.sequence,
        "closeTime": str(header.close_time),
        f"header{form.suffix}": form.write("LedgerHeader", header.xdr),
        f"metadata{form.suffix}": form.write("LedgerCloseMeta", _latest_lcm(call)),
    }


def get_ledgers(call: Call, params: PageParams) -> Json:
    db, state, held, form = call.db, call.state, call.archived(), params.form()
    cursor = params.cursor_number(held)
    first = params.start_ledger or 0 if cursor is None else cursor + 1
    if first not in held:
        raise RpcError(INVALID_PARAMS, f"cursor ('{cursor}') {must_be_in(held)}")
    ledgers = []
    for sequence in range(first, held.stop)[: params.limit(DEFAULT_LEDGERS, MAX_LEDGERS)]:
        _, close = lookup.stored_ledger(db, state, sequence).open_and_close()
        lcm = to_lcm(lookup.ledger_records(db, state, sequence), str(state.network))
        ledgers.append(
            {
                "hash": close.header.hash.hex(),
                "sequence": sequence,
                "ledgerCloseTime": str(close.header.close_time),
                f"header{form.suffix}": form.write("LedgerHeaderHistoryEntry", history_entry(close)),
                f"metadata{form.suffix}": form.write("LedgerCloseMeta", lcm),
            }
        )
        if form.size >= PAGE_BYTES:
            break
    return {"ledgers": ledgers, **call.ends(int), "cursor": str(sequence)}
