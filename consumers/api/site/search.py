"""The one search box. Text that can mean just one thing leads straight to it."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from headerlast.consumers.api.site.visit import Context, Redirect, Visit, link
from headerlast.consumers.archive.queries import parse_hash
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import contract_address
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.registry import stored_meters
from headerlast.stream.errors import UsageError
from headerlast.stream.tables.assets import NATIVE
from headerlast.stream.xdr.addresses import is_address

_MAX_DEVICES, _MAX_CHARACTERS = 1000, 200


class Match(NamedTuple):
    meter: str
    contract: str
    device: str
    customer: str | None
    payments: bool


def devices_like(db: Database, state: State, text: str, customers: bool) -> Iterator[Match]:
    """The devices that start with a text, and the listed ones that have it anywhere, or in any of their customers."""
    wanted, starts = text.casefold(), {text, text.upper()}
    for number, meter in stored_meters(db).items():
        if number not in state.metering.coverage:
            continue
        fleet = Selection(db, state, (), meter.name, None, customers=customers).fleets[number]
        names = {
            device: next((one.customer for one in reversed(own) if wanted in (one.customer or "").casefold()), None)
            for device in fleet.ever_listed()
            if (own := fleet.listings(device))
        }
        listed = sorted(device for device, name in names.items() if name or wanted in device.casefold())[:_MAX_DEVICES]
        sql = "SELECT device, contract FROM series WHERE meter = ? AND device"
        found = set(db.query(f"{sql} = ANY(?)", number, listed))
        for start in starts:
            found.update(db.query(f"{sql} BETWEEN ? AND ? LIMIT ?", number, start, f"{start}\uffff", _MAX_DEVICES))
        found.update((device, "") for device in set(listed) - {device for device, _ in found})
        for device, contract in sorted(found):
            customer = names.get(device) or fleet.listings(device)[-1].customer
            yield Match(meter.name, contract, device, customer, meter.counts_payments)


def asset_names(db: Database, state: State, contracts: list[str]) -> dict[str, str]:
    """By contract, the assets that the store knows them to stand for."""
    known = dict(db.query("SELECT contract, name FROM assets WHERE contract = ANY(?)", contracts))
    return known | {contract_address(NATIVE, state.network or ""): NATIVE}


def search(visit: Visit) -> Context | Redirect:
    """Meters of payments have nearly every address, so they keep nobody from its own page, unless `all` is asked."""
    text = visit.query.get("q", "").strip()
    if not text:
        return Redirect("./")
    if len(text) > _MAX_CHARACTERS or "\0" in text:
        raise UsageError(f"a search is for up to {_MAX_CHARACTERS} characters of text")
    places, digits = [], text.replace(",", "")
    with visit.store.snapshot() as (db, state):
        with contextlib.suppress(UsageError):
            places.append(("tx", parse_hash(text).hex()))
        matches = list(devices_like(db, state, text, visit.customers))
        if digits.isdecimal() and len(digits) <= 10 and (not matches or state.ledger(db, int(digits))):
            places.append(("ledger", str(int(digits))))
        try:
            places.append(("contract", contract_address(text, state.network or "")))
        except UsageError:
            places += [("account", text.upper())] * is_address(text.upper())
        places += [("meter", one.name) for one in stored_meters(db).values() if one.name.casefold() == text.casefold()]
        assets = asset_names(db, state, sorted({one.contract for one in matches}))
    incidental = all(one.payments and one.device == text.upper() for one in matches) and "all" not in visit.query
    if len(places) == 1 and (incidental or not matches):
        return Redirect("/".join(places[0]))
    if len(matches) == 1 and not places:
        return Redirect(link(f"device/{matches[0].meter}", device=matches[0].device, contract=matches[0].contract))
    rows = visit.rows(min(len(matches), _MAX_DEVICES))
    return {"text": text, "places": places, "matches": matches, "assets": assets, "rows": rows, "most": _MAX_DEVICES}
