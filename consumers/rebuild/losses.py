"""Finds what a rebuild would take back of the totals that were final."""

from collections import defaultdict
from collections.abc import Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER, starts_between
from headerlast.consumers.metering.coverage import Seen, final_until
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.registry import rescaling
from headerlast.consumers.rebuild.plan import DRAFTED, RebuildPlan
from headerlast.stream.times import format_time

_UNITS = {DAY: ("days", "units"), HOUR: ("hours", "units0, units1, units2, units3")}
# A contract and a device.
_Name = tuple[str, str]


def losses(db: Database, state: State, draft: Database, built: State, plan: RebuildPlan, checked: int = 0) -> list[str]:
    """A sentence for each. The totals before the time `checked` have been compared already."""
    old, new = plan.old, plan.meter
    if not (old and built.tip):
        return []
    found = rescaling(db, old, new)
    first, until = built.metering.coverage[DRAFTED], final_by(old, built)
    since = plan.since or (first.first_time + new.earliness if first.first_ledger > old.ledgers.start else 0)
    if (start := max(since, old.closes.start, final_until(new, built.tip.close_time, 0))) < until:
        times = f"from {format_time(start)} to {format_time(until)}"
        found.append(f"the totals of the meter {new.name} {times} will no longer be final")
    horizon = max(state.metering.hour_horizon, built.metering.hour_horizon)
    sides = _Buckets(db, state, old.number), _Buckets(draft, built, DRAFTED)
    if changed := _changed(*sides, range(max(since, checked - checked % QUARTER), until), horizon):
        (_, device), (start, before, after) = next(iter(changed.items()))
        found.append(
            f"final totals of the meter {new.name} will change, in at least {len(changed):,} of its series:"
            f" that of {device} from {format_time(start)} goes from {before} units to {after}"
        )
    elif relisted := _relisted(Fleet.load(db, state, old.number, old.meter), plan.fleet, range(since, until)):
        found.append(f"closed periods of the meter {new.name} will have other lines, for {relisted:,} of its devices")
    elif old.meter.contracts and max(since, old.closes.start) < until:
        # Those follow from every rule that the meter has had, and from when it had each.
        found.append(f"statements of the meter {new.name} up to {format_time(until)} may get other flags or dials")
    return found


def final_by(old: Seen, built: State) -> int:
    """The end of the old meter's final totals, as far as a draft has come."""
    assert built.tip
    return old.closes.stop if old.retired else final_until(old.meter, built.tip.close_time, old.final_until)


class _Buckets:
    """One meter's days and hours, with its unfolded readings added in."""

    def __init__(self, db: Database, state: State, meter: int) -> None:
        self._db, self._names = db, {one.id: (one.contract, one.device) for one in stored.series_of(db, meter)}
        self._unfolded: dict[tuple[int, int], list[tuple[int, int, int]]] = defaultdict(list)
        for one in stored.unfolded(db, state, self._names):
            for width in _UNITS:
                self._unfolded[width, one[1] - one[1] % width].append(one)

    def starts(self, width: int, times: range) -> set[int]:
        waiting = (start for own, start in self._unfolded if own == width and start in times)
        return {*starts_between(self._db, _UNITS[width][0], times.start, times.stop), *waiting}

    def at(self, width: int, start: int) -> dict[_Name, list[int]]:
        """The units of each series in a day, or in each quarter of an hour."""
        (table, columns), names = _UNITS[width], self._names
        rows = self._db.query(f"SELECT series, {columns} FROM {table} WHERE start = ?", start)
        found = {names[one]: list(map(int, units)) for one, *units in rows if one in names}
        size = DAY if width == DAY else QUARTER
        for one, time, units in self._unfolded.get((width, start), ()):
            found.setdefault(names[one], [0] * (width // size))[time % width // size] += units
        return found


def _changed(old: _Buckets, new: _Buckets, times: range, horizon: int) -> dict[_Name, tuple[int, int, int]]:
    """The first bucket that differs in each series, with both its totals. Hours are read only if all days agree."""
    found: dict[_Name, tuple[int, int, int]] = {}
    for width, first in (DAY, times.start), (HOUR, max(times.start - times.start % HOUR, horizon)):
        starts = range(first, times.stop)
        for start in sorted(old.starts(width, starts) | new.starts(width, starts)) if not found else ():
            for name, difference in _differences(old.at(width, start), new.at(width, start), start, width, times):
                found.setdefault(name, difference)
    return found


def _differences(
    old: dict[_Name, list[int]], new: dict[_Name, list[int]], start: int, width: int, times: range
) -> Iterator[tuple[_Name, tuple[int, int, int]]]:
    size = DAY if width == DAY else QUARTER
    nothing = [0] * (width // size)
    for name in sorted(old.keys() | new.keys()) if old != new else ():
        for time, before, after in zip(
            range(start, start + width, size), old.get(name, nothing), new.get(name, nothing)
        ):
            if before != after and times.start <= time and time + size <= times.stop:
                yield name, (time, before, after)


def _relisted(old: Fleet, new: Fleet, times: range) -> int:
    """How many devices would be listed otherwise, or for other customers, in some of these times."""

    def listed(fleet: Fleet, device: str) -> list[tuple[int, str | None]]:
        return [(max(one.start, times.start), one.customer) for one in fleet.during(device, times, ["listed"])]

    return sum(listed(old, one) != listed(new, one) for one in old.ever_listed() | new.ever_listed()) if times else 0
