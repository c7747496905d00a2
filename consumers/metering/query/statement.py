"""A closed period's bill, as a file that comes out the same whenever it is asked for.

So all in it follows from what happened before its end. Its totals are final, its devices and customers are those
that the meter had then, and it waits until each gap between readings that touches it is known to be long or short.
"""

import csv
import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise, takewhile

from msgspec import Struct
from msgspec.structs import astuple, replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.buckets import QUARTER, overlap
from headerlast.consumers.metering.coverage import Seen
from headerlast.consumers.metering.fleet import Listing
from headerlast.consumers.metering.marks import Flags, Mark
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.sums import Totaller, totals_before
from headerlast.consumers.metering.query.timetable import Horizons, Timetable, checked_timetable
from headerlast.consumers.metering.query.volume import to_decimal
from headerlast.consumers.metering.stored import Series
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.tables.assets import NATIVE
from headerlast.stream.text import spreadsheet_text
from headerlast.stream.times import LAST_SECOND

_SERIES_AT_ONCE = 2500


class StatementLine(Struct, frozen=True, gc=False):
    """What a device used in one window. `opening` and `closing` are its dial, if it has one.

    Besides the flags of a `Volume`, a line is `incomplete` if the meter did not take all the device's readings of
    the period, and `unchecked` if some were counted by a release that looked for no faults.
    """

    customer: str | None
    contract: str
    device: str
    window: str | None
    opening: Decimal | None
    closing: Decimal | None
    total: Decimal
    flags: tuple[str, ...]


class Statement(Struct, frozen=True):
    """Its lines, the same as a CSV file, and that file's SHA-256 in hex."""

    lines: list[StatementLine]
    csv: bytes
    sha256: str

    def refuse_flags(self) -> None:
        flagged = {
            f"  {line.device}{f' ({line.customer})' if line.customer else ''}: {', '.join(line.flags)}": None
            for line in self.lines
            if line.flags
        }
        if flagged:
            advice = "See `volume`, `readings` and `rejected`. To take them as they are, pass `accept=True`."
            raise RefusedError("some lines of the statement are flagged", hint="\n".join([*flagged, advice]))


class _Tenancy(Struct, gc=False):
    """The part of the range in which a series had one customer, and its total in each window there."""

    series: Series
    times: range
    customer: str | None
    totals: list[tuple[str | None, int]] = []


def check_statement(question: Question, state: State, chosen: Selection) -> None:
    """Refuse what the meter's definition and its ledgers rule out, whatever its readings are."""
    (seen,), times = chosen.seen.values(), range(question.start or 0, question.end or 0)
    if not seen.meter.contracts:
        raise RefusedError(
            f"the meter {seen.meter.name} does not name its contracts, so anyone could add lines to its statement",
            hint="Give it `contracts` in its file, and run `headerlast meter rebuild` with that.",
        )
    if times.start < seen.any_contract_until:
        raise RefusedError(
            f"the meter {seen.meter.name} named no contracts before {question.show(seen.any_contract_until)},"
            " so anyone could have added lines to this statement",
            hint="Run `headerlast meter rebuild` from the start of the range or earlier.",
        )
    if times.stop <= seen.closes.start or (seen.retired and times.start >= seen.closes.stop):
        raise RefusedError(f"the meter {seen.meter.name} has seen none of the range")
    for edge in (times.start, times.stop, *takewhile(times.stop.__gt__, question.edges(times.start))):
        if edge % QUARTER:
            raise UsageError(
                f"a statement can't be cut at {question.show(edge)}, since that needs raw readings, which expire",
                hint="Let the range and the windows begin and end at whole quarters of an hour.",
            )
    _timetable(state, seen, question, times)


def _timetable(state: State, seen: Seen, question: Question, times: range) -> Timetable:
    question = replace(question, start=times.start, end=times.stop)
    return checked_timetable(question, seen, Horizons.of(state), excused=True, advice="")


def make_statement(db: Database, state: State, chosen: Selection, question: Question) -> Statement:
    lines = sorted(
        _Lines(db, state, chosen, question).make(), key=lambda one: (one.customer or "", one.contract, one.device)
    )
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(StatementLine.__struct_fields__)
    writer.writerows(map(_cell, astuple(line)) for line in lines)
    data = text.getvalue().encode()
    return Statement(lines, data, hashlib.sha256(data).hexdigest())


def _cell(value: str | Decimal | tuple[str, ...] | None) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return " ".join(value) if isinstance(value, tuple) else spreadsheet_text(value or "")


