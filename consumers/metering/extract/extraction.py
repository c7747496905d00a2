"""From a batch to its readings, and to those that a meter's rules reject. This needs no store."""

from bisect import bisect_right
from typing import Any

from headerlast.consumers.metering.extract.finder import Finder
from headerlast.consumers.metering.extract.matching import ByPaths, RawReadings
from headerlast.consumers.metering.extract.reading import Accepted, Carryover, Claim, Findings, Rules
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.assets import contract_of
from headerlast.stream.tables.events import EVENTS
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.operations import CALLS
from headerlast.stream.tables.table import CONTRACT, POSITION, PROVEN
from headerlast.stream.tables.transfers import PAYMENTS
from headerlast.stream.xdr import scval
from headerlast.stream.xdr.addresses import contract_id, contract_text
from headerlast.stream.xdr.pack import u32
from headerlast.stream.xdr.scval import to_tuple

_MAX_CONTRACTS = 50_000
_CALL_COLUMNS = [CALLS[name] for name in ("contract", "position", "successful", "args")]
# The kinds of transfer that each kind of meter counts.
_TRANSFER_KINDS = {
    "transfers": {"transfer"},
    "inflow": {"transfer", "mint"},
    "outflow": {"transfer", "burn", "clawback"},
}
_PAYMENT_COLUMNS = [
    PAYMENTS[name] for name in ("contract", "asset", "amount", "position", "tx_hash", "proven", "sender")
]
_RECIPIENT = PAYMENTS["recipient"]


