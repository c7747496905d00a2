"""Why a question about a meter can't be answered, and what to ask instead. No reading has a say in this."""

from headerlast.consumers.metering.buckets import QUARTER
from headerlast.consumers.metering.coverage import Seen
from headerlast.consumers.metering.query.periods import boundaries
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.timetable import Horizons, Timetable
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import format_duration


def checked_timetable(question: Question, seen: Seen, horizons: Horizons, *, excused: bool, advice: str) -> Timetable:
    """A meter that is `excused` need not have seen the whole range. `advice` ends the hint of any refusal."""
    refusal = _not_final(question, seen) or (None if excused else _not_seen(question, seen))
    if not refusal:
        timetable = Timetable(question, seen.closes, horizons)
        if not timetable.inexact:
            return timetable
        refusal = _not_exact(question, seen, timetable)
    raise RefusedError(refusal[0], hint=refusal[1] + advice)


def is_seen(question: Question, seen: Seen) -> bool:
    """Whether the meter has seen as much of the range as the question demands."""
    return question.partial or _inside(question.start, question.end, seen.closes)


def _inside(start: int | None, end: int | None, closes: range) -> bool:
    return closes.start <= (closes.start if start is None else start) < (end or closes.stop) <= closes.stop


def _not_final(question: Question, seen: Seen) -> tuple[str, str] | None:
    if not question.final or (question.end or seen.closes.stop) <= seen.final_until:
        return None
    name, lateness = seen.meter.name, seen.meter.lateness
    if lateness is None:
        return (
            f"no total of the meter {name} is ever final: it has no max_lateness, so a late reading can always add",
            "Add max_lateness to the meter's definition, and start `ingest` with that.",
        )
    if question.end is None:
        until = next(boundaries(question.by, question.zone, seen.final_until)) if question.by else seen.final_until
        return (
            "a range without an end is never final",
            f'The totals of the meter {name} are final up to `end="{question.show(until)}"`',
        )
    why = f", which is the range's end plus a max_lateness of {format_duration(lateness)}" if lateness else ""
    return (
        f"the totals of the meter {name} are not final yet: the last ledger closed at {question.show(seen.closes[-1])}",
        f"They will be once a ledger closes at or after {question.show(question.end + lateness)}{why}.",
    )


def _not_seen(question: Question, seen: Seen) -> tuple[str, str] | None:
    if is_seen(question, seen):
        return None
    first, stop = question.show(seen.closes.start), question.show(seen.closes.stop)
    return (
        f"the range reaches outside what the meter {seen.meter.name} has seen: "
        f"ledgers {seen.ledgers.start} to {seen.ledgers[-1]}",
        f'Stay within `start="{first}"` `end="{stop}"`, or pass `partial=True` for the part that was seen.',
    )


def _not_exact(question: Question, seen: Seen, timetable: Timetable) -> tuple[str, str]:
    horizons, reach, wrong = timetable.horizons, timetable.reach, timetable.inexact[0]
    start, end = horizons.nearest_range(reach.start, reach.stop, question)
    since = None if question.start is None and start == reach.start and reach else start
    to = None if question.end is None else end
    ends = "".join(f' `{name}="{question.show(at)}"`' for name, at in (("start", since), ("end", to)) if at is not None)
    tier, horizon = ("raw readings", horizons.raw) if wrong % QUARTER else ("hourly buckets", horizons.hours)
    return (
        f"can't be exact at {question.show(wrong)}: that needs {tier},"
        f" which are kept only from {question.show(horizon)}",
        f"The nearest range that can be answered is{ends}{' `partial=True`' * (not _inside(since, to, seen.closes))}",
    )
