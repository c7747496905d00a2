"""The replies that come a page at a time: `GET /volume`, and an account's `transfers` and `transactions`."""

import re
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from headerlast.consumers.api.parameters import (
    ParameterError,
    QueryParams,
    check_names,
    choice,
    limit_in,
    named,
    time_in,
)
from headerlast.consumers.archive.history import Party
from headerlast.consumers.archive.paging import Limit
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.json_forms import row_json, to_json
from headerlast.consumers.metering.meter import normal_contract
from headerlast.consumers.metering.query.question import Question, Windows, make_question
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.volume import Answers, Volume
from headerlast.consumers.metering.registry import stored_meters
from headerlast.consumers.metering.stored import Series
from headerlast.consumers.store.store import Store
from headerlast.stream.tables.ids import EventId
from headerlast.stream.times import format_time, parse_zone

DEFAULT_ROWS, MAX_ROWS = 1000, 10_000
_VOLUME_PARAMETERS = (
    "device",
    "meter",
    "contract",
    "from",
    "to",
    "by",
    "tz",
    "partial",
    "window",
    "final",
    "limit",
    "cursor",
)
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}
HISTORY_PATH = re.compile(r"/accounts/([^/]+)/(transfers|transactions)/?")
_HISTORY_ROWS, _MAX_HISTORY_ROWS = 100, 200
_HISTORY_PARAMETERS = ("order", "limit", "cursor", "start", "end")
_FILTERS = {"transfers": ("contract", "kind"), "transactions": ()}


def _flag(query: QueryParams, name: str) -> bool:
    if (text := query.get(name, "false")) not in _FLAGS:
        raise ParameterError(name, "it must be true or false")
    return _FLAGS[text]


def question_in(query: QueryParams) -> Question:
    with named("tz"):
        zone = parse_zone(query.get("tz", "UTC"))
    start, end = time_in(query, "from", zone), time_in(query, "to", zone)
    by: Any = choice(query, "by", ("15m", "hour", "day", "month"), "") or None
    with named("to"):
        question = make_question(start, end, zone, by, partial=_flag(query, "partial"), final=_flag(query, "final"))
    with named("window"):
        return replace(question, windows=Windows(query.getall("window", []), zone)) if "window" in query else question


def _sort_key(question: Question, series: Series, volume: Volume) -> tuple[int, ...]:
    """Rows are paged in this order, which new ledgers don't change."""
    start = int(volume.start.timestamp()) if question.by or question.windows else 0
    if question.windows:
        return series.id, start, question.windows.names.index(volume.window) if volume.window else 0
    return series.id, start


def volume_page(db: Database, state: State, query: QueryParams, customers: bool = False) -> dict[str, Any]:
    """Series come in the order of their first readings, so new ones don't disturb the pages.

    The cursor is the last row's series, the start of its period and, if there are windows, the number of its own.
    """
    check_names(query, _VOLUME_PARAMETERS, repeatable=("device", "window"))
    question, limit = question_in(query), limit_in(query, DEFAULT_ROWS, MAX_ROWS)
    if not re.fullmatch(r"[0-9]{1,12}_-?[0-9]{1,12}(_[0-9]{1,3})?", cursor := query.get("cursor", "0_0")):
        raise ParameterError("cursor", "it must be the cursor of an earlier page")
    last = tuple(map(int, cursor.split("_")))
    if "contract" in query:
        with named("contract"):
            normal_contract(query["contract"])
    names = [meter.name for meter in stored_meters(db).values()]
    if "meter" in query and query["meter"] not in names:
        raise ParameterError("meter", f"it must be one of: {', '.join(names)}")

    asked = query.getall("device", []), query.get("meter"), query.get("contract")
    chosen = Selection(db, state, *asked, question.start, customers=customers)
    rows: list[tuple[tuple[int, ...], Volume]] = []
    after = max(last[0] - 1, 0)
    while True:  # a series may have no row, so it can take more series than rows to fill a page
        with named("device"):
            series = chosen.series(after, limit + 2, listed=True, rejected_in=question)
        alone = len(series) == 1 and not (after and len(chosen.series(0, 2, listed=True, rejected_in=question)) > 1)
        answers = Answers(db, state, chosen, series, question)
        found = (
            (sums.series, row) for sums in answers.read(series, limit + 1) for row in answers.rows(sums, alone=alone)
        )
        keyed = ((_sort_key(question, one, volume), volume) for one, volume in found)
        rows += islice((row for row in keyed if row[0] > last), limit + 1 - len(rows))
        if len(rows) > limit or len(series) < limit + 2:
            break
        after = series[-1].id
    following = "_".join(map(str, rows[limit - 1][0])) if len(rows) > limit else None
    return {"volumes": [to_json(volume) for _, volume in rows[:limit]], "cursor": following}


def history_page(store: Store, account: str, of: str, query: QueryParams) -> dict[str, Any]:
    check_names(query, _HISTORY_PARAMETERS + _FILTERS[of], repeatable=_FILTERS[of])
    order, limit = choice(query, "order", ("asc", "desc"), "desc"), limit_in(query, _HISTORY_ROWS, _MAX_HISTORY_ROWS)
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
