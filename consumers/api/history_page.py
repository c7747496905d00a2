"""`GET /accounts/{account}/transfers` and `GET /accounts/{account}/transactions`."""

import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

from headerlast.consumers.api.parameters import QueryParams, check_names, choice, limit_in, named, time_in
from headerlast.consumers.archive.history import Party
from headerlast.consumers.archive.paging import EventId, Limit
from headerlast.consumers.json_forms import row_json
from headerlast.consumers.store.store import Store
from headerlast.stream.times import format_time

PATH = re.compile(r"/accounts/([^/]+)/(transfers|transactions)/?")
DEFAULT_ROWS, MAX_ROWS = 100, 200
_PARAMETERS = ("order", "limit", "cursor", "start", "end")
_FILTERS = {"transfers": ("contract", "kind"), "transactions": ()}


def history_page(store: Store, account: str, of: str, query: QueryParams) -> dict[str, Any]:
    check_names(query, _PARAMETERS + _FILTERS[of], repeatable=_FILTERS[of])
    order, limit = choice(query, "order", ("asc", "desc"), "desc"), limit_in(query, DEFAULT_ROWS, MAX_ROWS)
    start, end, after = _bound(query, "start"), _bound(query, "end"), query.get("cursor")
    contracts, kinds = query.getall("contract", []) or None, query.getall("kind", []) or None
    with named("account"):
        Party.of(account)
    with named("contract"):
        Party.of(account, contracts)
    with named("kind"):
        Party.of(account, None, kinds)
    with named("cursor"):
        after = None if after is None else str(EventId.parse(after))
    read = partial(store.history, account, of, limit=limit, contracts=contracts, kinds=kinds)
    with named("end"):  # all that is left to be wrong is an end before the start
        page = read(newest_first=order == "desc", after=after, start=start, end=end)
    since = None if page.first_close_time is None else format_time(page.first_close_time)
    archive = {"first_ledger": page.first_ledger, "first_close_time": since, "last_ledger": page.last_ledger}
    return {of: list(map(row_json, page.rows)), "cursor": page.cursor, "more": page.more, "archive": archive}


def _bound(query: QueryParams, name: str) -> Limit:
    """A number of up to nine digits is a ledger's, and a longer one is a Unix time."""
    if re.fullmatch("[0-9]{1,9}", query.get(name, "")):
        return int(query[name])
    return None if (time := time_in(query, name)) is None else datetime.fromtimestamp(time, UTC)
