"""What extraction hands to the rollup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Self

from msgspec import Struct
from msgspec.structs import astuple


class Claim(Struct, gc=False):
    """What an entry or event says, before the meter's rules. With a `problem`, no more than the device was read."""

    contract: bytes
    device: str | None
    timestamp: int = 0
    units: int = 0
    source: str = ""
    problem: str | None = None


class Reading(Struct, gc=False):
    """`source` is None where it is the device. `covered` is whether a checked hash vouches for the reading.

    Once a register's reading has become an amount, `shown` has the timestamp and the value that it had.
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
        """With any number of readings in the place of each that has one of these indexes, which are in order."""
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


class Readings(Struct):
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
