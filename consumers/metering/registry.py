"""The meters that a store keeps, and the changes that one may have once it has seen a ledger."""

import functools
import logging
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.coverage import Seen, seen_by
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.meter import DEVICE, STELLAR_DECIMALS, Meter
from headerlast.stream.errors import RefusedError, UsageError, require_consent
from headerlast.stream.times import format_duration

_log = logging.getLogger("headerlast")
# The keys that may change from one ledger to the next, since they leave every final total as it is.
_FREE_KEYS = ("devices", "customers", "sources", "max_silence", "decimals")


class StoredMeter(Struct, frozen=True):
    """A meter's definition, and the first and last of the ledgers that it has seen, if it has seen any.

    `rebuilt_at` is when it was last rebuilt, and `rebuilt_from` the time before which that left its totals alone.
    """

    meter: Meter
    retired: bool = False
    first_ledger: int | None = None
    first_close: datetime | None = None
    last_ledger: int | None = None
    last_close: datetime | None = None
    rebuilt_at: datetime | None = None
    rebuilt_from: datetime | None = None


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


def damaged_meters(db: Database) -> Iterator[str]:
    meters, checksums = stored_meters(db), dict(db.query("SELECT meter, checksum FROM meter_checksums"))
    for number, name, decimals, definition in db.query("SELECT * FROM meters"):
        meter = meters[number]
        if (name, decimals, zlib.crc32(definition.encode())) != (meter.name, meter.decimals, checksums.get(number)):
            yield f"the definition of meter {number} is not the one that was saved"
    for number in checksums.keys() - meters.keys():
        yield f"the definition of meter {number} is missing"


def sound_meters(db: Database) -> dict[int, Meter]:
    """The stored meters, checked first: saving them again would give any damage a fresh checksum."""
    for problem in damaged_meters(db):
        raise damaged(db.name, problem)
    return stored_meters(db)


def list_meters(db: Database, state: State) -> list[StoredMeter]:
    found = []
    for number, meter in stored_meters(db).items():
        if seen := seen_by(state, number, meter):
            coverage = state.metering.coverage[number]
            first, last = (datetime.fromtimestamp(time, UTC) for time in (seen.closes.start, seen.closes[-1]))
            rebuilt = (
                datetime.fromtimestamp(t, UTC) if t else None for t in (coverage.rebuilt_at, coverage.rebuilt_from)
            )
            found.append(StoredMeter(meter, seen.retired, seen.ledgers.start, first, seen.ledgers[-1], last, *rebuilt))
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


def completed(meter: Meter, kept: dict[str, Any] | None = None) -> Meter:
    """A meter whose left-out keys have these values, or else their defaults for a new meter."""
    keys = asdict(meter) | {key: value for key, value in (kept or {}).items() if meter.leaves_out(key)}
    if keys["sources"] is None and meter.names_source:
        keys["sources"] = (DEVICE,)
    if keys["decimals"] is None and meter.kind == "readings":
        keys["decimals"] = STELLAR_DECIMALS
    devices = set(keys["devices"] or ())
    keys["customers"] = tuple(pair for pair in keys["customers"] or () if pair[0] in devices) or None
    keys["cumulative"] = keys["cumulative"] or None
    return meter if keys == asdict(meter) else Meter(**keys)


def changes(old: Meter, new: Meter, network: str) -> dict[str, str]:
    """For each key that differs, a few words on how."""

    def plain(meter: Meter) -> dict[str, Any]:
        same = {"contracts": meter.contract_addresses(network), "cumulative": bool(meter.cumulative)}
        return asdict(meter) | same | {"max_silence": meter.silence}

    before, after, found = plain(old), plain(new), {}
    for key in (key for key in before if before[key] != after[key]):
        if key in ("devices", "customers") and before[key] and after[key]:
            added, removed = (len(set(a[key]) - set(b[key])) for a, b in ((after, before), (before, after)))
            found[key] = f"{key}: {added:,} added and {removed:,} removed"
        else:
            found[key] = f"{key} from {_shown(key, before[key])} to {_shown(key, after[key])}"
    return found


def _shown(key: str, value: Any) -> str:
    if isinstance(value, tuple | frozenset) and value:
        return f"a list of {len(value):,}" if key in ("devices", "customers") else ", ".join(sorted(value))
    if value is None or value in ((), frozenset()):
        return "none"
    return format_duration(value) if key.startswith("max_") else str(value).lower()


