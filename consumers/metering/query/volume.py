"""Volume queries: exact to the second, or refused."""

import logging
from collections.abc import Iterator
from datetime import datetime, tzinfo
from decimal import Decimal
from itertools import islice, pairwise
from typing import Literal

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import buckets
from headerlast.consumers.metering.buckets import DAY, MAX_UNITS, MIN_UNITS, START
from headerlast.consumers.metering.extract.extraction import MAX_AHEAD_SECONDS
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query.exactness import is_exact, nearest_range
from headerlast.consumers.metering.query.periods import By, boundaries
from headerlast.consumers.metering.query.series import Series
from headerlast.consumers.metering.query.sums import Cuts
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import format_time

_log = logging.getLogger("headerlast")
# Eleven years of hours.
MAX_PERIODS = 100_000
# About how many buckets are in memory at once.
_BUCKETS_AT_ONCE = 50_000


def to_decimal(units: int, decimals: int) -> Decimal:
    """Exact whatever the context's precision, which arithmetic on a Decimal would not be."""
    return Decimal(f"{units}e-{decimals}")


class Volume(Struct, frozen=True):
    """A series' total over [start, end), in the ledgers up to `through_ledger`.

    `seen` is how much of that time the meter's ledgers cover, so a count of 0 means no reading only where it
    is `all`. `eventless` is whether some of those ledgers lacked the classic events that the meter counts.
    """

    meter: str
    contract: str
    device: str
    start: datetime
    end: datetime
    total: Decimal
    units: int
    count: int
    seen: Literal["all", "part", "none"]
    through_ledger: int
    eventless: bool

    @property
    def complete(self) -> bool:
        return self.seen == "all"


class Question(Struct, frozen=True):
    start: int | None
    end: int | None
    by: By | None
    zone: tzinfo
    partial: bool


