"""Stellar RPC's `getLedgers` as a source.

Ledgers come in pages of a size that the server and its proxies will give, from whichever replica has them. Only
JSON-RPC's own codes for a wrong request are taken to last. Providers put their own codes and words in front of Stellar
RPC's, so whatever else a server says is waited out.
"""

import logging
import math
import re
from collections import deque
from collections.abc import Callable, Generator, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import Struct

from headerlast.producers.files.forms import Failure, LedgerPage, Reply
from headerlast.producers.pumping import pump
from headerlast.producers.retrying import Backoff, PassingError
from headerlast.producers.web import HttpClient, TooLargeError
from headerlast.stream import limits
from headerlast.stream.errors import DataError, GapError, UnavailableError, UsageError, blame, gap
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source, first_closed_from
from headerlast.stream.times import format_time
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Network, Record, header_only, in_chunks

_log = logging.getLogger("headerlast")
_T = TypeVar("_T")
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
_LAKE_HINT = "Name a data lake that holds them before the server, or with `fill_from=`."
_STEP_SECONDS = 0.5
# The public networks close a ledger every 5 to 6 s. Any other source is asked at least as often.
_USUAL_SECONDS, _LONGEST_SECONDS = 5, 6
_REMEMBERED_CLOSES = 16
# Polls one step apart for a ledger that is due. After these the network has stalled, and they spread out.
_EAGER_POLLS = 6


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
    """Calls to one server, each tried until it is answered or the failure is one that lasts."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._web = HttpClient("the RPC server", url, headers, patient=True)
        self.name, self.retries = self._web.name, self._web.retries
        self._understood: set[str] = set()  # the methods that it has answered properly
        self._limit, self._max_limit = _FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS
        self._oldest_seen = math.inf
        self.latest: int | None = None  # as the last reply had it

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
                held = _Health(int(match[1]), int(match[2])) if match else await self.call("getHealth", _Health)
                self.latest = held.latest_ledger
                if wanted >= held.latest_ledger:  # the very latest may have closed since the refusal
                    return None
                if backoff.failures + 1 >= (_TRIES_IF_SEEN if seen else _TRIES):
                    self._oldest_seen = math.inf
                    if wanted >= held.oldest_ledger:
                        raise
                    why = f"they are outside the retention of {self.name},"
                    why += f" which holds ledgers {held.oldest_ledger} to {held.latest_ledger}"
                    raise gap(wanted, held.oldest_ledger - 1, why, _LAKE_HINT) from None
                if seen and backoff.failures == 1:
                    _log.warning("%s; trying again, in case another replica has the ledger", error.message)
            await backoff.wait()
        self.latest, self._oldest_seen = page.latest_ledger, min(self._oldest_seen, wanted)
        if page.ledgers:
            fitting = _PAGE_BYTES * len(page.ledgers) // (1 + sum(len(ledger.metadata_xdr) for ledger in page.ledgers))
            self._limit = max(min(2 * self._limit, self._max_limit, fitting), 1)
            self._max_limit = min(self._max_limit + 1, _MAX_PAGE_LEDGERS)
        return page

    async def header(self, ledger: int) -> Header:
        page = await self.page(ledger, "", 1, patient=False)
        for lcm in page.lcms() if page else ():
            return lcm.header
        raise UnavailableError(f"the RPC server {self.name} did not send ledger {ledger}")

    async def _persist(self, attempt: Callable[[], _T]) -> _T:
        return await trio.to_thread.run_sync(self.retries.run, attempt, abandon_on_cancel=True)

    async def call(self, method: str, result: type[_T]) -> _T:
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


class Polling:
    """When to ask for the next ledger, so that few requests are paid for and none comes late.

    Close times give the interval between ledgers, and our own clock gives the phase: a poll that finds a ledger just
    after one that didn't shows when it arrived. A first poll that succeeds may have been late, so each such poll
    moves the next one earlier, until one misses again.
    """

    def __init__(self) -> None:
        self._closes: deque[int] = deque(maxlen=_REMEMBERED_CLOSES)
        self._early: float = _LONGEST_SECONDS  # the phase is not known yet
        self._due = 0.0
        self._late = 0
        self._missed = False

    def closed(self, close_time: int) -> None:
        self._closes.append(close_time)

    def found(self, asked_at: float) -> float:
        """A poll has brought the server's latest ledger. Returns the time for the next."""
        closes = self._closes
        interval = (closes[-1] - closes[0]) / (len(closes) - 1) if len(closes) > 1 else _USUAL_SECONDS
        self._due = asked_at + min(interval, _LONGEST_SECONDS)
        self._early = _STEP_SECONDS / 4 if self._missed else min(2 * self._early, _LONGEST_SECONDS)
        self._missed, self._late = False, 0
        return max(self._due - self._early, asked_at + _STEP_SECONDS)

    def missed(self, asked_at: float) -> float:
        """A poll has brought nothing. Returns the time for the next."""
        self._missed = True
        self._late += asked_at >= self._due
        return asked_at + min(_STEP_SECONDS * max(self._late - _EAGER_POLLS, 1), _USUAL_SECONDS)


