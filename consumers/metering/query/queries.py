"""The meters' share of `Store`."""

import contextlib
import functools
import logging
import pickle
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from datetime import tzinfo

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.readers import Queries
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.query import audit
from headerlast.consumers.metering.query.question import By, Question, Time, make_question
from headerlast.consumers.metering.query.selection import Selection
from headerlast.consumers.metering.query.statement import Statement, check_statement, make_statement
from headerlast.consumers.metering.query.volume import Answers, Volume, timetables
from headerlast.stream.errors import RefusedError
from headerlast.stream.limits import MIB
from headerlast.stream.times import LAST_SECOND, format_time, parse_duration

_log = logging.getLogger("headerlast")
# Ledgers close every few seconds, so a store that has had none for this long is not being kept up.
STALE_SECONDS = 600
# Sums past this size wait in a temporary file.
_SPOOL_BYTES = 4 * MIB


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
        window: str | Sequence[str] = (),
        final: bool = False,
    ) -> list[Volume]:
        """The total of each matching series, or of each of its periods. An end that is left out takes in all.

        `window` divides each total among tariff windows, such as `peak=mon-fri/07:00-22:00`, and `other`.
        Raises `RefusedError` if a total could not be exact; unless `partial`, if the range reaches outside the
        ledgers that the meter has seen; and with `final`, if a later ledger could still change a total.
        """
        question = make_question(start, end, tz, by, window, partial=partial, final=final)
        return list(self._volumes(device, meter, contract, question))

    def iter_volume(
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
        window: str | Sequence[str] = (),
        final: bool = False,
    ) -> Generator[Volume, None, None]:
        """The rows of `volume`, made as they are taken. Any refusal comes in place of the first row.

        All rows are of one moment. Their sums are read before the first is given, so a pause holds up no writer.
        """
        question = make_question(start, end, tz, by, window, partial=partial, final=final)
        return self._volumes(device, meter, contract, question)

    @contextlib.contextmanager
    def _selected(
        self,
        device: str | Sequence[str],
        meter: str | None,
        contract: str | None,
        check: Callable[[State, Selection], object] = lambda *_: None,
        since: int | None = None,
    ) -> Iterator[tuple[Database, State, Selection]]:
        """A snapshot, and a choice of series in it. An older store stays as it is if the choice or `check` fails."""
        self._readers.migrate(lambda db, state: check(state, Selection(db, state, device, meter, contract, since)))
        with self._readers.snapshot() as (db, state):
            yield db, state, Selection(db, state, device, meter, contract, since)

    @contextlib.contextmanager
    def _selected_raw(
        self, device: str | Sequence[str], meter: str | None, contract: str | None, question: Question
    ) -> Iterator[tuple[Database, State, Selection, range]]:
        """The same for single readings, with the times that are asked for."""
        with self._selected(device, meter, contract, lambda state, _: _raw_times(state, question)) as selected:
            yield *selected, _raw_times(selected[1], question)

    def _volumes(
        self, device: str | Sequence[str], meter: str | None, contract: str | None, question: Question
    ) -> Generator[Volume, None, None]:
        def check(state: State, chosen: Selection) -> object:
            return chosen.series(limit=1), timetables(state, chosen, question)

        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            with self._selected(device, meter, contract, check, question.start) as (db, state, chosen):
                series = chosen.series(listed=True, rejected_in=question)
                series.sort(key=lambda one: (one.meter, not one.contract, one.contract, one.unknown, one.device))
                for missing in sorted(set(chosen.devices) - {one.device for one in series if not one.unknown}):
                    _log.warning("%s", chosen.unknown(f"the device {missing}").message)
                answers = Answers(db, state, chosen, series, question)
                for sums in answers.read(series):
                    pickle.dump(sums, spool)
            spool.seek(0)
            for _ in series:
                yield from answers.rows(pickle.load(spool), alone=len(series) == 1)

    def statement(
        self,
        meter: str,
        *,
        start: Time,
        end: Time,
        tz: str | tzinfo = "UTC",
        window: str | Sequence[str] = (),
        accept: bool = False,
    ) -> Statement:
        """What each of a meter's devices used in a range, in a form that is the same whenever it is asked for.

        Raises `RefusedError` while anything in it could still change, for a meter that does not name its contracts,
        and, unless you `accept` them, if lines are flagged.
        """
        question = make_question(start, end, tz, None, window, partial=True, final=True)
        with self._selected((), meter, None, functools.partial(check_statement, question)) as (db, state, chosen):
            statement = make_statement(db, state, chosen, question)
        if not accept:
            statement.refuse_flags()
        return statement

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
        question = make_question(start, end, tz)
        with self._selected_raw(device, meter, contract, question) as (db, state, chosen, times):
            series = chosen.series()
            for missing in sorted({one.device for one in series if one.unknown}):
                refusal = chosen.unknown(f"the device {missing}")
                if series[0].unknown:
                    raise refusal
                _log.warning("%s", refusal.message)
            return list(audit.raw_readings(db, state, chosen, series, times))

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
        question = make_question(start, end, tz)
        with self._selected_raw(device, meter, contract, question) as (db, _, chosen, times):
            found = list(audit.rejected_readings(db, chosen, times))
        if not found:
            chosen.check_names()
        return found

    def series(
        self,
        device: str | Sequence[str] = (),
        *,
        meter: str | None = None,
        contract: str | None = None,
        silent: str | int | None = None,
    ) -> list[audit.SeriesStatus]:
        """Each matching series, with its sequence numbers and its last reading.

        `silent` is a duration, such as `2h`. It keeps the series that had no reading for so long before the last
        ledger's close, and adds those of a meter's `devices` that never had one.
        """
        seconds = None if silent is None else parse_duration(silent)
        with self._selected(device, meter, contract) as (db, state, chosen):
            if seconds is not None and state.tip and time.time() - state.tip.close_time > STALE_SECONDS:
                _log.warning(
                    "the store itself is stale: its last ledger closed at %s, and silence is measured up to then",
                    format_time(state.tip.close_time),
                )
            return list(audit.series_statuses(db, state, chosen, seconds))

    def silent_devices(self) -> dict[str, int]:
        """By running meter, other than of payments, how many devices have been silent for over its `max_silence`."""
        with self._readers.snapshot() as (db, state):
            return audit.silent_devices(db, state)


def _raw_times(state: State, question: Question) -> range:
    horizon = state.metering.raw_horizon
    if question.start is not None and question.start < horizon:
        raise RefusedError(
            f"single readings are kept only from {question.show(horizon)}",
            hint="Start there or later, or leave `start=` out.",
        )
    return range(question.start or horizon, question.end or LAST_SECOND)
