"""The meters' share of the state, and what format 2 adds to their tables."""

from msgspec import Struct, field

FORMAT_2: tuple[str, ...] = ()
# How many leading columns make the key, in the tables whose rows are replaced.
KEY_COLUMNS = {"sequences": 1, "eventless": 1, "days": 2, "hours": 2}


class Log(Struct):
    """The ids in an append-only table. Rows before the `watermark` are pruned."""

    watermark: int = 1
    end: int = 1


class Coverage(Struct):
    """What a meter has seen: the ledgers from `first_ledger` to the tip, and readings between these times."""

    first_ledger: int
    first_time: int
    earliest: int
    latest: int


class MeteringState(Struct, kw_only=True):
    raw_retention: int = 7 * 86_400
    hourly_retention: int = 400 * 86_400
    # A tier is whole from its horizon on. What lies behind is never read, whether or not it is deleted yet.
    raw_horizon: int = 0
    hour_horizon: int = 0
    raw: Log = field(default_factory=Log)
    rejected: Log = field(default_factory=Log)
    readings: int = 0
    series: int = 0
    coverage: dict[int, Coverage] = {}
    # The first ledger and close time of the current run of ledgers without classic events.
    eventless_since: tuple[int, int] | None = None