class Rpc(Source):
    """Follows the server without end. With no start it begins at the latest ledger."""

    repeatable = seeks = True

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.client = RpcClient(url, headers)

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return self.client.retries.count

    @property
    def last_ledger(self) -> int | None:  # type: ignore[override]
        return self.client.latest

    async def produce(self, request: Request, send: Send) -> None:
        network = (await self.client.call("getNetwork", _Network)).passphrase
        await send([Network(network)])
        converter, polling = LcmConverter(network, request.after), Polling()
        wanted, cursor = await self._first(request), ""
        tip, compared, poll_at = request.after.sequence if request.after else 0, None, 0.0
        while not request.exceeds(wanted, 0):
            await trio.sleep_until(poll_at)
            asked_at = trio.current_time()
            at_most = request.end - wanted + 1 if isinstance(request.end, int) else None
            page = await self.client.page(wanted, cursor, at_most)
            if page and page.ledgers:
                await pump(self._convert(page, wanted, converter, polling), send)
                wanted, cursor = wanted + len(page.ledgers), page.cursor
                tip = max(tip, wanted - 1)
                poll_at = polling.found(asked_at) if wanted > page.latest_ledger else 0
                continue
            poll_at = polling.missed(asked_at)
            # A server behind the reader may be slow, or on a chain that was reset: its latest ledger tells which.
            if (latest := self.client.latest) and latest < tip and latest != compared:
                for lcm in behind.lcms() if (behind := await self.client.page(latest, "", 1)) else ():
                    await send(header_only(lcm.header))
                    compared = latest

    async def _first(self, request: Request) -> int:
        first = request.first()
        latest = self.client.latest = (await self.client.call("getLatestLedger", _Latest)).sequence
        if first is None:
            return min(latest, request.end) if isinstance(request.end, int) else latest
        return await self._find(first, latest) if isinstance(first, datetime) else max(first, FIRST_LEDGER)

    async def _find(self, instant: datetime, latest: int) -> int:
        page = await self.client.page(latest, "", 1)
        times: dict[int, int] = {}
        floor = FIRST_LEDGER

        async def close_time(ledger: int) -> int:
            nonlocal floor
            if ledger >= floor and ledger not in times:
                try:
                    times[ledger] = (await self.client.header(ledger)).close_time
                except GapError as error:  # a full server drops its oldest ledger at every close
                    floor = (error.last or ledger) + 1
            return times.get(ledger, 0)

        def too_late(first: int) -> bool:
            return first - 1 not in times and times.get(first, 0) > instant.timestamp()

        first = await first_closed_from(instant, range(page.oldest_ledger if page else latest, latest + 1), close_time)
        if too_late(first):
            # An archive server has older ledgers than its `oldestLedger`, and says which only in a refusal.
            await close_time(floor)
            first = await first_closed_from(instant, range(min(floor, first), first), close_time)
        if too_late(first):
            error = GapError(
                f"{format_time(instant)} is outside the retention of {self.client.name}, "
                f"which starts at ledger {first}, {format_time(times[first])}",
                hint=_LAKE_HINT,
            )
            error.last = first - 1
            raise error
        return first

    def _convert(
        self, page: LedgerPage, wanted: int, converter: LcmConverter, polling: Polling
    ) -> Generator[list[Record], None, None]:
        with blame(self.client.name):
            for sequence, lcm in enumerate(page.lcms(), wanted):
                if lcm.header.sequence != sequence:
                    raise DataError(f"it sent ledger {lcm.header.sequence} in place of {sequence}", ledger=sequence)
                polling.closed(lcm.header.close_time)
                yield from in_chunks(converter.feed(lcm))
