"""A store's one row of settings, counters and cursors. New fields need defaults, so that older stores load."""

import functools

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Open

DAY = 86_400


class StoredLedger(Struct, frozen=True):
    """A row of `ledgers`."""

    sequence: int
    close_time: int
    segment: int
    records: bytes

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def open_and_close(self) -> tuple[Open, Close]:
        opened, close = Framer().feed(self.records)
        assert isinstance(opened, Open) and isinstance(close, Close)
        return opened, close

    @property
    def header(self) -> Header:
        return self.open_and_close()[1].header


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


class State(Struct, kw_only=True):
    raw_retention: int = 7 * DAY
    hourly_retention: int = 400 * DAY
    ledger_retention: int = 7 * DAY
    archive: bool = True

    network: str | None = None
    first_ledger: int | None = None
    tip: StoredLedger | None = None
    transactions: int = 0

    # The archive holds the ledgers from `archive_first` to the tip, indexed in these segments.
    archive_first: int = 0
    first_segment: int = 0
    segment: int = 0
    segment_entries: int = 0

    # A tier is whole from its horizon on. What lies behind is never read, whether or not it is deleted yet.
    raw_horizon: int = 0
    hour_horizon: int = 0
    raw: Log = msgspec.field(default_factory=Log)
    rejected: Log = msgspec.field(default_factory=Log)
    readings: int = 0
    series: int = 0
    coverage: dict[int, Coverage] = {}
    # The first ledger and close time of the current run of ledgers without classic events.
    eventless_since: tuple[int, int] | None = None

    @classmethod
    def load(cls, db: Database) -> "State":
        return msgspec.json.decode(db.value("SELECT json FROM state WHERE id = 1") or "{}", type=cls)

    def save(self, db: Database) -> None:
        db.save("state", [(1, msgspec.json.encode(self).decode())])

    def ledger(self, db: Database, sequence: int) -> StoredLedger | None:
        if self.tip and sequence == self.tip.sequence:
            return self.tip
        rows = db.query("SELECT * FROM ledgers WHERE sequence = ?", sequence)
        return StoredLedger(*rows[0]) if rows else None

    @property
    def archived(self) -> range:
        return range(self.archive_first, self.tip.sequence + 1) if self.tip else range(0)
