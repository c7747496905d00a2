"""Reads meters from a TOML file, and their devices from the files that it names."""

import json
import os
import tomllib
from pathlib import Path

import msgspec

from headerlast.consumers.metering.meter import BUILT_IN, Meter
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.limits import MIB

# Room for 140,000 addresses.
_MAX_FILE_BYTES = 8 * MIB


def load_meters(path: str | os.PathLike[str]) -> list[Meter]:
    """The meters of a TOML file, each in a table `[meters.NAME]` with `Meter`'s fields.

    There `devices` may also name a file, relative to this one, that has a device on each line.
    """
    text = _read(path)
    try:
        return _meters_in(tomllib.loads(text), Path(path).expanduser().parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", hint='Text goes in plain "straight" quotes.') from None
    except UsageError as error:
        raise UsageError(f"{path}: {error.message}", hint=error.hint) from None


def _read(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UnavailableError(f"can't read {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"{path}: it is over the limit of 8 MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8", hint="Save the file as UTF-8.") from None


def _devices_in(path: Path) -> list[str]:
    """Blank lines and comments are passed over. A spreadsheet may have quoted a line, or added empty cells."""
    lines = (line.strip().rstrip(",;\t ") for line in _read(path).splitlines())
    return [line[1:-1] if line[0] == line[-1] == '"' else line for line in lines if line and line[0] != "#"]


def _meters_in(document: dict[str, object], folder: Path) -> list[Meter]:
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
        if isinstance(file := table.get("devices"), str):
            if not file.isprintable():
                raise UsageError(f"meters.{name}.devices: {file!r} can't name a file", hint="Write / in place of \\.")
            table["devices"] = _devices_in(folder / os.path.expanduser(file))
        try:
            meters.append(msgspec.convert({"name": name} | table, Meter))
        except msgspec.ValidationError as error:
            cause, _, key = str(error).partition(" - at `$")
            hint = f"The kinds are {', '.join(BUILT_IN)} and event." if key == ".kind`" else None
            raise UsageError(f"meters.{name}{key.rstrip('`')}: {cause}", hint=hint) from None
    return meters
