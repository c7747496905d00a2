"""The views of a meter and of a device."""

import re
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import accumulate
from typing import Any

from msgspec.structs import replace
from multidict import MultiDict

from headerlast.consumers.api.paged import question_in
from headerlast.consumers.api.parameters import ParameterError, QueryParams, named
from headerlast.consumers.api.site.chart import Bar, Chart
from headerlast.consumers.api.site.visit import Context, Download, Visit, link
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER
from headerlast.consumers.metering.marks import FLAGS
from headerlast.consumers.metering.meter import contract_address
from headerlast.consumers.metering.query import audit
from headerlast.consumers.metering.query.question import boundaries
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.survey import Survey, contracts_of, survey
from headerlast.consumers.metering.query.volume import Answers, Sums, Volume, to_decimal
from headerlast.consumers.metering.stored import Series
from headerlast.consumers.text_forms import volume_csv, volume_notes
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.tables.assets import NATIVE
from headerlast.stream.times import parse_time

# A meter with more series than this is shown one contract at a time, and is not counted for the overview.
MANY_SERIES = 50_000
_LISTED_CONTRACTS = 100
# A survey that took this long is used again for a while, so that searching and paging it cost nothing.
_SLOW_SECONDS, _REUSE_SECONDS, _KEPT_SURVEYS = 0.2, 60, 2
_MAX_BARS, _MAX_READINGS = 1000, 20_000
_DEVICE_PARAMETERS = ("device", "contract", "from", "to", "by", "tz")
_PERIOD_SECONDS = {"15m": QUARTER, "hour": HOUR, "day": DAY, "month": 30 * DAY}
_DEFAULT_DAYS = {"15m": 1, "hour": 3}
_Surveyed = tuple[list[tuple[str, int]], str, Survey]
_kept: dict[tuple[Any, ...], tuple[float, _Surveyed]] = {}


def amount(units: int, decimals: int | None) -> str:
    return f"{units:,} units" if decimals is None else f"{to_decimal(units, decimals):,f}"


def _month(at: int) -> range:
    edges = boundaries("month", UTC, at)
    return range(next(edges), next(edges))


def _surveyed(visit: Visit, db: Database, state: State, chosen: Selection, month: range) -> _Surveyed:
    """The meter's contracts, the one whose use is drawn, and the survey."""
    ((number, seen),), asked = chosen.seen.items(), visit.query.get("contract")
    rebuilt = state.metering.coverage[number].rebuilt_at
    key = visit.store, state.first_hash, seen.meter, rebuilt, month, asked, visit.customers
    until, found = _kept.get(key, (0, None))
    if found and time.monotonic() < until and found[2].through_ledger in seen.ledgers:
        return found
    began, contracts = time.monotonic(), contracts_of(db, number)
    drawn = contract_address(asked or NATIVE, str(state.network))
    if not asked and drawn not in dict(contracts):
        drawn = contracts[0][0] if contracts else ""
    if asked or (drawn and (seen.meter.counts_payments or sum(count for _, count in contracts) > MANY_SERIES)):
        chosen = Selection(db, state, (), visit.name, drawn, customers=visit.customers)
    found = contracts, drawn, survey(db, state, chosen, month)
    if time.monotonic() - began > _SLOW_SECONDS:
        for old in list(_kept)[: 1 - _KEPT_SURVEYS]:
            _kept.pop(old, None)
        _kept[key] = time.monotonic() + _REUSE_SECONDS, found
    return found


