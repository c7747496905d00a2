"""A lake's objects on an HTTP server, which lists them at best in index pages. Calls block."""

import re
import time
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx

from headerlast.producers.lake.layout import CONFIG_KEY, LAYOUT_OPTIONS, NAME, Layout, first_batch
from headerlast.producers.urls import MAX_REDIRECTS, Address, new_client
from headerlast.stream import limits
from headerlast.stream.errors import DataError, UnavailableError, UnreachableError, UsageError

_TIMEOUT_SECONDS = 30
_PAUSES_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.6)


class WebObjects:
    def __init__(self, address: Address) -> None:
        self._address = address
        self.name = f"{address.name}/…"
        query = dict(parse_qsl(address.url.query.decode()))
        sizes = [query.pop(option, None) for option in LAYOUT_OPTIONS]
        self.layout = None
        if any(sizes):
            if not all(size and re.fullmatch(r"[1-9][0-9]{0,8}", size) for size in sizes):
                raise UsageError(f"a lake's URL needs both {' and '.join(LAYOUT_OPTIONS)}, as numbers from 1")
            self.layout = Layout(None, int(sizes[0] or 0), int(sizes[1] or 0))
        self._root = address.url.copy_with(query=urlencode(query).encode() or None) if any(sizes) else address.url
        self._folder = address.url.path.removesuffix(CONFIG_KEY).rstrip("/")
        self._http: httpx.Client | None = None
        self._witness: str | None = None  # the last key that it gave

    def __reduce__(self) -> tuple[Any, ...]:
        return WebObjects, (self._address,)

    def __del__(self) -> None:
        if http := getattr(self, "_http", None):
            http.close()

    def get(self, key: str) -> bytes | None:
        return self._ask("GET", key)

    def has(self, key: str) -> bool:
        return self._ask("HEAD", key) is not None

    def newest_key(self) -> str | None:
        """The newest batch that the server's index pages show, if it has such pages."""

        def names(folder: str) -> set[str]:
            return {name.decode() for name in re.findall(NAME.encode(), self.get(folder) or b"")}

        return first_batch(names)

    def _ask(self, method: str, key: str) -> bytes | None:
        for pause in _PAUSES_SECONDS:
            try:
                return self._ask_once(method, key)
            except UnreachableError:
                time.sleep(pause)
        return self._ask_once(method, key)

    def _ask_once(self, method: str, key: str) -> bytes | None:
        self._http = self._http or new_client(httpx.Client, _TIMEOUT_SECONDS)
        url = self._root.copy_with(path=f"{self._folder}/{key}")
        try:
            for _ in range(MAX_REDIRECTS + 1):
                with self._http.stream(method, url, headers=self._address.headers_for(url)) as response:
                    if not response.has_redirect_location:
                        return self._body(response, key)
                    url = self._address.redirected(response)
        except httpx.HTTPError as error:
            cause = self._address.scrub(str(error) or type(error).__name__)
            raise UnreachableError(f"can't read {self.name}: {cause}") from None
        raise self._address.endless_redirects()

    def _body(self, response: httpx.Response, key: str) -> bytes | None:
        status, body = response.status_code, bytearray()
        # A bucket that may not be listed says 403 for a key that it lacks, but so does a server that has shut us out.
        if status == 403 and (witness := self._witness) and (key == witness or not self.has(witness)):
            raise UnavailableError(f"can't read {self.name} any more: HTTP 403", hint="Check the key, if it needs one.")
        if status in (403, 404, 410):
            return None
        if status != 200:
            passing = status in (408, 429) or (status >= 500 and status != 501)
            raise (UnreachableError if passing else UnavailableError)(f"can't read {self.name}: HTTP {status}")
        for piece in response.iter_bytes():
            body += piece
            if len(body) > limits.MAX_LEDGER_BYTES:
                raise DataError(f"{self.name}/{key} is over the limit of 1 GiB for a batch")
        self._witness = key
        return bytes(body)