class _Lines:
    """Makes a statement's lines, unless the question is refused when this is made."""

    def __init__(self, db: Database, state: State, chosen: Selection, question: Question) -> None:
        assert question.start is not None and question.end is not None
        ((number, seen),) = chosen.seen.items()
        self._db, self._state, self._chosen, self._question = db, state, chosen, question
        self._seen, self._fleet, self._times = seen, chosen.fleets[number], range(question.start, question.end)
        check_statement(question, state, chosen)
        series = chosen.series(listed=True)
        self._unfolded = stored.unfolded_by_series(db, state, [one.id for one in series])
        self._spans = stored.spans(db, state, [one.id for one in series], self._unfolded)
        self._series = self._choose(series)
        self._marks = {one.id: list[Mark]() for one in self._series}
        if not seen.meter.counts_payments:
            self._marks = marks.touching(db, seen, self._fleet, self._series, self._spans, range(question.end))
            self._check_gaps()
        self._eventless = stored.eventless(db, number, self._times)

    def _first_time(self, series: Series) -> int:
        return self._spans[series.id].earliest if series.id in self._spans else LAST_SECOND

    def _listings(self, series: Series) -> list[Listing]:
        return self._fleet.during(series.device, self._times, ["listed"])

    def _choose(self, series: list[Series]) -> list[Series]:
        """The series that had begun by the end. For a listed device that had none, its first stands in."""
        found = [one for one in series if self._first_time(one) < self._times.stop]
        devices = {one.device for one in found}
        for one in sorted(series, key=self._first_time):
            if one.device not in devices and self._listings(one):
                devices.add(one.device)
                found.append(one)
        return found

    def _check_gaps(self) -> None:
        """A gap is known to be long once no reading can come any more that would make it short."""
        seen, times, waits = self._seen, self._times, {}
        for one in self._series:
            future = marks.unwritten(seen, self._fleet, one, self._spans.get(one.id), LAST_SECOND)
            for mark in (*self._marks[one.id], *future):
                known = mark.start + seen.meter.silence + 1
                still_open = mark.stop > max(times.start, seen.final_until, seen.silences_from)
                if mark.kind == "silent" and mark.start < times.stop and still_open and known > seen.final_until:
                    waits[one.device] = known
        if waits:
            device, until = max(waits.items(), key=lambda wait: wait[1])
            others = f" and {len(waits) - 1:,} more" * (len(waits) > 1)
            raise RefusedError(
                f"it is not known yet whether a silence touches the statement, for the device {device}{others}",
                hint="It will be once each has reported after the range's end, or at the latest once a ledger closes at"
                f" {self._question.show(until + (seen.meter.lateness or 0))}.",
            )

    def _tenancies(self, series: Series) -> list[_Tenancy]:
        """A time without a customer is nobody's. A time out of the list goes with the listing beside it."""
        times, changes = self._times, dict[int, str | None]()
        for one in self._fleet.during(series.device, times):
            if not changes or one.customer != next(reversed(changes.values())):
                changes[one.start - one.start % QUARTER if changes else times.start] = one.customer
        changes = changes or {times.start: None}
        return [
            _Tenancy(series, range(start, stop), changes[start]) for start, stop in pairwise([*changes, times.stop])
        ]

    def _sum(self, tenancies: list[_Tenancy]) -> None:
        by_times = defaultdict(list)
        for one in tenancies:
            by_times[one.times].append(one)
        for times, own in by_times.items():
            timetable = _timetable(self._state, self._seen, self._question, times)
            totaller = Totaller(self._db, self._state, timetable)
            for some in (own[at : at + _SERIES_AT_ONCE] for at in range(0, len(own), _SERIES_AT_ONCE)):
                sums = totaller.sum([one.series.id for one in some if not one.series.unknown], times, self._unfolded)
                for one in some:
                    units = sums[one.series.id].units
                    one.totals = [
                        (slot.window, units[n]) for n, slot in enumerate(timetable.slots[: timetable.regular])
                    ]

    def make(self) -> Iterator[StatementLine]:
        tenancies = [self._tenancies(one) for one in self._series]
        self._sum([one for own in tenancies for one in own])
        self._unfolded = {}  # a large backlog is most of the memory, and the dials read it again
        dials = [one.id for one in self._series if any(mark.kind == "dial" for mark in self._marks[one.id])]
        counted = totals_before(self._db, self._state, dials, self._times.stop)
        assets = self._chosen.assets(self._series)
        for series, own in zip(self._series, tenancies):
            before = counted[series.id] - sum(units for one in own for _, units in one.totals)
            for one in own:
                yield from self._lines_of(one, before, assets.get(series.contract))
                before += sum(units for _, units in one.totals)

    def _lines_of(self, tenancy: _Tenancy, before: int, asset: str | None) -> Iterator[StatementLine]:
        """`before` is all that the series had counted when the tenancy began."""
        seen, series, times, own = self._seen, tenancy.series, tenancy.times, self._marks[tenancy.series.id]
        first, used = self._first_time(series), sum(units for _, units in tenancy.totals)
        taken = self._fleet.taken(series.device, times)
        if taken == "none" and not any(units for _, units in tenancy.totals):
            return
        begun = first < self._times.stop
        decimals = seen.meter.decimals_of(asset if begun else NATIVE)  # a 0 must look the same once an asset is proven
        if decimals is None:
            raise RefusedError(
                f"the meter {seen.meter.name} has no decimals, and nothing proves those of {series.contract}",
                hint="Give it `decimals` in its file, and start `ingest` with that.",
            )
        # A dial that is first seen in the range opens with what it showed then.
        earlier, opened = [mark for mark in own if mark.start < times.stop and begun], max(times.start, first)
        opening = marks.base_of(m for m in earlier if m.start < times.start or ("dial" in m.kind and m.start <= opened))
        closing = marks.base_of(earlier)
        dials = (None if opening is None else opening + before), (None if closing is None else closing + before + used)
        whole = seen.is_whole(times) and taken == "all"
        whole &= not any(overlap(closes, times) for _, closes in self._eventless)
        flags = (
            *Flags(own).of(times),
            *["incomplete"] * (not whole),
            *["unchecked"] * (times.start < seen.unchecked_until),
        )
        contract = series.contract if begun else self._listings(series)[0].contract
        for window, units in tenancy.totals:
            dial_values = to_decimal(dials[0], decimals), to_decimal(dials[1], decimals)
            total = Decimal(f"{units}e-{decimals}")
            yield StatementLine(tenancy.customer, contract, series.device, window, *dial_values, total, flags)
