"""Stops a meter, and perhaps deletes it."""

import contextlib

from headerlast.consumers.db.database import Database, LockedError
from headerlast.consumers.db.locations import DEFAULT_DB, Location, connect
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.registry import number_for, save_meters, sound_meters, unknown_meter
from headerlast.consumers.rebuild.swap import replace_meter
from headerlast.consumers.store.migration.steps import migrate
from headerlast.consumers.store.opening import lock


def retire_meter(name: str, db: Location = DEFAULT_DB, *, delete: bool = False) -> int | None:
    """Stop a meter at the store's tip and keep its totals, or `delete` it with all that it has counted.

    Returns the last ledger that it keeps. One that has seen no ledger has nothing to keep, and is deleted.
    This needs the writer's lock.
    """
    connect(db, write=False, outdated=True).close()  # a writer would create a store that is not there
    try:
        store = lock(db)
    except LockedError as error:
        raise LockedError(error.message, hint="Stop `ingest`, retire the meter, and start it again.") from None
    with contextlib.closing(store):
        migrate(store, lambda connection, state: _find(connection, state, name))
        return _retire(store, name, delete)


def _find(store: Database, state: State, name: str) -> tuple[dict[int, Meter], int]:
    meters = sound_meters(store, state)
    if (number := number_for(name, meters, state)) not in meters:
        raise unknown_meter(name, meters)
    return meters, number


def _retire(store: Database, name: str, delete: bool) -> int | None:
    with store.transaction(write=True):
        state = State.load(store)
        meters, number = _find(store, state, name)
        seen = None if delete else state.metering.coverage.get(number)
        if not (seen and state.tip):
            replace_meter(store, state, number, None)
            del meters[number]
            save_meters(store, meters)
        elif seen.last_ledger is None:
            seen.last_ledger, seen.last_time = state.tip.sequence, state.tip.close_time
        state.save(store)
    return seen.last_ledger if seen else None
