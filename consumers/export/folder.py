"""A folder of Parquet files, which knows how far each of its tables goes.

    TABLE/FIRST-LAST.parquet    the rows of these ledgers, with the last one's header in the footer
    _headerlast/TABLE.json      the table's network, filters and first ledger
    _headerlast/….partial       files that are being written, or that wait for the chain to be checked

The files are the only record of progress. One appears in a single step, continues the one before it, and is never
changed or removed. So a run that is killed loses only work, and whoever loads each file once gets each row once.
A range without rows has its file too.
"""

import re
import secrets
from itertools import pairwise

import msgspec
from msgspec import Struct

from headerlast.consumers.export.parquet import note_in
from headerlast.consumers.export.places import Place
from headerlast.consumers.export.records import Scope
from headerlast.consumers.export.tables import TABLES
from headerlast.consumers.sink import Position
from headerlast.stream.errors import DataError, UnavailableError, UsageError
from headerlast.stream.ledger.chain import other_chain
from headerlast.stream.limits import MIB
from headerlast.stream.wire.header import Header

OWN = "_headerlast"
# The note in a footer that holds the last ledger's header, in hex.
HEADER_NOTE = "headerlast.last_header"
_NAME = re.compile(r"([0-9]{10})-([0-9]{10})\.parquet")
_FORMAT = 1
_MAX_SETTINGS_BYTES = 64 * MIB


class Settings(Struct, frozen=True):
    """What a table was begun with. `format` changes if the columns do."""

    format: int
    network: str
    first_ledger: int
    first_hash: str
    contracts: list[str] | None
    accounts: list[str] | None


def _name_of(ledgers: range) -> str:
    return f"{ledgers.start:010}-{ledgers[-1]:010}.parquet"


def partial_key() -> str:
    return f"{OWN}/{secrets.token_hex(8)}.partial"


class Folder:
    def __init__(self, place: Place, scope: Scope) -> None:
        self.place, self.scope = place, scope

    def _filters(self, table: str) -> tuple[list[str] | None, list[str] | None]:
        scope = Scope() if table == "ledgers" else self.scope
        contracts, accounts = (None if one is None else sorted(one) for one in (scope.contracts, scope.accounts))
        return contracts, accounts

    def sweep(self) -> None:
        """Remove what a run left unfinished."""
        with self.place.failures():
            for name in self.place.names(OWN):
                if name.endswith(".partial"):
                    self.place.remove(f"{OWN}/{name}")

    def settings(self) -> dict[str, Settings]:
        """Those of each table that was ever begun here."""
        found = {}
        with self.place.failures():
            for table in TABLES.keys() & {name.removesuffix(".json") for name in self.place.names(OWN)}:
                key = f"{OWN}/{table}.json"
                try:
                    found[table] = msgspec.json.decode(self.place.tail(key, _MAX_SETTINGS_BYTES), type=Settings)
                except msgspec.DecodeError as error:
                    raise DataError(f"{self.place.name}/{key} is damaged: {error}") from None
        return found

    def begin(self, table: str, network: str, first: Header) -> None:
        """Note a table's first ledger. Where another table began at the same one, the two must be of one chain."""
        for other in self.settings().values():
            if other.first_ledger == first.sequence and other.first_hash != first.hash.hex():
                raise other_chain(first.sequence, f"{self.place.name} began with another ledger of that number")
        settings = Settings(_FORMAT, network, first.sequence, first.hash.hex(), *self._filters(table))
        with self.place.failures():
            draft = self.place.draft(partial_key())
            draft.write(msgspec.json.encode(settings))
            self.place.publish(draft, f"{OWN}/{table}.json")

    def position(self, table: str, settings: Settings | None) -> Position | None:
        """Where a table ends, after a check that this run can go on from there."""
        where, ranges = f"{self.place.name.rstrip('/')}/{table}", self._ranges(table)
        if not ranges:
            return None
        if settings is None or settings.format != _FORMAT:
            why = "was written by another version of headerlast" if settings else f"lacks its {OWN}/{table}.json"
            raise UsageError(f"{where} {why}", hint="Export to a new folder.")
        if (settings.contracts, settings.accounts) != self._filters(table):
            raise UsageError(
                f"{where} was exported with other contracts or accounts",
                hint=f"Pass those that {OWN}/{table}.json lists, or export to a new folder.",
            )
        for before, after in pairwise(ranges):
            if before.stop != after.start:
                raise DataError(
                    f"{where}: {_name_of(after)} does not continue {_name_of(before)}",
                    hint="Remove that file and all later ones, and the next run writes them again.",
                )
        name = _name_of(ranges[-1])
        with self.place.failures():
            try:
                note = note_in(lambda size: self.place.tail(f"{table}/{name}", size), HEADER_NOTE)
                header = Header.parse(bytes.fromhex(note))
                if header.sequence != ranges[-1][-1]:
                    raise ValueError(f"it ends with ledger {header.sequence}")
            except ValueError as error:
                hint = "Remove it, and the next run writes it again."
                raise DataError(f"can't go on from {where}/{name}: {error}", hint=hint) from None
        return Position(settings.network, header, ranges[0].start)

    def key_for(self, table: str, ledgers: range) -> str:
        """Where the table's next file goes. A bucket has no lock, so this looks for a second writer's files."""
        if any(other.start >= ledgers.start for other in self._ranges(table, after=f"{ledgers.start:010}")):
            raise UnavailableError(f"another export is writing to {self.place.name}")
        return f"{table}/{_name_of(ledgers)}"

    def _ranges(self, table: str, after: str = "") -> list[range]:
        with self.place.failures():
            matches = filter(None, map(_NAME.fullmatch, self.place.names(table, after)))
        return [range(int(match[1]), int(match[2]) + 1) for match in matches if match[1] <= match[2]]
