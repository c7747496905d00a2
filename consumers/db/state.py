"""A store's one row of settings, counters and cursors. New fields need defaults, so that older stores load."""

import functools

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.archive import ArchiveState
from headerlast.consumers.db.schema.metering import MeteringState
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Open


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


class State(Struct, kw_only=True):
    """Stored as one flat JSON object, so no two parts may give a field the same name."""

    # Readers take an older store as it is, and so must look here before they use a newer table.
    format: int = 1
    network: str | None = None
    first_ledger: int | None = None
    tip: StoredLedger | None = None
    transactions: int = 0
    archive: ArchiveState = msgspec.field(name="archive part", default_factory=ArchiveState)
    metering: MeteringState = msgspec.field(name="metering part", default_factory=MeteringState)

    @classmethod
    def load(cls, db: Database) -> "State":
        text = db.value("SELECT json FROM state WHERE id = 1") or "{}"
        state = msgspec.json.decode(text, type=cls)
        state.archive = msgspec.json.decode(text, type=ArchiveState)
        state.metering = msgspec.json.decode(text, type=MeteringState)
        return state

    def save(self, db: Database) -> None:
        fields = msgspec.to_builtins(self)
        fields |= fields.pop("archive part") | fields.pop("metering part")
        db.save("state", [(1, msgspec.json.encode(fields).decode())])

    def ledger(self, db: Database, sequence: int) -> StoredLedger | None:
        if self.tip and sequence == self.tip.sequence:
            return self.tip
        rows = db.query("SELECT * FROM ledgers WHERE sequence = ?", sequence)
        return StoredLedger(*rows[0]) if rows else None

    @property
    def archived(self) -> range:
        return range(self.archive.first, self.tip.sequence + 1) if self.tip else range(0)
