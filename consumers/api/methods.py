"""Stellar RPC's read methods, with its fields, its types and its error codes. Some times are strings there."""

import contextlib
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.queries import parse_hash
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.consumers.json_forms import b64
from headerlast.stream.errors import DataError
from headerlast.stream.lcm.to_lcm import history_entry, to_lcm
from headerlast.stream.limits import MIB

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
)
DEFAULT_PAGE_LEDGERS, MAX_PAGE_LEDGERS = 50, 200
# A page ends with the ledger that takes it past this much XDR.
PAGE_BYTES = 16 * MIB
_SECONDS_PER_LEDGER = 5

Json = dict[str, Any]
_Uint32 = Annotated[int, Meta(ge=0, le=0xFFFFFFFF)]


class RpcError(Exception):
    """Arguments: the code and the message."""


class NoParams(Struct, forbid_unknown_fields=True):
    pass


class _Formatted(Struct, kw_only=True, forbid_unknown_fields=True, rename="camel"):
    xdr_format: str | None = None

    def __post_init__(self) -> None:
        if self.xdr_format not in (None, "", "base64"):
            raise ValueError("xdrFormat must be base64: this server does not write XDR as JSON")


class TransactionParams(_Formatted):
    hash: str


class Pagination(Struct, forbid_unknown_fields=True):
    cursor: str | None = None
    limit: _Uint32 | None = None


class LedgersParams(_Formatted):
    start_ledger: _Uint32 | None = None
    pagination: Pagination | None = None


def _tip(state: State) -> StoredLedger:
    if state.tip is None:
        raise RpcError(INTERNAL_ERROR, "the store holds no ledger yet")
    return state.tip


def _ends(db: Database, state: State, time: Callable[[int], Any]) -> Json:
    tip = _tip(state)
    oldest = lookup.stored_ledger(db, state, min(state.archive.first, tip.sequence))
    return {
        "latestLedger": tip.sequence,
        "latestLedgerCloseTime": time(tip.close_time),
        "oldestLedger": oldest.sequence,
        "oldestLedgerCloseTime": time(oldest.close_time),
    }


def _need_archive(state: State) -> None:
    if not state.archived:
        raise RpcError(INTERNAL_ERROR, "the store keeps no archive" if state.tip else "the store holds no ledger yet")


def get_health(db: Database, state: State, _: NoParams) -> Json:
    window = state.archive.retention // _SECONDS_PER_LEDGER if state.archive.enabled else 0
    return {"status": "healthy", **_ends(db, state, str), "ledgerRetentionWindow": window}


def get_network(db: Database, state: State, _: NoParams) -> Json:
    return {"passphrase": state.network, "protocolVersion": _tip(state).header.version}


def get_latest_ledger(db: Database, state: State, _: NoParams) -> Json:
    header, meta = _tip(state).header, b""
    if state.archived:
        with contextlib.suppress(DataError):  # it came without a TX_SET; the other fields are still of use
            meta = to_lcm(lookup.ledger_records(db, state, header.sequence), str(state.network))
    return {
        "id": header.hash.hex(),
        "protocolVersion": header.version,
        "sequence": header.sequence,
        "closeTime": str(header.close_time),
        "headerXdr": b64(header.xdr),
        "metadataXdr": b64(meta),
    }


def get_transaction(db: Database, state: State, params: TransactionParams) -> Json:
    tx_hash = parse_hash(params.hash)
    _need_archive(state)
    reply = _ends(db, state, str) | {"txHash": params.hash}
    tx = lookup.find_transaction(db, state, tx_hash)
    if tx is None:
        return reply | {"status": "NOT_FOUND"}
    operations, own, diagnostic = tx.events_xdr()
    events = {
        "transactionEventsXdr": list(map(b64, own)),
        "contractEventsXdr": [list(map(b64, e)) for e in operations],
    }
    return (
        reply
        | {
            "status": "SUCCESS" if tx.successful else "FAILED",
            "applicationOrder": tx.position + 1,
            "feeBump": tx.inner_hash is not None,
            "envelopeXdr": b64(tx.record.envelope),
            "resultXdr": b64(tx.record.result),
            "resultMetaXdr": b64(tx.record.meta),
            "events": {name: listed for name, listed in events.items() if listed},
            "ledger": tx.ledger,
            "createdAt": str(tx.close_time),
        }
        | ({"diagnosticEventsXdr": list(map(b64, diagnostic))} if diagnostic else {})
    )


def get_ledgers(db: Database, state: State, params: LedgersParams) -> Json:
    _need_archive(state)
    held, pagination, first = state.archived, params.pagination or Pagination(), params.start_ledger or 0
    between = f"must be between the oldest ledger: {held.start} and the latest ledger: {held[-1]} for this rpc instance"
    if cursor := pagination.cursor:
        if first:
            raise RpcError(INVALID_REQUEST, f"startLedger ({first}) and cursor ({cursor}) cannot both be set")
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= 10):
            raise RpcError(INVALID_PARAMS, "cursor is not one that this server gave")
        if (first := int(cursor) + 1) not in held:
            raise RpcError(INVALID_PARAMS, f"cursor ('{cursor}') {between}")
    elif first not in held:
        raise RpcError(INVALID_REQUEST, f"start ledger ({first}) {between}")
    limit = pagination.limit or DEFAULT_PAGE_LEDGERS
    if limit > MAX_PAGE_LEDGERS:
        raise RpcError(INVALID_REQUEST, f"limit must not exceed {MAX_PAGE_LEDGERS}")
    ledgers, size = [], 0
    for sequence in range(first, held.stop)[:limit]:
        _, close = lookup.stored_ledger(db, state, sequence).open_and_close()
        meta = to_lcm(lookup.ledger_records(db, state, sequence), str(state.network))
        ledgers.append(
            {
                "hash": close.header.hash.hex(),
                "sequence": sequence,
                "ledgerCloseTime": str(close.header.close_time),
                "headerXdr": history_entry(close),  # bytes become base64 as the reply is encoded
                "metadataXdr": meta,
            }
        )
        if (size := size + len(meta)) >= PAGE_BYTES:
            break
    return {"ledgers": ledgers, **_ends(db, state, int), "cursor": str(sequence)}


# Each method, its parameters, and whether it rebuilds whole ledgers.
METHODS: dict[str, tuple[Callable[[Database, State, Any], Json], type[Struct], bool]] = {
    "getHealth": (get_health, NoParams, False),
    "getNetwork": (get_network, NoParams, False),
    "getLatestLedger": (get_latest_ledger, NoParams, True),
    "getTransaction": (get_transaction, TransactionParams, False),
    "getLedgers": (get_ledgers, LedgersParams, True),
}
