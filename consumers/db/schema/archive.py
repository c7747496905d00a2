"""The archive's share of the state, and what format 2 adds to its tables."""

from msgspec import Struct, field

FORMAT_2: tuple[str, ...] = ()
# How many leading columns make the key, in the tables whose rows are replaced.
KEY_COLUMNS: dict[str, int] = {}


class ArchiveState(Struct, kw_only=True):
    """The archive holds the ledgers from `first` to the tip, indexed in the segments from `first_segment`."""

    enabled: bool = field(name="archive", default=True)
    retention: int = field(name="ledger_retention", default=7 * 86_400)
    first: int = field(name="archive_first", default=0)
    first_segment: int = 0
    segment: int = 0
    segment_entries: int = 0
