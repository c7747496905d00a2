from array import array
from collections.abc import Callable, Sequence

from headerlast.consumers.metering.blocks import Block
from headerlast.consumers.metering.registers import Register
from headerlast.consumers.metering.stored import Unfolded

class FingerprintRing:
    """The last `size` fingerprints that it was given, each with its ledger's close time."""

    def __init__(self, size: int) -> None: ...
    def extend(self, fingerprints: bytes | bytearray, close_time: int) -> None: ...

class MeterChecks:
    """What a meter's series are checked for. Payments have none.

    Nothing may count before `final_until`. `fingerprints` are those of the open ledger, and `ring` has those of
    earlier ones, of which only the ledgers that closed from `remembered_since` on matter.
    """

    dated: bool
    cumulative: bool
    silence: int
    final_until: int
    remembered_since: int
    fingerprints: bytearray
    ring: FingerprintRing | None

class SeriesState:
    """A blank one has the id 0. Only one with `checks` follows its timestamps, of which the `latest` starts at -1.

    No silence that is marked reaches past `silent_until`. headroom.py explains `weight` and `heavy`.
    """

    id: int
    next_sequence: int
    earliest: int
    latest: int
    silent_until: int
    weight: int
    heavy: bool
    checks: MeterChecks | None
    register: Register | None

# By meter and contract, and then by device.
_Known = dict[tuple[int, str], dict[str, SeriesState]]
_Rows = list[Sequence[int]]

def look_up(
    known: _Known, meters: list[int], contracts: list[str], devices: list[str]
) -> tuple[list[SeriesState], list[tuple[int, str, str, SeriesState]]]:
    """The series of each reading, and with their names the blank ones that were added to `known` for this."""

def find_duplicates(
    series: list[SeriesState],
    times: list[int],
    units: list[int],
    sources: list[str | None],
    load: Callable[[int], FingerprintRing] | None,
) -> list[int]:
    """The readings whose fingerprints are in their meter's ring. Those of the others are added to its new ones.

    Only a reading that is no later than its series' latest can be one. The first such gets a ring from `load`.
    """

def take_rises(
    series: list[SeriesState],
    times: list[int],
    units: list[int],
    shown: list[tuple[int, int] | None],
    moved: dict[int, SeriesState],
    other: Callable[[int], None],
) -> None:
    """Turn each plain rise of a register into its amount, in place, and call `other` for any other of its readings.

    `shown` gets what the reading said, and `moved` all the series of registers, by id.
    """

def follow_times(series: list[SeriesState], times: list[int], other: Callable[[int], None]) -> None:
    """Move the earliest and latest times of series of amounts, after `other` has seen any that may end a silence."""

def find_large(series: list[SeriesState], units: list[int], large: int) -> list[int]:
    """The readings that are of a heavy series, or at least so large."""

def take_numbers(series: list[SeriesState]) -> tuple[list[int], list[int]]:
    """For a reading of each series in turn, the series' id and the reading's sequence number in it."""

def sum_up(readings: list[Unfolded], hour_horizon: int) -> tuple[_Rows, _Rows, _Rows]:
    """What readings that are sorted by series add to `days`, `hours` and `spans`, as rows in key order."""

def index_block(entries: dict[tuple[int, int], array[int]], block: Block, offset: int) -> None:
    """Add a block's entries to the index's new rows, which are by hour and shard."""
