"""The HTTP client, for RPC servers and for lakes on the web.

Providers put keys in a URL's login, path or query, or in a header. So a header goes only to the server that it was
meant for, also after a redirect, and no message or log shows more of a URL than its host.
"""

import base64
import functools
import logging
import re
import threading
import time
import weakref
from collections.abc import Container, Iterable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

import httpx

from headerlast.producers.retrying import PassingError, Retries
from headerlast.stream.errors import UnavailableError, UsageError

# For each step of a request, so that only a stall is a timeout.
TIMEOUT_SECONDS = 30
_MAX_REDIRECTS = 5
_MAX_RETRY_AFTER_SECONDS = 3600
_HEADER_NAME = re.compile(r"([\w!#$%&'*+.^`|~-]+)(?:@([\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?)?", re.ASCII)
_KEY_HINT = "Check the URL, and the API key if it needs one."
_thread = threading.local()  # `asking` is true while it makes a request of ours


def _parse(url: str) -> httpx.URL:
    try:
        return httpx.URL(url.strip())
    except (ValueError, httpx.InvalidURL):
        raise UsageError("the server's URL is not valid") from None


def _origin(url: httpx.URL) -> tuple[str, str, int]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


def _name(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def headers_for(url: str, headers: Mapping[str, str], urls: Iterable[str]) -> dict[str, str]:
    """The headers that are meant for one of a run's `urls`. `NAME@HOST` or `NAME@HOST:PORT` says whose a header is."""
    servers = {_origin(parsed): _name(parsed) for parsed in map(_parse, urls)}
    meant = {}
    for key, value in sorted(headers.items()):  # so that one with a host overrides one without
        # The text may be a key, so no message shows it.
        if not ((match := _HEADER_NAME.fullmatch(key)) and re.fullmatch(r"[ -~]*", value)):
            raise UsageError("a header's name or value has a character that HTTP does not allow")
        name, host, port = match.groups()
        fitting = [
            origin
            for origin in servers
            if (not host or host.strip("[]").lower() == origin[1]) and (not port or int(port) == origin[2])
        ]
        if len(fitting) > 1:
            named = " or ".join(servers[origin] for origin in fitting)
            raise UsageError(
                f"a header must name its host, since it could be meant for {named}",
                hint="Write its name as NAME@HOST or NAME@HOST:PORT, as in X-Api-Key@rpc.example.org.",
            )
        if _origin(_parse(url)) in fitting:
            meant[name] = value.strip()
    return meant


class TooLargeError(Exception):
    """A reply is over the limit that the caller set."""


class HttpClient:
    """Asks one server. Messages call it `what`, such as "the lake". Calls block, and belong inside `retries.run`."""

    def __init__(self, what: str, url: str, headers: Mapping[str, str], *, patient: bool) -> None:
        given = _parse(url)
        self.url, self.name = given.copy_with(userinfo=b""), _name(given)
        self.retries = Retries(f"{what} {self.name}", patient=patient)
        login = base64.b64encode(f"{given.username}:{given.password}".encode()).decode()
        self._headers = httpx.Headers({"authorization": f"Basic {login}"} if given.userinfo else {})
        self._headers.update(headers)
        path, _, query = given.raw_path.decode().partition("?")
        pieces = [given.username, given.password, *path.split("/"), query, *(value for _, value in parse_qsl(query))]
        pieces += [value.rpartition(" ")[2] for value in self._headers.values()]
        secrets = {form for piece in pieces if len(piece) > 3 for form in (piece, unquote(piece))}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        """What the server has said, without any key that it may have repeated."""
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return text

    @functools.cached_property
    def _http(self) -> httpx.Client:
        """httpx takes proxies and authorities from the environment. Its error would show a proxy's login."""
        try:
            http = httpx.Client(timeout=TIMEOUT_SECONDS)
        except (ImportError, ValueError, httpx.InvalidURL):
            hint = 'Check HTTP_PROXY, HTTPS_PROXY and ALL_PROXY. For SOCKS, run: pip install "httpx[socks]"'
            raise UsageError("the proxy that the environment names can't be used", hint=hint) from None
        except OSError as error:
            hint = "Check SSL_CERT_FILE and SSL_CERT_DIR."
            raise UsageError(f"can't load the authorities for HTTPS: {error.strerror}", hint=hint) from None
        weakref.finalize(self, http.close)
        return http

    def ask(
        self,
        method: str,
        url: httpx.URL,
        max_bytes: int,
        *,
        json: Any = None,
        expected: Container[int] = (),
        hang_up: bool = False,
    ) -> bytes | int:
        """One try for the body of a reply. A status other than 200 is returned if it is `expected`.

        With `hang_up` the connection is not used again, so that a balancer may choose another replica.
        """
        _thread.asking = True
        try:
            # httpx's own redirects would turn a POST into a GET, and pass on any header but Authorization.
            for _ in range(_MAX_REDIRECTS + 1):
                headers = {**(self._headers if self._owns(url) else {}), **({"connection": "close"} if hang_up else {})}
                with self._http.stream(method, url, json=json, headers=headers) as response:
                    if not response.next_request:
                        status = response.status_code
                        return status if status in expected else self._body(response, max_bytes)
                    url = response.next_request.url
                if url.scheme not in ("https", response.url.scheme):
                    raise UnavailableError(f"{self.name} redirects from {response.url.scheme} to {url.scheme}: unsafe")
        except httpx.HTTPError as error:
            raise PassingError(
                self.scrub(str(error) or type(error).__name__),
                broken=not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout),
                too_much=isinstance(error, httpx.ReadTimeout),
            ) from None
        finally:
            _thread.asking = False
        raise UnavailableError(f"{self.name} redirects more than {_MAX_REDIRECTS} times", hint="Check the URL.")

    def _owns(self, url: httpx.URL) -> bool:
        """Whether a URL leads to the server that was named, or to its own HTTPS port."""
        return _origin(url) == _origin(self.url) or (
            not self.url.port and _origin(url) == ("https", self.url.host, 443)
        )

    def _body(self, response: httpx.Response, max_bytes: int) -> bytes:
        if (status := response.status_code) != 200:
            # 501 is how a server of plain files refuses a POST.
            if not (self.retries.answered or status in (408, 413, 429) or (status >= 500 and status != 501)):
                raise UnavailableError(f"{self.retries.name} answered HTTP {status}", hint=_KEY_HINT)
            raise PassingError(
                f"HTTP {status}",
                wait=_retry_after(response.headers.get("retry-after", "")),
                limited=status == 429,
                refused=status in (401, 402, 403),
                too_much=status in (408, 413, 504, 524),
                broken=status >= 500,
            )
        pieces, size = [], 0
        for piece in response.iter_bytes():
            pieces.append(piece)
            if (size := size + len(piece)) > max_bytes:
                raise TooLargeError
        return b"".join(pieces)


def _retry_after(header: str) -> float:
    """The header holds seconds or an HTTP date."""
    try:
        seconds = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
    return min(seconds, _MAX_RETRY_AFTER_SECONDS)


def _hide_keys(record: logging.LogRecord) -> bool:
    """httpx logs each request's URL, and httpcore each reply's headers, among them where a redirect leads."""
    if not getattr(_thread, "asking", False):
        return True
    record.args = tuple(_name(part) if isinstance(part, httpx.URL) else part for part in record.args or ())
    return record.name == "httpx"


for _logger in ("httpx", "httpcore.http11", "httpcore.proxy", "httpcore.socks"):
    logging.getLogger(_logger).addFilter(_hide_keys)
