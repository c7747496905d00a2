"""What becomes of a claim under a meter's rules: a reading, a rejection, or nothing if it is not the meter's own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Self

from msgspec import Struct
from msgspec.structs import astuple

from headerlast.consumers.metering.meter import ANYONE, DEVICE, MAX_AHEAD_SECONDS, Meter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.addresses import contract_text


class Claim(Struct, gc=False):
    """What an entry or event says, before the meter's rules. With a `problem`, no more than the device was read."""

    contract: bytes
    device: str | None
    timestamp: int = 0
    units: int = 0
    source: str = ""
    problem: str | None = None


class Reading(Struct, gc=False):
    """A claim that its meter's rules accept.

    `source` is None where it is the device. `covered` is whether a checked hash vouches for the reading. Once a
    register's reading has become an amount, `shown` has the timestamp and the value that it had.
    """

    meter: int
    contract: str
    device: str
    timestamp: int
    units: int
    source: str | None
    position: int
    tx_hash: bytes
    covered: bool
    shown: tuple[int, int] | None = None

    def rejected(self, reason: str) -> "Rejection":
        return Rejection(self.meter, self.contract, self.device, self.position, self.tx_hash, reason)


class Accepted(Struct):
    """Readings by column, so that the ordinary ones need no object and no turn of a Python loop."""

    meters: list[int] = []
    contracts: list[str] = []
    devices: list[str] = []
    times: list[int] = []
    units: list[int] = []
    sources: list[str | None] = []
    positions: list[int] = []
    tx_hashes: list[bytes] = []
    covered: list[bool] = []

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Self:
        return cls(*[list(column) for column in zip(*map(astuple, readings))][: len(cls.__struct_fields__)])

    def __len__(self) -> int:
        return len(self.meters)

    def __iter__(self) -> Iterator[Reading]:
        return map(Reading, *astuple(self))

    def __getitem__(self, at: int) -> Reading:
        return Reading(*(column[at] for column in astuple(self)))

    def where(self, kept: list[bool]) -> Self:
        return type(self)(*(list(compress(column, kept)) for column in astuple(self)))

    def replaced(self, others: Mapping[int, Sequence[Reading]]) -> Self:
        """A copy with other readings, or none, in place of those at some indexes, which must be in order."""
        columns = list(map(list, astuple(self)))
        for at, readings in reversed(list(others.items())):
            for column, values in zip(columns, astuple(self.of(readings))):
                column[at : at + 1] = values
        return type(self)(*columns)

    def merged(self, other: Self, keys: list[int] | None = None) -> Self:
        """Both in the order of their positions, or of a key for each. Among equals, these come first."""
        if not (self and other):
            return self or other
        keys = keys or self.positions + other.positions
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return type(self)(*(list(map((a + b).__getitem__, order)) for a, b in zip(astuple(self), astuple(other))))


class Rises(Accepted):
    """Readings among which those of registers have become amounts."""

    shown: list[tuple[int, int] | None] = []


class Rejection(Struct, gc=False):
    meter: int
    contract: str
    device: str | None
    position: int
    tx_hash: bytes
    reason: str


class Findings(Struct):
    """What the meters found in a batch. `assets` names those of the readings' contracts that stand for assets."""

    accepted: Accepted
    rejections: list[Rejection]
    classic_events: bool | None
    assets: dict[str, str] = {}

    def keep(self, outcome: Reading | Rejection | None) -> Reading | None:
        """Note a rejection, and hand back a reading."""
        if isinstance(outcome, Rejection):
            self.rejections.append(outcome)
            return None
        return outcome


class Carryover(Struct, frozen=True):
    """What a meter's history adds to its definition.

    No reading may be dated before `kept_until`. `removals` are former devices, with the close time from which each is
    no longer taken.
    """

    kept_until: int = 0
    removals: dict[str, int] = {}


class Rules:
    """A meter's rules at a close time. An empty set admits all.

    The compiled finder applies these fields too, but never rejects.
    """

    def __init__(self, number: int, meter: Meter, network: str, carryover: Carryover, close_time: int) -> None:
        self.number, self.meter, self._kept_until = number, meter, carryover.kept_until
        former = frozenset(device for device, time in carryover.removals.items() if close_time < time)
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
