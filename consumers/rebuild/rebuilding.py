"""Builds a meter anew in a draft and swaps it in, or retires one. Only the swap and retiring take the store's lock."""

import contextlib
import functools
import logging
from collections.abc import Callable

import trio
from msgspec import Struct

from headerlast.consumers.db.database import Database, LockedError
from headerlast.consumers.db.locations import DEFAULT_DB, Location, connect
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.coverage import seen_by
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query.question import Time
from headerlast.consumers.metering.registry import changes, number_for, save_meters, sound_meters, unknown_meter
from headerlast.consumers.metering.rollup import duplicates
from headerlast.consumers.pipeline.run import RunOptions
from headerlast.consumers.pipeline.trust import Trusted, names_hash
from headerlast.consumers.rebuild.draft import Draft, Filler, folder_for, open_draft
from headerlast.consumers.rebuild.losses import final_by, losses
from headerlast.consumers.rebuild.plan import RebuildPlan, make_plan
from headerlast.consumers.rebuild.swap import delete_meter, replace_meter
from headerlast.consumers.store.migration.steps import migrate
from headerlast.consumers.store.opening import StoreReaders, lock
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UnavailableError, UsageError, require_consent
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.tasks import require_trio, uninterrupted
from headerlast.stream.times import format_time, parse_time

_log = logging.getLogger("headerlast")
_RETRY_SECONDS = 0.2


class Rebuilt(Struct, frozen=True):
    """All that a rebuild has read, also in earlier runs that were stopped."""

    first_ledger: int
    last_ledger: int
    readings: int
    rejected_readings: int


async def rebuild_meter(
    meter: Meter | str,
    db: Location = DEFAULT_DB,
    *,
    source: Source | None = None,
    since: Time | None = None,
    start: Bound | None = None,
    allow_shorter: bool = False,
    yes: bool = False,
    standby: bool = False,
    draft_dir: Location | None = None,
    verify: bool = True,
    trust: Trusted | None = None,
    signers: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    summary: Summary | None = None,
) -> Rebuilt:
    """Build a meter from `start` to the store's tip, and put it in the place of any that has its name.

    `meter` is a definition, or the name of one that is stored or built in. With `since`, a time, the old meter's totals
    before that are kept. The ledgers come from `source` as far as it goes, and then from the store's archive. They are
    metered in a draft, from which the same call resumes. Only the swap needs the writer's lock, and `standby` waits
    for that. If final totals would change it raises `ConsentError`, unless `yes`. `allow_shorter` lets the new meter
    start later than the old. With `trust`, the source goes as far as validators vouch for it. The rest is as for
    `ingest`.
    """
    require_trio("rebuild_meter")
    if names_hash(trust):
        raise UsageError("a rebuild is held to the store's own last hash", hint="Trust validators, or leave it out.")
    if source is None and (trust, signers) != (None, None):
        raise UsageError("`trust=` and `signers=` go with a source, and this rebuild reads only the store's archive")
    options = RunOptions(
        verify=verify, trust=trust, signers=signers, workers=workers, scheduler=scheduler, summary=summary
    )
    replan = functools.partial(
        make_plan,
        wanted=meter,
        since=0 if since is None else parse_time(since),
        start=Request.of(None, start, None).start,
        allow_shorter=allow_shorter,
    )

    def first_plan(store: Readers) -> RebuildPlan:
        store.migrate(replan)
        with store.snapshot() as (connection, state):
            plan = replan(connection, state)
        for change in changes(plan.old.meter, plan.meter, state.network or "").values() if plan.old else ():
            _log.info("the rebuild of %s changes its %s", plan.meter.name, change)
        return plan

    async def work() -> Rebuilt:
        with contextlib.closing(await trio.to_thread.run_sync(StoreReaders, db)) as store:
            plan = await trio.to_thread.run_sync(first_plan, store)
            with open_draft(folder_for(db, plan.store, plan.meter.name, draft_dir), plan) as draft:
                filler = Filler(db, store, plan, draft, source, options)
                await filler.catch_up()
                checked = await trio.to_thread.run_sync(_ask, store, plan, draft, yes)
                with contextlib.closing(await _take_lock(filler, db, plan.meter.name, standby)) as writing:
                    await filler.catch_up()
                    final = functools.partial(replan, dials_at=plan.dials_at)
                    return await trio.to_thread.run_sync(_swap, writing, plan, final, draft, None if yes else checked)

    return await uninterrupted(work)


