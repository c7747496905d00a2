"""Volume queries: exact to the second, or refused. Rows are made for a few series at a time."""

from collections import defaultdict
from collections.abc import Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.query.answer import Answer
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.row import Volume
from headerlast.consumers.metering.query.series import Filter, Series
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import format_time

# About how many totals are in memory at once. A series itself takes as much room as a few of them.
_TOTALS_AT_ONCE, _TOTALS_A_SERIES = 100_000, 4


def volumes_of(
    db: Database, state: State, chosen: Filter, series: list[Series], question: Question, *, alone: bool, rows: int = 0
) -> Iterator[tuple[Series, list[Volume]]]:
    """The rows of these series, in their order. Any refusal comes before the first row.

    `alone` is whether the question is about one series only, and `rows` how many rows are wanted, if not all.
    """
    # With no series to show, a range that was not seen is still refused, and not taken for no usage.
    numbers = sorted({one.meter for one in series} or chosen.seen)
    answers: dict[int, Answer] = {}
    for number in numbers:
        try:
            answers[number] = Answer(db, state, number, chosen.seen[number], question)
        except RefusedError as error:
            others = "\nTo leave this meter out, name another with --meter." * (len(numbers) > 1)
            raise RefusedError(error.message, hint=f"{error.hint}{others}") from None
    unfolded: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for number, time, units in stored.unfolded(db, state, [one.id for one in series]):
        unfolded[number].append((time, units))
    slots = max(answer.timetable.regular for answer in answers.values())
    at_once = min(_TOTALS_AT_ONCE // (slots + _TOTALS_A_SERIES), (rows or 2**62) // (slots or 1)) + 1
    for at in range(0, len(series), at_once):
        some = series[at : at + at_once]
        found = {n: answers[n].volumes([s for s in some if s.meter == n], unfolded) for n in {s.meter for s in some}}
        for one in some:
            volumes = next(found[one.meter])
            if alone:
                _refuse_overflow(volumes)
            yield one, volumes


def _refuse_overflow(volumes: list[Volume]) -> None:
    for volume in volumes:
        if volume.overflow:
            raise RefusedError(
                f"overflow: the total of {volume.device} from {format_time(volume.start)} to {format_time(volume.end)}"
                f" leaves i128: it is {volume.units} units",
                hint="Ask for shorter periods, such as --by day.",
            )
