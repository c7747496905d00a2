"""A whole fleet at a glance: what it used on each UTC day, and how each of its series stands in a month."""

import re
from collections import Counter
from datetime import UTC
from typing import NamedTuple

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.buckets import DAY
from headerlast.consumers.metering.marks import Flag, Flags
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.volume import Answers
from headerlast.consumers.metering.stored import Series
from headerlast.stream.times import LAST_SECOND

_DAYS = 31


class Standing(Struct, gc=False):
    """A series in a month. `ongoing` are the flags that still hold at the last ledger, and `heard` its last reading."""

    series: Series
    customer: str | None
    units: int
    rejected: int
    flags: tuple[Flag, ...]
    ongoing: tuple[Flag, ...]
    heard: int | None

    @property
    def needs_attention(self) -> bool:
        return bool(self.ongoing or self.flags or self.rejected)


class Survey(NamedTuple):
    """`use` has each contract's units by the index of the day in `days`, since those of two contracts don't add up."""

    days: range
    use: dict[str, Counter[int]]
    standings: list[Standing]
    through_ledger: int


def contracts_of(db: Database, meter: int) -> list[tuple[str, int]]:
    """A meter's contracts and how many series each has, the largest first."""
    return db.query("SELECT contract, count(*) FROM series WHERE meter = ? GROUP BY 1 ORDER BY 2 DESC, 1", meter)


def _in_order(name: str | None) -> str:
    """A sort key that puts Flat 2 before Flat 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()) if name else ""


def survey(db: Database, state: State, chosen: Selection, month: range) -> Survey:
    """Survey one meter. The days reach into the month before, so that a young month has something to compare with.

    What is wrong now comes first, and then what went wrong in the month. Payments are ranked by their totals.
    """
    ((number, seen),) = chosen.seen.items()
    fleet, now = chosen.fleets[number], seen.closes[-1]
    is_current = now in month and not seen.retired
    end = min(month.stop, now - now % DAY + DAY)
    days = range(max(end - _DAYS * DAY, min(month.start, seen.closes.start // DAY * DAY)), end, DAY)
    question, first = Question(days.start, end, UTC, "day", partial=True), days.index(month.start)
    series = chosen.series(listed=True, rejected_in=Question(month.start, end, UTC))
    spans = stored.spans(db, state, [one.id for one in series])
    use, standings = {contract: Counter[int]() for contract in {one.contract for one in series}}, []
    for sums in Answers(db, state, chosen, series, question).read(series):
        one, span = sums.series, spans.get(sums.series.id)
        use[one.contract].update(sums.units)
        going_on = list(marks.unwritten(seen, fleet, one, span, now)) if sums.marks and is_current else []
        standings.append(
            Standing(
                one,
                fleet.customer(one.device, month),
                sum(units for day, units in sums.units.items() if day >= first),
                sum(count for day, count in sums.rejected.items() if day >= first),
                Flags(sums.marks).of(range(month.start, end)) if sums.marks else (),
                Flags(going_on).of(range(now - 1, LAST_SECOND)) if going_on else (),
                span.heard if span else None,
            )
        )
    ranked = seen.meter.counts_payments
    standings.sort(
        key=lambda one: (not one.ongoing, not one.flags, not one.rejected, -one.units * ranked, _in_order(one.customer))
    )
    return Survey(days, use, standings, seen.ledgers[-1])
