"""Which of the readings that a meter has matched are its own, and which of those count."""

from headerlast.consumers.metering.extract.reading import Claim, Reading, Rejection
from headerlast.consumers.metering.meter import DEVICE, Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.addresses import contract_text

# How far after its ledger's close a reading may be dated: clocks drift.
MAX_AHEAD_SECONDS = 300


class Rules:
    """An empty set admits all. The compiled finder applies these fields too, but never rejects."""

    def __init__(self, number: int, meter: Meter) -> None:
        self.number = number
        self.contracts, self.devices = frozenset(meter.contracts), frozenset(meter.devices or ())
        self.sources = frozenset(meter.sources or ()) - {DEVICE}
        self.from_device = DEVICE in (meter.sources or ())
        # No hash covers an entry.
        self.provable = meter.kind != "readings"
        self._meter = meter

    def times(self, close_time: int) -> range:
        """The timestamps that a ledger's readings may have."""
        lateness = self._meter.max_lateness
        return range(close_time - lateness if isinstance(lateness, int) else 0, close_time + MAX_AHEAD_SECONDS + 1)

    def judge(self, columns: Columns, row: int, claim: Claim) -> Reading | Rejection | None:
        contract, device, timestamp = contract_text(claim.contract), claim.device, claim.timestamp
        if (self.contracts and contract not in self.contracts) or (self.devices and device not in self.devices):
            return None
        close_time, own, position = columns.ledger.close_time, claim.source == device, columns.first + row
        if claim.problem or device is None:
            reason = f"unreadable: {claim.problem}"
        elif self._meter.sources and not (claim.source in self.sources or (own and self.from_device)):
            reason = f"source: {claim.source} is not one of the meter's sources"
        elif timestamp in self.times(close_time):
            source, covered = None if own else claim.source, self.provable and bool(columns.proven[row])
            tx_hash = columns.hash(row)
            return Reading(self.number, contract, device, timestamp, claim.units, source, position, tx_hash, covered)
        elif timestamp > close_time:
            reason = f"future: dated {timestamp - close_time} s after its ledger's close"
        else:
            reason = f"late: dated {close_time - timestamp} s before its ledger's close"
        return Rejection(self.number, contract, device, position, columns.hash(row), reason)
