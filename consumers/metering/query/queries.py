"""The meters' share of `Store`."""

import logging
from collections.abc import Generator, Sequence
from datetime import tzinfo

from headerlast.consumers.db.readers import Queries
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.query import audit
from headerlast.consumers.metering.query.periods import By
from headerlast.consumers.metering.query.question import Question, Time, make_question
from headerlast.consumers.metering.query.row import Volume
from headerlast.consumers.metering.query.series import Filter, check_spelling
from headerlast.consumers.metering.query.volume import volumes_of
from headerlast.stream.errors import RefusedError
from headerlast.stream.times import LAST_SECOND, parse_duration

_log = logging.getLogger("headerlast")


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

        All rows are of one moment: the iterator holds a snapshot of the store until it ends or is closed.
        """
        question = make_question(start, end, tz, by, window, partial=partial, final=final)
        return self._volumes(device, meter, contract, question)

    def _volumes(
        self, device: str | Sequence[str], meter: str | None, contract: str | None, question: Question
    ) -> Generator[Volume, None, None]:
        with self._readers.snapshot() as (db, state):
            chosen = Filter(db, state, device, meter, contract, question.start)
            series = chosen.series(rejected_in=question)
            series.sort(key=lambda one: (one.meter, not one.contract, one.contract, one.unknown, one.device))
            for missing in sorted(set(chosen.devices) - {one.device for one in series if not one.unknown}):
                _log.warning("%s", chosen.unknown(f"the device {missing}").message)
            for _, volumes in volumes_of(db, state, chosen, series, question, alone=len(series) == 1):
                yield from volumes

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
        with self._readers.snapshot() as (db, state):
            chosen = Filter(db, state, device, meter, contract)
            times, series = _raw_times(state, question), chosen.series()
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
        with self._readers.snapshot() as (db, state):
            chosen = Filter(db, state, device, meter, contract)
            found = list(audit.rejected_readings(db, chosen, _raw_times(state, question)))
        if not found:
            check_spelling(chosen.devices)
        return found

    def series(
        self,
        device: str | Sequence[str] = (),
        *,
        meter: str | None = None,
        contract: str | None = None,
        silent: str | int | None = None,
    ) -> list[audit.SeriesCursor]:
        """Each matching series, with its pruning cursor and its last reading.

        `silent` is a duration, such as `2h`. It keeps the series that had no reading for so long before the last
        ledger's close, and adds those of a meter's `devices` that never had one.
        """
        seconds = None if silent is None else parse_duration(silent)
        with self._readers.snapshot() as (db, state):
            return list(audit.series_cursors(db, state, Filter(db, state, device, meter, contract), seconds))


def _raw_times(state: State, question: Question) -> range:
    horizon = state.metering.raw_horizon
    if question.start is not None and question.start < horizon:
        raise RefusedError(
            f"single readings are kept only from {question.show(horizon)}",
            hint="Start there or later, or leave --from out.",
        )
    return range(question.start or horizon, question.end or LAST_SECOND)
