"""What a meter is."""

import binascii
import re
import string
from typing import Literal, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from headerlast.consumers.metering.buckets import MAX_UNITS
from headerlast.stream.errors import UsageError
from headerlast.stream.text import printable
from headerlast.stream.times import parse_duration
from headerlast.stream.xdr.addresses import contract_id, is_address

BUILT_IN = ("readings", "transfers", "inflow", "outflow")
# In `sources`: the device that the reading is for.
DEVICE = "device"
# An i128 has 39 digits.
_MAX_DECIMALS = 38
_MAX_PATHS = 16
_PATH_KEYS = ("device", "value", "timestamp", "source")
_HAS_ADDRESS = re.compile(r"[GC][A-Z2-7]{39}", re.IGNORECASE)
_PLAIN_ADDRESS = re.compile(r"[GC][A-D][A-Z2-7]{54}")
_BASE32 = str.maketrans(string.ascii_uppercase + "234567", string.digits + string.ascii_lowercase[:22])
_PATH = re.compile(r"(topics\[\d{1,3}\]|data)(\.\w{1,32}|\[\d{1,3}\])*", re.ASCII)


class Meter(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which entries or events are readings, and which of those count.

    `kind` is a built-in meter's name, or `event` for a contract's own events. It defaults to the meter's name
    if that is built in. An event meter matches the leading `topics` (`*` for any), and finds `device`, `value`,
    `timestamp` and `source` by paths such as `topics[1]`, `data` and `data.usage[0]`, or by the first that fits of
    several paths. The values of a `cumulative` meter are a register's running total, which may wrap at `rollover`.
    """

    name: str
    kind: Literal["readings", "transfers", "inflow", "outflow", "event"] | None = None
    contracts: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    device: str | tuple[str, ...] | None = None
    value: str | tuple[str, ...] | None = None
    timestamp: str | tuple[str, ...] | None = None
    source: str | tuple[str, ...] | None = None
    decimals: int = 7
    max_lateness: int | str | None = None
    sources: tuple[str, ...] | None = None
    devices: tuple[str, ...] | None = None
    cumulative: bool = False
    rollover: int | None = None

    def __post_init__(self) -> None:
        """Validate, and put into one form all the ways to write the same meter."""
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise UsageError(f"{self.name!r} can't name a meter: use up to 64 letters, digits, - and _, from a letter")
        for key, kind in Meter.__annotations__.items():
            try:
                msgspec.convert(getattr(self, key), kind)
            except msgspec.ValidationError as error:
                self._refuse(key, str(error))
        # An event meter may be named inflow or outflow without stating its kind.
        built_in = self.name in BUILT_IN and not (self.topics and self.name.endswith("flow"))
        force_setattr(self, "kind", self.kind or (self.name if built_in else "event"))
        force_setattr(self, "topics", tuple(self.topics))
        force_setattr(self, "contracts", tuple(sorted({contract.strip().upper() for contract in self.contracts})))
        for contract in self.contracts:
            try:
                contract_id(contract)
            except UsageError as error:
                self._refuse("contracts", error.message)
        if not 0 <= self.decimals <= _MAX_DECIMALS:
            self._refuse("decimals", f"must be between 0 and {_MAX_DECIMALS}")
        if self.max_lateness is not None:
            try:
                force_setattr(self, "max_lateness", parse_duration(self.max_lateness))
            except UsageError as error:
                self._refuse("max_lateness", f"{error.message}, such as 90m or 7d")
        self._check_sources()
        self._check_paths()
        self._check_devices()
        self._check_register()

    def _check_sources(self) -> None:
        if self.sources is None:
            return
        sources = {source if source == DEVICE else source.strip().upper() for source in self.sources}
        force_setattr(self, "sources", tuple(sorted(sources)))
        if not sources:
            self._refuse("sources", "is empty, so that no reading could count: leave it out to take any source")
        for source in sources - {DEVICE}:
            if not is_address(source):
                self._refuse("sources", f'{source!r} is neither a valid address nor "{DEVICE}"')
        if self.kind == "event" and self.source is None and DEVICE in sources:
            self._refuse("sources", f'"{DEVICE}" would admit every reading, since the meter has no `source` path')

    def _check_paths(self) -> None:
        for key in ("topics", *_PATH_KEYS):
            given = getattr(self, key)
            if self.kind != "event":
                if given:
                    self._refuse(key, f'belongs only to a meter with kind = "event", not "{self.kind}"')
            elif not given and key in ("topics", "device", "value"):
                self._refuse(key, f"is required for an event meter. The other kinds are {', '.join(BUILT_IN)}")
            elif given is not None and key != "topics":
                paths = self.paths(key)
                if not 0 < len(paths) <= _MAX_PATHS:
                    self._refuse(key, f"must have between 1 and {_MAX_PATHS} paths")
                for path in paths:
                    if not _PATH.fullmatch(path):
                        self._refuse(key, f"{path!r} is not a path such as topics[1], data, data.amount or data[0]")
                force_setattr(self, key, paths if len(paths) > 1 else paths[0])

    def _check_devices(self) -> None:
        if self.devices is None:
            return
        if not self.devices:
            self._refuse("devices", "is empty, so that no reading could count: leave it out to take any device")
        devices = set()
        for device in self.devices:
            if is_valid_address(address := device.strip().upper()):
                devices.add(address)
            elif self.kind != "event" or _HAS_ADDRESS.search(device) or not device:
                self._refuse("devices", f"{device!r} is not a valid address")
            else:
                devices.add(printable(device))
        force_setattr(self, "devices", tuple(sorted(devices)))

    def _check_register(self) -> None:
        if self.cumulative and self.kind not in ("readings", "event"):
            self._refuse("cumulative", f'a meter with kind = "{self.kind}" reads amounts, and not a register')
        if self.rollover is not None and not self.cumulative:
            self._refuse("rollover", "belongs only to a meter with cumulative = true")
        if self.rollover is not None and not 0 < self.rollover <= MAX_UNITS:
            self._refuse("rollover", "must be above 0, and fit an i128")

    def _refuse(self, key: str, cause: str) -> NoReturn:
        raise UsageError(f"meters.{self.name}.{key}: {cause}")

    @classmethod
    def built_in(cls, text: str) -> "Meter":
        name, limited, contracts = text.partition(":")
        if name not in BUILT_IN:
            raise UsageError(
                f"{name!r} is not a built-in meter",
                hint="Choose readings, transfers, inflow or outflow, or use --meters FILE.",
            )
        return cls(name, contracts=tuple(contracts.split(",")) if limited else ())

    def paths(self, key: str) -> tuple[str, ...]:
        """The paths of `device`, `value`, `timestamp` or `source`, in the order in which they are tried."""
        given = getattr(self, key)
        return (given,) if isinstance(given, str) else tuple(given or ())

    @property
    def dated(self) -> bool:
        """Whether its readings carry their own time."""
        return self.kind == "readings" or bool(self.timestamp)

    @property
    def needs_classic_events(self) -> bool:
        """Whether it misses classic operations in ledgers that have no events for them."""
        return self.kind == "transfers" or self.topics[:1] in [
            (t,) for t in ("transfer", "mint", "burn", "clawback", "*")
        ]


def is_valid_address(text: str) -> bool:
    """Accounts and contracts are checked here, since a fleet's addresses would take stellar-sdk a second."""
    if not _PLAIN_ADDRESS.fullmatch(text):
        return len(text) >= 56 and is_address(text)
    data = int(text.translate(_BASE32), 32).to_bytes(35)
    return binascii.crc_hqx(data[:-2], 0) == int.from_bytes(data[-2:], "little")
