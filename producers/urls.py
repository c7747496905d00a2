"""The address of an HTTP server, with its credentials: where they may go, and that no message shows them."""

import base64
import logging
import re
import weakref
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from headerlast.stream.errors import UnavailableError, UsageError

MAX_REDIRECTS = 5
_Client = TypeVar("_Client", httpx.Client, httpx.AsyncClient)
_addresses: "weakref.WeakSet[Address]" = weakref.WeakSet()


class Address:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._given = url, dict(headers)
        try:
            parts = urlsplit(url)
            self.url = httpx.URL(url).copy_with(userinfo=b"")
        except (ValueError, httpx.InvalidURL):
            raise UsageError("the server's URL is not valid") from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._headers = httpx.Headers()
        if parts.username or parts.password:
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            self._headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
                raise UsageError("a header's name or value has a character that HTTP does not allow")
            self._headers[name] = value.strip()
        # Providers put API keys in any of these.
        pieces = [parts.username, parts.password, *parts.path.split("/"), parts.query]
        pieces += [value for _, value in parse_qsl(parts.query)]
        pieces += [value.rpartition(" ")[2] for value in self._headers.values()]
        secrets = {form for piece in pieces if piece and len(piece) > 3 for form in (piece, unquote(piece))}
        self._secrets = sorted(secrets, key=len, reverse=True)
        _addresses.add(self)
        logging.getLogger("httpx").addFilter(_scrub_log)  # it logs each request's URL

    def __reduce__(self) -> tuple[type["Address"], tuple[str, dict[str, str]]]:
        return Address, self._given

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return text

    def headers_for(self, url: httpx.URL) -> httpx.Headers:
        """Credentials go only to the server that was named, or to its own HTTPS port."""
        origin = url.scheme, url.port
        same = origin == (self.url.scheme, self.url.port) or (origin == ("https", None) and self.url.port is None)
        return self._headers if same and url.host == self.url.host else httpx.Headers()

    def redirected(self, response: httpx.Response) -> httpx.URL:
        """Where a redirect leads. httpx would turn a POST into a GET, and pass on any header but Authorization."""
        assert response.next_request
        url = response.next_request.url
        if url.scheme not in ("https", response.url.scheme):
            raise UnavailableError(f"{self.name} redirects from {response.url.scheme} to {url.scheme}, which is unsafe")
        return url

    def endless_redirects(self) -> UnavailableError:
        return UnavailableError(f"{self.name} redirects more than {MAX_REDIRECTS} times", hint="Check the URL.")


def new_client(kind: type[_Client], timeout: float) -> _Client:
    """httpx takes proxies and authorities from the environment. Its error would show a proxy's login."""
    try:
        return kind(timeout=timeout)
    except (ImportError, ValueError, httpx.InvalidURL):
        hint = 'Check HTTP_PROXY, HTTPS_PROXY and ALL_PROXY. For SOCKS, run: pip install "httpx[socks]"'
        raise UsageError("the proxy that the environment names can't be used", hint=hint) from None
    except OSError as error:
        hint = "Check SSL_CERT_FILE and SSL_CERT_DIR."
        raise UsageError(f"can't load the authorities for HTTPS: {error.strerror}", hint=hint) from None


def _scrub_log(record: logging.LogRecord) -> bool:
    for address in list(_addresses):
        if address.url.host in (message := record.getMessage()):
            record.msg, record.args = address.scrub(message), ()
    return True
