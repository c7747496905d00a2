"""A store's one row of settings, counters and cursors. New fields need defaults, so that older stores load."""

import functools
import zlib

import msgspec
from msgspec import Struct

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.schema.archive import ArchiveState
from headerlast.consumers.db.schema.format_1 import STATE_FIELDS
from headerlast.consumers.db.schema.metering import MeteringState
from headerlast.stream.errors import DataError
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Open

_CHECKSUM = ',"checksum":'
# The type and the length of a record that only a store holds.
_TRAILERS_MARK = b"HLTR\0\0\0\4"


class StoredLedger(Struct, frozen=True):
    """A row of `ledgers`. `records` are its OPEN and CLOSE, and from format 2 on a count of its trailers."""

    sequence: int
    close_time: int
    segment: int
    records: bytes

    @classmethod
    def of(cls, opened: Open, close: Close, trailers: int, segment: int = 0) -> "StoredLedger":
        records = opened.encode() + close.encode() + _TRAILERS_MARK + trailers.to_bytes(4)
        return cls(opened.sequence, opened.close_time, segment, records)

    @property
    def trailers(self) -> int | None:
        """No hash tells that a ledger had trailers, so only this shows the loss of their piece."""
        opened, close = self.open_and_close()
        count = self.records[len(opened.encode()) + len(close.encode()) :].removeprefix(_TRAILERS_MARK)
        return int.from_bytes(count) if count else None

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

    # Readers take an older store as it is, and so must look here before they use a newer table.
    format: int = 1
    network: str | None = None
    first_ledger: int | None = None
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
            state = msgspec.json.decode(text, type=cls)
            state.archive = msgspec.json.decode(text, type=ArchiveState)
            state.metering = msgspec.json.decode(text, type=MeteringState)
            if state.format > 1 or _CHECKSUM in text:
                if text != _sealed(text.rpartition(_CHECKSUM)[0]):
                    raise DataError("it does not match its checksum")
            elif text != "{}":
                _check_format_1(state, text)
        except (msgspec.DecodeError, TypeError, ValueError, DataError) as error:
            raise damaged(db.name, f"its state row can't be read: {error}") from None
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


def _check_format_1(state: State, text: str) -> None:
    """It has no checksum, but it names every field, and says twice what the tip is."""
    if not msgspec.json.decode(text).keys() >= STATE_FIELDS:
        raise DataError("a field is missing")
    if state.tip and (state.tip.sequence, state.tip.close_time) != (
        state.tip.header.sequence,
        state.tip.header.close_time,
    ):
        raise DataError("its last ledger does not match its header")
