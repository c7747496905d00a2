"""What a meter is, and how it is written in a TOML file."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Literal, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.limits import MIB
from headerlast.stream.times import parse_duration
from headerlast.stream.xdr.addresses import contract_id, is_address

BUILT_IN = ("readings", "transfers")
# In `sources`: the device that the reading is for.
DEVICE = "device"
# An i128 has 39 digits.
_MAX_DECIMALS = 38
_MAX_FILE_BYTES = 8 * MIB
_PATH = re.compile(r"(topics\[\d{1,3}\]|data)(\.\w{1,32}|\[\d{1,3}\])*", re.ASCII)


class Meter(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which entries or events are readings, and which of those count.

    `kind` is a built-in meter's name, or `event` for a contract's own events. It defaults to the meter's name
    if that is built in. An event meter matches the leading `topics` (`*` for any), and finds `device`, `value`,
    `timestamp` and `source` by paths such as `topics[1]`, `data` and `data.usage[0]`.
    """

    name: str
    kind: Literal["readings", "transfers", "event"] | None = None
    contracts: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    device: str | None = None
    value: str | None = None
    timestamp: str | None = None
    source: str | None = None
    decimals: int = 7
    max_lateness: int | str | None = None
    sources: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        """Validate, and put into one form all the ways to write the same meter."""
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise UsageError(f"{self.name!r} can't name a meter: use up to 64 letters, digits, - and _, from a letter")
        for key, kind in Meter.__annotations__.items():
            try:
                msgspec.convert(getattr(self, key), kind)
            except msgspec.ValidationError as error:
                self._refuse(key, str(error))
        force_setattr(self, "kind", self.kind or (self.name if self.name in BUILT_IN else "event"))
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
        for key in ("topics", "device", "value", "timestamp", "source"):
            given = getattr(self, key)
            if self.kind != "event":
                if given:
                    self._refuse(key, f'belongs only to a meter with kind = "event", not "{self.kind}"')
            elif not given and key in ("topics", "device", "value"):
                self._refuse(
                    key,
                    'is required for an event meter. For a built-in one, set kind = "readings" or "transfers"',
                )
            elif given is not None and key != "topics" and not _PATH.fullmatch(given):
                self._refuse(key, f"{given!r} is not a path such as topics[1], data, data.amount or data[0]")

    def _refuse(self, key: str, cause: str) -> NoReturn:
        raise UsageError(f"meters.{self.name}.{key}: {cause}")

    @classmethod
    def built_in(cls, text: str) -> "Meter":
        name, limited, contracts = text.partition(":")
        if name not in BUILT_IN:
            raise UsageError(
                f"{name!r} is not a built-in meter",
                hint="Choose readings or transfers, or use --meters FILE.",
            )
        return cls(name, contracts=tuple(contracts.split(",")) if limited else ())

    @property
    def needs_classic_events(self) -> bool:
        """Whether classic operations emit what this meter matches."""
        return self.kind == "transfers" or self.topics[:1] in [
            (t,) for t in ("transfer", "mint", "burn", "clawback", "*")
        ]


def load_meters(path: str | os.PathLike[str]) -> list[Meter]:
    """The meters of a TOML file, each in a table `[meters.NAME]` with `Meter`'s fields."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UnavailableError(f"can't read {path}: {error.strerror}") from None
    try:
        if len(data) > _MAX_FILE_BYTES:
            raise UsageError("it is over the limit of 8 MiB")
        return _meters_in(tomllib.loads(data.decode(json.detect_encoding(data))))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8", hint="Save the file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", hint='Text goes in plain "straight" quotes.') from None
    except UsageError as error:
        raise UsageError(f"{path}: {error.message}", hint=error.hint) from None


def _meters_in(document: dict[str, object]) -> list[Meter]:
    tables = document.pop("meters", None)
    if document or not tables or not isinstance(tables, dict):
        found = f"`{next(iter(document))}` is not a known key" if document else "it defines no meter"
        raise UsageError(f"{found}: each meter goes in a table [meters.NAME]")
    meters = []
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"meters.{name} is not a table: each meter goes in a table [meters.NAME]")
        known = Meter.__struct_fields__[1:]
        if unknown := table.keys() - known:
            raise UsageError(
                f"meters.{name}.{unknown.pop()} is not a known key", hint=f"The keys are {', '.join(known)}."
            )
        try:
            meters.append(msgspec.convert({"name": name} | table, Meter))
        except msgspec.ValidationError as error:
            cause, _, key = str(error).partition(" - at `$")
            hint = "The kinds are readings, transfers and event." if key == ".kind`" else None
            raise UsageError(f"meters.{name}{key.rstrip('`')}: {cause}", hint=hint) from None
    return meters