def meter(visit: Visit) -> Context:
    query = visit.query
    with visit.store.snapshot() as (db, state):
        chosen = Selection(db, state, (), visit.name, None, customers=visit.customers)
        (seen,) = chosen.seen.values()
        with named("month"):
            month = _month(parse_time(query["month"]) if "month" in query else seen.closes[-1])
        if month.stop <= seen.closes.start or month.start >= seen.closes.stop:
            raise RefusedError(f"the meter {visit.name} saw no ledger in that month")
        contracts, drawn, found = _surveyed(visit, db, state, chosen, month)
        wanted = query.get("q", "").strip().casefold()
        matching = [
            one
            for one in found.standings
            if not wanted or wanted in one.series.device.casefold() or wanted in (one.customer or "").casefold()
        ]
        rows = visit.rows(len(matching))
        shown, sizes = matching[rows.start : rows.stop], dict(contracts[:_LISTED_CONTRACTS])
        others = [Series(0, 0, contract, "") for contract in (drawn, *sizes)]
        assets = chosen.assets([*others, *(one.series for one in shown)])
        eventless = stored.eventless(db, seen.number, month)
    use, decimals = found.use.get(drawn, Counter()), seen.meter.decimals_of(assets.get(drawn))
    bars = [
        Bar(
            label := _day_label(datetime.fromtimestamp(day, UTC)),
            f"{label}: {'not seen' if (unseen := day + DAY <= seen.closes.start) else amount(use[index], decimals)}",
            to_decimal(use[index], decimals) or use[index],
            ["earlier"] * (day < month.start) + ["unseen"] * unseen,
        )
        for index, day in enumerate(found.days)
    ]
    return {
        "seen": seen,
        "month": month,
        "survey": found,
        "eventless": eventless,
        "chart": Chart(bars),
        "total": amount(sum(one.units for one in found.standings if one.series.contract == drawn), decimals),
        "drawn": drawn,
        "contracts": sizes,
        "contract_count": len(contracts),
        "assets": assets,
        "standings": shown,
        "rows": rows,
        "matching": len(matching),
        "attention": sum(one.needs_attention for one in found.standings),
        "silent": sum("silent" in (one.ongoing if seen.closes[-1] in month else one.flags) for one in found.standings),
    }


def _day_label(day: datetime) -> str:
    return f"{day.day} {day:%b}"


def _with_range(visit: Visit, db: Database, state: State) -> QueryParams:
    """What is left out becomes the last days up to the last ledger: a month of them, or fewer by the hour."""
    if "device" not in visit.query:
        raise UsageError("this address names no device")
    (seen,) = Selection(db, state, (), visit.name, None).seen.values()
    given = {"by": "day", "tz": "UTC"} | {name: visit.query[name] for name in _DEVICE_PARAMETERS if name in visit.query}
    question = question_in(MultiDict(given))
    latest = max(seen.closes[-1], question.start or 0) if question.end is None else question.end - 1
    end = datetime.fromtimestamp(latest, question.zone).date() + timedelta(1)
    start = max(end - timedelta(_DEFAULT_DAYS.get(given["by"], 31)), date(1970, 1, 2))
    return MultiDict({"from": str(start), "to": str(end)} | given)


def _totals(visit: Visit, query: QueryParams, db: Database, state: State) -> tuple[Selection, Sums, list[Volume]]:
    question = replace(question_in(query), partial=True)
    chosen = Selection(db, state, query["device"], visit.name, query.get("contract"), customers=visit.customers)
    one, *others = chosen.series(listed=True, rejected_in=question)
    if others:
        raise RefusedError("the device has readings in several contracts", hint="Search for it, and choose one.")
    answers = Answers(db, state, chosen, [one], question)
    (sums,) = answers.read([one])
    return chosen, sums, answers.rows(sums, alone=False)


def device_csv(visit: Visit) -> Download:
    with visit.store.snapshot() as (db, state):
        *_, volumes = _totals(visit, query := _with_range(visit, db, state), db, state)
    name = re.sub(r"[^A-Za-z0-9-]+", "_", f"{visit.name} {query['device'][:56]} {query['from']}")
    return Download(f"{name}.csv", "".join(volume_csv(volumes)))


def _newest(volumes: list[Volume]) -> int:
    """The start of the last periods, back to the one that brings their readings to as many as a page takes."""
    counts = accumulate(volume.count for volume in reversed(volumes))
    full = (volume for volume, count in zip(reversed(volumes), counts) if count >= _MAX_READINGS)
    return int(next(full, volumes[0]).start.timestamp())


