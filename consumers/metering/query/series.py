"""From the meter, contract and devices that a user names to the series that they mean."""

import re
import sys
import zlib
from collections.abc import Iterable, Sequence

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.meter import Meter, is_valid_address
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.seen import seen_by
from headerlast.consumers.metering.registry import stored_meters
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.tables.assets import NATIVE, contract_of
from headerlast.stream.text import printable
from headerlast.stream.times import LAST_SECOND
from headerlast.stream.xdr.addresses import contract_id, contract_text

_LOOKS_LIKE_ADDRESS = re.compile(r"[GCMBLW][A-Z0-9]{39,}", re.IGNORECASE)
# A device that never reported stands in as a series with an id from here on, which no store reaches.
_FIRST_UNKNOWN = 10**11
_SERIES_AT_ONCE = 20_000
# A meter's id, a contract and a device.
SeriesName = tuple[int, str, str]


class Series(Struct, frozen=True, gc=False):
    id: int
    meter: int
    contract: str
    device: str

    @property
    def unknown(self) -> bool:
        return self.id >= _FIRST_UNKNOWN


class Filter:
    """A choice of series. `sql` is its condition, on any table with meter, contract and device columns.

    Meters that were retired before the time `since`, or whose definitions rule out the contract or all the devices,
    are left out as long as another remains.
    """

    def __init__(
        self,
        db: Database,
        state: State,
        devices: str | Sequence[str],
        meter: str | None,
        contract: str | None,
        since: int | None = None,
    ) -> None:
        self._db, self._state, meters = db, state, stored_meters(db)
        if not state.tip:
            raise RefusedError("the store holds no ledger yet")
        if not meters:
            raise RefusedError("the store has no meter", hint="Give one to `headerlast ingest` or `meter rebuild`.")
        chosen = {number: known for number, known in meters.items() if meter in (None, known.name)}
        if not chosen:
            names = ", ".join(known.name for known in meters.values())
            raise RefusedError(f"the store has no meter {meter!r}", hint=f"Its meters are: {names}.")
        self.seen = {number: seen for number, known in chosen.items() if (seen := seen_by(state, number, known))}
        if not self.seen:
            names = " or ".join(known.name for known in chosen.values())
            raise RefusedError(f"the meter {names} has seen no ledger yet: it starts at {state.tip.sequence + 1}")
        running = {n: seen for n, seen in self.seen.items() if not (seen.retired and seen.closes.stop <= (since or 0))}
        self.seen = running or self.seen
        self.devices = sorted({_normal(device) for device in ([devices] if isinstance(devices, str) else devices)})
        self._contract = None if contract is None else parse_contract(state, contract)
        self.seen = {number: seen for number, seen in self.seen.items() if self._fits(seen.meter)} or self.seen
        self.sql, self.parameters = "meter = ANY(?)", list[object]([list(self.seen)])
        if self._contract is not None:
            self.sql += " AND contract = ?"
            self.parameters.append(self._contract)
        if self.devices:
            self.sql += " AND device = ANY(?)"
            self.parameters.append(self.devices)

    def _fits(self, meter: Meter) -> bool:
        if self._contract and meter.contracts and self._contract not in meter.contracts:
            return False
        return not (self.devices and meter.devices and set(self.devices).isdisjoint(meter.devices))

    def series(self, after: int = 0, limit: int = 2**62, rejected_in: Question | None = None) -> list[Series]:
        """The matching series, oldest first, and then a stand-in for each named device that has none.

        With `rejected_in`, there is one too for each device that had readings rejected in that range, in a contract
        where none has ever counted.
        """
        sql, names = f"SELECT id, meter, contract, device FROM series WHERE {self.sql}", list[SeriesName]()
        if self.devices:
            found = [Series(*row) for row in self._db.query(f"{sql} ORDER BY id", *self.parameters)]
            missing = sorted(set(self.devices) - {one.device for one in found})
            check_spelling(missing)
            names = [self.name(meter, one) for meter in {one.meter for one in found} or self.seen for one in missing]
            found = [one for one in found if one.id > after]
        else:
            found = self._scan(f"{sql} AND id > ? ORDER BY id LIMIT ?", after, limit)
        if rejected_in and len(found) < limit:
            times, named = (rejected_in.start or 0, rejected_in.end or LAST_SECOND), {(m, d) for m, _, d in names}
            rejected = stored.only_rejected(self._db, self._state, *times, self.sql, *self.parameters)
            names += [(meter, contract, one) for meter, contract, one in rejected if (meter, one) not in named]
        found += [one for one in stand_ins(names) if one.id > after]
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

    def has_series(self, meters: list[int]) -> bool:
        sql = f"SELECT 1 FROM series WHERE {self.sql} AND meter = ANY(?) LIMIT 1"
        return bool(self._db.query(sql, *self.parameters, meters))

    def name(self, meter: int, device: str) -> SeriesName:
        """For a device that has no series. The contract is the only one that it could report to, or else empty."""
        contracts = self.seen[meter].meter.contracts
        return meter, self._contract or (contracts[0] if len(contracts) == 1 else ""), device

    def unknown(self, what: str) -> RefusedError:
        names = " or ".join(seen.meter.name for seen in self.seen.values())
        where = f" in the contract {self._contract}" if self._contract else ""
        return RefusedError(
            f"unknown series: the meter {names} has no reading for {what}{where}",
            hint="`headerlast series` lists the known series, and `headerlast rejected` what did not count.",
        )


def stand_ins(names: Iterable[SeriesName]) -> list[Series]:
    """Their ids come from their names, so that one which appears between two pages moves no other."""
    found: list[Series] = []
    for number, name in sorted((_FIRST_UNKNOWN + zlib.crc32(repr(name).encode()), name) for name in names):
        found.append(Series(max(number, found[-1].id + 1) if found else number, *name))
    return found


def parse_contract(state: State, text: str) -> str:
    """A contract's address, from that or from the name of its asset."""
    text = text.strip()
    code, is_asset, issuer = text.partition(":")
    if not (is_asset or text.lower() in (NATIVE, "xlm")):
        return contract_text(contract_id(text.upper()))
    if not (found := contract_of(state.network or "", f"{code}:{issuer.upper()}" if is_asset else NATIVE)):
        raise UsageError(f"{text[:100]!r} is not an asset", hint="Write native, or CODE:ISSUER with a valid issuer.")
    return contract_text(found)


def asset_names(db: Database, state: State, contracts: set[str]) -> dict[str, str]:
    """Each name is filed under the contract that it proves. `native` needs none."""
    rows = db.query("SELECT name FROM assets WHERE contract = ANY(?)", list(contracts))
    proofs = ((contract_of(state.network or "", name), name) for (name,) in [*rows, (NATIVE,)])
    return {contract_text(contract): name for contract, name in proofs if contract}


def check_spelling(devices: Iterable[str]) -> None:
    """For devices that were not found. One that is found may well have a name that only resembles an address."""
    for device in devices:
        if _LOOKS_LIKE_ADDRESS.fullmatch(device) and not is_valid_address(device):
            raise UsageError(f"{device} is not a valid address: a character is mistyped, missing or extra")


def _normal(device: str) -> str:
    address = device.strip().upper()
    return address if _LOOKS_LIKE_ADDRESS.fullmatch(address) and is_valid_address(address) else printable(device)
