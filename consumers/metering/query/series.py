"""From the meter, contract and devices that a user names to the series that they mean."""

import re
from collections.abc import Sequence

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.text import printable
from headerlast.stream.xdr.addresses import contract_id, is_address

_LOOKS_LIKE_ADDRESS = re.compile(r"[GCMBLW][A-Z0-9]{39,}", re.IGNORECASE)


class Series(Struct, frozen=True):
    id: int
    meter: int
    contract: str
    device: str


class Filter:
    """The SQL condition for a choice of series, on any table with meter, contract and device columns."""

    def __init__(
        self, meters: dict[int, Meter], devices: str | Sequence[str], meter: str | None, contract: str | None
    ) -> None:
        self._meters = meters
        self.meter_ids = [number for number, known in meters.items() if meter in (None, known.name)]
        if not self.meter_ids:
            names = ", ".join(known.name for known in meters.values())
            raise RefusedError(f"the store has no meter {meter!r}", hint=f"Its meters are: {names}.")
        self._devices = [_normal(device) for device in ([devices] if isinstance(devices, str) else devices)]
        self._contract = contract and contract.strip().upper()
        self.sql, self.parameters = "meter = ANY(?)", list[object]([self.meter_ids])
        if self._contract is not None:
            contract_id(self._contract)
            self.sql += " AND contract = ?"
            self.parameters.append(self._contract)
        if self._devices:
            self.sql += " AND device = ANY(?)"
            self.parameters.append(self._devices)

    def series(self, db: Database, after: int = 0, limit: int = 2**62) -> list[Series]:
        """The matching series, oldest first. A device or contract that has none is refused."""
        sql = f"SELECT * FROM series WHERE {self.sql} AND id > ? ORDER BY id LIMIT ?"
        found = [Series(*row) for row in db.query(sql, *self.parameters, after, limit)]
        if after or len(found) == limit:
            return found
        for device in sorted(set(self._devices) - {series.device for series in found}):
            self.check_spelling()
            raise self._unknown(f"the device {device}")
        if self._contract and not found:
            raise self._unknown("any device")
        return found

    def check_spelling(self) -> None:
        """For when a device is not found. One that is found may well have a name that only resembles an address."""
        for device in self._devices:
            if _LOOKS_LIKE_ADDRESS.fullmatch(device) and not is_address(device):
                raise UsageError(f"{device} is not a valid address: a character is mistyped, missing or extra")

    def _unknown(self, what: str) -> RefusedError:
        names = " or ".join(self._meters[number].name for number in self.meter_ids)
        where = f" in the contract {self._contract}" if self._contract else ""
        return RefusedError(
            f"unknown series: the meter {names} has no reading for {what}{where}",
            hint="`headerlast volume` lists the known series, and `headerlast rejected` what did not count.",
        )


def _normal(device: str) -> str:
    address = device.strip().upper()
    return address if _LOOKS_LIKE_ADDRESS.fullmatch(address) and is_address(address) else printable(device)
