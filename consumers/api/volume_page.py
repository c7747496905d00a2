"""`GET /volume`: the command line's parameters, and its rows a page at a time."""

import re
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
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.metering.meter import normal_contract
from headerlast.consumers.metering.query.periods import Windows
from headerlast.consumers.metering.query.question import Question, make_question
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.volume import Answers, Volume
from headerlast.consumers.metering.registry import stored_meters
from headerlast.consumers.metering.stored import Series
from headerlast.stream.times import parse_zone

DEFAULT_ROWS, MAX_ROWS = 1000, 10_000
_PARAMETERS = ("device", "meter", "contract", "from", "to", "by", "tz", "partial", "window", "final", "limit", "cursor")
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}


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
    check_names(query, _PARAMETERS, repeatable=("device", "window"))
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
