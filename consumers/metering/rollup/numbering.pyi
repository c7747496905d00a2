class Series:
    """A `heavy` series is one whose buckets could leave i128. A blank one has the id 0."""

    id: int
    next_sequence: int
    heavy: bool

# By meter and contract, and then by device.
_Known = dict[tuple[int, str], dict[str, Series]]

def look_up(
    known: _Known, meters: list[int], contracts: list[str], devices: list[str]
) -> tuple[list[Series], list[tuple[int, str, str, Series]]]:
    """The series of each reading, and with their names the blank ones that were added to `known` for this."""

def take_numbers(series: list[Series]) -> tuple[list[int], list[int]]:
    """For a reading of each series in turn, the series' id and the reading's sequence number in it."""
