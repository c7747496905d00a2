"""Volumes as tables for people. A contract goes by its asset's name where that is proven."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import MAX_PREC, Decimal, localcontext
from itertools import groupby
from operator import attrgetter
from typing import Any

from headerlast.cli import printing
from headerlast.consumers import Volume
from headerlast.consumers.text_forms import volume_notes
from headerlast.stream.text import printable
from headerlast.stream.times import format_time

_BAR_CELLS = 30
# A meter with more contracts than this is summed up by contract, and only the busiest are shown.
_MAX_CONTRACTS = 20


def show(volumes: Iterable[Volume], *, by_period: bool, in_full: bool = True) -> None:
    """Only one series' periods, or one meter's totals, are in memory at a time."""
    for ledger, some in groupby(volumes, attrgetter("through_ledger")):  # which differs for a retired meter
        complete = final = True
        for group in _grouped(some, "meter", *("contract", "device") * by_period):
            if by_period:
                _show_periods(group)
            elif in_full or len({volume.contract for volume in group}) <= _MAX_CONTRACTS:
                _show_totals(group)
            else:
                _show_contracts(group)
            complete &= all(volume.complete for volume in group)
            final &= all(volume.final for volume in group)
        print(f"complete{' and final' * final} through ledger {ledger}{', except where noted' * (not complete)}")


def _grouped(volumes: Iterable[Volume], *fields: str) -> Iterator[list[Volume]]:
    return (list(group) for _, group in groupby(volumes, attrgetter(*fields)))


def _heading(volume: Volume) -> str:
    return "  ".join(filter(None, [volume.meter, volume.contract, volume.asset]))


def _amount(volumes: Sequence[Volume]) -> str:
    """The sum of one contract's totals, which is in units where its decimals are unknown."""
    if volumes[0].total is None:
        return f"{sum(volume.units for volume in volumes)} units"
    with localcontext(prec=MAX_PREC):
        return f"{sum((volume.total or Decimal(0) for volume in volumes[1:]), volumes[0].total):f}"


def _row(volume: Volume, *notes: str) -> dict[str, Any]:
    known = volume.count or volume.seen != "none"
    return {
        "window": volume.window,
        "customer": volume.customer,
        "total": _amount([volume]) if known else None,
        "count": volume.count if known else None,
        "note": ", ".join([*volume_notes(volume), *filter(None, notes)]),
    }


def _table(rows: Sequence[dict[str, Any]], *columns: str) -> None:
    optional = ("customer", "window", "note", "")
    printing.table(rows, [name for name in columns if name not in optional or any(row[name] for row in rows)], "  ")


def _shared_range(volumes: Sequence[Volume]) -> tuple[datetime, datetime]:
    """Prints what all the totals span. An open range is wider for a series whose readings are dated outside it."""
    start = max((volume.start for volume in volumes), key=datetime.timestamp)
    end = min((volume.end for volume in volumes), key=datetime.timestamp)
    if start.timestamp() > end.timestamp():  # stray readings can have rows of their own
        start, end = Counter((volume.start, volume.end) for volume in volumes).most_common(1)[0][0]
    print(f"  from {format_time(start)} to {format_time(end)}")
    return start, end


def _show_totals(volumes: Sequence[Volume]) -> None:
    several = len({volume.contract for volume in volumes}) > 1
    one_device = several and len({volume.device for volume in volumes}) == 1
    print(volumes[0].meter if several else _heading(volumes[0]))
    if one_device:
        print(f"  device {printable(volumes[0].device)}")
    start, end = _shared_range(volumes)
    rows = [
        _row(v, f"from {format_time(v.start)}" * (v.start != start), f"to {format_time(v.end)}" * (v.end != end))
        | {"asset or contract": v.asset or v.contract or None, "device": v.device}
        for v in volumes
    ]
    _table(
        rows,
        *["asset or contract"] * several,
        *["device"] * (not one_device),
        "customer",
        "window",
        "total",
        "count",
        "note",
    )


def _show_contracts(volumes: Sequence[Volume]) -> None:
    print(volumes[0].meter)
    _shared_range(volumes)
    contracts = sorted(_grouped(volumes, "contract"), key=lambda some: -sum(volume.count for volume in some))
    rows = []
    for some in contracts[:_MAX_CONTRACTS]:
        for window in dict.fromkeys(volume.window for volume in some):
            rows.append(_contract_row([volume for volume in some if volume.window == window]))
    _table(rows, "asset or contract", "window", "devices", "total", "count", "note")
    rest = [volume for some in contracts[_MAX_CONTRACTS:] for volume in some]
    print(
        f"  and {printing.count(len(contracts) - _MAX_CONTRACTS, 'more contract')},"
        f" with {printing.count(sum(volume.count for volume in rest), 'reading')}."
        " --contract lists one asset's or contract's devices, and --all every series."
    )


def _contract_row(volumes: Sequence[Volume]) -> dict[str, Any]:
    first, rejected = volumes[0], sum(volume.rejected for volume in volumes)
    notes = {note: None for v in volumes for note in volume_notes(v) if not note.endswith(("rejected", "no readings"))}
    return {
        "asset or contract": first.asset or first.contract,
        "window": first.window,
        "devices": len({volume.device for volume in volumes}),
        "total": _amount(volumes),
        "count": sum(volume.count for volume in volumes),
        "note": ", ".join([*notes, *[f"{rejected:,} rejected"] * bool(rejected)]),
    }


def _show_periods(periods: Sequence[Volume]) -> None:
    print(f"{_heading(periods[0])}\n  device {printable(periods[0].device)}")
    largest, cells = max(abs(period.units) for period in periods) or 1, _BAR_CELLS * sys.stdout.isatty()
    some_final = any(period.final for period in periods)
    rows = [
        _row(p, "not final" * (some_final and not p.final))
        | {"from": format_time(p.start), "": ("█" if p.units > 0 else "░") * -(-abs(p.units) * cells // largest)}
        for p in periods
    ]
    _table(rows, "from", "customer", "window", "total", "count", "", "note")
