"""The overview, and the views of what the archive holds."""

from itertools import chain, islice

from headerlast.consumers.api.site.meters import MANY_SERIES
from headerlast.consumers.api.site.search import asset_names, devices_like
from headerlast.consumers.api.site.visit import PAGE_ROWS, Context, Visit
from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.history import Party
from headerlast.consumers.metering.meter import Meter, contract_address
from headerlast.consumers.metering.query import audit
from headerlast.consumers.metering.registry import list_meters
from headerlast.consumers.store.store import status_of
from headerlast.consumers.text_forms import archive_reach
from headerlast.stream.errors import RefusedError, UsageError

_NEWEST_LEDGERS = 10
# By the parameter `show`: what is listed, and which kinds of it.
_HISTORIES = {
    "transfers": ("transfers", ("transfer", "mint", "burn", "clawback")),
    "fees": ("transfers", None),
    "transactions": ("transactions", None),
}


def overview(visit: Visit) -> Context:
    """With `live` it leaves out the meters, which cost more than is worth spending on every ledger."""

    def is_quick(number: int, meter: Meter) -> bool:
        series = db.value("SELECT count(*) FROM series WHERE meter = ?", number)
        return bool(series or meter.devices) and series <= MANY_SERIES

    with visit.store.snapshot() as (db, state):
        tip, status = state.tip.sequence if state.tip else 0, status_of(db, state)
        newest = [one for back in range(_NEWEST_LEDGERS) if (one := state.ledger(db, tip - back))]
        oldest = state.ledger(db, state.archived.start) if state.archived else None
        meters = [] if "live" in visit.query else list_meters(db, state)
        silent = audit.silent_devices(db, state, is_quick) if meters else {}
    return {"status": status, "newest": newest, "oldest": oldest, "meters": meters, "silent": silent}


def ledger(visit: Visit) -> Context:
    if not (visit.name.isdecimal() and len(visit.name) <= 10):
        raise UsageError(f"{visit.name!r} is not a ledger's sequence number")
    with visit.store.snapshot() as (db, state):
        if not (found := state.ledger(db, int(visit.name))):
            raise RefusedError(f"the store does not hold ledger {visit.name}", hint=archive_reach(state.archived))
        archived = found.sequence in state.archived
        rows = visit.rows(found.opened.tx_count * archived)
        batches = lookup.batches_from(db, state, found.sequence, rows.start) if rows else ()
        return {"ledger": found, "rows": rows, "transactions": list(islice(chain.from_iterable(batches), len(rows)))}


def transaction(visit: Visit) -> Context:
    if found := visit.store.transaction(visit.name):
        return {"tx": found}
    with visit.store.snapshot() as (_, state):
        raise RefusedError(f"no transaction has the hash {visit.name}", hint=archive_reach(state.archived))


def account(visit: Visit) -> Context:
    show = visit.query.get("show", "transfers")
    of, kinds = _HISTORIES.get(show, _HISTORIES["transfers"])
    history = visit.store.history(visit.name, of, limit=PAGE_ROWS, kinds=kinds, after=visit.query.get("after"))
    with visit.store.snapshot() as (db, state):
        metered = any(devices_like(db, state, visit.name, customers=False))
    return {"show": show, "history": history, "metered": metered, "party": Party.of(visit.name)}


def contract(visit: Visit) -> Context:
    with visit.store.snapshot() as (db, state):
        address = contract_address(visit.name, state.network or "")
        asset = visit.name if ":" in visit.name else asset_names(db, state, [address]).get(address)
    found = visit.store.events(address, types=("contract", "system"), newest_first=True, after=visit.query.get("after"))
    events = list(islice(found, PAGE_ROWS + 1))
    return {"address": address, "asset": asset, "events": events[:PAGE_ROWS], "more": len(events) > PAGE_ROWS}
