"""Times and durations, as people type them and as messages show them."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from headerlast.stream.errors import UsageError

# 9999-01-01: later instants don't fit a datetime in every zone.
LAST_SECOND = 253_370_764_800
_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "": 1}


def parse_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        near = sorted(zone for zone in available_timezones() if zone.lower().endswith(name.lower().replace(" ", "_")))
        raise UsageError(
            f"{name!r} is not a time zone",
            hint=f"Use an IANA name, such as {near[0] if near else 'Europe/Berlin'}.",
        ) from None


def parse_time(value: str | int | datetime, zone: tzinfo = UTC) -> int:
    """Unix seconds from themselves, a datetime or ISO 8601. A time with no offset is in `zone`."""
    if isinstance(value, str):
        value = _parse_text(value.strip())
    if isinstance(value, datetime):
        if value.microsecond:
            raise UsageError(f"{value.isoformat()} has a fraction of a second, and ledgers keep whole seconds")
        value = int(_localize(value, zone).timestamp()) if 1969 <= value.year < 9999 else -1
    if not 0 <= value < LAST_SECOND:
        raise UsageError("a time must lie between the years 1970 and 9998", hint="Unix times are in seconds.")
    return value


def _parse_text(text: str) -> int | datetime:
    if re.fullmatch(r"20\d\d([01]\d([0-3]\d)?)?", text):
        raise UsageError(f"{text!r} could be a date or Unix seconds", hint="Write a date as 2026-08-01.")
    if re.fullmatch(r"[0-9]{1,20}", text):
        return int(text)
    if re.match(r"(\d{4}-\d\d-\d\d|\d{8})[^\dTt ]", text):
        # Python would take the sign for a separator, and the offset for a time of day.
        raise UsageError(f"{text!r} needs a T and a time after its date", hint="Write 2026-08-01T00:00+02:00.")
    try:
        return datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text.upper())
    except ValueError:
        raise UsageError(
            f"{text!r} is not a time",
            hint="Write 2026-08, 2026-08-01, 2026-08-01T12:00:00+02:00 or Unix seconds.",
        ) from None


def _localize(moment: datetime, zone: tzinfo) -> datetime:
    if moment.tzinfo:
        return moment
    local = moment.replace(tzinfo=zone)
    # Midnight always means the start of its day, even where the clocks change then.
    if local.utcoffset() != local.replace(fold=1).utcoffset() and (moment.hour or moment.minute or moment.second):
        raise UsageError(
            f"{moment.isoformat()} is skipped or repeated when the clocks change in {zone}",
            hint=f"Give its offset, as in {local.isoformat()}.",
        )
    return local


def parse_duration(value: str | int) -> int:
    """Seconds from themselves or from text such as `90m` and `7d`."""
    match = re.fullmatch(r"([0-9]{1,12}) ?([wdhms]?)", str(value).strip())
    if not match:
        raise UsageError(
            f"{value!r} is not a duration", hint="Write a whole number and a unit: 30s, 90m, 12h, 7d or 2w."
        )
    return int(match[1]) * _UNITS[match[2]]


def format_duration(seconds: int) -> str:
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def format_time(moment: int | datetime, zone: tzinfo = UTC) -> str:
    """ISO 8601. A ledger may claim a time that no calendar holds: that stays a number."""
    if isinstance(moment, int):
        if moment >= LAST_SECOND:
            return str(moment)
        moment = datetime.fromtimestamp(moment, zone)
    return moment.isoformat().replace("+00:00", "Z")
