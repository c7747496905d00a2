"""What a run asks to change about how much a store keeps, and what that would delete."""

import contextlib

from msgspec import Struct

from headerlast.consumers.db.database import ConnectionLostError, NoStoreError
from headerlast.consumers.db.locations import Location, connect
from headerlast.consumers.db.state import State
from headerlast.stream.times import format_time, parse_duration

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


class Settings(Struct, frozen=True, kw_only=True):
    """Retentions are in seconds. None leaves a setting as the store has it."""

    raw_retention: int | None = None
    hourly_retention: int | None = None
    ledger_retention: int | None = None
    archive: bool | None = None

    @classmethod
    def of(cls, *, archive: bool | None = None, **retentions: int | str | None) -> "Settings":
        seconds = {name: parse_duration(value) for name, value in retentions.items() if value is not None}
        return cls(archive=archive, **seconds)

    def apply(self, state: State) -> None:
        if self.raw_retention is not None:
            state.metering.raw_retention = self.raw_retention
        if self.hourly_retention is not None:
            state.metering.hourly_retention = self.hourly_retention
        if self.ledger_retention is not None:
            state.archive.retention = self.ledger_retention
        if self.archive is not None:
            state.archive.enabled = self.archive

    def losses_at(self, location: Location) -> list[str]:
        """Without the lock, for asking first. The writer says what is wrong with a store that can't be reached."""
        try:
            with contextlib.closing(connect(location, write=False)) as db, db.transaction():
                return self.losses(State.load(db))
        except (NoStoreError, ConnectionLostError):
            return self.losses(State())

    def losses(self, state: State) -> list[str]:
        """A sentence for each setting under which the store would delete what it now keeps."""
        metering, archive, found = state.metering, state.archive, []
        tiers = [
            ("raw and rejected readings", self.raw_retention, metering.raw_retention),
            ("hourly totals", self.hourly_retention, metering.hourly_retention),
            ("archived ledgers", self.ledger_retention if state.archived or not state.tip else None, archive.retention),
        ]
        for what, new, old in tiers:
            if new is None or new >= old:
                continue
            if state.tip:
                since = format_time(max(state.tip.close_time - new, 0))
                found.append(
                    f"{what} will be kept for {in_words(new)}, not {in_words(old)}:"
                    f" all from before {since} will be deleted for good"
                )
            elif 0 < new < _UNITS["hour"]:  # hardly meant, and the new store's first run would delete at once
                found.append(f"{what} will be kept for only {in_words(new)}, and then deleted for good")
        if self.archive is False and state.tip and state.archived:
            found.append(f"the archive of ledgers {archive.first} to {state.tip.sequence} will be deleted for good")
        return found


def in_words(seconds: int) -> str:
    """Spelled out, since `30` and `24m` are easily meant as days and months."""
    unit = next(unit for unit, size in _UNITS.items() if (seconds % size == 0 and seconds >= size) or size == 1)
    count = seconds // _UNITS[unit]
    return f"{count:,} {unit}{'' if count == 1 else 's'}"
