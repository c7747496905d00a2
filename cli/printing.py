"""Results as tables, JSON Lines or CSV. Values are never cut short, so they can be copied."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from headerlast.consumers.text_forms import NUMBER, csv_cell, movement, python_value
from headerlast.stream.errors import UsageError
from headerlast.stream.tables.events import Event
from headerlast.stream.tables.transfers import Transfer
from headerlast.stream.text import printable, printable_json

Row = Mapping[str, Any]


def json_line(row: Row) -> None:
    json_lines([row])
    sys.stdout.flush()


def json_lines(rows: Iterable[Row]) -> None:
    sys.stdout.writelines(f"{printable_json(msgspec.json.encode(row)).decode()}\n" for row in rows)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else printable(str(value))


def event_values(event: Event) -> str:
    return f"{python_value(event.topics)} {python_value(event.data)}"


def transfer_line(transfer: Transfer) -> str:
    kind, amount, sender, recipient = movement(transfer)
    ends = (("from", sender), ("to", recipient), ("muxed id", transfer.muxed_id))
    named = (f"{word} {end}" for word, end in ends if end is not None)
    notes = " (trade)" * transfer.trade + " (not proven)" * (not transfer.proven)
    return " ".join([kind, amount, transfer.asset or transfer.contract, *named]) + notes


def table(rows: Sequence[Row], columns: Sequence[str], indent: str = "") -> None:
    cells = [[_text(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(columns, *cells)]
    numeric = [all(NUMBER.fullmatch(cell) or cell == "-" for cell in column) for column in zip(*cells)]
    for line in (columns, *cells):
        padded = (
            cell.rjust(width) if right else cell.ljust(width) for cell, width, right in zip(line, widths, numeric)
        )
        print((indent + "  ".join(padded)).rstrip())


def fields(row: Row) -> None:
    width = max(map(len, row))
    for name, value in row.items():
        print(f"{name.replace('_', ' '):{width}}  {_text(value)}")


def check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UsageError("choose one of --json and --csv")


def for_machines(rows: Iterable[Row], columns: Sequence[str], as_json: bool, as_csv: bool) -> bool:
    """Print the rows if JSON or CSV is wanted, and return whether it is."""
    check_one_format(as_json, as_csv)
    if as_json:
        json_lines(rows)
    elif as_csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([csv_cell(row[column]) for column in columns] for row in rows)
    return as_json or as_csv


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
