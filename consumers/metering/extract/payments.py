"""The meters `transfers`, `inflow` and `outflow`, whose readings are rows of the table `transfers`."""

from headerlast.consumers.metering.extract.reading import Accepted, Claim, Readings
from headerlast.consumers.metering.extract.rules import Rules
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.transfers import PAYMENTS
from headerlast.stream.xdr.addresses import contract_id

# The kinds of transfer that each kind of meter counts.
_KINDS = {"transfers": {"transfer"}, "inflow": {"transfer", "mint"}, "outflow": {"transfer", "burn", "clawback"}}
_COLUMNS = [PAYMENTS[name] for name in ("contract", "asset", "amount", "position", "tx_hash", "proven", "sender")]
_RECIPIENT = PAYMENTS["recipient"]


class PaymentSearch:
    """An inflow's device is the recipient, and any other's the sender. The source is the sender, or else the token."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._inward = rules, rules.meter.kind == "inflow"
        self._filter = RowFilter(_KINDS[str(rules.meter.kind)], rules.contracts or None)
        self._columns = [*_COLUMNS, _RECIPIENT] if self._inward else _COLUMNS

    def run(self, columns: Columns, found: Readings) -> None:
        rules, close_time = self._rules, columns.ledger.close_time
        cells = self._filter.select(PAYMENTS, self._columns, columns)
        contracts, assets, units, positions, hashes, proven, senders = map(cells.objects, _COLUMNS)
        devices, count = cells.objects(_RECIPIENT) if self._inward else senders, len(cells)
        sources: list[str | None] = [None] * count
        if self._inward:
            sources = [None if one == to else one or token for one, to, token in zip(senders, devices, contracts)]
        accepted = Accepted(
            [rules.number] * count, contracts, devices, [close_time] * count, units, sources, positions, hashes, proven
        )
        if rules.devices:
            accepted = accepted.where(list(map(rules.devices.__contains__, devices)))
        if rules.sources:
            accepted = self._judged(accepted, columns, found)
        found.accepted = found.accepted.merged(accepted)
        names = dict(zip(contracts, assets))
        found.assets |= {contract: name for contract in set(accepted.contracts) if (name := names[contract])}

    def _judged(self, readings: Accepted, columns: Columns, found: Readings) -> Accepted:
        """Those whose sources the meter admits. The rules word the rejection of each of the others."""
        sources = [source or device for source, device in zip(readings.sources, readings.devices)]
        kept = list(map(self._rules.admits_source, readings.devices, sources))
        for one in readings.where([not admitted for admitted in kept]):
            claim = Claim(contract_id(one.contract), one.device, one.timestamp, source=one.source or one.device)
            found.keep(self._rules.judge(columns, one.position - columns.first, claim))
        return readings.where(kept)
