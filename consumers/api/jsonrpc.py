"""JSON-RPC 2.0: from a request's body to the reply's."""

import logging
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from headerlast.consumers.api import methods
from headerlast.consumers.api.methods import METHODS, Json, RpcError
from headerlast.consumers.api.readers import ThreadedReaders
from headerlast.stream.errors import DataError, UnavailableError, UsageError

_log = logging.getLogger("headerlast")
MAX_BATCH_CALLS = 100
# Of those, the ones that rebuild whole ledgers.
_MAX_HEAVY_CALLS = 2


class _Call(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    id: int | float | str | UnsetType | None = UNSET
    params: dict[str, Any] | list[Any] | None = None


def _error(call_id: Any, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": message}}


async def answer(body: bytes, readers: ThreadedReaders) -> Json | list[Json] | None:
    """None if the request holds only notifications."""
    try:
        request = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return _error(None, methods.PARSE_ERROR, "the request is not JSON")
    if not isinstance(request, list):
        return await _answer_one(request, readers)
    heavy = [name for name, (_, _, is_heavy) in METHODS.items() if is_heavy]
    if (
        not 0 < len(request) <= MAX_BATCH_CALLS
        or sum(isinstance(c, dict) and c.get("method") in heavy for c in request) > _MAX_HEAVY_CALLS
    ):
        message = f"a batch holds 1 to {MAX_BATCH_CALLS} calls, and at most {_MAX_HEAVY_CALLS} of {' or '.join(heavy)}"
        return _error(None, methods.INVALID_REQUEST, message)
    return [reply for call in request if (reply := await _answer_one(call, readers))] or None


async def _answer_one(request: Any, readers: ThreadedReaders) -> Json | None:
    try:
        call = msgspec.convert(request, _Call)
    except msgspec.ValidationError as error:
        return _error(None, methods.INVALID_REQUEST, f"not a JSON-RPC 2.0 request: {error}")
    if call.id is UNSET:  # no method has an effect, so a notification has nothing to do
        return None
    if call.method not in METHODS:
        return _error(call.id, methods.METHOD_NOT_FOUND, f"method not found: this server has {', '.join(METHODS)}")
    method, params_type, heavy = METHODS[call.method]

    try:
        params = msgspec.convert(call.params or {}, params_type)
        return {
            "jsonrpc": "2.0",
            "id": call.id,
            "result": await readers.run(lambda db, state: method(db, state, params), heavy=heavy),
        }
    except (msgspec.ValidationError, UsageError) as error:
        return _error(call.id, methods.INVALID_PARAMS, f"invalid parameters: {error}")
    except RpcError as error:
        return _error(call.id, *error.args)
    except DataError as error:
        return _error(call.id, methods.INTERNAL_ERROR, error.message)
    except UnavailableError as error:
        _log.error("%s", error.message)
        return _error(call.id, methods.INTERNAL_ERROR, "the store is unavailable")
