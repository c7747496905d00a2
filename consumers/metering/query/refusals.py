"""Why a question about a meter can't be answered, and what to ask instead. No reading has a say in this."""

from headerlast.consumers.metering.buckets import QUARTER
from headerlast.consumers.metering.query.periods import boundaries
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.seen import Seen
from headerlast.consumers.metering.query.timetable import Timetable
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import format_duration


def check_final(question: Question, seen: Seen) -> None:
    if not question.final or seen.is_final(question.end or seen.closes.stop):
        return
    name, last = seen.meter.name, seen.closes[-1]
    if seen.lateness is None:
        raise RefusedError(
            f"no total of the meter {name} is ever final: it has no max_lateness, so a late reading can always add",
            hint="Add max_lateness to the meter's definition, and ingest with --meters FILE.",
        )
    if question.end is None:
        until = max(last - seen.lateness, 0)
        until = next(boundaries(question.by, question.zone, until)) if question.by else until
        raise RefusedError(
            "a range without an end is never final",
            hint=f"The totals of the meter {name} are final up to --to {question.show(until)}",
        )
    why = f", which is the range's end plus a max_lateness of {format_duration(seen.lateness)}" if seen.lateness else ""
    raise RefusedError(
        f"the totals of the meter {name} are not final yet: the last ledger closed at {question.show(last)}",
        hint=f"They will be once a ledger closes at or after {question.show(question.end + seen.lateness)}{why}.",
    )


def is_seen(question: Question, seen: Seen) -> bool:
    """Whether the meter has seen as much of the range as the question demands."""
    return question.partial or _inside(question.start, question.end, seen.closes)


def check_seen(question: Question, seen: Seen) -> None:
    if not is_seen(question, seen):
        first, stop = question.show(seen.closes.start), question.show(seen.closes.stop)
        raise RefusedError(
            f"the range reaches outside what the meter {seen.meter.name} has seen: "
            f"ledgers {seen.ledgers.start} to {seen.ledgers[-1]}",
            hint=f"Stay within --from {first} --to {stop}, or pass --partial for the part that was seen.",
        )


def _inside(start: int | None, end: int | None, closes: range) -> bool:
    return closes.start <= (closes.start if start is None else start) < (end or closes.stop) <= closes.stop


def check_exact(question: Question, seen: Seen, timetable: Timetable) -> None:
    if not timetable.inexact:
        return
    horizons, reach, wrong = timetable.horizons, timetable.reach, timetable.inexact[0]
    start, end = horizons.nearest_range(reach.start, reach.stop, question)
    since = None if question.start is None and start == reach.start and reach else start
    to = None if question.end is None else end
    flags = "".join(f" --{flag} {question.show(at)}" for flag, at in (("from", since), ("to", to)) if at is not None)
    tier, horizon = ("raw readings", horizons.raw) if wrong % QUARTER else ("hourly buckets", horizons.hours)
    flags += "" if _inside(since, to, seen.closes) else " --partial"
    raise RefusedError(
        f"can't be exact at {question.show(wrong)}: that needs {tier},"
        f" which are kept only from {question.show(horizon)}",
        hint=f"The nearest range that can be answered is{flags}",
    )
