"""What a run asks to change about what a store takes and keeps, and what that would lose."""

from msgspec import Struct

from headerlast.consumers.db.state import State
from headerlast.stream.errors import UsageError, require_consent
from headerlast.stream.times import format_duration, format_time, parse_duration

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def parse_retention(value: int | str) -> int:
    """An integer counts seconds. A text needs its unit, since `30` is easily meant as days."""
    seconds = parse_duration(value)
    if seconds and isinstance(value, str) and value.strip().isdigit():
        raise UsageError(f"the retention {value!r} has no unit", hint=f"Write {seconds}d for days, or {seconds}s.")
    return seconds


class Settings(Struct, frozen=True, kw_only=True):
    """None leaves one as the store has it, and retentions are in seconds. `yes` consents to what they lose.

    `in_minutes` are the retentions that were typed so. `vouched` is whether validators must vouch for each ledger.
    """

    raw: int | None = None
    hourly: int | None = None
    ledgers: int | None = None
    archive: bool | None = None
    vouched: bool | None = None
    yes: bool = False
    in_minutes: frozenset[int] = frozenset()

    @classmethod
    def of(cls, *, archive: bool | None, vouched: bool | None, yes: bool, **given: int | str | None) -> "Settings":
        seconds = {name: parse_retention(value) for name, value in given.items() if value is not None}
        in_minutes = frozenset(seconds[name] for name in seconds if "m" in str(given[name]))
        return cls(archive=archive, vouched=vouched, yes=yes, in_minutes=in_minutes, **seconds)

    def apply(self, state: State) -> None:
        if self.raw is not None:
            state.metering.raw_retention = self.raw
        if self.hourly is not None:
            state.metering.hourly_retention = self.hourly
        if self.ledgers is not None:
            state.archive.retention = self.ledgers
        if self.archive is not None:
            state.archive.enabled = self.archive
        if self.vouched is not None:
            state.vouched = self.vouched

    def review(self, state: State) -> None:
        """Raise unless a store in this state can keep these retentions, and may delete what they would."""
        metering, archive, losses = state.metering, state.archive, []
        raw = metering.raw_retention if self.raw is None else self.raw
        hourly = metering.hourly_retention if self.hourly is None else self.hourly
        if hourly < raw:
            raise UsageError(
                f"hourly totals can't be kept for {_in_words(hourly)} while raw readings are kept for"
                f" {_in_words(raw)}, since a sum of raw readings needs their hours",
                hint=f'Pass `hourly_retention="{format_duration(raw)}"` or more, or a shorter `raw_retention=`.',
            )
        for what, new, old in (
            ("raw and rejected readings", self.raw, metering.raw_retention),
            ("hourly totals", self.hourly, metering.hourly_retention),
            ("archived ledgers", self.ledgers if state.archived or not state.tip else None, archive.retention),
        ):
            if new is None or new >= old:
                continue
            if state.tip:
                losses.append(
                    f"{what} will be kept for {_in_words(new)}, not {_in_words(old)}:"
                    f" all from before {format_time(max(state.tip.close_time - new, 0))} will be deleted for good"
                )
            elif new and new in self.in_minutes:  # this may well be meant as months
                losses.append(f"{what} will be kept for only {_in_words(new)}, and then deleted for good")
        if self.archive is False and state.archived:
            losses.append(f"the archive of ledgers {archive.first} to {state.archived[-1]} will be deleted for good")
        if self.vouched is False and state.vouched and state.tip:
            losses.append(
                "validators have vouched for the store's ledgers, but this run names no trust: it would take any"
            )
        require_consent(losses, self.yes)


def _in_words(seconds: int) -> str:
    """Spelled out, since `24m` is easily meant as months."""
    unit = next(unit for unit, size in _UNITS.items() if (seconds % size == 0 and seconds >= size) or size == 1)
    count = seconds // _UNITS[unit]
    return f"{count:,} {unit}{'' if count == 1 else 's'}"
