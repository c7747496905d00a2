"""The meters `transfers`, `inflow` and `outflow`, whose readings are rows of the table `transfers`."""

from itertools import compress

from msgspec.structs import astuple

from headerlast.consumers.metering.extract.reading import Accepted, Claim, Readings, Rejection
from headerlast.consumers.metering.extract.rules import Rules
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.transfers import PAYMENTS
from headerlast.stream.xdr.addresses import contract_id

# The kinds of transfer that each kind of meter counts.
KINDS = {"transfers": {"transfer"}, "inflow": {"transfer", "mint"}, "outflow": {"transfer", "burn", "clawback"}}
_COLUMNS = [PAYMENTS[name] for name in ("contract", "asset", "amount", "position", "tx_hash", "proven", "sender")]
_RECIPIENT = PAYMENTS["recipient"]


class PaymentSearch:
    """An inflow's device is the recipient, and any other's the sender. The source is the sender, or else the token."""

    def __init__(self, number: int, meter: Meter) -> None:
        self._rules, self._inward = Rules(number, meter), meter.kind == "inflow"
        self._filter = RowFilter(KINDS[str(meter.kind)], frozenset(meter.contracts) or None)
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
        if rules.devices or rules.sources or rules.from_device:
            accepted = self._judged(accepted, columns, found)
        found.accepted = found.accepted.merged(accepted)
        names = dict(zip(contracts, assets))
        found.assets |= {contract: name for contract in set(accepted.contracts) if (name := names[contract])}

    def _judged(self, readings: Accepted, columns: Columns, found: Readings) -> Accepted:
        """Those that the meter's lists of devices and sources admit. The rules say why each of the others is not."""
        rules, kept = self._rules, []
        any_source = not (rules.sources or rules.from_device)
        for contract, device, source, position in zip(
            readings.contracts, readings.devices, readings.sources, readings.positions
        ):
            listed = not rules.devices or device in rules.devices
            kept.append(
                listed and (any_source or (source or device) in rules.sources or (rules.from_device and not source))
            )
            if not kept[-1]:
                claim = Claim(contract_id(contract), device, columns.ledger.close_time, source=source or device)
                if isinstance(outcome := rules.judge(columns, position - columns.first, claim), Rejection):
                    found.rejections.append(outcome)
        return Accepted(*(list(compress(values, kept)) for values in astuple(readings)))
