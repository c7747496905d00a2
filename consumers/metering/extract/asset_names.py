"""Finds which of a meter's contracts stand for classic assets, so that totals can go by the assets' names."""

from itertools import chain

from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.events import event_head, event_parts
from headerlast.stream.tables.movement import proven_asset
from headerlast.stream.tables.transfers import movements
from headerlast.stream.xdr.addresses import contract_text

_MAX_CONTRACTS = 50_000


class AssetNames:
    """An asset's contract names the asset in the last topic of every event, so one event settles what a contract is."""

    def __init__(self) -> None:
        self._names: dict[str, str | None] = {}

    def of(self, readings: Accepted, columns: Columns) -> dict[str, str]:
        """By contract, the names that are proven. Threads may share this, so no name is ever taken back."""
        names = self._names = {} if len(self._names) > _MAX_CONTRACTS else self._names
        contracts = set(readings.contracts)
        if new := {contract for contract in contracts if contract not in names}:
            last = dict(zip(readings.contracts, readings.positions))
            names |= _names_in(columns, {contract: last[contract] - columns.first for contract in new})
        return {contract: name for contract in contracts if (name := names[contract])}


def _names_in(columns: Columns, rows: dict[str, int]) -> dict[str, str | None]:
    """Each contract is looked for in its row, whose movements are worked out only where no event is the contract's."""
    found, events = {}, columns.events
    in_rows = events.pick(chain.from_iterable(map(events.of_row, set(rows.values())))).slices(columns.data)
    for emitter, xdr in {event_head(xdr)[0]: xdr for xdr in in_rows}.items():
        if emitter and (contract := contract_text(emitter)) in rows:
            _, _, topics, _ = event_parts(xdr)
            found[contract] = proven_asset(columns.network, emitter, topics[-1]) if topics else None
    for row in {row for contract, row in rows.items() if contract not in found}:
        found |= {contract_text(one.contract): one.asset for one in movements(columns, row=row) if one.asset}
    return dict.fromkeys(rows) | found
