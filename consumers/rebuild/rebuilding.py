"""Builds a meter anew in a draft, and swaps it in. Only the swap takes the store's lock."""

import contextlib
import functools
import logging

import trio
from msgspec import Struct

from headerlast.consumers.db.database import Database, LockedError
from headerlast.consumers.db.locations import DEFAULT_DB, Location, connect
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import BUILT_IN, Meter
from headerlast.consumers.metering.registry import number_for, save_meters, sound_meters, unknown_meter
from headerlast.consumers.metering.rollup import folding
from headerlast.consumers.rebuild.draft import Draft, folder_for, open_draft
from headerlast.consumers.rebuild.filling import Filler
from headerlast.consumers.rebuild.swap import Built, replace_meter
from headerlast.consumers.store.opening import StoreReaders
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import RefusedError, UnavailableError
from headerlast.stream.interrupts import require_trio, uninterrupted
from headerlast.stream.source import Bound, Request, Source

_log = logging.getLogger("headerlast")
_RETRY_SECONDS = 0.2


class Rebuilt(Struct, frozen=True):
    """All that a rebuilt meter has seen, also in earlier runs that were stopped."""

    first_ledger: int
    last_ledger: int
    readings: int
    rejected_readings: int


async def rebuild_meter(
    meter: Meter | str,
    db: Location = DEFAULT_DB,
    *,
    source: Source | None = None,
    start: Bound | None = None,
    allow_shorter: bool = False,
    standby: bool = False,
    draft_dir: Location | None = None,
    verify: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    summary: Summary | None = None,
) -> Rebuilt:
    """Build a meter from `start` to the store's tip, and put it in the place of any that has its name.

    `meter` is a definition, or the name of one that is stored or built in. The ledgers come from `source` as far as
    it goes, and then from the store's archive. They are metered in a draft, from which the same call resumes. Only
    the swap needs the writer's lock, and `standby` waits for that. `allow_shorter` lets the new meter start later
    than the old. The rest is as for `ingest`.
    """
    require_trio("rebuild_meter")
    start = Request.of(None, start, None).start

    async def work() -> Rebuilt:
        with contextlib.closing(await trio.to_thread.run_sync(StoreReaders, db)) as store:
            plan = await trio.to_thread.run_sync(_plan, store, meter, allow_shorter)
            if isinstance(start, int):
                plan.check_history(start)
            with open_draft(folder_for(db, plan.store, plan.meter.name, draft_dir), plan.meter, start) as draft:
                await trio.to_thread.run_sync(_review, plan, draft)
                filler = Filler(
                    location=db,
                    store=store,
                    meter=plan.meter,
                    draft=draft,
                    source=source,
                    start=start,
                    old_first=plan.old_first,
                    check_first=functools.partial(plan.check_history, draft=draft),
                    verify=verify,
                    workers=workers,
                    scheduler=scheduler,
                    summary=summary,
                )
                with contextlib.closing(await _take_lock(filler, standby)) as writing:
                    await filler.catch_up()
                    return await trio.to_thread.run_sync(_swap, writing, plan, draft)

    return await uninterrupted(work)


class _Plan(Struct):
    """The store's name and last ledger, what to build, and the first ledger of the meter that it replaces."""

    store: str
    tip: int
    meter: Meter
    old_first: int | None
    allow_shorter: bool

    def is_short(self, first: int) -> bool:
        return not self.allow_shorter and first > (self.old_first or first)

    def check_history(self, first: int, draft: Draft | None = None) -> None:
        if self.is_short(first):
            if draft:
                draft.wanted = False
            raise RefusedError(
                f"the new {self.meter.name} would cover less history than the old:"
                f" it would start at ledger {first}, and the old starts at {self.old_first}",
                hint="Give a SOURCE and a --start that reach back so far."
                " To lose the totals before it for good, pass --allow-shorter.",
            )


def _plan(store: Readers, meter: Meter | str, allow_shorter: bool) -> _Plan:
    def plan(db: Database, state: State) -> _Plan:
        if not state.tip:
            raise RefusedError("the store holds no ledger yet", hint="Give the meter to `headerlast ingest`.")
        meters = sound_meters(db, state)
        chosen = meter
        if isinstance(meter, str):
            stored = next((known for known in meters.values() if known.name == meter), None)
            if not (stored or meter.partition(":")[0] in BUILT_IN):
                raise unknown_meter(meter, meters, "Define a new one in --meters FILE.")
            chosen = stored or Meter.built_in(meter)
        assert isinstance(chosen, Meter)
        seen = state.metering.coverage.get(number_for(chosen.name, meters, state))
        return _Plan(db.name, state.tip.sequence, chosen, seen.first_ledger if seen else None, allow_shorter)

    store.migrate(plan)
    with store.snapshot() as (db, state):
        return plan(db, state)


def _review(plan: _Plan, draft: Draft) -> None:
    """What an earlier run left is of no use if it starts too late, or if the store was put back behind it."""
    left = draft.state()
    if left.tip and (left.tip.sequence > plan.tip or plan.is_short(left.first_ledger or 0)):
        draft.clear()
    elif left.tip:
        _log.info("the rebuild of %s goes on after ledger %d", plan.meter.name, left.tip.sequence)


async def _take_lock(filler: Filler, standby: bool) -> Database:
    """The draft catches up first, so that little is left to do while no ledger can be committed."""
    said = False
    while True:
        await filler.catch_up()
        try:
            return await trio.to_thread.run_sync(functools.partial(connect, filler.location, write=True))
        except LockedError as error:
            message = f"the new {filler.meter.name} is built, and can't be swapped in while {error.message}"
            if not standby:
                hint = "Stop `ingest` and run this command again, which goes on from here. Or wait with --standby."
                raise LockedError(message, hint=hint) from None
            if not said:
                said = True
                _log.warning("%s; standing by until that stops", message)
        await trio.sleep(_RETRY_SECONDS)


def _swap(db: Database, plan: _Plan, draft: Draft) -> Rebuilt:
    """The draft's last folds are not committed, since they serve only this copy."""
    with contextlib.closing(connect(draft.path, write=True)) as drafted, db.transaction(write=True):
        drafted.begin(write=True)
        state, built = State.load(db), State.load(drafted)
        assert state.tip and built.tip and built.first_ledger
        if built.tip.header.hash != state.tip.header.hash:
            raise UnavailableError(f"the store {db.name} was replaced during the rebuild", hint="Run it again.")
        meters = sound_meters(db, state)
        number = number_for(plan.meter.name, meters, state)
        plan.old_first = seen.first_ledger if (seen := state.metering.coverage.get(number)) else None
        plan.check_history(built.first_ledger)
        folding.finish(drafted, built.metering)
        replace_meter(db, state, number, Built(drafted, built))
        save_meters(db, meters | {number: plan.meter})
        state.save(db)
    draft.wanted = False
    return Rebuilt(built.first_ledger, built.tip.sequence, built.metering.readings, built.metering.rejected.end - 1)
