"""JSON-RPC over HTTP that outlasts a flaky server, and never shows more of its URL than the host."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx
import msgspec
import trio

from headerlast.producers.backoff import Backoff
from headerlast.producers.files.rpc_replies import Reply
from headerlast.stream import limits
from headerlast.stream.errors import UnavailableError, UsageError

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
TIMEOUT_SECONDS = 30
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 3600
# A server that has never answered probably has the wrong address. One that has is waited for without end.
_FIRST_CONTACT_TRIES = 6
# JSON-RPC's internal error, and Stellar RPC's code for a request that ran past its time limit.
_INTERNAL_ERROR, _OVER_TIME_LIMIT = -32603, -32001
# What Stellar RPC's library makes of an error with no code, such as that of a full queue.
_SYSTEM_ERROR = -32098


class RejectedError(UnavailableError):
    """The server understood the request and said no."""


class TooMuchError(Exception):
    """The request timed out or its reply was too large: a smaller one may do."""


class _PassingError(Exception):
    def __init__(self, cause: str, retry_after: float = 0, *, too_much: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.too_much = too_much


class RpcClient:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._url = httpx.URL(url)
        except (ValueError, httpx.InvalidURL):
            raise UsageError("the RPC server's URL is not valid") from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        # Providers put API keys in any of these.
        pieces = [parts.username, parts.password, *parts.path.split("/"), parts.query]
        pieces += [value for _, value in parse_qsl(parts.query)]
        secrets = {form for piece in pieces if piece and len(piece) > 3 for form in (piece, unquote(piece))}
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._backoff = Backoff(_MAX_BACKOFF_SECONDS)
        self._answered = False
        self.retries = 0

    def _scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return text

    def _scrub_log(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._scrub(record.getMessage()), ()
        return True

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        logging.getLogger("httpx").addFilter(self._scrub_log)  # it logs each request's URL
        try:
            async with httpx.AsyncClient(timeout=TIMEOUT_SECONDS) as self._http:
                yield
        finally:
            logging.getLogger("httpx").removeFilter(self._scrub_log)

    async def call(self, method: str, result: type[_T], params: Any = None, *, can_shrink: bool = False) -> _T:
        request = {"jsonrpc": "2.0", "id": 1, "method": method} | ({"params": params} if params else {})
        while True:
            try:
                body = await self._post(request)
                answer = await trio.to_thread.run_sync(self._decode, method, body, result)
            except _PassingError as error:
                self.retries += 1
                cause = self._scrub(str(error))
                if not self._answered and self._backoff.failures + 1 >= _FIRST_CONTACT_TRIES:
                    raise UnavailableError(f"can't reach the RPC server {self.name}: {cause}") from None
                if self._answered:
                    _log.warning("%s: %s: %s; trying again", self.name, method, cause)
                await self._backoff.wait(error.retry_after)
                if error.too_much and can_shrink:
                    raise TooMuchError from None
            else:
                self._answered = True
                self._backoff.reset()
                return answer

    async def _post(self, request: Any) -> bytearray:
        body = bytearray()
        try:
            async with self._http.stream("POST", self._url, json=request) as response:
                status = response.status_code
                if status in (408, 429) or status >= 500:
                    self._answered |= status == 429
                    wait = _retry_after(response.headers.get("retry-after", ""))
                    raise _PassingError(f"HTTP {status}", wait, too_much=status in (408, 504, 524))
                if status != 200:
                    hint = "Check the URL, and the API key if it needs one."
                    raise UnavailableError(f"the RPC server {self.name} answered HTTP {status}", hint=hint)
                async for piece in response.aiter_bytes():
                    body += piece
                    if len(body) > limits.MAX_TEXT_BYTES:
                        raise _PassingError("the reply is over the size limit", too_much=True)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise _PassingError(cause, too_much=isinstance(error, httpx.ReadTimeout)) from None
        return body

    def _decode(self, method: str, body: bytearray, result: type[_T]) -> _T:
        try:
            reply = msgspec.json.decode(body, type=Reply)
            if reply.error is None:
                return msgspec.json.decode(reply.result, type=result)
        except msgspec.ValidationError as error:
            raise UnavailableError(f"{self.name} does not answer {method} as Stellar RPC does: {error}") from None
        except (msgspec.DecodeError, RecursionError):
            raise _PassingError("the reply is not JSON-RPC") from None
        message = repr(self._scrub(reply.error.message)[: limits.MAX_MESSAGE_BYTES])
        if reply.error.code in (_INTERNAL_ERROR, _OVER_TIME_LIMIT, _SYSTEM_ERROR):
            raise _PassingError(message, too_much=reply.error.code != _SYSTEM_ERROR)
        raise RejectedError(f"the RPC server {self.name} refused {method}: {message}")


def _retry_after(header: str) -> float:
    """The header holds seconds or an HTTP date."""
    try:
        seconds = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
    return min(seconds, _MAX_RETRY_AFTER_SECONDS)
