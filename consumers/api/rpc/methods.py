"""The methods that tell of the server, its ledgers, its transactions and their fees."""

import functools
import importlib.metadata
import threading
import time
from collections import Counter
from itertools import chain

from msgspec import Struct

from headerlast.consumers.api.rpc.call import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    PAGE_BYTES,
    Call,
    Form,
    Json,
    NoParams,
    PageParams,
    RpcError,
    in_one_snapshot,
    must_be_in,
)
from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.paging import PAGE_SECONDS
from headerlast.consumers.archive.queries import parse_hash
from headerlast.stream.lcm.to_lcm import history_entry, to_lcm
from headerlast.stream.ledger.columns import Columns, envelope_paths
from headerlast.stream.wire.records import TxRun, TxSet
from headerlast.stream.xdr.pack import u32
from headerlast.stream.xdr.plan import Plan

# How many ledgers or transactions a page has.
DEFAULT_LIMIT, MAX_LIMIT = 50, 200
_SECONDS_PER_LEDGER = 5
# A cursor of transactions holds a ledger, how many of its transactions were given, and the number 1.
_LEDGER_SHIFT, _ORDER_SHIFT = 32, 12
_DIAGNOSTIC = Plan("DiagnosticEvent")
# Stellar RPC gives these fields their zeros, and does not leave them out.
_NOT_FOUND = {
    "status": "NOT_FOUND",
    "applicationOrder": 0,
    "feeBump": False,
    "events": {},
    "ledger": 0,
    "createdAt": "0",
}
CLASSIC_LEDGERS, SOROBAN_LEDGERS = 10, 50
_PERCENTILES = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
# The operation types INVOKE_HOST_FUNCTION, EXTEND_FOOTPRINT_TTL and RESTORE_FOOTPRINT.
_SOROBAN_OPERATIONS = (24, 25, 26)
_FEES = Plan(
    "TransactionResultMetaV2",
    "result.feeCharged",
    envelope_paths("tx")["bodies"],
    "txApplyProcessing.v3|v4.sorobanMeta.ext.v1.totalNonRefundableResourceFeeCharged|totalRefundableResourceFeeCharged",
)


@in_one_snapshot
def get_health(call: Call, _: NoParams) -> Json:
    lag = time.time() - call.tip().close_time
    if call.max_lag is not None and lag > call.max_lag:
        message = f"latency ({lag:.0f}s) since last known ledger closed is too high (>{call.max_lag}s)"
        raise RpcError(INTERNAL_ERROR, message)
    archive = call.state.archive
    window = archive.retention // _SECONDS_PER_LEDGER if archive.enabled else 0
    return {"status": "healthy", **call.ends(str), "ledgerRetentionWindow": window}


@in_one_snapshot
def get_network(call: Call, _: NoParams) -> Json:
    return {"passphrase": call.state.network, "protocolVersion": call.tip().header.version}


@functools.cache
def _version() -> str:
    return importlib.metadata.version("headerlast")


@in_one_snapshot
def get_version_info(call: Call, _: NoParams) -> Json:
    """The fields that describe a build of Stellar RPC and its core are empty, since clients require them."""
    return {
        "version": f"{_version()}-headerlast",
        "commitHash": "",
        "buildTimestamp": "",
        "captiveCoreVersion": "",
        "protocolVersion": call.tip().header.version,
    }


def _latest_lcm(call: Call) -> bytes:
    """Without its transaction set a ledger is given with no transactions, since clients fail on what is not XDR."""
    tip, network = call.tip(), str(call.state.network)
    records = list(lookup.ledger_records(call.db, call.state, tip.sequence)) if call.state.archived else []
    if any(isinstance(record, TxSet) for record in records):
        return to_lcm(records, network)
    opened, close = tip.open_and_close()
    return to_lcm([opened, TxSet(phases=()), close], network)


@in_one_snapshot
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


@in_one_snapshot
def get_ledgers(call: Call, params: PageParams) -> Json:
    db, state, held, form = call.db, call.state, call.archived(), params.form()
    cursor = params.cursor_number(held)
    first = params.start_ledger or 0 if cursor is None else cursor + 1
    if first not in held:
        raise RpcError(INVALID_PARAMS, f"cursor ('{cursor}') {must_be_in(held)}")
    ledgers = []
    for sequence in range(first, held.stop)[: params.limit(DEFAULT_LIMIT, MAX_LIMIT)]:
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


class TransactionParams(NoParams):
    hash: str


