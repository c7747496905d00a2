"""From the meter, contract and devices that a user names to the series that they mean."""

import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.coverage import seen_by
from headerlast.consumers.metering.fleet import Fleet
from headerlast.consumers.metering.meter import contract_address
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.registry import stored_meters, unknown_meter
from headerlast.consumers.metering.stored import FIRST_UNKNOWN, Series
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.tables.assets import NATIVE
from headerlast.stream.text import printable
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.xdr.addresses import is_address

# Nearly all of an address, or its start as people shorten it.
_LOOKS_LIKE_ADDRESS = re.compile(r"(?i:[GCMBLW][A-Z0-9]{39,})|[GC][A-D][A-Z2-7]{10,}|[GC][A-D][A-Z2-7]+(…|\.\.\.)\w*")
_SERIES_AT_ONCE = 20_000
# A meter's id, a contract and a device.
_Name = tuple[int, str, str]


class Selection:
    """A choice of series. `sql` is its condition, on any table with meter, contract and device columns.

    Meters that were retired before the time `since`, or whose definitions rule out the contract or all the devices,
    are left out as long as another remains. Without `customers`, nothing that is made from the choice has their names.
    """

    def __init__(
        self,
        db: Database,
        state: State,
        devices: str | Sequence[str],
        meter: str | None,
        contract: str | None,
        since: int | None = None,
        *,
        customers: bool = True,
    ) -> None:
        self._db, self._network, meters = db, state.network or "", stored_meters(db)
        if not state.tip:
            raise RefusedError("the store holds no ledger yet")
        if not meters:
            raise RefusedError("the store has no meter", hint="Give one to `headerlast ingest` or `meter rebuild`.")
        chosen = {number: known for number, known in meters.items() if meter in (None, known.name)}
        if not chosen:
            raise unknown_meter(meter or "", meters)
        self.seen = {number: seen for number, known in chosen.items() if (seen := seen_by(state, number, known))}
        if not self.seen:
            names = " or ".join(known.name for known in chosen.values())
            raise RefusedError(f"the meter {names} has seen no ledger yet: it starts at {state.tip.sequence + 1}")
        running = {n: seen for n, seen in self.seen.items() if not (seen.retired and seen.closes.stop <= (since or 0))}
        self.seen = running or self.seen
        self.devices = sorted({_normal(device) for device in ([devices] if isinstance(devices, str) else devices)})
        self._contract = None if contract is None else contract_address(contract, self._network)
        self.fleets = {n: Fleet.load(db, state, n, seen.meter, self.devices) for n, seen in self.seen.items()}
        for fleet in self.fleets.values():
            fleet.anonymous = not customers
        self.seen = {number: seen for number, seen in self.seen.items() if self._fits(number)} or self.seen
        self._names = " or ".join(seen.meter.name for seen in self.seen.values())
        self.sql, self.parameters = "meter = ANY(?)", list[object]([list(self.seen)])
        if self._contract is not None:
            self.sql += " AND contract = ?"
            self.parameters.append(self._contract)
        if self.devices:
            self.sql += " AND device = ANY(?)"
            self.parameters.append(self.devices)

    def _fits(self, meter: int) -> bool:
        has_device = not self.devices or any(map(self.fleets[meter].terms, self.devices))
        return has_device and self._has_contract(meter)

    def _has_contract(self, meter: int) -> bool:
        contracts = self.seen[meter].meter.contract_addresses(self._network)
        return not (self._contract and contracts) or self._contract in contracts

    def _could_have(self, meter: int, device: str) -> bool:
        definition = self.seen[meter].meter
        if not self.fleets[meter].terms(device):
            return False
        return bool(definition.devices) or is_address(device) or (definition.takes_names and not _is_mistyped(device))

    def series(
        self, after: int = 0, limit: int = 2**62, *, listed: bool = False, rejected_in: Question | None = None
    ) -> list[Series]:
        """The matching series, oldest first, and then a stand-in for each named device that has none.

        With `listed`, there is one too for each device that a meter has listed. With `rejected_in`, there is one for
        each of a meter's devices that had readings rejected in that range, in a contract where none has ever counted.
        """
        sql, names = f"SELECT id, meter, contract, device FROM series WHERE {self.sql}", set[_Name]()
        if self.devices:
            found = [Series(*row) for row in self._db.query(f"{sql} ORDER BY id", *self.parameters)]
            names.update(self._missing(found))
            found = [one for one in found if one.id > after]
        else:
            found = self._scan(f"{sql} AND id > ? ORDER BY id LIMIT ?", after, limit)
        if listed and len(found) < limit:
            names.update(self._never_heard())
        if rejected_in and len(found) < limit:
            times, named = range(rejected_in.start or 0, rejected_in.end or LAST_SECOND), {(m, d) for m, _, d in names}
            rejected = stored.only_rejected(self._db, times, self.sql, *self.parameters)
            names.update((m, c, d) for m, c, d in rejected if (m, d) not in named and self.fleets[m].terms(d))
        found += [one for one in _stand_ins(names) if one.id > after]
        if self._contract and not (found or after):
            raise self.unknown("any device")
        return found[:limit]

    def _scan(self, sql: str, after: int, limit: int) -> list[Series]:
        found: list[Series] = []
        while wanted := min(limit - len(found), _SERIES_AT_ONCE):
            rows = self._db.query(sql, *self.parameters, found[-1].id if found else after, wanted)
            found += [Series(number, meter, sys.intern(contract), device) for number, meter, contract, device in rows]
            if len(rows) < wanted:
                break
        return found

    def _missing(self, found: list[Series]) -> Iterator[_Name]:
        """A total of 0 for a device or in a contract that no meter could have would hide a mistake."""
        for device in sorted(set(self.devices) - {one.device for one in found}):
            meters = {meter for meter in self.seen if self._could_have(meter, device)}
            if not meters:
                _check_spelling([device])
                listing = any(seen.meter.devices for seen in self.seen.values())
                raise self._never_has(device, listing=listing)
            if not any(map(self._has_contract, meters)):
                raise UsageError(f"{self._contract} is not one of the contracts of the meter {self._names}")
            yield from (self._name(meter, device) for meter in meters & {one.meter for one in found} or meters)

    def check_names(self) -> None:
        """Refuse a device that no reading of these meters could name, listed or not."""
        _check_spelling(self.devices)
        if not any(seen.meter.takes_names for seen in self.seen.values()):
            for device in filterfalse(is_address, self.devices):
                raise self._never_has(device)

    def _never_has(self, device: str, *, listing: bool = False) -> UsageError:
        why = "is not in its list of devices" if listing else "is not an address, as all its devices are"
        return UsageError(f"the meter {self._names} could never have the device {device!r}: that {why}")

    def _never_heard(self) -> Iterator[_Name]:
        for meter in filter(self._has_contract, self.seen):
            listed = self.fleets[meter].ever_listed()
            if listed := listed.intersection(self.devices) if self.devices else listed:
                sql = f"SELECT device FROM series WHERE {self.sql} AND meter = ? AND device = ANY(?)"
                heard = {device for (device,) in self._db.query(sql, *self.parameters, meter, list(listed))}
                yield from (self._name(meter, device) for device in listed - heard)

    def _name(self, meter: int, device: str) -> _Name:
        """The name of the stand-in for a device that has no series."""
        return meter, self._contract or self.seen[meter].meter.only_contract(self._network), device

    def has_series(self, meters: list[int]) -> bool:
        sql = f"SELECT 1 FROM series WHERE {self.sql} AND meter = ANY(?) LIMIT 1"
        return bool(self._db.query(sql, *self.parameters, meters))

    def assets(self, series: Iterable[Series]) -> dict[str, str]:
        """By contract, the names of the assets that these series' contracts are proven to stand for."""
        rows = self._db.query("SELECT name FROM assets WHERE contract = ANY(?)", list({one.contract for one in series}))
        given = [one for seen in self.seen.values() for one in seen.meter.contracts if ":" in one]
        return {contract_address(name, self._network): name for name in (NATIVE, *given, *(name for (name,) in rows))}

    def unknown(self, what: str) -> RefusedError:
        where = f" in the contract {self._contract}" if self._contract else ""
        return RefusedError(
            f"unknown series: the meter {self._names} has no reading for {what}{where}",
            hint="`headerlast series` lists the known series, and `headerlast rejected` what did not count.",
        )


def _stand_ins(names: Iterable[_Name]) -> list[Series]:
    """Series for devices that have none. Ids come from names, so one that appears between two pages moves no other."""
    found: list[Series] = []
    for number, name in sorted((FIRST_UNKNOWN + zlib.crc32(repr(name).encode()), name) for name in names):
        found.append(Series(max(number, found[-1].id + 1) if found else number, *name))
    return found


def _is_mistyped(device: str) -> bool:
    return bool(_LOOKS_LIKE_ADDRESS.fullmatch(device)) and not is_address(device)


def _check_spelling(devices: Iterable[str]) -> None:
    """Refuse a mistyped address among devices that were not found. One that is found may merely resemble one."""
    for device in filter(_is_mistyped, devices):
        raise UsageError(f"{device} is not a valid address: a character is mistyped, missing or extra")


def _normal(device: str) -> str:
    address = device.strip().upper()
    return address if _LOOKS_LIKE_ADDRESS.fullmatch(address) and is_address(address) else printable(device)
