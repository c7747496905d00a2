"""Finds which of a meter's contracts stand for classic assets, so that totals can go by the assets' names."""

from collections.abc import Iterator

from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.stream.contents.events import event_head
from headerlast.stream.contents.movement import Movement, from_event
from headerlast.stream.contents.transfers import movements
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.addresses import contract_text

_MAX_CONTRACTS = 50_000


class AssetNames:
    """An asset's contract names the asset in every movement, so one transaction settles what a contract is."""

    def __init__(self) -> None:
        self._names: dict[str, str | None] = {}

    def of(self, readings: Accepted, columns: Columns) -> dict[str, str]:
        """By contract, the names that are proven. Threads may share this, so no name is ever taken back."""
        names = self._names = {} if len(self._names) > _MAX_CONTRACTS else self._names
        contracts = set(readings.contracts)
        if new := {contract for contract in contracts if contract not in names}:
            last = dict(zip(readings.contracts, readings.positions))
            rows = {contract: last[contract] - columns.first for contract in new}
            moved = _some_movements(columns, rows)
            names |= dict.fromkeys(new) | {contract_text(one.contract): one.asset for one in moved if one.asset}
        return {contract: name for contract in contracts if (name := names[contract])}


def _some_movements(columns: Columns, rows: dict[str, int]) -> Iterator[Movement]:
    """A movement of each contract, in its row. All of a row's are worked out only where no event gives one."""
    data, events, left = columns.data, columns.events, dict(rows)
    for row in set(rows.values()):
        for start in events.pick(events.of_row(row)).starts():
            emitter = event_head(data, start)[0]
            contract = contract_text(emitter) if emitter else ""
            if contract in left and (movement := from_event(columns.network, data, start, row, 0, 0)):
                del left[contract]
                yield movement
    for row in set(left.values()):
        yield from movements(columns, row=row)
