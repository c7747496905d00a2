"""What the methods share: the store as one call sees it, common parameters and fields, and the error codes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Raw, Struct

from headerlast.consumers.api.pools import ServedStore
from headerlast.consumers.archive import lookup
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream.limits import MIB
from headerlast.stream.xdr.values import xdr_to_json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
# A page ends with the item that takes it past this much XDR, or JSON where that was asked for.
PAGE_BYTES = 16 * MIB

_Params = TypeVar("_Params")
Json = dict[str, Any]
Uint32 = Annotated[int, Meta(ge=0, le=0xFFFFFFFF)]


class RpcError(Exception):
    """Arguments: the code and the message."""


class Form:
    """Writes XDR in the form that a call asked for, and counts how much it has written."""

    def __init__(self, *, json: bool) -> None:
        self.json = json
        # What ends the name of a field that holds XDR.
        self.suffix = "Json" if json else "Xdr"
        self.size = 0

    def write(self, type_name: str, xdr: bytes) -> bytes | Raw:
        """Bytes become base64 as the reply is encoded."""
        written = Raw(xdr_to_json(type_name, xdr)) if self.json else xdr
        self.size += len(written)
        return written


class NoParams(Struct, kw_only=True, forbid_unknown_fields=True, rename="camel"):
    """Every method takes `xdrFormat`, and its other parameters extend this."""

    xdr_format: Literal["", "base64", "json"] | None = None

    def form(self) -> Form:
        return Form(json=self.xdr_format == "json")


class Pagination(Struct, forbid_unknown_fields=True):
    cursor: str | None = None
    limit: Uint32 | None = None


class PageParams(NoParams):
    start_ledger: Uint32 | None = None
    pagination: Pagination | None = None

    @property
    def cursor(self) -> str | None:
        return self.pagination.cursor if self.pagination else None

    def limit(self, default: int, most: int, code: int = INVALID_REQUEST) -> int:
        limit = (self.pagination and self.pagination.limit) or default
        if limit > most:
            raise RpcError(code, f"limit must not exceed {most}")
        return limit

    def cursor_number(self, held: range) -> int | None:
        """The cursor of a method that gives numbers. Without one, `start_ledger` is among the `held` ledgers."""
        if not (cursor := self.cursor):
            if (self.start_ledger or 0) not in held:
                raise RpcError(INVALID_REQUEST, f"start ledger ({self.start_ledger or 0}) {must_be_in(held)}")
            return None
        if self.start_ledger:
            message = f"startLedger ({self.start_ledger}) and cursor ({cursor}) cannot both be set"
            raise RpcError(INVALID_REQUEST, message)
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= len(str(2**64))):
            raise RpcError(INVALID_PARAMS, "cursor is not one that this server gave")
        return int(cursor)


def must_be_in(held: range) -> str:
    return f"must be between the oldest ledger: {held.start} and the latest ledger: {held[-1]} for this rpc instance"


class Call(Struct):
    """The store as of one moment."""

    db: Database
    state: State
    max_lag: int | None

    def tip(self) -> StoredLedger:
        if self.state.tip is None:
            raise RpcError(INTERNAL_ERROR, "the store holds no ledger yet")
        return self.state.tip

    def archived(self) -> range:
        """The archived ledgers, for a method that can't do without any."""
        self.tip()
        if not self.state.archived:
            raise RpcError(INTERNAL_ERROR, "the store keeps no archive")
        return self.state.archived

    def ends(self, time: Callable[[int], Any], name: str = "CloseTime") -> Json:
        """The oldest and latest ledgers. Stellar RPC's methods differ in the type and the name of their times."""
        tip = self.tip()
        oldest = lookup.stored_ledger(self.db, self.state, min(self.state.archive.first, tip.sequence))
        return {
            "latestLedger": tip.sequence,
            f"latestLedger{name}": time(tip.close_time),
            "oldestLedger": oldest.sequence,
            f"oldestLedger{name}": time(oldest.close_time),
        }


class Backend(Struct, frozen=True):
    """What the methods answer from. The store is unhealthy while its tip is older than `max_lag` seconds."""

    store: ServedStore
    max_lag: int | None

    @contextlib.contextmanager
    def call(self) -> Iterator[Call]:
        with self.store.snapshot() as (db, state):
            yield Call(db, state, self.max_lag)


def in_one_snapshot(method: Callable[[Call, _Params], Json]) -> Callable[[Backend, _Params], Json]:
    def answer(backend: Backend, params: _Params) -> Json:
        with backend.call() as call:
            return method(call, params)

    return answer
