"""The meters that a store keeps. Once a meter has seen a ledger, it runs unchanged for good."""

import logging
from collections.abc import Sequence

import msgspec

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.errors import UsageError

_log = logging.getLogger("headerlast")


def stored_meters(db: Database) -> dict[int, Meter]:
    rows = db.query("SELECT id, definition FROM meters ORDER BY id")
    return {number: msgspec.json.decode(definition, type=Meter) for number, definition in rows}


def with_meters(db: Database, state: State, wanted: Sequence[Meter]) -> dict[int, Meter]:
    """The stored meters and the wanted ones, by id. This changes nothing yet."""
    # While nothing is counted, a first try leaves no meter behind.
    meters = {} if wanted and not state.tip else stored_meters(db)
    given: set[str] = set()
    for meter in wanted or ([] if meters else [Meter("readings")]):
        number = next((n for n, other in meters.items() if other.name == meter.name), len(meters) + 1)
        known = meters.get(number)
        if known and known != meter and (number in state.metering.coverage or meter.name in given):
            changed = [key for key in Meter.__struct_fields__ if getattr(known, key) != getattr(meter, key)]
            raise UsageError(
                f"the meter {meter.name} is already defined, with other {', '.join(changed)}",
                hint="Its totals would mix two rules. Give it a new name in --meters FILE, or use a new store.",
            )
        if state.tip and known != meter:
            _log.warning("the meter %s is new here, and starts at ledger %d", meter.name, state.tip.sequence + 1)
        meters[number] = meter
        given.add(meter.name)
    return meters


def save_meters(db: Database, meters: dict[int, Meter]) -> None:
    db.query("DELETE FROM meters")
    db.insert("meters", [(n, m.name, m.decimals, msgspec.json.encode(m).decode()) for n, m in meters.items()])
