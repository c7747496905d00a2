"""Results as words and as CSV, the same on the command line and on the pages."""

import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from headerlast.consumers.metering.meter import STELLAR_DECIMALS
from headerlast.consumers.metering.query.timetable import MAX_PERIODS
from headerlast.consumers.metering.query.volume import Volume, to_decimal
from headerlast.stream import Operation, Transaction, Transfer, xdr_to_json
from headerlast.stream.text import exact, printable, spreadsheet_text
from headerlast.stream.times import format_time

NUMBER = re.compile(r"-?[0-9][0-9,]*(\.[0-9]+)?")
_MAX_BODY_CHARACTERS = 2000
_NOT_ALL_SEEN = {"part": "seen only in part", "none": "not seen"}
_CSV_HEADING = (
    "meter,contract,device,from,to,total,units,count,complete,through_ledger,seen,eventless,"
    "window,final,rejected,overflow,unknown,asset,customer,flags\n"
)


def python_value(value: object) -> str:
    """A contract's value, as Python writes it."""
    try:
        return printable(repr(value))
    except RecursionError:
        return "(nested too deeply to show)"


def memo_text(memo: str | int | bytes) -> str:
    return exact(memo.hex() if isinstance(memo, bytes) else str(memo))


def archive_reach(held: range) -> str:
    return f"The archive holds ledgers {held.start} to {held[-1]}." if held else "The store's archive is empty or off."


def failure(found: Transaction) -> str | None:
    """Why a transaction failed: its call's error, or the code of the first operation at fault, or else its own."""
    if found.successful:
        return None
    for call in found.calls():
        return call.error
    codes = ((one, operation_code(one)) for one in found.operations())
    faults = (f"{code} in operation {one.index} ({one.type})" for one, code in codes if code not in (None, "success"))
    return next(faults, found.result_code)


def operation_code(operation: Operation) -> str | None:
    """How an operation of a failed transaction ended, if it was tried."""
    if operation.successful or not (outcome := operation.result):
        return None
    # The code is the last name on the way down: that of the operation's own result, if it has one.
    if isinstance(outcome, dict):
        (outcome,) = outcome["op_inner"].values()
    return outcome if isinstance(outcome, str) else next(iter(outcome))


def operation_body(operation: Operation) -> str:
    """Empty for an operation that has no fields, and for a call, which is shown in its own words."""
    if isinstance(operation.body, str):
        return ""
    body = xdr_to_json("OperationBody", operation.body_xdr).partition(":")[2][:-1]
    if body.startswith('{"host_function":{"invoke_contract"'):
        return ""
    if len(body) > _MAX_BODY_CHARACTERS:  # such as a contract's whole code
        body = f"{body[:_MAX_BODY_CHARACTERS]}… ({len(body) - _MAX_BODY_CHARACTERS:,} more characters)"
    return printable(body)


class Movement(NamedTuple):
    """A transfer as people say it. Only an asset's decimals are known, so another token's `amount` is in units."""

    kind: str
    amount: str
    sender: str | None
    recipient: str | None


def movement(transfer: Transfer) -> Movement:
    refund = transfer.kind == "fee" and transfer.amount < 0
    units = -transfer.amount if refund else transfer.amount
    amount = f"{to_decimal(units, STELLAR_DECIMALS):f}" if transfer.asset else f"{units} units of"
    if refund:
        return Movement("refund", amount, None, transfer.sender)
    return Movement(transfer.kind, amount, transfer.sender, transfer.recipient)


def volume_notes(volume: Volume) -> list[str]:
    notes = {
        "none counted" if volume.rejected else "never reported": volume.unknown,
        "no readings": volume.complete and not (volume.count or volume.unknown),
        _NOT_ALL_SEEN.get(volume.seen, ""): not volume.complete,
        "classic events missing": volume.eventless,
        f"{volume.rejected:,} rejected": volume.rejected,
        "overflows i128": volume.overflow,
    }
    return [*(note for note, holds in notes.items() if holds), *volume.flags]


def csv_cell(value: Any) -> str:
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return text if NUMBER.fullmatch(text) else spreadsheet_text(text)


def volume_csv(volumes: Iterable[Volume]) -> Iterator[str]:
    """A fleet's month by hour is millions of lines, so what many of them share is written out only once."""
    flag = "false", "true"

    @functools.lru_cache(1024)
    def text(*values: str) -> str:
        csv.writer(line := io.StringIO(), lineterminator="").writerow(map(csv_cell, values))
        return line.getvalue()

    @functools.lru_cache(MAX_PERIODS)
    def period(start: datetime, end: datetime, *folds: int) -> str:
        """Times that daylight saving repeats are equal but for their folds."""
        return f"{format_time(start)},{format_time(end)}"

    yield _CSV_HEADING
    for v in volumes:
        yield (
            f"{text(v.meter, v.contract, v.device)},{period(v.start, v.end, v.start.fold, v.end.fold)},"
            f"{'' if v.total is None else format(v.total, 'f')},{v.units},{v.count},"
            f"{flag[v.seen == 'all']},{v.through_ledger},{v.seen},{flag[v.eventless]},"
            f"{v.window or ''},{flag[v.final]},{v.rejected},{flag[v.overflow]},{flag[v.unknown]},{v.asset or ''},"
            f"{text(v.customer) if v.customer else ''},{' '.join(v.flags)}\n"
        )
