"""One meter's answer to a question: its rows, with all that they say besides their sums."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import MAX_UNITS, MIN_UNITS
from headerlast.consumers.metering.query import refusals
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.row import Volume, to_decimal
from headerlast.consumers.metering.query.seen import Seen
from headerlast.consumers.metering.query.series import Series, asset_names
from headerlast.consumers.metering.query.sums import Summer, Totals
from headerlast.consumers.metering.query.timetable import Slot, Timetable

_log = logging.getLogger("headerlast")


class _Period(NamedTuple):
    """What the rows of one slot share."""

    start: datetime
    end: datetime
    seen: Literal["all", "part", "none"]
    eventless: bool
    window: str | None
    final: bool


class Answer:
    """One meter's answer to a question that was not refused."""

    def __init__(
        self, db: Database, state: State, number: int, seen: Seen, question: Question, timetable: Timetable
    ) -> None:
        self._db, self._state, self._number, self._seen, self._question = db, state, number, seen, question
        self.timetable = timetable
        if question.start is not None and seen.closes.start <= question.start < seen.whole_from:
            _log.warning(
                "the meter %s starts at ledger %d, and earlier ledgers may hold readings dated up to %s",
                *(seen.meter.name, seen.ledgers.start, question.show(seen.whole_from)),
            )
        if not refusals.is_seen(question, seen):
            _log.warning("the meter %s has not seen all of the range, so its totals are not complete", seen.meter.name)
        self._summer = Summer(db, state, timetable)
        self._eventless = self._find_eventless()
        self._regular = [self._period(slot) for slot in timetable.slots[: timetable.regular]]

    def _within(self, times: range) -> range:
        return range(max(times.start, self._question.start or 0), min(times.stop, self._question.end or times.stop))

    def _find_eventless(self) -> list[tuple[int, int]]:
        meter, closes = self._seen.meter, self._within(self._seen.closes)
        if not meter.needs_classic_events:
            return []
        runs = self._db.query(
            "SELECT * FROM eventless WHERE last_time >= ? AND first_time < ? ORDER BY first_ledger",
            *(closes.start, closes.stop),
        )
        if runs:
            _log.warning(
                "ledgers between %d and %d had no events for classic operations,"
                " so the meter %s misses their classic payments",
                *(runs[0][0], runs[-1][1], meter.name),
            )
        return [(first_time, last_time) for _, _, first_time, last_time in runs]

    def _period(self, slot: Slot, shown: range | None = None) -> _Period:
        """`shown` is the slot as widened for one series. An open end asks for no more than was seen, however wide."""
        seen, zone = self._seen, self._question.zone
        start, end = (slot.start, slot.end) if shown is None else (shown.start, shown.stop)
        whole = seen.whole_from <= slot.start and slot.end <= seen.closes.stop
        return _Period(
            datetime.fromtimestamp(start, zone),
            datetime.fromtimestamp(end, zone),
            "none" if slot.end <= seen.closes.start or slot.start >= seen.closes.stop else "all" if whole else "part",
            any(first < end and last >= start for first, last in self._eventless),
            slot.window,
            seen.is_final(end),
        )

    def volumes(self, series: list[Series], unfolded: stored.Waiting) -> Iterator[list[Volume]]:
        """The rows of each series."""
        seen, ids = self._seen, [one.id for one in series if not one.unknown]
        spans = self._spans(ids, unfolded)
        reached = [seen.closes, *spans.values()] if self._is_open() else [self._within(range(2**62))]
        times = self._within(range(min(one.start for one in reached), max(one.stop for one in reached)))
        sums, rejected = self._summer.sum(ids, times, unfolded), self._rejected(series)
        name, decimals, through = seen.meter.name, seen.meter.decimals, seen.ledgers[-1]
        assets = asset_names(self._db, self._state, {one.contract for one in series})
        for one in series:
            asset = assets.get(one.contract)
            totals, refused, unknown = (
                sums.pop(one.id, None) or Totals(),
                rejected.get(one.id, Counter[int]()),
                one.unknown,
            )
            yield [
                Volume(
                    name,
                    one.contract,
                    one.device,
                    period.start,
                    period.end,
                    to_decimal(units := totals.units.get(slot, 0), decimals),
                    units,
                    totals.counts.get(slot, 0),
                    period.seen,
                    through,
                    period.eventless,
                    period.window,
                    period.final,
                    refused.get(slot, 0),
                    not MIN_UNITS <= units <= MAX_UNITS,
                    unknown,
                    asset,
                )
                for slot, period in self._periods_of(totals, spans.get(one.id))
            ]

    def _is_open(self) -> bool:
        return self._question.start is None or self._question.end is None

    def _spans(self, series: list[int], unfolded: stored.Waiting) -> dict[int, range]:
        """For an open range: the times of those series that have readings dated outside what the meter has seen."""
        closes, readings = self._seen.closes, self._seen.readings
        if not self._is_open() or readings == closes:
            return {}
        return {
            one: range(max(span.earliest, readings.start), min(span.latest + 1, readings.stop))
            for one, span in stored.spans(self._db, self._state, series, unfolded).items()
            if span.earliest < closes.start or span.latest >= closes.stop
        }

    def _periods_of(self, totals: Totals, span: range | None) -> list[tuple[int, _Period]]:
        """The regular slots, and for a series with stray readings also the slots that those reach."""
        periods = list(enumerate(self._regular))
        if span is None:
            return periods
        slots, reach, question = self.timetable.slots, self.timetable.reach, self._question
        for number, _ in periods:
            start, end, _ = slot = slots[number]
            if question.start is None and start == slots[0].start:
                start = max(reach.start, min(start, span.start))
            if question.end is None and not question.by:
                end = max(end, span.stop)
            if (start, end) != (slot.start, slot.end):
                periods[number] = number, self._period(slot, range(start, end))
        strays = [number for number, count in totals.counts.items() if count and number >= len(self._regular)]
        periods += [(number, self._period(slots[number])) for number in strays]
        return sorted(periods, key=lambda period: (slots[period[0]].start, period[0]))

    def _rejected(self, series: list[Series]) -> dict[int, Counter[int]]:
        """By series and slot. A device that has no series takes its rejections in any contract that was asked for."""
        found: defaultdict[int, Counter[int]] = defaultdict(Counter)
        ids, closes = {(one.contract, one.device): one.id for one in series}, self._within(self._seen.closes)
        if closes and self._state.metering.rejected.end > 1:
            devices = {one.device for one in series} - {""}
            counts = stored.rejection_counts(self._db, self._state, self._number, devices, closes.start, closes.stop)
            for (contract, device, quarter), count in counts.items():
                if one := ids.get((contract, device)) or ids.get(("", device)):
                    found[one][self.timetable.slot_at(max(quarter, closes.start))] += count
        return found