class MeterExtractor:
    """Runs the meters over a batch. Without `compiled`, all goes through the plain Python that defines the result."""

    def __init__(
        self, meters: dict[int, Meter], carryovers: dict[int, Carryover] | None = None, *, compiled: bool = True
    ) -> None:
        self._meters, self._carryovers, self._compiled = meters, carryovers or {}, compiled
        self._removal_times = sorted(time for one in self._carryovers.values() for time in one.removals.values())
        self._searches: dict[tuple[str, int], list[_Search]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MeterExtractor, (self._meters, self._carryovers)

    def _searches_for(self, network: str, close_time: int) -> "list[_Search]":
        """The network says which contract an asset has, and the time which former devices are still taken."""
        key = network, bisect_right(self._removal_times, close_time)
        if (found := self._searches.get(key)) is None:
            found = []
            for number, meter in self._meters.items():
                rules = Rules(number, meter, network, self._carryovers.get(number, Carryover()), close_time)
                if meter.counts_payments:
                    found.append(_PaymentSearch(rules))
                else:
                    found.append(_CallSearch(rules) if meter.function else _ContractSearch(rules, self._compiled))
            self._searches = {key: found}
        return found

    def extract(self, columns: Columns) -> Findings:
        """Readings come by transaction and then by meter, so their order doesn't depend on batching."""
        found = Findings(Accepted(), [], columns.classic_events())
        for search in self._searches_for(columns.network, columns.ledger.close_time):
            search.run(columns, found)
        return found


class _AssetNames:
    """An asset's contract names the asset in the last topic of every event, so one event settles what a contract is."""

    def __init__(self) -> None:
        self._names: dict[str, str | None] = {}

    def of(self, readings: Accepted, columns: Columns) -> dict[str, str]:
        """By contract, the names that are proven. Threads may share this, so no name is ever taken back."""
        names = self._names = {} if len(self._names) > _MAX_CONTRACTS else self._names
        contracts = set(readings.contracts)
        if new := contracts.difference(names):
            topics = EVENTS["topics"]
            cells = RowFilter({"contract"}, frozenset(new)).select(EVENTS, [CONTRACT, topics], columns)
            for contract, xdr in dict(zip(cells.objects(CONTRACT), cells.objects(topics))).items():
                last = next(reversed(to_tuple(xdr)), None)
                own = contract_of(columns.network, last) if isinstance(last, str) else None
                names[contract] = last if own and contract_text(own) == contract else None
        return {contract: name for contract in contracts if (name := names.get(contract))}


class _ContractSearch:
    """Finds the readings of a meter that reads contracts' entries or events."""

    def __init__(self, rules: Rules, compiled: bool) -> None:
        self._rules, meter = rules, rules.meter
        self._matcher = matcher = RawReadings() if meter.kind == "readings" else ByPaths(meter)
        self._assets = None if meter.kind == "readings" else _AssetNames()
        self._finder = Finder(matcher.shape, matcher.key_prefix) if compiled and matcher.shape else None

    def run(self, columns: Columns, found: Findings) -> None:
        spans = columns.created if self._matcher.key_prefix else columns.events
        if self._finder:
            accepted, odd = self._finder.find(columns, spans, self._rules)
        else:
            accepted, odd = Accepted(), [(0, index) for index in range(len(spans))]
        judged, ranks = [], []
        for rank, index in odd:
            row = spans[index][0]
            claim = columns.successful[row] and self._matcher.claim(spans.slice(columns.data, index), columns)
            if claim and (reading := found.keep(self._rules.judge(columns, row, claim))):
                judged.append(reading)
                ranks.append(rank)
        if judged:
            accepted = Accepted.of(judged).merged(accepted, [*ranks, *range(len(accepted))])
        if self._rules.provable and not all(accepted.covered):  # a classic operation may prove its events
            cells = RowFilter({"contract"}, frozenset(accepted.contracts)).select(EVENTS, [POSITION, PROVEN], columns)
            unproven = {at for at, proven in zip(cells.objects(POSITION), cells.objects(PROVEN)) if not proven}
            accepted.covered = [position not in unproven for position in accepted.positions]
        found.accepted = found.accepted.merged(accepted)
        if self._assets:
            found.assets |= self._assets.of(accepted, columns)


class _CallSearch:
    """Finds the readings of a meter that reads the calls which transactions make."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._paths = rules, ByPaths(rules.meter)
        self._filter = RowFilter({str(rules.meter.function)}, rules.contracts or None)

    def run(self, columns: Columns, found: Findings) -> None:
        cells, readings = self._filter.select(CALLS, _CALL_COLUMNS, columns), []
        for contract, position, successful, args in zip(*map(cells.objects, _CALL_COLUMNS)):
            if successful:
                parts = [*scval.VALUE.items(args), u32(scval.VOID)]
                claim = self._paths.read(contract_id(contract), parts, columns)
                readings.append(found.keep(self._rules.judge(columns, position - columns.first, claim)))
        found.accepted = found.accepted.merged(Accepted.of(filter(None, readings)))


class _PaymentSearch:
    """Finds the readings of `transfers`, `inflow` and `outflow`, which are rows of the table `transfers`.

    An inflow's device is the recipient, and any other's the sender. The source is the sender, or else the token.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules, self._inward = rules, rules.meter.kind == "inflow"
        self._filter = RowFilter(_TRANSFER_KINDS[str(rules.meter.kind)], rules.contracts or None)
        self._columns = [*_PAYMENT_COLUMNS, _RECIPIENT] if self._inward else _PAYMENT_COLUMNS

    def run(self, columns: Columns, found: Findings) -> None:
        rules, close_time = self._rules, columns.ledger.close_time
        cells = self._filter.select(PAYMENTS, self._columns, columns)
        contracts, assets, units, positions, hashes, proven, senders = map(cells.objects, _PAYMENT_COLUMNS)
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

    def _judged(self, readings: Accepted, columns: Columns, found: Findings) -> Accepted:
        """The readings whose sources the meter admits. The others are noted as rejected."""
        sources = [source or device for source, device in zip(readings.sources, readings.devices)]
        kept = list(map(self._rules.admits_source, readings.devices, sources))
        for one in readings.where([not admitted for admitted in kept]):
            claim = Claim(contract_id(one.contract), one.device, one.timestamp, source=one.source or one.device)
            found.keep(self._rules.judge(columns, one.position - columns.first, claim))
        return readings.where(kept)


_Search = _ContractSearch | _CallSearch | _PaymentSearch
