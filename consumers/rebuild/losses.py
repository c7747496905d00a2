"""Finds what a rebuild would take back of the totals that were final."""

from itertools import count

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR, QUARTER
from headerlast.consumers.metering.coverage import Seen, final_until
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.query.sums import sums_between
from headerlast.consumers.metering.query.timetable import Horizons
from headerlast.consumers.metering.registry import rescaling
from headerlast.consumers.rebuild.plan import DRAFTED, RebuildPlan
from headerlast.stream.times import format_time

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
    sides = _Units(db, state, old.number), _Units(draft, built, DRAFTED)
    if changed := _changed(*sides, range(max(since, checked - checked % QUARTER), until), horizon):
        (_, device), (start, before, after) = next(iter(changed.items()))
        found.append(
            f"final totals of the meter {new.name} will change, in at least {len(changed):,} of its series:"
            f" that of {device} from {format_time(start)} goes from {before} units to {after}"
        )
    elif relisted := _relisted(Fleet.load(db, state, old.number, old.meter), plan.fleet, range(since, until)):
        found.append(f"closed periods of the meter {new.name} will have other lines, for {relisted:,} of its devices")
    elif old.meter.contracts and (start := max(since, old.closes.start)) < until:
        # Those follow from every rule that the meter has had, and from when it had each.
        times = f"from {format_time(start)} to {format_time(until)}"
        found.append(f"statements of the meter {new.name} {times} may get other flags or dials")
    return found


def final_by(old: Seen, built: State) -> int:
    """The end of the old meter's final totals, as far as a draft has come."""
    assert built.tip
    return old.closes.stop if old.retired else final_until(old.meter, built.tip.close_time, old.final_until)


class _Units:
    """One meter's units in each day, or in each quarter of an hour, by the names of its series."""

    def __init__(self, db: Database, state: State, meter: int) -> None:
        self._names = {one.id: (one.contract, one.device) for one in stored.series_of(db, meter)}
        self._db, self._state = db, state
        self.buckets = stored.Buckets(db, state, self._names)

    def at(self, width: int, start: int) -> dict[_Name, list[int]]:
        return {self._names[one]: sums[: len(sums) // 2] for one, sums in self.buckets.at(width, start).items()}

    def between(self, start: int, end: int) -> dict[_Name, int] | None:
        """None unless the store can be exact at both ends."""
        if not all(map(Horizons.of(self._state).exact, (start, end))):
            return None
        sums = sums_between(self._db, self._state, list(self._names), start, end)
        return {self._names[one]: units for one, (units, _) in sums.items() if units}


def _changed(old: _Units, new: _Units, times: range, horizon: int) -> dict[_Name, tuple[int, int, int]]:
    """The first bucket that differs in each series, with both its totals. Hours are read only if all days agree."""
    found: dict[_Name, tuple[int, int, int]] = {}
    for width, size, first in (DAY, DAY, times.start), (HOUR, QUARTER, max(times.start // HOUR * HOUR, horizon)):
        starts, nothing = range(first, times.stop), [0] * (width // size)
        for start in sorted(old.buckets.starts(width, starts) | new.buckets.starts(width, starts)):
            had, has = old.at(width, start), new.at(width, start)
            for name in sorted(had.keys() | has.keys()) if had != has else ():
                for time, before, after in zip(count(start, size), had.get(name, nothing), has.get(name, nothing)):
                    if before != after and times.start <= time and time + size <= times.stop:
                        found.setdefault(name, (time, before, after))
        if found:
            return found
    start = max(times.start, times.stop - times.stop % QUARTER)  # the last quarter is final only in part
    if (was := old.between(start, times.stop)) is not None and (now := new.between(start, times.stop)) is not None:
        found = {name: (start, was.get(name, 0), now.get(name, 0)) for name, _ in sorted(was.items() ^ now.items())}
    return found


def _relisted(old: Fleet, new: Fleet, times: range) -> int:
    """How many devices would be listed otherwise, or for other customers, in some of these times."""

    def listed(fleet: Fleet, device: str) -> list[tuple[int, str | None]]:
        return [(max(one.start, times.start), one.customer) for one in fleet.during(device, times, ["listed"])]

    return sum(listed(old, one) != listed(new, one) for one in old.ever_listed() | new.ever_listed()) if times else 0
