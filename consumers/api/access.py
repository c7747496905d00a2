"""Which requests are answered, which are shown customers' names, and which other sites' scripts may read replies.

Any site that a browser has open can point a name of its own at a private address, and then read the replies from
there as its own. So a server that is private, or that shows customers, answers only to the names that it knows.
"""

import ipaddress
import re
import socket
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from headerlast.stream.errors import UsageError

if TYPE_CHECKING:  # the command line parses its flags here, before it knows that aiohttp is installed
    from aiohttp.web import BaseRequest

# A request with one of these was made for someone else: by a proxy, or by the script of another site.
_RELAYED = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via", "Origin")
_PREFLIGHT_SECONDS = 600


def _name_in(host: str) -> str:
    """The port is left out, since a tunnel changes it and it tells no site from another."""
    return re.sub(r":[0-9]*$", "", host.strip().lower()).removesuffix(".")


def parse_host(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]+|\[[0-9a-f:.]+\]", name := _name_in(text)):
        raise UsageError(f"{text!r} is not a host's name", hint="Write it as meters.example, with no scheme or path.")
    return name


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address("127.0.0.1" if name == "localhost" else name.strip("[]"))
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return bool((address := _address(name)) and address.is_loopback)


class Access:
    """`own` is the name that the server was told to listen on, and `hosts` are the further ones that it was given."""

    def __init__(self, listeners: Sequence[socket.socket], own: str, hosts: Collection[str], customers: bool) -> None:
        bound = [one.getsockname()[0] for one in listeners if one.family != socket.AF_UNIX]
        self._on_loopback = bool(bound) and all(map(_is_loopback, bound))
        self._checks_host = self._on_loopback or bool(hosts) or (customers and bool(bound))
        self._names, self._customers = {own.lower(), *hosts}, customers

    def answers(self, request: "BaseRequest") -> bool:
        """A browser always sends a Host."""
        name = _name_in(request.headers.get("Host", "localhost"))
        if not self._checks_host or name in self._names:
            return True
        return _is_loopback(name) if self._on_loopback else _address(name) is not None

    def shows_customers(self, request: "BaseRequest") -> bool:
        """Unless told otherwise, only to this machine's own users. A bare nginx shows itself only by HTTP/1.0."""
        return self._customers or (
            self._on_loopback
            and _is_loopback(_name_in(request.headers.get("Host", "")))
            and request.version >= (1, 1)
            and not any(name in request.headers for name in _RELAYED)
        )


def parse_origin(text: str) -> str:
    """An origin as browsers send it."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise UsageError(f"{text!r} is not an origin", hint="Write it as https://app.example, or * for any")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def cors_headers(allowed: Collection[str], method: str, asked: Mapping[str, str]) -> dict[str, str]:
    """What to add to the reply to a request with this method and these headers."""
    if not allowed:
        return {}
    headers = {"Vary": "Origin"}
    origin = "*" if "*" in allowed else asked.get("Origin", "")
    if origin in allowed:
        headers |= {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "Retry-After"}
        if method == "OPTIONS":
            names = re.findall(r"[A-Za-z0-9_-]+", asked.get("Access-Control-Request-Headers", ""))
            headers |= {
                "Access-Control-Allow-Methods": "GET, HEAD, POST",
                "Access-Control-Allow-Headers": ", ".join(names),
                "Access-Control-Max-Age": str(_PREFLIGHT_SECONDS),
            }
    return headers
