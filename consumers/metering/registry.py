"""The meters that a store keeps. Once a meter has seen a ledger, it runs unchanged for good."""

import logging
from collections.abc import Sequence

import msgspec

from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.store.database import Database
from headerlast.consumers.store.state import State
from headerlast.stream.errors import UsageError

_log = logging.getLogger("headerlast")


def stored_meters(db: Database) -> dict[int, Meter]:
    rows = db.query("SELECT id, definition FROM meters ORDER BY id")
    return {number: msgspec.json.decode(definition, type=Meter) for number, definition in rows}


def register(db: Database, state: State, wanted: Sequence[Meter]) -> dict[int, Meter]:
    """Add the wanted meters to the stored ones, and return them all by id."""
    if wanted and not state.tip:  # nothing is counted yet, so a first try leaves no meter behind
        db.query("DELETE FROM meters")
    meters = stored_meters(db)
    for meter in wanted or ([] if meters else [Meter("readings")]):
        known = next((other for other in meters.values() if other.name == meter.name), None)
        if known is None:
            number = len(meters) + 1
            meters[number] = meter
            db.insert("meters", [(number, meter.name, meter.decimals, msgspec.json.encode(meter).decode())])
            if state.tip:
                _log.warning(
                    "the meter %s is new here, and starts at ledger %d", meter.name, state.tip.sequence + 1
                )
        elif known != meter:
            changed = [key for key in Meter.__struct_fields__ if getattr(known, key) != getattr(meter, key)]
            raise UsageError(
                f"the meter {meter.name} is already defined, with other {', '.join(changed)}",
                hint="Its totals would mix two rules. Give the new definition a new name in --meters FILE, or use a new store.",
            )
    return meters
