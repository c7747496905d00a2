"""A store's one row of settings, counters and cursors."""

import functools
import zlib

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.schema.tables import ArchiveState, MeteringState
from headerlast.stream.errors import DataError
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Open

_CHECKSUM = ',"checksum":'


class StoredLedger(Struct, frozen=True):
    """A row of `ledgers`. `records` are its OPEN and CLOSE.

    No hash tells that a ledger had trailers, so only their count shows the loss of their piece.
    """

    sequence: int
    close_time: int
    trailers: int
    records: bytes

    @classmethod
    def of(cls, opened: Open, close: Close, trailers: int) -> "StoredLedger":
        return cls(opened.sequence, opened.close_time, trailers, opened.encode() + close.encode())

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def open_and_close(self) -> tuple[Open, Close]:
        opened, close, *_ = *Framer().feed(self.records), None, None
        if not (isinstance(opened, Open) and isinstance(close, Close)):
            raise DataError(f"the stored header of ledger {self.sequence} is damaged", ledger=self.sequence)
        return opened, close

    @property
    def opened(self) -> Open:
        """This spares a lookup the parsing of the header."""
        opened = next(Framer().feed(self.records), None)
        return opened if isinstance(opened, Open) else self.open_and_close()[0]

    @property
    def header(self) -> Header:
        return self.open_and_close()[1].header


class State(Struct, kw_only=True):
    """Stored as one flat JSON object, so no two parts may give a field the same name."""

    network: str | None = None
    first_ledger: int | None = None
    # Where it is known, this tells two chains of one network apart after their ledgers have expired.
    first_hash: bytes | None = None
    # Random, and shared only with its copies. A store that an earlier release began has none.
    identity: bytes | None = None
    # Whether its last run took only ledgers that validators vouched for.
    vouched: bool = False
    tip: StoredLedger | None = None
    # While the store has no ledger: the network and the ledger at which a run began.
    began: tuple[str, int] | None = None
    transactions: int = 0
    archive: ArchiveState = msgspec.field(name="archive part", default_factory=ArchiveState)
    metering: MeteringState = msgspec.field(name="metering part", default_factory=MeteringState)

    @classmethod
    def load(cls, db: Database) -> "State":
        return cls.parse(db, stored_text(db))

    @classmethod
    def parse(cls, db: Database, text: str) -> "State":
        try:
            if not is_sealed(text):
                raise ValueError("it does not match its checksum")
            return cls.decode(text)
        except (TypeError, ValueError) as error:
            raise damaged(db.name, f"its state row can't be read: {error}") from None

    @classmethod
    def decode(cls, text: str | bytes) -> "State":
        state = msgspec.json.decode(text, type=cls)
        state.archive = msgspec.json.decode(text, type=ArchiveState)
        state.metering = msgspec.json.decode(text, type=MeteringState)
        return state

    def save(self, db: Database) -> str:
        """Returns the text that is stored."""
        fields = msgspec.to_builtins(self)
        fields |= fields.pop("archive part") | fields.pop("metering part")
        text = _sealed(msgspec.json.encode(fields).decode().removesuffix("}"))
        db.save("state", [(1, text)])
        return text

    def ledger(self, db: Database, sequence: int) -> StoredLedger | None:
        if self.tip and sequence == self.tip.sequence:
            return self.tip
        rows = db.query("SELECT * FROM ledgers WHERE sequence = ?", sequence)
        return StoredLedger(*rows[0]) if rows else None

    @property
    def archived(self) -> range:
        return range(self.archive.first, self.tip.sequence + 1) if self.tip else range(0)


def stored_text(db: Database) -> str:
    text: str = db.value("SELECT json FROM state WHERE id = 1") or "{}"
    return text


def _sealed(fields: str) -> str:
    """Ends a JSON object with a checksum of all that stands before it."""
    return f"{fields}{_CHECKSUM}{zlib.crc32(fields.encode())}}}"


def is_sealed(text: str) -> bool:
    return text == _sealed(text.rpartition(_CHECKSUM)[0])
