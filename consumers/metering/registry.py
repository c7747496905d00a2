"""The meters that a store keeps. Once one has seen a ledger, what it counts can't change."""

import functools
import logging
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.errors import RefusedError, UsageError

_log = logging.getLogger("headerlast")


class StoredMeter(Struct, frozen=True):
    """A meter's definition, and the first and last of the ledgers that it has seen, if it has seen any."""

    meter: Meter
    retired: bool = False
    first_ledger: int | None = None
    first_close: datetime | None = None
    last_ledger: int | None = None
    last_close: datetime | None = None


def stored_meters(db: Database) -> dict[int, Meter]:
    meters = {}
    for number, definition in db.query("SELECT id, definition FROM meters ORDER BY id"):
        try:
            meters[number] = _decode(definition)
        except (ValueError, TypeError, UsageError) as error:
            raise damaged(db.name, f"the definition of meter {number} can't be read: {error}") from None
    return meters


@functools.lru_cache(maxsize=64)
def _decode(definition: str) -> Meter:
    """Every query reads the meters, and one may list a fleet."""
    return msgspec.json.decode(definition, type=Meter)


def damaged_meters(db: Database, state: State) -> Iterator[str]:
    meters = stored_meters(db)
    checksums = dict(db.query("SELECT meter, checksum FROM meter_checksums"))
    for number, name, decimals, definition in db.query("SELECT * FROM meters"):
        meter, checksum = meters[number], zlib.crc32(definition.encode())
        if (name, decimals, checksum) != (meter.name, meter.decimals, checksums.get(number)):
            yield f"the definition of meter {number} is not the one that was saved"
    for number in checksums.keys() - meters.keys():
        yield f"the definition of meter {number} is missing"


def sound_meters(db: Database, state: State) -> dict[int, Meter]:
    """For whoever will save them again, and so would give damage a fresh checksum."""
    for problem in damaged_meters(db, state):
        raise damaged(db.name, problem)
    return stored_meters(db)


def list_meters(db: Database, state: State) -> list[StoredMeter]:
    found = []
    for number, meter in stored_meters(db).items():
        if (seen := state.metering.coverage.get(number)) and state.tip:
            retired = state.metering.is_retired(number)
            last_time = state.tip.close_time if seen.last_time is None else seen.last_time
            first, last = (datetime.fromtimestamp(time, UTC) for time in (seen.first_time, last_time))
            found.append(
                StoredMeter(meter, retired, seen.first_ledger, first, seen.last_ledger or state.tip.sequence, last)
            )
        else:
            found.append(StoredMeter(meter))
    return found


def number_for(name: str, meters: dict[int, Meter], state: State) -> int:
    """The id of the meter of this name, or else an unused one."""
    unused = max([0, *meters, *state.metering.coverage]) + 1
    return next((number for number, meter in meters.items() if meter.name == name), unused)


def unknown_meter(name: str, meters: dict[int, Meter], advice: str = "") -> RefusedError:
    names = ", ".join(meter.name for meter in meters.values()) or "none"
    return RefusedError(f"the store has no meter {name!r}", hint=f"Its meters are: {names}. {advice}".strip())


def with_meters(db: Database, state: State, wanted: Sequence[Meter]) -> dict[int, Meter]:
    """The stored meters and the wanted ones, by id. This changes nothing yet."""
    meters = sound_meters(db, state)
    if wanted and not state.tip:  # while nothing is counted, a first try leaves no meter behind
        meters = {}
    coverage, given = state.metering.coverage, set[str]()
    for meter in wanted or ([] if meters or state.tip else [Meter("readings")]):
        number = number_for(meter.name, meters, state)
        known = meters.get(number)
        if known and (number in coverage or meter.name in given):
            _check_change(known, meter, twice=meter.name in given)
        elif state.tip and known != meter:
            _log.warning("the meter %s is new here, and starts at ledger %d", meter.name, state.tip.sequence + 1)
        if state.metering.is_retired(number):
            _log.warning("the meter %s is retired, and counts nothing until it is rebuilt", meter.name)
        meters[number] = meter
        given.add(meter.name)
    return meters


def _check_change(old: Meter, new: Meter, *, twice: bool) -> None:
    """`decimals` only shows totals. A shorter `max_lateness` leaves final totals final, and a longer one would not."""
    changed = [key for key in Meter.__struct_fields__ if getattr(old, key) != getattr(new, key)]
    shorter = new.max_lateness is not None and (
        old.max_lateness is None or int(new.max_lateness) < int(old.max_lateness)
    )
    free = () if twice else ("decimals", "max_lateness") if shorter else ("decimals",)
    if refused := [key for key in changed if key not in free]:
        cause = "Its totals would mix two rules."
        if refused == ["max_lateness"]:
            cause = "max_lateness can only be added or shortened, or a final total could still grow."
        hint = (
            f"{cause} To change it, use `headerlast meter rebuild {old.name} --meters FILE`, or give it a new name."
            " To run it as it is stored, leave it out."
        )
        raise UsageError(
            f"the meter {old.name} is already defined, with other {', '.join(refused)}",
            hint="Give each meter once." if twice else hint,
        )
    for key in changed:
        _log.warning("the meter %s changes its %s from %s to %s", new.name, key, getattr(old, key), getattr(new, key))


def save_meters(db: Database, meters: dict[int, Meter]) -> None:
    definitions = {number: msgspec.json.encode(meter) for number, meter in meters.items()}
    db.query("DELETE FROM meters")
    db.query("DELETE FROM meter_checksums")
    db.insert("meters", [(n, meter.name, meter.decimals, definitions[n].decode()) for n, meter in meters.items()])
    db.insert("meter_checksums", [(n, zlib.crc32(definition)) for n, definition in definitions.items()])
