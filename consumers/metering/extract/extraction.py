"""From a batch to its readings, and to those that a meter's rules reject. This needs no store."""

from operator import attrgetter
from typing import Any

from headerlast.consumers.db.part import Extractor
from headerlast.consumers.metering.extract.asset_names import AssetNames
from headerlast.consumers.metering.extract.finder import Finder
from headerlast.consumers.metering.extract.flows import Flows
from headerlast.consumers.metering.extract.matching import Matcher, OwnEvents, RawReadings, Transfers
from headerlast.consumers.metering.extract.reading import Accepted, Claim, Reading, Readings, Rejection
from headerlast.consumers.metering.extract.rules import Rules
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.ledger.columns import Columns


class MeterExtractor(Extractor[Readings]):
    """Without `compiled`, every entry and event goes through the plain Python that defines the result."""

    def __init__(self, meters: dict[int, Meter], *, compiled: bool = True) -> None:
        self._meters = meters
        self._searches = [_Search(number, meter, compiled) for number, meter in meters.items()]

    def __reduce__(self) -> tuple[Any, ...]:
        return MeterExtractor, (self._meters,)

    def extract(self, columns: Columns) -> Readings:
        """Readings come by transaction and then by meter, so their order doesn't depend on batching."""
        found = Readings(Accepted(), [], columns.classic_events())
        for search in self._searches:
            search.run(columns, found)
        return found


def _matcher(meter: Meter) -> Matcher:
    if meter.kind == "readings":
        return RawReadings()
    if meter.kind in ("inflow", "outflow"):
        return Flows(inward=meter.kind == "inflow")
    return Transfers() if meter.kind == "transfers" else OwnEvents(meter)


class _Search:
    """One meter's."""

    def __init__(self, number: int, meter: Meter, compiled: bool) -> None:
        self._rules = Rules(number, meter)
        self._matcher = matcher = _matcher(meter)
        self._assets = None if meter.kind == "readings" else AssetNames()
        self._finder = Finder(matcher.patterns, matcher.key_prefix) if compiled and matcher.patterns else None

    def run(self, columns: Columns, found: Readings) -> None:
        spans = columns.created if self._matcher.key_prefix else columns.events
        if self._finder:
            accepted, odd = self._finder.find(columns, spans, self._rules)
        else:
            accepted, odd = Accepted(), [(0, index) for index in range(len(spans))]
        judged, places = [], []
        for place, index in odd:
            row = spans[index][0]
            claim = columns.successful[row] and self._matcher.claim(spans.slice(columns.data, index), columns)
            if claim and (reading := self._judge(columns, row, claim, found)):
                judged.append(reading)
                places.append(place)
        if judged:
            accepted = Accepted.of(judged).merged(accepted, [*places, *range(len(accepted))])
        if derived := [self._judge(columns, row, claim, found) for row, claim in self._matcher.derived(columns)]:
            accepted = accepted.merged(Accepted.of(sorted(filter(None, derived), key=attrgetter("position"))))
        found.accepted = found.accepted.merged(accepted)
        if self._assets:
            found.assets |= self._assets.of(accepted, columns)

    def _judge(self, columns: Columns, row: int, claim: Claim, found: Readings) -> Reading | None:
        outcome = self._rules.judge(columns, row, claim)
        if isinstance(outcome, Rejection):
            found.rejections.append(outcome)
            return None
        return outcome