def rescaling(db: Database, old: Seen, new: Meter) -> list[str]:
    """The loss, if other decimals would show final totals as other numbers. Without decimals only assets had those."""
    before = old.meter.decimals
    if new.decimals == before or old.final_until <= old.closes.start:
        return []
    if before is None and db.query(
        "SELECT 1 FROM series JOIN assets USING (contract) WHERE meter = ? LIMIT 1", old.number
    ):
        before = STELLAR_DECIMALS
    if before in (None, new.decimals):
        return []
    return [f"the final totals of the meter {new.name} will have {new.decimals} decimals, and not {before}"]


def with_meters(db: Database, state: State, wanted: Sequence[Meter], yes: bool) -> dict[int, Meter]:
    """The stored meters and the wanted ones, by id. This changes nothing yet."""
    meters = sound_meters(db)
    if wanted and not state.tip:  # while nothing is counted, a first try leaves no meter behind
        meters = {}
    given, network = dict[str, Meter](), state.network or ""
    for meter in wanted or ([] if meters or state.tip else [Meter("readings")]):
        if twice := changes(given.setdefault(meter.name, meter), meter, network):
            message = f"the meter {meter.name} is already defined, with other {', '.join(twice)}"
            raise UsageError(message, hint="Give each meter once.")
    for meter in given.values():
        number = number_for(meter.name, meters, state)
        known = meters.get(number)
        if known and (seen := seen_by(state, number, known)):
            if seen.retired:  # all its statements are final, so a list that it shares must not reach them
                _log.warning("the meter %s is retired, and counts nothing until it is rebuilt", meter.name)
                meter = replace(known, decimals=meter.decimals)
            meters[number] = _changed(known, meter, network)
            require_consent(rescaling(db, seen, meters[number]), yes)
            continue
        meters[number] = completed(meter)
        if state.tip and known != meters[number]:
            _log.warning("the meter %s is new here, and starts at ledger %d", meter.name, state.tip.sequence + 1)
    return meters


def _changed(old: Meter, given: Meter, network: str) -> Meter:
    """A shorter `max_lateness` leaves final totals final, and a longer one would not."""
    refused = [key for key in changes(old, given, network) if key not in _FREE_KEYS and not given.leaves_out(key)]
    if "max_lateness" in refused and (old.max_lateness is None or int(given.max_lateness or 0) < int(old.max_lateness)):
        refused.remove("max_lateness")
    if refused:
        cause = "Its totals would mix two rules."
        if refused == ["max_lateness"]:
            cause = "max_lateness can only be added or shortened, or a final total could still grow."
        raise UsageError(
            f"the meter {old.name} is already defined, with other {', '.join(refused)}",
            hint=f"{cause} To change it, use `headerlast meter rebuild {old.name}`, or give it a new name."
            " To run it as it is stored, leave it out.",
        )
    new = completed(given, asdict(old))
    for change in changes(old, new, network).values():
        _log.warning("the meter %s changes its %s", new.name, change)
    return new


def change_meters(db: Database, state: State, meters: dict[int, Meter]) -> None:
    """Save what `with_meters` gave, so that each change holds from the next ledger on. The state is the caller's."""
    for number, old in stored_meters(db).items():
        new, seen = meters.get(number, old), seen_by(state, number, old)
        if not seen or new == old:
            continue
        fleet = Fleet.load(db, state, number, old)
        if new.silence != old.silence:
            marks.write_out(db, state, seen, fleet, seen.closes.stop, ["silent"])
            state.metering.coverage[number].silences_from = seen.closes.stop
        if (new.devices, new.customers) != (old.devices, old.customers):
            final_until = seen.closes.stop if old.lateness is None else seen.final_until
            fleet.changed(new, seen.closes.stop, _last_heard(db, state, number), final_until).save(db, number)
    save_meters(db, meters)


def _last_heard(db: Database, state: State, meter: int) -> dict[str, int]:
    """By device, the timestamp up to which it has reported in all of its series."""
    series, found = stored.series_of(db, meter), dict[str, int]()
    spans = stored.spans(db, state, [one.id for one in series])
    for one in series:
        heard = spans[one.id].heard if one.id in spans else 0
        found[one.device] = min(heard, found.get(one.device, heard))
    return found


def save_meters(db: Database, meters: dict[int, Meter]) -> None:
    definitions = {number: msgspec.json.encode(meter) for number, meter in meters.items()}
    db.query("DELETE FROM meters")
    db.query("DELETE FROM meter_checksums")
    db.insert("meters", [(n, meter.name, meter.decimals, definitions[n].decode()) for n, meter in meters.items()])
    db.insert("meter_checksums", [(n, zlib.crc32(definition)) for n, definition in definitions.items()])
