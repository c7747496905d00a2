class Series:
    """A `heavy` series is one whose buckets could leave i128."""

    id: int
    heavy: bool
    def __init__(self, id: int, next_sequence: int = 0, heavy: bool = False) -> None: ...

# By meter and contract, and then by device.
_Known = dict[tuple[int, str], dict[str, Series]]

def look_up(known: _Known, meters: list[int], contracts: list[str], devices: list[str]) -> list[Series | None]:
    """The series of each reading, where it is known."""

def take_numbers(series: list[Series]) -> tuple[list[int], list[int]]:
    """For a reading of each series in turn, the series' id and the reading's sequence number in it."""