def _details(columns: Columns, row: int, form: Form) -> Json:
    record, write, suffix = columns.record(row), form.write, form.suffix
    own, lists = (one.pick(one.of_row(row)).slices(columns.data) for one in (columns.fee_events, columns.diagnostics))
    # Before V4 meta, Stellar RPC gives a Soroban transaction one list of events, and any other none.
    counted = columns.operations if record.meta.startswith(u32(4)) else columns.soroban
    operations: list[list[bytes]] = [[] for _ in counted.of_row(row)]
    for at in columns.events.of_row(row) if operations else ():
        operations[columns.event_operations[at]].append(columns.events.slice(columns.data, at))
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
    if diagnostic := [event for listed in lists for event in _DIAGNOSTIC.items(listed)]:
        details[f"diagnosticEvents{suffix}"] = [write("DiagnosticEvent", event) for event in diagnostic]
    return details


@in_one_snapshot
def get_transaction(call: Call, params: TransactionParams) -> Json:
    tx_hash = parse_hash(params.hash)
    call.archived()
    reply = call.ends(str) | {"txHash": params.hash}
    found = lookup.find_transaction(call.db, call.state, tx_hash, proofs=False)
    if found is None:
        return reply | _NOT_FOUND
    return reply | _details(found.columns, 0, params.form()) | {"createdAt": str(found.ledger.close_time)}


@in_one_snapshot
def get_transactions(call: Call, params: PageParams) -> Json:
    held, form = call.archived(), params.form()
    cursor, limit = params.cursor_number(held), params.limit(DEFAULT_LIMIT, MAX_LIMIT)
    ledger, rest = (params.start_ledger or 0, 0) if cursor is None else divmod(cursor, 1 << _LEDGER_SHIFT)
    if ledger < held.start:
        raise RpcError(INVALID_PARAMS, f"cursor ('{cursor}') {must_be_in(held)}")
    given, deadline = rest >> _ORDER_SHIFT, time.monotonic() + PAGE_SECONDS
    found: list[Json] = []

    def is_full() -> bool:
        return len(found) == limit or form.size >= PAGE_BYTES

    while ledger in held:
        batches = lookup.batches_from(call.db, call.state, ledger, given, proofs=False)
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


class _Fees(Struct, frozen=True):
    classic: list[int]
    soroban: list[int]


# The fees of recent ledgers, by their hashes, so that each ledger is read once.
_known: dict[bytes, _Fees] = {}
_lock = threading.Lock()


def _add_fees(run: TxRun, fees: _Fees) -> None:
    """A classic transaction's inclusion fee is what it was charged for each operation. A Soroban transaction's is what
    it was charged beyond its resource fees, and is known only if core wrote those into the meta.
    """
    data = run.buffer
    charged, operations, resources = _FEES.walk(data, run.bodies())
    types = operations.words(data)
    for row, xdr in enumerate(charged.slices(data)):
        fee, own = int.from_bytes(xdr), operations.of_row(row)
        if len(own) == 1 and types[own.start] in _SOROBAN_OPERATIONS:
            if parts := resources.of_row(row):
                fees.soroban.append(fee - sum(int.from_bytes(resources.slice(data, part)) for part in parts))
        elif own:
            fees.classic.append(fee // len(own))


def _recent_fees(call: Call) -> list[_Fees]:
    window = {
        lookup.stored_ledger(call.db, call.state, sequence).header.hash: sequence
        for sequence in call.archived()[-SOROBAN_LEDGERS:]
    }
    with _lock:
        for old in _known.keys() - window.keys():
            del _known[old]
        for ledger_hash in window.keys() - _known.keys():
            fees = _Fees([], [])
            for record in lookup.ledger_records(call.db, call.state, window[ledger_hash]):
                if isinstance(record, TxRun):
                    _add_fees(record, fees)
            _known[ledger_hash] = fees
        return [_known[ledger_hash] for ledger_hash in window]


def _distribution(by_ledger: list[list[int]]) -> Json:
    """Percentiles are by nearest rank, and the mode is the least of the commonest fees. No fees give zeros."""
    fees = sorted(chain.from_iterable(by_ledger))
    ranked = fees or [0]
    figures = {"max": ranked[-1], "min": ranked[0], "mode": Counter(ranked).most_common(1)[0][0]}
    figures |= {f"p{percent}": ranked[(percent * len(ranked) - 1) // 100] for percent in _PERCENTILES}
    figures["transactionCount"] = len(fees)
    return {name: str(figure) for name, figure in figures.items()} | {"ledgerCount": len(by_ledger) if fees else 0}


@in_one_snapshot
def get_fee_stats(call: Call, _: NoParams) -> Json:
    recent = _recent_fees(call)
    return {
        "sorobanInclusionFee": _distribution([fees.soroban for fees in recent]),
        "inclusionFee": _distribution([fees.classic for fees in recent[-CLASSIC_LEDGERS:]]),
        "latestLedger": call.tip().sequence,
    }
