"""What a meter is."""

import functools
import re
import unicodedata
from typing import Literal, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from headerlast.consumers.metering.buckets import DAY, MAX_UNITS
from headerlast.stream.errors import UsageError
from headerlast.stream.tables.assets import NATIVE, asset_xdr, contract_of
from headerlast.stream.text import printable
from headerlast.stream.times import parse_duration
from headerlast.stream.xdr.addresses import contract_id, contract_text, is_address

PAYMENTS = ("transfers", "inflow", "outflow")
BUILT_IN = ("readings", *PAYMENTS)
# In `sources`: the device that the reading is for, and any address.
DEVICE, ANYONE = "device", "*"
# What every classic asset has, and what the contract behind the kind `readings` uses.
STELLAR_DECIMALS = 7
# How far after its ledger's close a reading may be dated: clocks drift.
MAX_AHEAD_SECONDS = 300
# An i128 has 39 digits.
_MAX_DECIMALS = 38
_MAX_PATHS = 16
_PATH_KEYS = ("device", "value", "timestamp", "source")
_HAS_ADDRESS = re.compile(r"[GC][A-Z2-7]{39}", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# For the kinds that a user describes: the key that says what to match, where paths start, and some paths.
_DESCRIBED = {
    "event": ("topics", r"topics\[\d{1,3}\]|data", "topics[1], data, data.amount or data[0]"),
    "call": ("function", r"args\[\d{1,3}\]", "args[0], args[1].amount or args[1][0]"),
}


class Meter(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which entries or events are readings, and which of those count.

    `kind` is a built-in meter's name, `event` for a contract's own events, or `call` for successful calls of its
    `function`. It defaults to the meter's name if that is built in. An event meter matches the leading `topics` (`*`
    for any). Both find `device`, `value`, `timestamp` and `source` by paths such as `topics[1]`, `data.usage[0]` and
    `args[0]`, or by the first that fits of several paths. The values of a `cumulative` meter are a register's running
    total, which may wrap at `rollover`.
    `customers` pairs some of the `devices` with their customers' names.

    A key that is left out keeps its value in the store's meter of this name, or else gets its default there.
    """

    name: str
    kind: Literal["readings", "transfers", "inflow", "outflow", "event", "call"] | None = None
    contracts: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    device: str | tuple[str, ...] | None = None
    value: str | tuple[str, ...] | None = None
    timestamp: str | tuple[str, ...] | None = None
    source: str | tuple[str, ...] | None = None
    decimals: int | None = None
    max_lateness: int | str | None = None
    sources: tuple[str, ...] | None = None
    devices: tuple[str, ...] | None = None
    cumulative: bool | None = None
    rollover: int | None = None
    max_silence: int | str | None = None
    customers: tuple[tuple[str, str], ...] | None = None
    function: str | None = None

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
        force_setattr(self, "kind", self.kind or ("call" if self.function else self.name if built_in else "event"))
        force_setattr(self, "topics", tuple(self.topics))
        try:
            force_setattr(self, "contracts", tuple(sorted(set(map(normal_contract, self.contracts)))))
        except UsageError as error:
            self._refuse("contracts", error.message)
        if not 0 <= (self.decimals or 0) <= _MAX_DECIMALS:
            self._refuse("decimals", f"must be between 0 and {_MAX_DECIMALS}")
        self._check_durations()
        self._check_sources()
        self._check_paths()
        self._check_devices()
        self._check_register()

    def _check_durations(self) -> None:
        for key in ("max_lateness", "max_silence"):
            if (given := getattr(self, key)) is not None:
                try:
                    force_setattr(self, key, parse_duration(given))
                except UsageError as error:
                    self._refuse(key, f"{error.message}, such as 90m or 7d")
        if self.max_silence is not None and self.counts_payments:
            self._refuse("max_silence", f'a meter with kind = "{self.kind}" counts payments, which keep no schedule')
        if self.max_silence == 0:
            self._refuse("max_silence", "must be above 0")

    def _check_sources(self) -> None:
        if self.sources is None:
            return
        sources = {source if source == DEVICE else source.strip().upper() for source in self.sources}
        force_setattr(self, "sources", (ANYONE,) if ANYONE in sources else tuple(sorted(sources)))
        if not sources:
            self._refuse("sources", f'is empty, so that no reading could count: ["{ANYONE}"] takes any source')
        for source in sources - {DEVICE, ANYONE}:
            if not is_address(source):
                self._refuse("sources", f'{source!r} is neither a valid address, "{DEVICE}" nor "{ANYONE}"')
        if self.kind in _DESCRIBED and self.source is None and DEVICE in sources:
            self._refuse("sources", f'"{DEVICE}" would admit every reading, since the meter has no `source` path')

    def _check_paths(self) -> None:
        matcher, roots, examples = _DESCRIBED.get(str(self.kind), ("", "", ""))
        for key in ("topics", "function", *_PATH_KEYS):
            given = getattr(self, key)
            if not (matcher and key in (matcher, *_PATH_KEYS)):
                if given:
                    kinds = " or ".join(f'"{kind}"' for kind, own in _DESCRIBED.items() if key in (own[0], *_PATH_KEYS))
                    self._refuse(key, f'belongs only to a meter with kind = {kinds}, not "{self.kind}"')
            elif not given and key in (matcher, "device", "value"):
                self._refuse(
                    key, f'is required with kind = "{self.kind}". The built-in kinds are {", ".join(BUILT_IN)}'
                )
            elif key == "function" and not re.fullmatch(r"\w{1,32}", given, re.ASCII):
                self._refuse(key, f"{given!r} can't name a function: use up to 32 letters, digits and _")
            elif given is not None and key != matcher:
                paths = self.paths(key)
                if not 0 < len(paths) <= _MAX_PATHS:
                    self._refuse(key, f"must have between 1 and {_MAX_PATHS} paths")
                for path in paths:
                    if not re.fullmatch(rf"({roots})(\.\w{{1,32}}|\[\d{{1,3}}\])*", path, re.ASCII):
                        self._refuse(key, f"{path!r} is not a path such as {examples}")
                force_setattr(self, key, paths if len(paths) > 1 else paths[0])

    def _check_devices(self) -> None:
        if self.devices is not None and not self.devices:
            self._refuse("devices", "is empty, so that no reading could count: leave it out to take any device")
        try:
            devices = {self.normal_device(device) for device in self.devices or ()}
            customers = {
                self.normal_device(device): normal_customer(name) for device, name in self.customers or () if name
            }
        except UsageError as error:
            self._refuse("devices", error.message)
        if strangers := customers.keys() - devices:
            self._refuse("customers", f"{min(strangers)!r} is not one of the meter's devices")
        force_setattr(self, "devices", tuple(sorted(devices)) or None)
        if self.customers is not None:
            force_setattr(self, "customers", tuple(sorted(customers.items())))

    def normal_device(self, device: str) -> str:
        """A device as this meter's readings would name it."""
        if is_address(address := device.strip().upper()):
            return address
        if not self.takes_names or _HAS_ADDRESS.search(device) or not device:
            raise UsageError(f"{device!r} is not a valid address")
        return printable(device)

    def _check_register(self) -> None:
        if self.cumulative and self.counts_payments:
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
                hint="Choose readings, transfers, inflow or outflow, or define it in a file of meters.",
            )
        return cls(name, contracts=tuple(contracts.split(",")) if limited else ())

    def leaves_out(self, key: str) -> bool:
        """An empty list of customers is given: it says that no device has one."""
        return bool(getattr(self, key) == (() if key in ("contracts", "topics") else None))

    def paths(self, key: str) -> tuple[str, ...]:
        """The paths of `device`, `value`, `timestamp` or `source`, in the order in which they are tried."""
        given = getattr(self, key)
        return (given,) if isinstance(given, str) else tuple(given or ())

    @property
    def dated(self) -> bool:
        """Whether its readings carry their own time."""
        return self.kind == "readings" or bool(self.timestamp)

    @property
    def names_source(self) -> bool:
        """Whether its readings say who submitted them, so that a stranger could submit one for any device."""
        return self.kind == "readings" or bool(self.source)

    @property
    def takes_names(self) -> bool:
        """Whether a device can be something other than an address."""
        return self.kind not in BUILT_IN

    @property
    def counts_payments(self) -> bool:
        return self.kind in PAYMENTS

    @property
    def lateness(self) -> int | None:
        """How many seconds after its time a reading may still arrive, or None if there is no limit."""
        if not self.dated:
            return 0
        return None if self.max_lateness is None else int(self.max_lateness)

    @property
    def earliness(self) -> int:
        """How many seconds before its time a reading may arrive."""
        return MAX_AHEAD_SECONDS * self.dated

    @property
    def silence(self) -> int:
        """The longest gap between a device's readings that is not flagged, in seconds."""
        return int(self.max_silence or DAY)

    @property
    def needs_classic_events(self) -> bool:
        """Whether it misses classic operations in ledgers that have no events for them."""
        return bool(self.topics) and self.topics[0] in ("transfer", "mint", "burn", "clawback", "*")

    def decimals_of(self, asset: str | None) -> int | None:
        """The decimals of a contract that is proven to stand for this asset, or for none. They are never guessed."""
        return STELLAR_DECIMALS if self.decimals is None and asset else self.decimals

    def contract_addresses(self, network: str) -> frozenset[str]:
        return _addresses(self.contracts, network)

    def only_contract(self, network: str) -> str:
        """The one contract that its devices can report to, or else empty."""
        contracts = self.contract_addresses(network)
        return min(contracts) if len(contracts) == 1 else ""


def normal_customer(name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if _CONTROL.search(name):
        raise UsageError(f"the customer {name!r} has a control character")
    return name


def normal_contract(text: str) -> str:
    """A contract's address or an asset's name, as it is written in ledgers."""
    code, is_asset, issuer = text.strip().partition(":")
    if not (is_asset or code.lower() in (NATIVE, "xlm")):
        return contract_text(contract_id(code.upper()))
    name = f"{code}:{issuer.upper()}" if is_asset else NATIVE
    if not asset_xdr(name):
        raise UsageError(f"{text[:100]!r} is not an asset", hint="Write native, or CODE:ISSUER with a valid issuer.")
    return name


def contract_address(text: str, network: str) -> str:
    """The address of a contract that is given by that, or by the name of its asset."""
    name = normal_contract(text)
    return contract_text(found) if (found := contract_of(network, name)) else name


@functools.lru_cache(maxsize=64)
def _addresses(contracts: tuple[str, ...], network: str) -> frozenset[str]:
    return frozenset(contract_address(one, network) for one in contracts)
