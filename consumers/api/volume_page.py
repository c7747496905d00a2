"""`GET /volume`: the command line's parameters, and its rows a page at a time."""

import re
from itertools import islice
from typing import Any

from headerlast.consumers.api.parameters import ParameterError, QueryParams, check_names, named
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.json_forms import to_json
from headerlast.consumers.metering.query.queries import choose, make_question, volumes_of
from headerlast.consumers.metering.registry import stored_meters
from headerlast.stream.times import parse_time, parse_zone
from headerlast.stream.xdr.addresses import contract_id

DEFAULT_ROWS, MAX_ROWS = 1000, 10_000
_PARAMETERS = ("device", "meter", "contract", "from", "to", "by", "tz", "partial", "limit", "cursor")
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}


def _choice(query: QueryParams, name: str, pattern: str, default: str, expected: str) -> str:
    if not re.fullmatch(pattern, query.get(name, default)):
        raise ParameterError(name, f"it must be {expected}")
    return query.get(name, default)


def volume_page(db: Database, state: State, query: QueryParams) -> dict[str, Any]:
    """Series come in the order of their first readings, so new ones don't disturb the pages.

    The cursor is the last row's series and the start of its period.
    """
    check_names(query, _PARAMETERS, repeatable=("device",))
    with named("tz"):
        zone = parse_zone(query.get("tz", "UTC"))
    times = []
    for name in ("from", "to"):
        with named(name):  # a + that was not percent-encoded arrives as a space
            times.append(parse_time(re.sub(r"(T\S+) ", r"\1+", query[name]), zone) if name in query else None)
    by: Any = _choice(query, "by", "hour|day|month|", "", "hour, day or month") or None
    partial = _FLAGS[_choice(query, "partial", "|".join(_FLAGS), "false", "true or false")]
    limit = int(_choice(query, "limit", r"[1-9][0-9]{0,3}|10000", str(DEFAULT_ROWS), f"between 1 and {MAX_ROWS}"))
    cursor = _choice(query, "cursor", r"[0-9]{1,12}_-?[0-9]{1,12}", "0_0", "the cursor of an earlier page")
    last_series, last_start = map(int, cursor.split("_"))
    with named("to"):
        question = make_question(times[0], times[1], by, zone, partial)
    if "contract" in query:
        with named("contract"):
            contract_id(query["contract"].strip().upper())

    names = [meter.name for meter in stored_meters(db).values()]
    if "meter" in query and query["meter"] not in names:
        raise ParameterError("meter", f"it must be one of: {', '.join(names)}")
    meters, chosen = choose(db, state, query.getlist("device"), query.get("meter"), query.get("contract"))
    with named("device"):
        series = chosen.series(db, max(last_series - 1, 0), limit + 2)
    ids = {(meters[one.meter].name, one.contract, one.device): one.id for one in series}
    volumes = volumes_of(db, state, meters, chosen, series, question)
    placed = ((ids[v.meter, v.contract, v.device], int(v.start.timestamp()) if by else 0, v) for v in volumes)
    rows = list(islice((row for row in placed if row[:2] > (last_series, last_start)), limit + 1))
    following = "{}_{}".format(*rows[limit - 1][:2]) if len(rows) > limit else None
    return {"volumes": [to_json(volume) for _, _, volume in rows[:limit]], "cursor": following}
