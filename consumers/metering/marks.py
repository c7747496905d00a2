"""What has happened to a series besides its readings. Rows get their flags from this, and statements their dials.

A mark is written once its end is known. What is still going on follows from the series' state: a silence from its
last reading, and a held reading from its register. So a mark that is written later changes no flag.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.coverage import Seen
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.registers import MAX_FALLS, Fall
from headerlast.consumers.metering.stored import Series, Span

Flag = Literal["silent", "held", "reset"]
FLAGS: tuple[Flag, ...] = ("silent", "held", "reset")
Kind = Literal[Flag, "wrap", "dial", "no dial"]


class Mark(Struct, frozen=True, gc=False):
    """Something that befell a series during [start, stop). With an empty contract it holds for all of a device's.

    A register's dial is the series' total so far plus all its `jump`s so far, which are text as they have no bound.
    That holds from a mark of the kind `dial`, such as a first reading makes, until one of the kind `no dial`.
    A fall also has the value that the register `fell_from`.
    """

    contract: str
    device: str
    kind: Kind
    start: int
    stop: int
    jump: str = "0"
    fell_from: str | None = None


def save(db: Database, meter: int, marks: Iterable[Mark]) -> None:
    db.insert("marks", [(meter, *astuple(mark)) for mark in marks])


def load(db: Database, meter: int, series: Collection[Series], times: range) -> dict[int, list[Mark]]:
    """By series, the written marks that touch these times, in the order of their starts."""
    found = defaultdict(list)
    for _, *fields in db.query(
        "SELECT * FROM marks WHERE device = ANY(?) AND meter = ? AND stop > ? AND start < ? ORDER BY start, kind DESC",
        *(sorted({one.device for one in series}), meter, times.start, times.stop),
    ):
        found[fields[1]].append(Mark(*fields))
    return {
        one.id: [mark for mark in found.get(one.device, ()) if mark.contract in ("", one.contract)] for one in series
    }


def silences(fleet: Fleet, contract: str, device: str, gap: range, since: int) -> Iterator[Mark]:
    """The parts of a gap between readings that are flagged. A gap ends early if the device leaves the list."""
    for term in fleet.terms(device):
        start, stop = max(gap.start, term.start, since), min(gap.stop, term.stop)
        if start < stop and stop - gap.start > fleet.meter.silence:
            yield Mark(contract, device, "silent", start, stop)


def unwritten(seen: Seen, fleet: Fleet, series: Series, span: Span | None, now: int) -> Iterator[Mark]:
    """A hold that goes on, and the silences before a listed device's first reading and since any device's last."""
    name, since = (series.contract if span else "", series.device), seen.silences_from
    for term in fleet.terms(series.device, ("listed",)):
        gap = range(max(term.start, seen.closes.start), min(term.stop, span.earliest if span else now))
        yield from silences(fleet, *name, gap, since)
    if span:
        yield from silences(fleet, *name, range(span.heard, now), since)
    if span and span.register and (hold := span.register.hold):
        terms = (term for term in fleet.terms(series.device) if term.stop > hold.start)
        yield from (Mark(*name, "held", max(hold.start, term.start), term.stop) for term in terms)


def touching(
    db: Database, seen: Seen, fleet: Fleet, series: Collection[Series], spans: Mapping[int, Span], times: range
) -> dict[int, list[Mark]]:
    """By series, its marks as of the meter's last ledger, written or not. Some may lie outside these times."""
    found = load(db, seen.number, series, times)
    for one in series:
        found[one.id] += unwritten(seen, fleet, one, spans.get(one.id), seen.closes[-1])
    return found


def write_out(db: Database, state: State, seen: Seen, fleet: Fleet, until: int, kinds: Collection[Flag]) -> None:
    """Write the unwritten marks as far as a time, so that they stay when the rules or the readings after it change."""
    series = stored.series_of(db, seen.number)
    spans = stored.spans(db, state, [one.id for one in series])
    series += [Series(0, seen.number, "", one) for one in fleet.ever_listed() - {one.device for one in series}]
    found = (mark for one in series for mark in unwritten(seen, fleet, one, spans.get(one.id), seen.closes[-1]))
    save(db, seen.number, (replace(m, stop=min(m.stop, until)) for m in found if m.start < until and m.kind in kinds))


class Flags:
    """Finds the flags of many periods among a series' marks."""

    def __init__(self, marks: Collection[Mark]) -> None:
        self._kinds: dict[Flag, tuple[list[int], list[int]]] = {}
        for kind in FLAGS if marks else ():
            if own := sorted((mark.start, mark.stop) for mark in marks if mark.kind == kind):
                self._kinds[kind] = [start for start, _ in own], list(accumulate((stop for _, stop in own), max))

    def of(self, times: range) -> tuple[Flag, ...]:
        return tuple(
            kind
            for kind, (starts, stops) in self._kinds.items()
            if (earlier := bisect_left(starts, times.stop)) and stops[earlier - 1] > times.start
        )


def base_of(marks: Iterable[Mark]) -> int | None:
    """What a dial shows beyond its series' total after these marks, or None if there is no dial."""
    base, known = 0, False
    for mark in marks:
        base += int(mark.jump)
        known = mark.kind == "dial" or (known and mark.kind != "no dial")
    return base if known else None


def falls_of(marks: Iterable[Mark], value: int) -> list[Fall]:
    """The falls that a register remembers if it shows a value after these marks."""
    base, falls = 0, list[Fall]()
    for mark in marks:
        if mark.fell_from:
            falls = [*(fall for fall in falls if int(mark.fell_from) < fall.value), Fall(int(mark.fell_from), base)]
        base += int(mark.jump)
        if mark.kind == "reset" and not mark.fell_from:  # it has returned
            falls = [fall for fall in falls if base < fall.base]
    return [fall for fall in falls if value < fall.value][-MAX_FALLS:]
