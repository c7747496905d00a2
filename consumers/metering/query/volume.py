"""Volume queries: exact to the second, or refused. Rows are made for a few series at a time."""

from collections.abc import Iterator

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.query import refusals
from headerlast.consumers.metering.query.answer import Answer
from headerlast.consumers.metering.query.exactness import Horizons
from headerlast.consumers.metering.query.question import Question
from headerlast.consumers.metering.query.row import Volume
from headerlast.consumers.metering.query.series import Filter, Series
from headerlast.consumers.metering.query.timetable import Timetable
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
    timetables = _timetables(state, chosen, question)
    answers = {
        number: Answer(db, state, number, chosen.seen[number], question, timetables[number])
        for number in sorted({one.meter for one in series} or chosen.seen)
    }
    unfolded = stored.waiting(db, state, [one.id for one in series])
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


def _timetables(state: State, chosen: Filter, question: Question) -> dict[int, Timetable]:
    """Each meter's, or a refusal. Anyone can add a series to a meter, so that must not bring a refusal about.

    Every meter is therefore asked, whether or not it has series. But one that has not seen the whole range only has
    its rows flagged, if another has both seen it and got series, or if it has no series itself.
    """
    short = [number for number, seen in chosen.seen.items() if not refusals.is_seen(question, seen)]
    whole = [number for number in chosen.seen if number not in short]
    excused = short and whole and not question.final and (chosen.has_series(whole) or not chosen.has_series(short))
    horizons, timetables = Horizons(state.metering.raw_horizon, state.metering.hour_horizon), {}
    for number, seen in chosen.seen.items():
        try:
            refusals.check_final(question, seen)
            if not excused:
                refusals.check_seen(question, seen)
            timetables[number] = Timetable(question, seen.closes, horizons)
            refusals.check_exact(question, seen, timetables[number])
        except RefusedError as error:
            others = "\nTo leave this meter out, name another with --meter." * (len(chosen.seen) > 1)
            raise RefusedError(error.message, hint=f"{error.hint}{others}") from None
    return timetables


def _refuse_overflow(volumes: list[Volume]) -> None:
    for volume in volumes:
        if volume.overflow:
            raise RefusedError(
                f"overflow: the total of {volume.device} from {format_time(volume.start)} to {format_time(volume.end)}"
                f" leaves i128: it is {volume.units} units",
                hint="Ask for shorter periods, such as --by day.",
            )
