"""`GET /accounts/{account}/transfers` and `GET /accounts/{account}/transactions`."""

import re
from typing import Any

from headerlast.consumers.api.parameters import ParameterError, QueryParams, check_names, named
from headerlast.consumers.archive.history import Party
from headerlast.consumers.archive.paging import EventId, Extent, Limit
from headerlast.consumers.json_forms import row_json
from headerlast.consumers.store.store import Store
from headerlast.stream.times import format_time

PATH = re.compile(r"/accounts/([^/]+)/(transfers|transactions)/?")
DEFAULT_ROWS, MAX_ROWS = 100, 200
_PARAMETERS = ("order", "limit", "cursor", "start", "end")
_FILTERS = {"transfers": ("contract", "kind"), "transactions": ()}


def history_page(store: Store, account: str, of: str, query: QueryParams) -> dict[str, Any]:
    check_names(query, _PARAMETERS + _FILTERS[of], repeatable=_FILTERS[of])
    if (order := query.get("order", "desc")) not in ("asc", "desc"):
        raise ParameterError("order", "it must be asc or desc")
    if not re.fullmatch("[1-9][0-9]{0,2}", limit := query.get("limit", str(DEFAULT_ROWS))) or int(limit) > MAX_ROWS:
        raise ParameterError("limit", f"it must be between 1 and {MAX_ROWS}")
    start, end, after = _bound(query.get("start")), _bound(query.get("end")), query.get("cursor")
    contracts, kinds = query.getlist("contract") or None, query.getlist("kind") or None
    with named("account"):
        Party.of(account)
    with named("contract"):
        Party.of(account, contracts)
    with named("kind"):
        Party.of(account, None, kinds)
    with named("cursor"):
        after = None if after is None else str(EventId.parse(after))
    with named("start"):
        Extent.of(start, None, None, False)
    with named("end"):
        page = store.history(
            account, of, limit=int(limit), contracts=contracts, kinds=kinds, newest_first=order == "desc", after=after,
            start=start, end=end,
        )  # fmt: skip
    since = None if page.first_close_time is None else format_time(page.first_close_time)
    archive = {"first_ledger": page.first_ledger, "first_close_time": since, "last_ledger": page.last_ledger}
    return {of: list(map(row_json, page.rows)), "cursor": page.cursor, "more": page.more, "archive": archive}


def _bound(text: str | None) -> Limit:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else text
