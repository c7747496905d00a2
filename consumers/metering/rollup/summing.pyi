from array import array
from collections.abc import Sequence

from headerlast.consumers.metering.blocks import Block
from headerlast.consumers.metering.stored import Unfolded

_Rows = list[Sequence[int]]

def sum_up(readings: list[Unfolded], hour_horizon: int) -> tuple[_Rows, _Rows, _Rows]:
    """What readings that are sorted by series add to `days`, `hours` and `spans`, as rows in key order."""

def index_block(entries: dict[tuple[int, int], array[int]], block: Block, offset: int) -> None:
    """Add a block's entries to a segment's, which are by hour and shard."""
