"""Reads meters from a TOML file, and their devices and customers from the CSV files that it names."""

import csv
import io
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from headerlast.consumers.metering.meter import BUILT_IN, Meter, normal_customer
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.limits import MIB

# Room for 140,000 addresses with their customers.
_MAX_FILE_BYTES = 16 * MIB
_KEYS = [key for key in Meter.__struct_fields__ if key not in ("name", "customers")]
_DELIMITERS = ",;\t|"
# The headings that are understood, without case and punctuation. Of several in one file, the earliest here holds.
_DEVICE_HEADINGS = (
    *("device", "devices", "deviceid", "deviceaddress", "devicename"),
    *("meterid", "meternumber", "serialnumber", "serial", "meter"),
)
_CUSTOMER_HEADINGS = ("customer", "customers", "customername", "customerid")
# A column with such a heading may well hold the customers, so it is not passed over.
_LIKE_CUSTOMER = re.compile(
    r"cust|[ck]li?ent|costum|cutom|kund|tenant|owner|holder|consumer|account|name", re.IGNORECASE
)
# What a spreadsheet makes of a long number.
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+E\+?|E\+)[0-9]+", re.IGNORECASE)
# A line's number, and its cells.
_Line = tuple[int, list[str]]


def load_meters(path: str | os.PathLike[str]) -> list[Meter]:
    """The meters of a TOML file, each in a table `[meters.NAME]` with `Meter`'s fields.

    There `devices` may also name a CSV file, relative to this one, with the columns `device` and perhaps `customer`.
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
        raise UsageError(f"{path}: it is over the limit of {_MAX_FILE_BYTES // MIB} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        hint = 'Save the file as text in UTF-8, which a spreadsheet may call "CSV UTF-8".'
        raise UsageError(f"{path}: line {line} is not UTF-8", hint=hint) from None


def _meters_in(document: dict[str, object], folder: Path) -> list[Meter]:
    tables = document.pop("meters", None)
    if document or not tables or not isinstance(tables, dict):
        found = f"`{next(iter(document))}` is not a known key" if document else "it defines no meter"
        raise UsageError(f"{found}: each meter goes in a table [meters.NAME]")
    meters = []
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"meters.{name} is not a table: each meter goes in a table [meters.NAME]")
        if unknown := table.keys() - _KEYS:
            raise UsageError(
                f"meters.{name}.{unknown.pop()} is not a known key", hint=f"The keys are {', '.join(_KEYS)}."
            )
        file = table.pop("devices") if isinstance(table.get("devices"), str) else None
        try:
            meter = msgspec.convert({"name": name} | table, Meter)
        except msgspec.ValidationError as error:
            cause, _, key = str(error).partition(" - at `$")
            hint = f"The kinds are {', '.join(BUILT_IN)}, event and call." if key == ".kind`" else None
            raise UsageError(f"meters.{name}{key.rstrip('`')}: {cause}", hint=hint) from None
        if file is not None and not file.isprintable():
            raise UsageError(f"meters.{name}.devices: {file!r} can't name a file", hint="Write / in place of \\.")
        meters.append(meter if file is None else _with_devices(meter, folder / os.path.expanduser(file)))
    return meters


def _with_devices(meter: Meter, path: Path) -> Meter:
    """A file with no column of customers leaves those out, and so keeps any that are stored."""
    heading, lines = _table(path)
    device_at, customer_at = _column(heading, _DEVICE_HEADINGS), _column(heading, _CUSTOMER_HEADINGS)
    for at, name in enumerate(heading if customer_at is None else ()):
        if at != device_at and _LIKE_CUSTOMER.search(name) and not name.lower().startswith("device"):
            hint = "If so, head it customer. If not, remove it or add a column with that heading."
            raise UsageError(f"{path}: it is not clear whether the column {name!r} holds the customers", hint=hint)
    found: dict[str, tuple[int, str]] = {}
    for number, cells in lines:
        try:
            if len(cells) > len(heading):
                raise UsageError(
                    f"it has {len(cells)} cells, and the file has {len(heading)} column{'s' * (len(heading) > 1)}",
                    hint="Start the file with a heading for each column, such as device,customer."
                    " A name that has a comma goes in double quotes.",
                )
            if len(cells) == 1 < len(heading) and (marks := set(cells[0]).intersection(_DELIMITERS)):
                raise UsageError(f"its cells seem to be divided by {min(marks)!r}, and the heading's are not")
            cell = dict[int | None, str](enumerate(cells))
            device, customer = _device(meter, cell.get(device_at, "")), normal_customer(cell.get(customer_at, ""))
            first, known = found.setdefault(device, (number, customer))
            if known != customer:
                raise UsageError(f"the device {device} has another customer in line {first}")
        except UsageError as error:
            raise UsageError(f"{path}: line {number}: {error.message}", hint=error.hint) from None
    if not found:
        raise UsageError(f"{path}: it lists no device")
    customers = None if customer_at is None else [(device, customer) for device, (_, customer) in found.items()]
    keys: dict[str, Any] = {"devices": list(found), "customers": customers}
    return Meter(**asdict(meter) | keys)


def _device(meter: Meter, cell: str) -> str:
    if not any(map(str.isalnum, cell)):
        raise UsageError("it names no device")
    if _ROUNDED.fullmatch(cell):
        raise UsageError(f"{cell} is a number that a spreadsheet has rounded", hint="Format the column as text.")
    return meter.normal_device(re.sub(r'^="(.+)"$', r"\1", cell))  # as exports keep a spreadsheet from dropping zeros


def _table(path: Path) -> tuple[list[str], list[_Line]]:
    """The heading and the lines below it. A file that has no heading is taken as one column of devices."""
    text = _read(path)
    ways = {
        delimiter: [line for line in _lines(path, text, delimiter, strict=False) if not _is_comment(line[1])]
        for delimiter in _DELIMITERS
    }
    headings = [
        (cells, number, delimiter)
        for delimiter, lines in ways.items()
        for number, cells in lines
        if _column(cells, _DEVICE_HEADINGS) is not None
    ]
    if headings:
        heading, first, delimiter = max(headings, key=lambda found: len(found[0]))
    else:  # the delimiter that takes most out of the lines shows any second cell, and drops an empty one
        heading, first = ["device"], 0
        delimiter = min(ways, key=lambda one: sum(len(cell) for _, cells in ways[one] for cell in cells))
    device_at = _column(heading, _DEVICE_HEADINGS) or 0
    return heading, [
        (number, cells)
        for number, cells in _lines(path, text, delimiter, strict=True)
        # In another column than the device's, # may well begin a name, such as #4 High Street.
        if number > first and cells != heading and (0 < device_at < len(cells) or not _is_comment(cells))
    ]


def _is_comment(cells: list[str]) -> bool:
    """A lone # before other cells heads a column of numbers."""
    return cells[0].startswith("#") and (len(cells) == 1 or cells[0] != "#")


def _lines(path: Path, text: str, delimiter: str, *, strict: bool) -> Iterator[_Line]:
    """Blank lines and the empty cells at a line's end are left out."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}: line {number}: a quote is left open or misplaced: {error}") from None


def _column(cells: list[str], headings: tuple[str, ...]) -> int | None:
    plain = [re.sub(r"[\s_-]", "", cell.lower()) for cell in cells]
    return next((plain.index(heading) for heading in headings if heading in plain), None)
