"""Asks an RPC server for ledgers: in pages of a size that it and its proxies give, from whichever replica has them.

Only JSON-RPC's own codes for a wrong request are taken to last. Providers put their own codes and words in
front of Stellar RPC's, so whatever else a server says is waited out.
"""

import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import Struct

from headerlast.producers.files.forms import Failure, LedgerPage, Reply
from headerlast.producers.retrying import Backoff, PassingError
from headerlast.producers.web import Client, TooLargeError
from headerlast.stream import limits
from headerlast.stream.errors import UnavailableError, UsageError, gap

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
_WRONG_REQUEST = (-32700, -32600, -32601, -32602)
# JSON-RPC's internal error, and Stellar RPC's code for a request that ran past its time limit.
_TOO_HEAVY = (-32603, -32001)
_RATE_LIMITED = (429, -32005, -32029)
_RATE = re.compile(r"(?i)rate.?limit|too many requests|quota|throttl|credits|per (second|minute|hour|day)")
_PAGE_LIMIT = re.compile(r"(?i)\blimit (must|should|may|can)|pagination|page (size|limit)")
_TOO_LARGE = re.compile(r"(?i)too (large|big)|(response|reply|payload|body) size")
_HELD = re.compile(r"oldest ledger: (\d{1,10}) and the latest ledger: (\d{1,10})")
# Pages start small, and double up to the server's usual limit while they stay under about this size.
_FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS = 8, 200
_PAGE_BYTES = 32 * limits.MIB
# One address may stand for replicas whose histories differ. A ledger is outside the retention once it has been
# refused so many times in a row or, if the address has been seen to hold it, for some five minutes.
_TRIES, _TRY_SECONDS = 12, 0.2
_TRIES_IF_SEEN, _TRY_SECONDS_IF_SEEN = 66, 5
LAKE_HINT = "Name a data lake that holds them before the server, or with `fill_from=`."


class _RejectedError(UnavailableError):
    """The server understood the request and said no."""


class _PageLimitError(UnavailableError):
    """The server allows fewer ledgers in a page."""


class _Network(Struct):
    passphrase: str


class _Latest(Struct):
    sequence: int


class _Health(Struct, rename="camel"):
    oldest_ledger: int
    latest_ledger: int


