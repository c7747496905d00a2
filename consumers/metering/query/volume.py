"""Volume queries: exact to the second, or refused.

An answer has two stages. The first reads each series' sums from the store, for a few series at a time. The second
makes rows of them and needs no store, so nobody who takes their time over the rows keeps a snapshot open.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, get_args

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.buckets import MAX_UNITS, MIN_UNITS, overlap
from headerlast.consumers.metering.fleet import Extent
from headerlast.consumers.metering.marks import Flag, Flags, Mark
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.sums import Totaller, Totals
from headerlast.consumers.metering.query.timetable import Horizons, Slot, Timetable, checked_timetable, is_seen
from headerlast.consumers.metering.stored import Series
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import LAST_SECOND, format_time

_log = logging.getLogger("headerlast")
# About how many totals are in memory at once. A series itself takes as much room as a few of them.
_TOTALS_AT_ONCE, _TOTALS_A_SERIES = 100_000, 8
_LEAST_FIRST = get_args(Extent)


def to_decimal(units: int | None, decimals: int | None) -> Decimal | None:
    """Exact whatever the context's precision, which arithmetic on a Decimal would not be."""
    return None if units is None or decimals is None else Decimal(f"{units}e-{decimals}")


class Volume(Struct, frozen=True, gc=False):
    """A series' total over [start, end), or over the `window` in it, in the ledgers up to `through_ledger`.

    `total` is None where the decimals are unknown. `seen` is for how much of that time the meter took the device's
    readings, so a count of 0 means no reading only where it is `all`. `eventless` is whether some of its ledgers
    lacked the classic events that the meter counts. A total is `final` once no later ledger can change it.
    `rejected` counts the series' rejected readings, by the quarter hour in which their ledgers closed. `overflow`
    marks a total that is exact but does not fit an i128, and `unknown` a device that has never had a reading that
    counted. `asset` is given where the contract's id proves it. `flags` say whether a long gap between readings
    (`silent`), a doubtful reading of a register (`held`) or a `reset` of one touches the period.
    """

    meter: str
    contract: str
    device: str
    start: datetime
    end: datetime
    total: Decimal | None
    units: int
    count: int
    seen: Extent
    through_ledger: int
    eventless: bool
    window: str | None = None
    final: bool = False
    rejected: int = 0
    overflow: bool = False
    unknown: bool = False
    asset: str | None = None
    customer: str | None = None
    flags: tuple[Flag, ...] = ()

    @property
    def complete(self) -> bool:
        return self.seen == "all"


class Sums(Struct, gc=False):
    """All that the store has to say about one series' rows. The three mappings are by slot.

    `strays` are the times of its readings, if the range is open and some lie outside what the meter has seen.
    """

    series: Series
    units: dict[int, int]
    counts: dict[int, int]
    rejected: dict[int, int]
    asset: str | None
    marks: list[Mark]
    strays: range | None


