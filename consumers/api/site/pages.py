"""From a path to its view, and from what the view gives, or why it can't, to a reply.

A view reads the store, and its template only writes. Whatever a template writes is escaped, with characters that are
not printable spelled out, and the policy lets the browser run or load nothing but the site's own files.
"""

import logging
import re
import time
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from importlib.resources import files
from typing import Any
from zoneinfo import available_timezones

import jinja2
from aiohttp import web
from markupsafe import Markup
from multidict import MultiDict

from headerlast.consumers import text_forms
from headerlast.consumers.api.parameters import ParameterError, in_query_words
from headerlast.consumers.api.pools import Pool, Pools, ServedStore
from headerlast.consumers.api.site import ledgers, meters, search
from headerlast.consumers.api.site.visit import PAGE_ROWS, Context, Download, Redirect, Visit, link
from headerlast.consumers.metering.meter import STELLAR_DECIMALS
from headerlast.consumers.metering.query.queries import STALE_SECONDS
from headerlast.stream.errors import DataError, HeaderlastError, RefusedError, UnavailableError
from headerlast.stream.networks import name_of
from headerlast.stream.text import printable
from headerlast.stream.times import LAST_SECOND, format_duration
from headerlast.stream.xdr.addresses import is_address

_log = logging.getLogger("headerlast")
_View = Callable[[Visit], Context | Redirect | Download]
# By the start of their paths. Where that ends in a slash, a name follows.
_VIEWS: dict[str, tuple[_View, Pool]] = {
    "/": (ledgers.overview, Pool.SEARCHES),
    "/search": (search.search, Pool.SEARCHES),
    "/ledger/": (ledgers.ledger, Pool.SEARCHES),
    "/tx/": (ledgers.transaction, Pool.SEARCHES),
    "/account/": (ledgers.account, Pool.SEARCHES),
    "/contract/": (ledgers.contract, Pool.SEARCHES),
    "/meter/": (meters.meter, Pool.VOLUMES),
    "/device/": (meters.device, Pool.VOLUMES),
    "/csv/": (meters.device_csv, Pool.VOLUMES),
}
_TYPES = {"site.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_FILES = {name: (files(__package__) / "static" / name).read_bytes() for name in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _moment(at: int | datetime, zone: tzinfo = UTC, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A ledger may claim a time that no calendar holds: that stays a number."""
    seconds = at if isinstance(at, int) else at.timestamp()
    return format(datetime.fromtimestamp(seconds, zone), form) if seconds < LAST_SECOND else str(at)


def _roughly(seconds: float) -> str:
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    return next((f"{seconds // size:,.0f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.0f} s")


def _around_addresses(text: str) -> Iterator[tuple[str, bool]]:
    """The parts of a text, and whether each is an address. Those that stand between quotes lose them."""
    at = 0
    for found in re.finditer(r"""(['"])([GCMLB][A-Z2-7]{55,68})\1""", text):
        if is_address(found[2]):
            yield from ((text[at : found.start()], False), (found[2], True))
            at = found.end()
    yield text[at:], False


def _as_text(value: Any) -> Any:
    return value if isinstance(value, Markup) else "" if value is None else printable(str(value))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    moment=_moment,
    roughly=_roughly,
    duration=format_duration,
    number="{:,}".format,
    amount=meters.amount,
    network=name_of,
    python=text_forms.python_value,
    around_addresses=_around_addresses,
)
_TEMPLATES.globals.update(
    link=link,
    is_address=is_address,
    words=text_forms,
    asset_decimals=STELLAR_DECIMALS,
    page_rows=PAGE_ROWS,
    zones=sorted(available_timezones()),
    version=zlib.crc32(b"".join(_FILES.values())),
)


def _explained(error: Exception) -> tuple[int, list[str]]:
    """The status, and the sentences for the reader. What is wrong with a store is only for its operator's log."""
    if isinstance(error, DataError | UnavailableError):
        _log.error("%s", error.message)
        status, what = (500, "damaged") if isinstance(error, DataError) else (503, "unavailable")
        return status, [f"The store is {what}.", "The server's log has the cause."]
    text = "the parameter {} is wrong: {}".format(*error.args) if isinstance(error, ParameterError) else str(error)
    lines = in_query_words(text).replace("`", "").splitlines()
    first = lines[0][:1].upper() + lines[0][1:] if lines[0].split()[0].islower() else lines[0]
    return 404 if isinstance(error, RefusedError) else 400, [f"{first}.", *lines[1:]]


class Pages:
    def __init__(self, store: ServedStore, pools: Pools, max_lag: int | None) -> None:
        self._store, self._pools, self._max_lag = store, pools, max_lag or STALE_SECONDS

    @staticmethod
    def wanted(request: web.BaseRequest) -> bool:
        """For a path that is not the API's. A browser is told in a page that there is nothing at a wrong one."""
        start = _split(request)[0]
        return start in _VIEWS or start == "/static/" or "text/html" in request.headers.get("Accept", "")

    async def answer(self, request: web.BaseRequest, customers: bool) -> web.Response:
        start, name = _split(request)
        if start == "/static/" and name in _FILES:  # pages ask for them with their checksum
            headers = _HEADERS | {"Cache-Control": "max-age=86400"}
            return web.Response(body=_FILES[name], content_type=_TYPES[name], headers=headers)
        view, pool = _VIEWS.get(start, (_nowhere, Pool.SEARCHES))
        # A form sends the fields that were left empty too.
        query = MultiDict({name: value for name, value in request.query.items() if value})
        root = "../" * (request.rel_url.raw_path.count("/") - 1) or "./"
        visit = Visit(self._store, name, query, customers)
        return await self._pools.run(pool, lambda: self._reply(view, visit, root))

    def _reply(self, view: _View, visit: Visit, root: str) -> web.Response:
        context: Context = {"root": root, "name": visit.name, "query": visit.query, "named": visit.customers}
        template, status = view.__name__, 200
        try:
            with self._store.snapshot() as (_, state):
                lag = time.time() - state.tip.close_time if state.tip else 0
            context |= {"state": state, "lag": lag, "stale": lag > self._max_lag}
            found = view(visit)
        except (ParameterError, HeaderlastError) as error:
            template, found = "failure", {"failure": error}
        if isinstance(found, Redirect):
            return web.Response(status=303, headers=_HEADERS | {"Location": found.link})
        if isinstance(found, Download):
            headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{found.name}"'}
            return web.Response(text=found.csv, content_type="text/csv", headers=headers)
        if "failure" in found:
            status, found["failure"] = _explained(found["failure"])
        text = _TEMPLATES.get_template(f"{template}.html").render(context | found)
        return web.Response(status=status, text=text, content_type="text/html", headers=_HEADERS)


def _split(request: web.BaseRequest) -> tuple[str, str]:
    view, slash, name = request.path[1:].partition("/")
    return f"/{view}{slash}", name


def _nowhere(visit: Visit) -> Context:
    raise RefusedError("there is no page at this address")