class RpcClient:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._web = Client("the RPC server", url, headers, patient=True)
        self.name, self.retries = self._web.name, self._web.retries
        self._understood: set[str] = set()  # the methods that it has answered properly
        self._limit, self._max_limit = _FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS
        self._oldest_seen = math.inf
        self.latest: int | None = None  # as the last reply had it

    async def network(self) -> str:
        return (await self._call("getNetwork", _Network)).passphrase

    async def latest_ledger(self) -> int:
        self.latest = (await self._call("getLatestLedger", _Latest)).sequence
        return self.latest

    async def page(self, wanted: int, cursor: str, at_most: int | None, *, patient: bool = True) -> LedgerPage | None:
        """Ledgers from `wanted` on, or None if the server does not have it yet."""
        seen = patient and self._oldest_seen <= wanted
        backoff, broken = Backoff(_TRY_SECONDS_IF_SEEN if seen else _TRY_SECONDS), 0

        def attempt() -> LedgerPage:
            nonlocal broken
            limit = min(self._limit, at_most or self._limit)
            params = (
                {"pagination": {"limit": limit, "cursor": cursor}}
                if cursor
                else {"pagination": {"limit": limit}, "startLedger": wanted}
            )
            try:
                return self._ask("getLedgers", LedgerPage, params, hang_up=backoff.failures > 0)
            except _PageLimitError:
                if limit == 1:
                    raise
                self._limit = self._max_limit = limit // 2
                return attempt()
            except PassingError as error:
                broken += error.broken
                if limit > 1 and (error.too_much or broken > 1):
                    self._limit, self._max_limit, broken = limit // 2, limit // 2, 0
                raise

        while True:
            try:
                page = await self._persist(attempt)
                break
            except _RejectedError as error:
                match = _HELD.search(error.message)
                held = _Health(int(match[1]), int(match[2])) if match else await self._call("getHealth", _Health)
                self.latest = held.latest_ledger
                if wanted >= held.latest_ledger:  # the very latest may have closed since the refusal
                    return None
                if backoff.failures + 1 >= (_TRIES_IF_SEEN if seen else _TRIES):
                    self._oldest_seen = math.inf
                    if wanted >= held.oldest_ledger:
                        raise
                    why = f"they are outside the retention of {self.name},"
                    why += f" which holds ledgers {held.oldest_ledger} to {held.latest_ledger}"
                    raise gap(wanted, held.oldest_ledger - 1, why, LAKE_HINT) from None
                if seen and backoff.failures == 1:
                    _log.warning("%s; trying again, in case another replica has the ledger", error.message)
            await backoff.wait()
        self.latest, self._oldest_seen = page.latest_ledger, min(self._oldest_seen, wanted)
        if page.ledgers:
            fitting = _PAGE_BYTES * len(page.ledgers) // (1 + sum(len(ledger.metadata_xdr) for ledger in page.ledgers))
            self._limit = max(min(2 * self._limit, self._max_limit, fitting), 1)
            self._max_limit = min(self._max_limit + 1, _MAX_PAGE_LEDGERS)
        return page

    async def _persist(self, attempt: Callable[[], _T]) -> _T:
        return await trio.to_thread.run_sync(self.retries.run, attempt, abandon_on_cancel=True)

    async def _call(self, method: str, result: type[_T]) -> _T:
        return await self._persist(lambda: self._ask(method, result))

    def _ask(self, method: str, result: type[_T], params: Any = None, *, hang_up: bool = False) -> _T:
        request = {"jsonrpc": "2.0", "id": 1, "method": method} | ({"params": params} if params else {})
        try:
            body = self._web.ask("POST", self._web.url, limits.MAX_TEXT_BYTES, json=request, hang_up=hang_up)
            assert isinstance(body, bytes)
            reply = msgspec.json.decode(body, type=Reply)
            if reply.error is None:
                answer = msgspec.json.decode(reply.result, type=result)
                self._understood.add(method)
                return answer
        except TooLargeError:
            raise PassingError("the reply is over the size limit", too_much=True) from None
        except msgspec.ValidationError as error:
            if method in self._understood:  # a provider's own kind of error, or a null from a replica that is starting
                raise PassingError(f"the reply is not Stellar RPC's: {error}", broken=True) from None
            raise UnavailableError(f"{self.name} does not answer {method} as Stellar RPC does: {error}") from None
        except (msgspec.DecodeError, RecursionError):
            raise PassingError("the reply is not JSON-RPC", broken=True) from None
        raise self._sort(method, reply.error if isinstance(reply.error, Failure) else Failure(message=reply.error))

    def _sort(self, method: str, failure: Failure) -> Exception:
        code, message = failure.code, self._web.scrub(failure.message)[: limits.MAX_MESSAGE_BYTES]
        refusal, cause = f"the RPC server {self.name} refused {method}: {message!r}", f"{method}: {message!r}"
        if "keeps no archive" in message:  # `headerlast serve` says so with the code of an internal error
            hint = "That store was ingested with `archive=False`, so it has no ledgers to give. Name another source."
            return UsageError(refusal, hint=hint)
        if _HELD.search(message):
            return _RejectedError(refusal)
        if code in _RATE_LIMITED or _RATE.search(message):
            return PassingError(cause, limited=True)
        if _PAGE_LIMIT.search(message):
            return _PageLimitError(refusal)
        if code in _TOO_HEAVY or _TOO_LARGE.search(message):
            return PassingError(cause, too_much=True)
        if "limit" in message.lower():
            return PassingError(cause, limited=True)
        return _RejectedError(refusal) if code in _WRONG_REQUEST else PassingError(cause)
