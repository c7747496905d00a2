"""JSON-RPC over HTTP that outlasts a flaky server."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
import msgspec
import trio

from headerlast.producers.backoff import Backoff
from headerlast.producers.files.rpc_replies import Failure, Reply
from headerlast.producers.rpc.failures import PassingError, sort_error
from headerlast.producers.urls import MAX_REDIRECTS, Address, new_client
from headerlast.stream import limits
from headerlast.stream.errors import UnavailableError, UnreachableError

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
TIMEOUT_SECONDS = 30
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 3600
# A server that has never answered probably has the wrong address. One that has is waited for without end.
_FIRST_CONTACT_TRIES = 6


class TooMuchError(Exception):
    """A smaller request may do better."""


class _BrokenError(PassingError):
    """A failure below JSON-RPC. Twice in a row, it may be a proxy's way to refuse a large reply."""


class RpcClient:
    def __init__(self, address: Address) -> None:
        self._address = address
        self.name = address.name
        self._backoff = Backoff(_MAX_BACKOFF_SECONDS)
        self.answered = False
        self._understood: set[str] = set()  # the methods that it has answered properly
        self.retries = 0

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._backoff.reset()
        async with new_client(httpx.AsyncClient, TIMEOUT_SECONDS) as self._http:
            yield

    async def call(
        self, method: str, result: type[_T], params: Any = None, *, can_shrink: bool = False, hang_up: bool = False
    ) -> _T:
        """With `hang_up` the connection is not used again, so that a balancer may choose another replica."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method} | ({"params": params} if params else {})
        broken = 0
        while True:
            try:
                body = await self._post(request, {"connection": "close"} if hang_up else {})
                answer = await trio.to_thread.run_sync(self._decode, method, body, result)
            except PassingError as error:
                self.retries += 1
                self.answered |= error.limited
                cause = self._address.scrub(str(error))
                if not self.answered and self._backoff.failures + 1 >= _FIRST_CONTACT_TRIES:
                    raise UnreachableError(f"can't reach the RPC server {self.name}: {cause}") from None
                if self.answered:
                    _log.warning("%s: %s: %s; trying again", self.name, method, cause)
                await self._backoff.wait(max(error.wait, self._retry_after))
                broken += isinstance(error, _BrokenError)
                if can_shrink and (error.too_much or broken > 1):
                    raise TooMuchError from None
            else:
                self.answered = True
                self._understood.add(method)
                self._backoff.reset()
                return answer

    async def _post(self, request: Any, headers: dict[str, str]) -> bytearray:
        url, self._retry_after = self._address.url, 0.0
        try:
            for _ in range(MAX_REDIRECTS + 1):
                sent = {**self._address.headers_for(url), **headers}
                async with self._http.stream("POST", url, json=request, headers=sent) as response:
                    if not response.has_redirect_location:
                        return await self._body(response)
                    url = self._address.redirected(response)
        except httpx.HTTPError as error:
            kind = PassingError if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else _BrokenError
            raise kind(str(error) or type(error).__name__, too_much=isinstance(error, httpx.ReadTimeout)) from None
        raise self._address.endless_redirects()

    async def _body(self, response: httpx.Response) -> bytearray:
        status, body = response.status_code, bytearray()
        self._retry_after = _retry_after(response.headers.get("retry-after", ""))
        if status == 429:
            raise PassingError("HTTP 429", limited=True)
        # 501 is how a server of plain files refuses a POST.
        if status in (408, 413) or (status >= 500 and (self.answered or status != 501)):
            raise _BrokenError(f"HTTP {status}", too_much=status in (408, 413, 504, 524))
        if status != 200:
            hint = "Check the URL, and the API key if it needs one."
            raise UnavailableError(f"the RPC server {self.name} answered HTTP {status}", hint=hint)
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > limits.MAX_TEXT_BYTES:
                raise PassingError("the reply is over the size limit", too_much=True)
        return body

    def _decode(self, method: str, body: bytearray, result: type[_T]) -> _T:
        try:
            reply = msgspec.json.decode(body, type=Reply)
            if reply.error is None:
                return msgspec.json.decode(reply.result, type=result)
        except msgspec.ValidationError as error:
            if method in self._understood:  # a provider's own kind of error, or a null from a replica that is starting
                raise _BrokenError(f"the reply is not Stellar RPC's: {error}") from None
            raise UnavailableError(f"{self.name} does not answer {method} as Stellar RPC does: {error}") from None
        except (msgspec.DecodeError, RecursionError):
            raise _BrokenError("the reply is not JSON-RPC") from None
        failure = reply.error if isinstance(reply.error, Failure) else Failure(message=reply.error)
        message = self._address.scrub(failure.message)[: limits.MAX_MESSAGE_BYTES]
        raise sort_error(self.name, method, failure.code, message)


def _retry_after(header: str) -> float:
    """The header holds seconds or an HTTP date."""
    try:
        seconds = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
    return min(seconds, _MAX_RETRY_AFTER_SECONDS)