def _ask(store: Readers, plan: RebuildPlan, draft: Draft, yes: bool) -> int:
    """Compare the two meters while the store's writer can go on. Returns the time up to which that was done."""
    with contextlib.closing(connect(draft.path, write=False)) as drafted, store.snapshot() as (db, state):
        built = State.load(drafted)
        found = losses(db, state, drafted, built, plan)
    require_consent(found, yes)
    return final_by(plan.old, built) if plan.old else 0


async def _take_lock(filler: Filler, db: Location, name: str, standby: bool) -> Database:
    """The draft keeps up meanwhile, so that little is left to do while no ledger can be committed."""
    said = False
    while True:
        try:
            return await trio.to_thread.run_sync(functools.partial(connect, db, write=True))
        except LockedError as error:
            message = f"the new {name} is built, and can't be swapped in while {error.message}"
            if not standby:
                hint = "Stop `ingest` and run this again, which goes on from here. Or wait with `standby=True`."
                raise LockedError(message, hint=hint) from None
            if not said:
                said = True
                _log.warning("%s; standing by until that stops", message)
        await trio.sleep(_RETRY_SECONDS)
        await filler.catch_up()


def _swap(
    db: Database,
    first_plan: RebuildPlan,
    replan: Callable[[Database, State], RebuildPlan],
    draft: Draft,
    checked: int | None,
) -> Rebuilt:
    """Put the draft's meter into the store, whose lock is held.

    Totals from the time `checked` on are still to be compared, unless it is None because the losses have consent. The
    draft's last folds serve only this copy, and are undone.
    """
    with contextlib.closing(connect(draft.path, write=True)) as drafted, db.transaction(write=True):
        drafted.begin(write=True)
        state, built = State.load(db), State.load(drafted)
        assert state.tip and built.tip and built.first_ledger
        plan = replan(db, state)
        if built.tip.header.hash != state.tip.header.hash or plan.identity() != first_plan.identity():
            raise UnavailableError(f"the store {db.name} or its meter changed during the rebuild", hint="Run it again.")
        if refusal := plan.shortfall(db, state, built):
            raise refusal
        if checked is not None:
            require_consent(losses(db, state, drafted, built, plan, checked), yes=False)
        meters = sound_meters(db)
        replace_meter(db, state, plan, drafted, built)
        save_meters(db, meters | {plan.number: plan.meter})
        state.save(db)
    draft.wanted = False
    return Rebuilt(built.first_ledger, built.tip.sequence, built.metering.readings, built.metering.rejected.end - 1)


def retire_meter(name: str, db: Location = DEFAULT_DB, *, delete: bool = False, yes: bool = False) -> int | None:
    """Stop a meter at the store's tip and keep its totals, or `delete` it with all that it has counted.

    Returns the last ledger that it keeps. One that has seen no ledger has nothing to keep, and is deleted. Deleting
    readings raises `ConsentError`, unless `yes`. This needs the writer's lock.
    """

    def review(store: Database, state: State) -> int:
        meters = sound_meters(store)
        if (number := number_for(name, meters, state)) not in meters:
            raise unknown_meter(name, meters)
        if delete and not yes:
            require_consent(_deletion(store, state, number, meters[number]), yes)
        return number

    connect(db, write=False, outdated=True).close()  # a writer would create a store that is not there
    try:
        store = lock(db)
    except LockedError as error:
        raise LockedError(error.message, hint="Stop `ingest`, retire the meter, and start it again.") from None
    with contextlib.closing(store):
        migrate(store, review)
        with store.transaction(write=True):
            state = State.load(store)
            number, meters = review(store, state), sound_meters(store)
            coverage = None if delete else state.metering.coverage.get(number)
            if not (coverage and state.tip):
                require_consent(_deletion(store, state, number, meters.pop(number)), yes)
                delete_meter(store, state, number)
                save_meters(store, meters)
            elif coverage.last_ledger is None:
                coverage.last_ledger, coverage.last_time = state.tip.sequence, state.tip.close_time
                duplicates.forget(store, number)
            state.save(store)
    return coverage.last_ledger if coverage else None


def _deletion(db: Database, state: State, number: int, meter: Meter) -> list[str]:
    seen, series = seen_by(state, number, meter), stored.series_of(db, number)
    if not (seen and series):
        return []
    return [
        f"the meter {meter.name} will be deleted for good, with the totals and readings of {len(series):,} series"
        f" from {format_time(seen.closes.start)} to {format_time(seen.closes[-1])}"
    ]