def device(visit: Visit) -> Context:
    """A range that can't be answered leaves the form on the page, to be corrected."""
    query = visit.query
    with visit.store.snapshot() as (db, state):
        try:
            question = question_in(query := _with_range(visit, db, state))
            times = range(question.start or 0, question.end or 0)
            if len(times) > _MAX_BARS * _PERIOD_SECONDS[query["by"]]:
                hint = "Choose a shorter range or longer periods, or download the CSV."
                raise UsageError(f"a page shows up to {_MAX_BARS:,} periods", hint=hint)
            chosen, sums, volumes = _totals(visit, query, db, state)
        except (ParameterError, RefusedError, UsageError) as error:
            return {"query": query, "failure": error}
        listed = range(max(_newest(volumes), state.metering.raw_horizon), times.stop)
        readings = list(audit.raw_readings(db, state, chosen, [sums.series], listed))[::-1]
        rejected = audit.rejected_readings(db, chosen, range(max(times.start, state.metering.raw_horizon), times.stop))
        incidents: list[tuple[float, object]] = [(one.close_time.timestamp(), one) for one in rejected]
        status = next(audit.series_statuses(db, state, chosen, None), None)
    incidents += [(m.start, m) for m in sums.marks if m.kind in FLAGS and m.start < times.stop and m.stop > times.start]
    rows, (seen,) = visit.rows(len(readings)), chosen.seen.values()
    decimals, now = seen.meter.decimals_of(sums.asset), seen.closes[-1]
    heard = status.last_timestamp.timestamp() if status and status.last_timestamp else 0
    return {
        "query": query,
        "zone": question.zone,
        "times": times,
        "seen": seen,
        "sums": sums,
        "status": status,
        "silent_now": not seen.retired and any(m.kind == "silent" and m.stop >= now > heard for m in sums.marks),
        "ranges": _ranges(datetime.fromtimestamp(now, question.zone).date()),
        "decimals": decimals,
        "volumes": volumes,
        "chart": Chart([_bar(visit, query, volume, decimals) for volume in volumes]),
        "incidents": [one for _, one in sorted(incidents, key=lambda incident: -incident[0])],
        "readings": readings,
        "rows": rows,
        "listed_from": listed.start,
    }


def _ranges(today: date) -> dict[str, dict[str, object]]:
    """By their names, the parameters of the ranges that are asked for most."""
    month, tomorrow = today.replace(day=1), today + timedelta(1)
    before = (month - timedelta(1)).replace(day=1)
    return {
        "3 days by hour": {"from": tomorrow - timedelta(3), "to": tomorrow, "by": "hour"},
        f"{month:%B}": {"from": month, "to": tomorrow, "by": "day"},
        f"{before:%B}": {"from": before, "to": month, "by": "day"},
        "A year by month": {"from": month.replace(year=month.year - 1), "to": tomorrow, "by": "month"},
    }


def _bar(visit: Visit, query: QueryParams, volume: Volume, decimals: int | None) -> Bar:
    """A day leads to its hours, and a month to its days."""
    start, finer = volume.start, {"day": "hour", "month": "day"}.get(query["by"])
    label = f"{start:%b %Y}" if finer == "day" else _day_label(start) if finer else f"{_day_label(start)} {start:%H:%M}"
    closer = {"from": start.date(), "to": volume.end.date(), "by": finer, "page": None}
    return Bar(
        label,
        ", ".join([f"{label}: {amount(volume.units, decimals)}", *volume_notes(volume)]),
        volume.total or volume.units,
        [*volume.flags, *["rejected"] * bool(volume.rejected), *["unseen"] * (volume.seen == "none")],
        link(f"device/{visit.name}", query, **closer) if finer and start.date() < volume.end.date() else None,
    )