class Answers:
    """The answers of the meters that have these series. Any refusal comes when this is made."""

    def __init__(self, db: Database, state: State, chosen: Selection, series: list[Series], question: Question) -> None:
        self._db, self._state, by_meter = db, state, timetables(state, chosen, question)
        self._answers = {
            number: _Answer(db, state, chosen, number, question, by_meter[number])
            for number in sorted({one.meter for one in series} or chosen.seen)
        }

    def read(self, series: list[Series], rows: int = 0) -> Iterator[Sums]:
        """The sums of these series, in their order. `rows` is how many rows are wanted, if not all."""
        unfolded = stored.unfolded_by_series(self._db, self._state, [one.id for one in series])
        slots = max(answer.timetable.regular for answer in self._answers.values())
        at_once = min(_TOTALS_AT_ONCE // (slots + _TOTALS_A_SERIES), (rows or 2**62) // (slots or 1)) + 1
        for at in range(0, len(series), at_once):
            some = series[at : at + at_once]
            meters = {one.meter for one in some}
            found = {n: self._answers[n].read([one for one in some if one.meter == n], unfolded) for n in meters}
            yield from (next(found[one.meter]) for one in some)

    def rows(self, sums: Sums, *, alone: bool) -> list[Volume]:
        """`alone` is whether the question is about this series only."""
        volumes = self._answers[sums.series.meter].rows(sums)
        for volume in volumes if alone else ():
            if volume.overflow:
                raise RefusedError(
                    f"overflow: the total of {volume.device} from {format_time(volume.start)}"
                    f" to {format_time(volume.end)} leaves i128: it is {volume.units} units",
                    hint='Ask for shorter periods, such as `by="day"`.',
                )
        return volumes


def timetables(state: State, chosen: Selection, question: Question) -> dict[int, Timetable]:
    """Each meter's timetable, or a refusal. Anyone can add a series, so that must not bring a refusal about.

    Every meter is therefore asked, whether or not it has series. But one that has not seen the whole range only has its
    rows flagged, if another has both seen it and got series, or if it has no series itself.
    """
    short = [number for number, seen in chosen.seen.items() if not is_seen(question, seen)]
    whole = [number for number in chosen.seen if number not in short]
    excused = short and whole and not question.final and (chosen.has_series(whole) or not chosen.has_series(short))
    advice = "\nTo leave this meter out, name another with `meter=`." * (len(chosen.seen) > 1)
    return {
        number: checked_timetable(question, seen, Horizons.of(state), excused=bool(excused), advice=advice)
        for number, seen in chosen.seen.items()
    }


class _Period(NamedTuple):
    """What the rows of one slot share. `times` are the slot's own, which `start` and `end` may widen."""

    times: range
    start: datetime
    end: datetime
    seen: Extent
    eventless: bool
    window: str | None
    final: bool


class _Answer:
    """One meter's answer to a question that was not refused."""

    def __init__(
        self, db: Database, state: State, chosen: Selection, number: int, question: Question, timetable: Timetable
    ) -> None:
        self._db, self._state, self._chosen, self._question, self.timetable = db, state, chosen, question, timetable
        self._seen, self._fleet = seen, _ = chosen.seen[number], chosen.fleets[number]
        if question.start is not None and seen.closes.start <= question.start < seen.whole_from:
            _log.warning(
                "the meter %s starts at ledger %d, and earlier ledgers may hold readings dated up to %s",
                *(seen.meter.name, seen.ledgers.start, question.show(seen.whole_from)),
            )
        if not is_seen(question, seen):
            _log.warning("the meter %s has not seen all of the range, so its totals are not complete", seen.meter.name)
        self._totaller = Totaller(db, state, timetable)
        self._eventless = stored.eventless(db, number, self._within(seen.closes))
        if self._eventless:
            _log.warning(
                "ledgers between %d and %d had no events for classic operations,"
                " so the meter %s misses their classic payments",
                *(self._eventless[0][0].start, self._eventless[-1][0][-1], seen.meter.name),
            )
        self._regular = [self._period(slot) for slot in timetable.slots[: timetable.regular]]

    def _within(self, times: range) -> range:
        return range(max(times.start, self._question.start or 0), min(times.stop, self._question.end or times.stop))

    def _period(self, slot: Slot, shown: range | None = None) -> _Period:
        """`shown` is the slot as widened for one series. An open end asks for no more than was seen, however wide."""
        seen, zone = self._seen, self._question.zone
        start, end = (slot.start, slot.end) if shown is None else (shown.start, shown.stop)
        whole = seen.is_whole(range(slot.start, slot.end))
        return _Period(
            range(slot.start, slot.end),
            datetime.fromtimestamp(start, zone),
            datetime.fromtimestamp(end, zone),
            "none" if slot.end <= seen.closes.start or slot.start >= seen.closes.stop else "all" if whole else "part",
            any(overlap(closes, range(start, end)) for _, closes in self._eventless),
            slot.window,
            end <= seen.final_until,
        )

    def read(self, series: list[Series], unfolded: stored.UnfoldedBySeries) -> Iterator[Sums]:
        db, seen, ids = self._db, self._seen, [one.id for one in series if not one.unknown]
        is_open, flagged = None in (self._question.start, self._question.end), not seen.meter.counts_payments
        may_stray = is_open and seen.readings != seen.closes
        spans = stored.spans(db, self._state, ids, unfolded) if flagged or may_stray else {}
        strays = {
            one: range(max(span.earliest, seen.readings.start), min(span.latest + 1, seen.readings.stop))
            for one, span in spans.items()
            if may_stray and (span.earliest < seen.closes.start or span.latest >= seen.closes.stop)
        }
        asked = self._within(range(LAST_SECOND))
        reached = [seen.closes, *strays.values()] if is_open else [asked]
        times = self._within(range(min(one.start for one in reached), max(one.stop for one in reached)))
        sums, rejected = self._totaller.sum(ids, times, unfolded), self._rejected(series)
        marked = marks.touching(db, seen, self._fleet, series, spans, asked) if flagged else {}
        assets = self._chosen.assets(series)
        for one in series:
            totals = sums.pop(one.id, None) or Totals()
            counts = totals.units, totals.counts, rejected.get(one.id, {})
            yield Sums(one, *counts, assets.get(one.contract), marked.get(one.id, []), strays.get(one.id))

    def rows(self, sums: Sums) -> list[Volume]:
        one, fleet, meter = sums.series, self._fleet, self._seen.meter
        decimals, through, unknown = meter.decimals_of(sums.asset), self._seen.ledgers[-1], one.unknown
        # Most devices have no marks and no past in the list, and so need no look at either for each row.
        flags, relisted = Flags(sums.marks) if sums.marks else None, one.device in fleet.history
        customer = fleet.listings(one.device)[-1].customer
        return [
            Volume(
                meter.name,
                one.contract,
                one.device,
                period.start,
                period.end,
                to_decimal(units := sums.units.get(slot, 0), decimals),
                units,
                sums.counts.get(slot, 0),
                min(period.seen, fleet.taken(one.device, period.times), key=_LEAST_FIRST.index)
                if relisted
                else period.seen,
                through,
                period.eventless,
                period.window,
                period.final,
                sums.rejected.get(slot, 0),
                not MIN_UNITS <= units <= MAX_UNITS,
                unknown,
                sums.asset,
                fleet.customer(one.device, period.times) if relisted else customer,
                flags.of(period.times) if flags else (),
            )
            for slot, period in self._periods_of(sums)
        ]

    def _periods_of(self, sums: Sums) -> list[tuple[int, _Period]]:
        """The regular slots, and for a series with stray readings also the slots that those reach."""
        periods = list(enumerate(self._regular))
        if sums.strays is None:
            return periods
        slots, reach, question = self.timetable.slots, self.timetable.reach, self._question
        for number, _ in periods:
            start, end, _ = slot = slots[number]
            if question.start is None and start == slots[0].start:
                start = max(reach.start, min(start, sums.strays.start))
            if question.end is None and not question.by:
                end = max(end, sums.strays.stop)
            if (start, end) != (slot.start, slot.end):
                periods[number] = number, self._period(slot, range(start, end))
        strays = [number for number, count in sums.counts.items() if count and number >= len(self._regular)]
        periods += [(number, self._period(slots[number])) for number in strays]
        return sorted(periods, key=lambda period: (slots[period[0]].start, period[0]))

    def _rejected(self, series: list[Series]) -> dict[int, dict[int, int]]:
        """Count rejections by series and slot. A device that has no series takes those of any chosen contract."""
        found: dict[int, dict[int, int]] = defaultdict(Counter)
        ids, closes = {(one.contract, one.device): one.id for one in series}, self._within(self._seen.closes)
        if closes and self._state.metering.rejected.end > 1:
            devices = {one.device for one in series} - {""}
            counts = stored.rejection_counts(self._db, self._seen.number, devices, closes)
            for contract, device, quarter, count in counts:
                if one := ids.get((contract, device)) or ids.get(("", device)):
                    found[one][self.timetable.slot_at(max(quarter, closes.start))] += count
        return found
