"""JSON-RPC 2.0: from a request's body to the reply's."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from headerlast.consumers.api.pools import Pool
from headerlast.consumers.api.rpc import events, methods
from headerlast.consumers.api.rpc.call import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    Backend,
    Json,
    NoParams,
    PageParams,
    RpcError,
)
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.limits import MIB

_log = logging.getLogger("headerlast")
MAX_BATCH_CALLS = 100
# Of those, the ones that rebuild whole ledgers.
_MAX_REBUILDING_CALLS = 2
_REBUILDING = ("getLatestLedger", "getLedgers")
# The calls that follow this much of a batch's reply get an error.
MAX_BATCH_BYTES = 64 * MIB


class _Method(Struct, frozen=True):
    answer: Callable[[Backend, Any], Json]
    params: type[NoParams]
    pool: Pool


_METHODS = {
    "getHealth": _Method(methods.get_health, NoParams, Pool.LOOKUPS),
    "getNetwork": _Method(methods.get_network, NoParams, Pool.LOOKUPS),
    "getVersionInfo": _Method(methods.get_version_info, NoParams, Pool.LOOKUPS),
    "getTransaction": _Method(methods.get_transaction, methods.TransactionParams, Pool.LOOKUPS),
    "getTransactions": _Method(methods.get_transactions, PageParams, Pool.SEARCHES),
    "getEvents": _Method(events.get_events, events.EventsParams, Pool.SEARCHES),
    "getFeeStats": _Method(methods.get_fee_stats, NoParams, Pool.LEDGERS),
    "getLatestLedger": _Method(methods.get_latest_ledger, NoParams, Pool.LEDGERS),
    "getLedgers": _Method(methods.get_ledgers, PageParams, Pool.LEDGERS),
}


class _Request(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    id: int | float | str | UnsetType | None = UNSET
    params: dict[str, Any] | list[Any] | None = None


def _error(request_id: Any, code: int, message: str) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}})


def _request(decoded: Any) -> _Request | bytes:
    try:
        return msgspec.convert(decoded, _Request)
    except msgspec.ValidationError as error:
        return _error(None, INVALID_REQUEST, f"not a JSON-RPC 2.0 request: {error}")


class Batch:
    """The one call or several of a body. They are answered in turn, in the pool of the costliest."""

    def __init__(self, body: bytes) -> None:
        self._is_list = False
        # Each request, or the error that answers it.
        self._items = self._parse(body)
        names = [item.method for item in self._items if isinstance(item, _Request)]
        self.rebuilds_ledgers = any(name in _REBUILDING for name in names)
        least = Pool.BATCHES if len(names) > 1 else Pool.LOOKUPS
        self.pool = max([least, *(_METHODS[name].pool for name in names if name in _METHODS)])

    def _parse(self, body: bytes) -> list[_Request | bytes]:
        try:
            decoded = msgspec.json.decode(body)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return [_error(None, PARSE_ERROR, "the request is not JSON")]
        if not isinstance(decoded, list):
            return [_request(decoded)]
        rebuilding = sum(isinstance(one, dict) and one.get("method") in _REBUILDING for one in decoded)
        if not 0 < len(decoded) <= MAX_BATCH_CALLS or rebuilding > _MAX_REBUILDING_CALLS:
            most = f"at most {_MAX_REBUILDING_CALLS} of {' or '.join(_REBUILDING)}"
            return [_error(None, INVALID_REQUEST, f"a batch holds 1 to {MAX_BATCH_CALLS} calls, and {most}")]
        self._is_list = True
        return list(map(_request, decoded))

    def answer(self, backend: Backend) -> bytes:
        """Empty if the body holds only notifications: no method has an effect, so they have nothing to do."""
        replies: list[bytes] = []
        for item in self._items:
            if isinstance(item, bytes):
                replies.append(item)
            elif item.id is UNSET:
                continue
            elif sum(map(len, replies)) >= MAX_BATCH_BYTES:
                replies.append(_error(item.id, INVALID_REQUEST, "the batch's reply is full: send this call again"))
            else:
                replies.append(_answer(item, backend))
        joined = b",".join(replies)
        return b"[%b]" % joined if self._is_list and replies else joined


def _answer(request: _Request, backend: Backend) -> bytes:
    if (method := _METHODS.get(request.method)) is None:
        message = f"method not found: this server has {', '.join(_METHODS)}. Others need a Stellar RPC server"
        return _error(request.id, METHOD_NOT_FOUND, message)
    try:
        params = msgspec.convert(request.params or {}, method.params)
        result = method.answer(backend, params)
        return msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "result": result})
    except (msgspec.ValidationError, UsageError) as error:
        return _error(request.id, INVALID_PARAMS, f"invalid parameters: {error}")
    except RpcError as error:
        return _error(request.id, *error.args)
    except DataError as error:
        return _error(request.id, INTERNAL_ERROR, error.message)
    except UnavailableError as error:
        _log.error("%s", error.message)
        return _error(request.id, INTERNAL_ERROR, "the store is unavailable")
