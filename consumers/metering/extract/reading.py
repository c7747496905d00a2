"""What extraction hands to the rollup."""

from msgspec import Struct

# A meter's id, a contract and a device.
SeriesName = tuple[int, str, str]


class Claim(Struct, gc=False):
    """What an entry or event says, before the meter's rules. With a `problem`, no more than the device was read."""

    contract: bytes
    device: str | None
    timestamp: int = 0
    units: int = 0
    source: str = ""
    problem: str | None = None


class Reading(Struct, gc=False):
    """`source` is None where it is the device. `covered` is whether a checked hash vouches for the reading."""

    series: SeriesName
    timestamp: int
    units: int
    source: str | None
    position: int
    tx_hash: bytes
    covered: bool


class Rejection(Struct, gc=False):
    meter: int
    contract: str
    device: str | None
    position: int
    tx_hash: bytes
    reason: str


class Readings(Struct):
    """What the meters found in a batch. `assets` names those of the readings' contracts that stand for assets."""

    accepted: list[Reading]
    rejections: list[Rejection]
    classic_events: bool | None
    assets: dict[str, str] = {}
