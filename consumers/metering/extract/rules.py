"""Which of the readings that a meter has matched are its own, and which of those count."""

from msgspec import Struct

from headerlast.consumers.metering.extract.reading import Claim, Reading, Rejection
from headerlast.consumers.metering.meter import ANYONE, DEVICE, MAX_AHEAD_SECONDS, Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.addresses import contract_text


class Past(Struct, frozen=True):
    """What a meter's history adds to its definition.

    No reading may be dated before `kept_until`. `removals` are former devices, with the close time from which each is
    no longer taken.
    """

    kept_until: int = 0
    removals: dict[str, int] = {}

    def former_devices(self, close_time: int) -> frozenset[str]:
        return frozenset(device for device, time in self.removals.items() if close_time < time)


class Rules:
    """An empty set admits all. The compiled finder applies these fields too, but never rejects."""

    def __init__(self, number: int, meter: Meter, network: str, kept_until: int, former: frozenset[str]) -> None:
        self.number, self.meter, self._kept_until = number, meter, kept_until
        self.contracts = meter.contract_addresses(network)
        self.devices = former.union(meter.devices) if meter.devices else frozenset()
        self.sources = frozenset(meter.sources or ()) - {ANYONE}
        self.rollover = meter.rollover
        # In the meter's own contracts another device is probably one that was forgotten. A token's are just strangers.
        self.lists_others = bool(meter.contracts) and not meter.counts_payments
        # No hash covers an entry. An event is covered if its call's result has its hash, and a call always is.
        self.provable = meter.kind != "readings"

    def times(self, close_time: int) -> range:
        """The timestamps that a ledger's readings may have."""
        lateness = self.meter.lateness
        earliest = max(0 if lateness is None else close_time - lateness, self._kept_until)
        return range(earliest, close_time + MAX_AHEAD_SECONDS + 1)

    def admits_source(self, device: str, source: str) -> bool:
        return not self.sources or source in self.sources or (source == device and DEVICE in self.sources)

    def judge(self, columns: Columns, row: int, claim: Claim) -> Reading | Rejection | None:
        contract, device, timestamp = contract_text(claim.contract), claim.device, claim.timestamp
        unlisted = self.devices and device not in self.devices
        if (self.contracts and contract not in self.contracts) or (unlisted and not self.lists_others):
            return None
        close_time, position = columns.ledger.close_time, columns.first + row
        if unlisted and device is not None:
            reason = "unlisted: it is not one of the meter's devices"
        elif claim.problem or device is None:
            reason = f"unreadable: {claim.problem}"
        elif not self.admits_source(device, claim.source):
            reason = f"source: {claim.source} is not one of the meter's sources"
        elif timestamp > close_time + MAX_AHEAD_SECONDS:
            reason = f"future: dated {timestamp - close_time} s after its ledger's close"
        elif timestamp not in self.times(close_time):
            reason = f"late: dated {close_time - timestamp} s before its ledger's close"
        elif self.rollover and not 0 <= claim.units <= self.rollover:
            reason = f"unreadable: its value is outside a register that rolls over at {self.rollover}"
        else:
            source = None if claim.source == device else claim.source
            covered = columns.verified if self.meter.function else self.provable and bool(columns.proven[row])
            tx_hash = columns.hash(row)
            return Reading(self.number, contract, device, timestamp, claim.units, source, position, tx_hash, covered)
        return Rejection(self.number, contract, device, position, columns.hash(row), reason)
