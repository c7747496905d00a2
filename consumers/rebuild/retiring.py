"""Stops a meter, and perhaps deletes it."""

import contextlib

from headerlast.consumers.db.database import LockedError
from headerlast.consumers.db.locations import DEFAULT_DB, Location, connect
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.registry import number_for, save_meters, sound_meters, unknown_meter
from headerlast.consumers.rebuild.swap import replace_meter


def retire_meter(name: str, db: Location = DEFAULT_DB, *, delete: bool = False) -> int | None:
    """Stop a meter at the store's tip and keep its totals, or `delete` it with all that it has counted.

    Returns the last ledger that it keeps. One that has seen no ledger has nothing to keep, and is deleted.
    This needs the writer's lock.
    """
    connect(db, write=False).close()  # a writer would create a store that is not there
    try:
        store = connect(db, write=True)
    except LockedError as error:
        raise LockedError(error.message, hint="Stop `ingest`, retire the meter, and start it again.") from None
    with contextlib.closing(store), store.transaction(write=True):
        state = State.load(store)
        meters = sound_meters(store, state)
        number = number_for(name, meters, state)
        if number not in meters:
            raise unknown_meter(name, meters)
        seen = None if delete else state.metering.coverage.get(number)
        if not (seen and state.tip):
            replace_meter(store, state, number, None)
            del meters[number]
            save_meters(store, meters)
        elif seen.last_ledger is None:
            seen.last_ledger, seen.last_time = state.tip.sequence, state.tip.close_time
        state.save(store)
    return seen.last_ledger if seen else None