class Answer:
    """One meter's answer to a question. Making it refuses what can't be answered."""

    def __init__(
        self, db: Database, state: State, number: int, meter: Meter, question: Question, series: list[Series]
    ) -> None:
        assert state.tip
        self._db, self._state, self._meter, self._question = db, state, meter, question
        self._through = state.tip.sequence
        self._coverage = coverage = state.metering.coverage[number]
        self._seen = range(coverage.first_time, state.tip.close_time + 1)
        start = self._seen.start if question.start is None else question.start
        end = self._seen.stop if question.end is None else question.end
        if not (question.partial or self._seen.start <= start < end <= self._seen.stop):
            raise self._outside()
        self._warn_of_readings_dated_ahead()
        # An open end takes in all that the ledgers held: late readings, and those that are dated ahead.
        first = coverage.earliest if question.start is None else start
        stop = max(coverage.latest + 1, end) if question.end is None else end
        self._days = buckets.starts_between(db, "days", first - first % DAY, stop)
        if question.by:
            self._periods = self._calendar(question.by, self._first_reading(first, series), stop)
        else:
            self._periods = [(min(first, stop), stop) if question.start is None else (first, max(first, stop))]
        edges = [self._periods[0][0], *(stop for _, stop in self._periods)]
        # An open end cuts nothing, so it moves out to where it needs no tier but the days.
        if question.start is None:
            edges[0] = min(edges[0], first) // DAY * DAY
        if question.end is None:
            edges[-1] = -(-max(edges[-1], stop) // DAY) * DAY
        self._check_horizons(edges)
        self._cuts = Cuts(edges)
        self._eventless = self._find_eventless(edges[0], edges[-1])

    def _warn_of_readings_dated_ahead(self) -> None:
        start, safe = self._question.start, self._seen.start + MAX_AHEAD_SECONDS
        dated = self._meter.kind == "readings" or self._meter.timestamp
        if dated and self._coverage.first_ledger > 2 and start is not None and self._seen.start <= start < safe:
            _log.warning(
                "the meter %s starts at ledger %d, and earlier ledgers may hold readings dated up to %s",
                *(self._meter.name, self._coverage.first_ledger, self._show(safe)),
            )

    def _first_reading(self, earliest: int, series: list[Series]) -> int:
        """Where the periods begin. Only these series' own late readings take an open start further back."""
        if self._question.start is not None:
            return earliest
        days = [day for day in self._days if day < self._seen.start]
        late = self._db.value(
            "SELECT min(start) FROM days WHERE start = ANY(?) AND series = ANY(?)",
            days,
            [s.id for s in series],
        )
        return self._seen.start if late is None else max(earliest, int(late))

    def _calendar(self, by: By, first: int, stop: int) -> list[tuple[int, int]]:
        question, periods = self._question, []
        for start, end in islice(pairwise(boundaries(by, question.zone, min(first, stop - 1))), MAX_PERIODS + 1):
            periods.append((max(start, question.start or 0), min(end, end if question.end is None else question.end)))
            if end >= stop:
                return [(start, max(start, end)) for start, end in periods]
        raise RefusedError(
            f"the range has more than the limit of {MAX_PERIODS:,} {by}s",
            hint="Narrow it with --from and --to.",
        )

    def _show(self, time: int) -> str:
        return format_time(time, self._question.zone)

    def _outside(self) -> RefusedError:
        first, stop = self._show(self._seen.start), self._show(self._seen.stop)
        return RefusedError(
            f"the range reaches outside what the meter {self._meter.name} has seen: "
            f"ledgers {self._coverage.first_ledger} to {self._through}",
            hint=f"Stay within --from {first} --to {stop}, or pass --partial for the part that was seen.",
        )

    def _check_horizons(self, edges: list[int]) -> None:
        horizons = self._state.metering.raw_horizon, self._state.metering.hour_horizon
        wrong = [edge for edge in edges if not is_exact(edge, *horizons)]
        if not wrong:
            return
        question, seen = self._question, self._seen
        start, end = nearest_range(edges[0], edges[-1], question.by, question.zone, *horizons)
        if question.start is None and edges[0] < start < seen.start:  # a stray late reading led there
            start, end = nearest_range(seen.start, edges[-1], question.by, question.zone, *horizons)
        ragged = wrong[0] % buckets.QUARTER
        tier, horizon = ("raw readings", horizons[0]) if ragged else ("hourly buckets", horizons[1])
        to = "" if question.end is None else f" --to {self._show(end)}"
        since = "" if question.start is None and start == edges[0] else f" --from {self._show(start)}"
        inside = seen.start <= (start if since else seen.start) < (end if to else seen.stop) <= seen.stop
        raise RefusedError(
            f"can't be exact at {self._show(wrong[0])}: that needs {tier},"
            f" which are kept only from {self._show(horizon)}",
            hint=f"The nearest range that can be answered is{since}{to}{'' if inside else ' --partial'}",
        )

    def _find_eventless(self, start: int, end: int) -> list[tuple[int, int]]:
        if not self._meter.needs_classic_events:
            return []
        runs = self._db.query(
            "SELECT * FROM eventless WHERE last_time >= ? AND first_time < ? ORDER BY first_ledger",
            max(start, self._seen.start),
            end,
        )
        if runs:
            _log.warning(
                "ledgers between %d and %d had no events for classic operations,"
                " so the meter %s misses their classic payments",
                *(runs[0][0], runs[-1][1], self._meter.name),
            )
        return [(first_time, last_time) for _, _, first_time, last_time in runs]

    def volumes(self, series: list[Series]) -> Iterator[Volume]:
        db, cuts = self._db, self._cuts
        at_once = max(_BUCKETS_AT_ONCE // (len(self._days) + len(cuts.hours) + 1), 1)
        for index in range(0, len(series), at_once):
            some = series[index : index + at_once]
            ids = [one.id for one in some]
            hours = buckets.load(db, "hours", cuts.hours, ids)
            raw = buckets.raw_of(db, [hour for hour in hours if hour[START] in cuts.raw_hours], "series, time, units")
            sums = cuts.sum(buckets.load(db, "days", self._days, ids), hours, raw)
            for one in some:
                for period, (start, end) in enumerate(self._periods):
                    if volume := self._volume(one, start, end, *sums.get((one.id, period), (0, 0))):
                        yield volume

    def _volume(self, series: Series, start: int, end: int, units: int, count: int) -> Volume | None:
        question, seen = self._question, self._seen
        if not question.by:  # an open end asks for no more than was seen, however far its readings reach
            seen = range(start if question.start is None else seen.start, end if question.end is None else seen.stop)
        before, after = end <= self._seen.start, start >= self._seen.stop
        if question.by and not count and ((before and question.start is None) or (after and question.end is None)):
            return None  # an open end reached here for another reading's sake
        if not MIN_UNITS <= units <= MAX_UNITS:
            raise RefusedError(
                f"overflow: the total of {series.device} from {self._show(start)} to {self._show(end)} leaves i128",
                hint="Ask for shorter periods, such as --by day.",
            )
        return Volume(
            meter=self._meter.name,
            contract=series.contract,
            device=series.device,
            start=datetime.fromtimestamp(start, question.zone),
            end=datetime.fromtimestamp(end, question.zone),
            total=to_decimal(units, self._meter.decimals),
            units=units,
            count=count,
            seen="none" if before or after else "all" if seen.start <= start and end <= seen.stop else "part",
            through_ledger=self._through,
            eventless=any(first < end and last >= start for first, last in self._eventless),
        )
