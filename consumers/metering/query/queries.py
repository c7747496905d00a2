"""The meters' share of `Store`."""

from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import groupby

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Queries
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query import audit
from headerlast.consumers.metering.query.periods import By
from headerlast.consumers.metering.query.series import Filter, Series
from headerlast.consumers.metering.query.volume import Answer, Question, Volume
from headerlast.consumers.metering.registry import stored_meters
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.times import LAST_SECOND, format_time, parse_time, parse_zone

Time = str | int | datetime


class MeterQueries(Queries):
    def volume(
        self,
        device: str | Sequence[str] = (),
        *,
        meter: str | None = None,
        contract: str | None = None,
        start: Time | None = None,
        end: Time | None = None,
        by: By | None = None,
        tz: str | tzinfo = "UTC",
        partial: bool = False,
    ) -> list[Volume]:
        """The total of each matching series, or of each of its periods. An end that is left out takes in all.

        Raises `RefusedError` if a total could not be exact or, unless `partial`, if the range reaches outside
        the ledgers that the meter has seen.
        """
        question = make_question(start, end, by, tz, partial)
        with self._readers.snapshot() as (db, state):
            meters, chosen = choose(db, state, device, meter, contract)
            series = sorted(chosen.series(db), key=lambda one: (one.meter, one.contract, one.device))
            return list(volumes_of(db, state, meters, chosen, series, question))

    def readings(
        self,
        device: str | Sequence[str],
        *,
        meter: str | None = None,
        contract: str | None = None,
        start: Time | None = None,
        end: Time | None = None,
        tz: str | tzinfo = "UTC",
    ) -> list[audit.RawReading]:
        """The raw readings that are still kept, by series and sequence number. A start before them is refused."""
        question = make_question(start, end, None, tz, False)
        with self._readers.snapshot() as (db, state):
            meters, chosen = choose(db, state, device, meter, contract)
            span = _raw_span(state, question)
            return [r for one in chosen.series(db) for r in audit.raw_readings(db, meters[one.meter], one, *span)]

    def rejected(
        self,
        device: str | Sequence[str] = (),
        *,
        meter: str | None = None,
        contract: str | None = None,
        start: Time | None = None,
        end: Time | None = None,
        tz: str | tzinfo = "UTC",
    ) -> list[audit.RejectedReading]:
        """The rejected readings that are still kept, oldest first. The range is of their ledgers' close times."""
        question = make_question(start, end, None, tz, False)
        with self._readers.snapshot() as (db, state):
            meters, chosen = choose(db, state, device, meter, contract)
            found = list(audit.rejected_readings(db, meters, chosen, *_raw_span(state, question)))
        if not found:
            chosen.check_spelling()
        return found

    def series(
        self, device: str | Sequence[str] = (), *, meter: str | None = None, contract: str | None = None
    ) -> list[audit.SeriesCursor]:
        """Each matching series, with its pruning cursor."""
        with self._readers.snapshot() as (db, state):
            meters, chosen = choose(db, state, device, meter, contract)
            return [
                audit.series_cursor(db, meters[one.meter], one, state.metering.raw_horizon) for one in chosen.series(db)
            ]


def volumes_of(
    db: Database, state: State, meters: dict[int, Meter], chosen: Filter, series: list[Series], question: Question
) -> Iterator[Volume]:
    # With no series to show, a range that was not seen is still refused, and not taken for no usage.
    numbers = sorted({one.meter for one in series}) or [n for n in chosen.meter_ids if n in state.metering.coverage]
    answers = {n: Answer(db, state, n, meters[n], question, [s for s in series if s.meter == n]) for n in numbers}
    for number, group in groupby(series, lambda one: one.meter):
        yield from answers[number].volumes(list(group))


def choose(
    db: Database, state: State, device: str | Sequence[str], meter: str | None, contract: str | None
) -> tuple[dict[int, Meter], Filter]:
    meters = stored_meters(db)
    if not (state.tip and meters):
        raise RefusedError("the store holds no ledger yet")
    chosen = Filter(meters, device, meter, contract)
    if not state.metering.coverage.keys() & chosen.meter_ids:
        raise RefusedError(f"the meter {meter} has seen no ledger yet: it starts at {state.tip.sequence + 1}")
    return meters, chosen


def make_question(start: Time | None, end: Time | None, by: By | None, tz: str | tzinfo, partial: bool) -> Question:
    zone = parse_zone(tz) if isinstance(tz, str) else tz
    first, stop = (None if time is None else parse_time(time, zone) for time in (start, end))
    if first is not None and stop is not None and first >= stop:
        raise UsageError(
            f"the range is empty: from {format_time(first, zone)} is not before to {format_time(stop, zone)}",
            hint="A range leaves out its end: for one day, give the next day as --to.",
        )
    if by not in (None, "hour", "day", "month"):
        raise UsageError(f"by must be hour, day or month, not {by!r}")
    return Question(first, stop, by, zone, partial)


def _raw_span(state: State, question: Question) -> tuple[int, int]:
    if question.start is not None and question.start < state.metering.raw_horizon:
        since = format_time(state.metering.raw_horizon, question.zone)
        raise RefusedError(
            f"single readings are kept only from {since}", hint="Start there or later, or leave --from out."
        )
    return question.start or state.metering.raw_horizon, question.end or LAST_SECOND
