"""What a rebuild is to do, and what its draft must know of the old meter before its first ledger.

A rebuild from a time on reads some earlier ledgers too, so that registers have their baselines and their rates by
then, and so that a silence is noticed. A register that has no reading in those takes over the old meter's dial.
"""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.buckets import DAY, QUARTER
from headerlast.consumers.metering.coverage import Seen, seen_by
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.meter import BUILT_IN, MAX_AHEAD_SECONDS, Meter
from headerlast.consumers.metering.query.sums import sums_between, totals_before
from headerlast.consumers.metering.query.timetable import Horizons
from headerlast.consumers.metering.registers import Register
from headerlast.consumers.metering.registry import completed, number_for, save_meters, sound_meters, unknown_meter
from headerlast.stream.errors import RefusedError
from headerlast.stream.source import Bound
from headerlast.stream.times import format_time

# A draft has one meter, with this id.
DRAFTED = 1
# A register that is taken over has its mean rate of about so many seconds as its highest.
_RATE_SECONDS = 7 * DAY


class RebuildPlan(Struct, kw_only=True):
    """A rebuild of `meter`, which keeps the `old` one's totals before `since`, or none if that is 0.

    The draft begins with the `registers`, by contract and device, as the old meter had them at the time `dials_at`.
    """

    store: str
    tip: int
    number: int
    meter: Meter
    old: Seen | None
    fleet: Fleet
    since: int
    start: Bound | None
    allow_shorter: bool
    dials_at: int = 0
    upgraded_at: int = 0
    registers: dict[tuple[str, str], Register] = {}

    def identity(self) -> bytes:
        """All that a draft's contents follow from, besides its ledgers."""
        dials = sorted((*name, register.value) for name, register in self.registers.items())
        return msgspec.json.encode([self.meter, self.start, self.since, sorted(self.fleet.history.items()), dials])

    def prepare(self, db: Database) -> None:
        """Give an empty draft its meter."""
        with db.transaction(write=True):
            state = State.load(db)
            state.metering.old_cut = self.since, self.upgraded_at
            save_meters(db, {DRAFTED: self.meter})
            self.fleet.save(db, DRAFTED)
            ids = stored.create_series(db, state.metering, ((DRAFTED, *name) for name in self.registers))
            stored.save_registers(db, dict(zip(ids, self.registers.values())))
            time = self.dials_at - 1
            dials = (marks.Mark(*name, "dial", time, time + 1, str(r.base)) for name, r in self.registers.items())
            marks.save(db, DRAFTED, dials)
            state.save(db)

    def shortfall(self, db: Database, state: State, built: State) -> RefusedError | None:
        """Why a draft may not start where it does, if so."""
        first, first_time = built.metering.coverage[DRAFTED].first_ledger, built.metering.coverage[DRAFTED].first_time
        if not self.old or first <= self.old.ledgers.start:
            return None
        before = state.ledger(db, first - 1)
        needed = self.since - self.meter.earliness
        if self.since and first_time > needed and not (before and before.close_time < needed):
            return RefusedError(
                f"a rebuild from {format_time(self.since)} needs the ledgers from {format_time(needed)} on,"
                f" and the first that it has is {first}, of {format_time(first_time)}",
                hint="Give a source that reaches back so far, or a later `since=`.",
            )
        if self.since or self.allow_shorter:
            return None
        return RefusedError(
            f"the new {self.meter.name} would cover less history than the old:"
            f" it would start at ledger {first}, and the old starts at {self.old.ledgers.start}",
            hint="To keep the earlier totals, pass `since=` and the time from which to rebuild. Or give a source and a"
            " `start=` that reach back so far. To lose those totals for good, pass `allow_shorter=True`.",
        )


def _definition(db: Database, state: State, wanted: Meter | str) -> tuple[int, Meter, Seen | None]:
    """The meter's id, its new definition, and what the old one has seen.

    A definition is taken as a whole, since leaving a key out is the only way to be rid of most. But one that has no
    `sources`, `decimals` or `cumulative` keeps the old meter's: their defaults would change who can report, or every
    total.
    """
    if not state.tip:
        raise RefusedError("the store holds no ledger yet", hint="Give the meter to `headerlast ingest`.")
    meters = sound_meters(db)
    number = number_for(wanted if isinstance(wanted, str) else wanted.name, meters, state)
    if isinstance(wanted, str) and number not in meters:
        if wanted.partition(":")[0] not in BUILT_IN:
            raise unknown_meter(wanted, meters, "Define a new one in a file of meters.")
        return _definition(db, state, Meter.built_in(wanted))
    old = meters.get(number)
    new = meters[number] if isinstance(wanted, str) else wanted
    kept: dict[str, object] = {"decimals": old.decimals} if old else {}
    if old and old.names_source == new.names_source:
        kept["sources"] = old.sources
    if old and new.cumulative is None and not new.counts_payments:
        kept |= {"cumulative": old.cumulative, "rollover": old.rollover}
    return number, completed(new, kept), seen_by(state, number, old) if old else None


def make_plan(
    db: Database,
    state: State,
    wanted: Meter | str,
    since: int,
    start: Bound | None,
    allow_shorter: bool,
    dials_at: int = 0,
) -> RebuildPlan:
    """Plan a rebuild. A second plan is given the `dials_at` of the first, so that the two can be compared."""
    number, meter, old = _definition(db, state, wanted)
    lead = since - meter.silence * (not meter.counts_payments)
    if since:
        _check_since(state, since, old)
        start = start or datetime.fromtimestamp(max(lead - QUARTER - MAX_AHEAD_SECONDS, 0), UTC)
    if not old or since <= old.closes.start:
        since = 0
    fleet = Fleet.load(db, state, number, old.meter if old else meter)
    plan = RebuildPlan(
        store=db.name,
        tip=state.tip.sequence if state.tip else 0,
        number=number,
        meter=meter,
        old=old,
        fleet=fleet.rebuilt(meter, since, ()),
        since=since,
        start=start,
        allow_shorter=allow_shorter,
    )
    if since and old and meter.cumulative:
        oldest, lead = state.ledger(db, state.archived.start) if state.archived else None, lead - lead % QUARTER
        reached = oldest and (oldest.close_time <= lead - MAX_AHEAD_SECONDS or oldest.sequence <= old.ledgers.start)
        plan.dials_at = dials_at or (lead if reached and Horizons.of(state).exact(lead) else since)
        if old.meter.cumulative and since <= old.unchecked_until:
            plan.upgraded_at = state.metering.coverage[number].upgraded_at
        plan.registers = _registers_at(db, state, old, fleet, plan.dials_at)
    return plan


def _check_since(state: State, since: int, old: Seen | None) -> None:
    last = old.closes[-1] if old else state.tip.close_time if state.tip else 0
    if since > last:
        raise RefusedError(
            f"a rebuild can't be from {format_time(since)}: the last ledger closed at {format_time(last)}"
        )
    if old and since > max(old.whole_until, old.closes.start):
        raise RefusedError(
            f"a rebuild can't be from {format_time(since)}: the meter {old.meter.name} is retired, and may lack late"
            f" readings from {format_time(old.whole_until)} on",
            hint="Give an earlier `since=`.",
        )
    horizons = Horizons.of(state)
    if old and since > old.closes.start and (since % QUARTER or not horizons.exact(since)):
        nearest = since - since % QUARTER if since >= horizons.hours else since - since % DAY
        raise RefusedError(
            f"the totals of the meter {old.meter.name} can't be cut at {format_time(since)}",
            hint="It takes a whole quarter of an hour that is still kept, or a UTC midnight:"
            f' `since="{format_time(nearest)}"`.',
        )


def _registers_at(db: Database, state: State, old: Seen, fleet: Fleet, time: int) -> dict[tuple[str, str], Register]:
    series = stored.series_of(db, old.number)
    spans = stored.spans(db, state, [one.id for one in series])
    marked = marks.touching(db, old, fleet, series, spans, range(time + 1))
    bases = {one.id: marks.base_of(mark for mark in marked[one.id] if mark.start < time) for one in series}
    known = [one for one, base in bases.items() if base is not None]
    week = max(time - time % DAY - _RATE_SECONDS, 0)
    totals, recent, found = totals_before(db, state, known, time), sums_between(db, state, known, week, time), {}
    for one in series:
        if (base := bases[one.id]) is not None:
            value, (rise, _) = base + totals[one.id], recent.get(one.id, (0, 0))
            silent = (m.start for m in marked[one.id] if m.kind == "silent" and m.start < time <= m.stop)
            heard = min([time - 1, *silent])
            seconds = max(time - max(week, spans[one.id].earliest if one.id in spans else 0), 1)
            falls = marks.falls_of((mark for mark in marked[one.id] if mark.start < time), value)
            register = Register(heard, value, base, max(rise, 0), seconds, None, falls, time - 1, stood_still=not rise)
            register.shift(totals[one.id])  # the draft's total starts at 0
            found[one.contract, one.device] = register
    return found
