"""Reading a store."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import groupby
from typing import Self

from msgspec import Struct

from headerlast.consumers.archive import lookup
from headerlast.consumers.db.locations import DEFAULT_DB, Location, connect
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.query import audit
from headerlast.consumers.metering.query.periods import By
from headerlast.consumers.metering.query.series import Filter, Series
from headerlast.consumers.metering.query.volume import Answer, Question, Volume
from headerlast.consumers.metering.registry import stored_meters
from headerlast.consumers.store.checking import check_store
from headerlast.stream.contents.transaction import Transaction
from headerlast.stream.errors import RefusedError, UsageError
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.times import LAST_SECOND, format_time, parse_time, parse_zone

Time = str | int | datetime


class Status(Struct, frozen=True):
    """What a store holds. Retentions are in seconds. `meters` gives each one's first ledger, if it has seen one."""

    network: str | None
    first_ledger: int | None
    last_ledger: int | None
    last_hash: bytes | None
    last_close_time: datetime | None
    transactions: int
    readings: int
    raw_readings: int
    rejected_readings: int
    series: int
    meters: dict[str, int | None]
    archive_first_ledger: int | None
    raw_horizon: datetime
    hourly_horizon: datetime
    raw_retention: int
    hourly_retention: int
    ledger_retention: int


def parse_hash(tx_hash: str | bytes) -> bytes:
    text = tx_hash.hex() if isinstance(tx_hash, bytes) else tx_hash.strip().lower().removeprefix("0x")
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise UsageError(f"{text[:80]!r} is not a transaction hash: one has 64 hex digits")
    return bytes.fromhex(text)


class Store:
    """A store, open for reading: a SQLite path or a `postgresql://` URL. Use it from one thread at a time.

    It can be read beside its writer. Each call sees whole, closed ledgers as of one moment. Times are ISO 8601,
    Unix seconds or datetimes, and are in `tz` if they have no offset. A range includes `start` and not `end`.
    """

    def __init__(self, db: Location = DEFAULT_DB) -> None:
        self._db = connect(db, write=False)

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _snapshot(self) -> Iterator[State]:
        with self._db.transaction():
            yield State.load(self._db)

    def status(self) -> Status:
        with self._snapshot() as state:
            meters, tip = stored_meters(self._db), state.tip
        return Status(
            network=state.network,
            first_ledger=state.first_ledger,
            last_ledger=tip.sequence if tip else None,
            last_hash=tip.header.hash if tip else None,
            last_close_time=datetime.fromtimestamp(tip.close_time, UTC) if tip else None,
            transactions=state.transactions,
            readings=state.readings,
            raw_readings=state.raw.end - state.raw.watermark,
            rejected_readings=state.rejected.end - 1,
            series=state.series,
            meters={m.name: seen.first_ledger if (seen := state.coverage.get(n)) else None for n, m in meters.items()},
            archive_first_ledger=next(iter(state.archived), None),
            raw_horizon=datetime.fromtimestamp(state.raw_horizon, UTC),
            hourly_horizon=datetime.fromtimestamp(state.hour_horizon, UTC),
            raw_retention=state.raw_retention,
            hourly_retention=state.hourly_retention,
            ledger_retention=state.ledger_retention,
        )

    def transaction(self, tx_hash: str | bytes) -> Transaction | None:
        """The archived transaction with this hash, or with this inner hash."""
        wanted = parse_hash(tx_hash)
        with self._snapshot() as state:
            return lookup.find_transaction(self._db, state, wanted)

    def ledger_xdr(self, sequence: int) -> bytes | None:
        """An archived ledger as a `LedgerCloseMeta`: the original bytes, if it came as one."""
        with self._snapshot() as state:
            if sequence not in state.archived:
                return None
            return to_lcm(lookup.ledger_records(self._db, state, sequence), str(state.network))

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
        with self._snapshot() as state:
            meters, chosen = self._choose(state, device, meter, contract)
            series = sorted(chosen.series(self._db), key=lambda one: (one.meter, one.contract, one.device))
            return list(self._volumes(state, meters, chosen, series, question))

    def _volumes(
        self, state: State, meters: dict[int, Meter], chosen: Filter, series: list[Series], question: Question
    ) -> Iterator[Volume]:
        # With no series to show, a range that was not seen is still refused, and not taken for no usage.
        numbers = sorted({one.meter for one in series}) or [n for n in chosen.meter_ids if n in state.coverage]
        answers = {
            n: Answer(self._db, state, n, meters[n], question, [s for s in series if s.meter == n]) for n in numbers
        }
        for number, group in groupby(series, lambda one: one.meter):
            yield from answers[number].volumes(list(group))

    def _choose(
        self, state: State, device: str | Sequence[str], meter: str | None, contract: str | None
    ) -> tuple[dict[int, Meter], Filter]:
        meters = stored_meters(self._db)
        if not (state.tip and meters):
            raise RefusedError("the store holds no ledger yet")
        chosen = Filter(meters, device, meter, contract)
        if not state.coverage.keys() & chosen.meter_ids:
            raise RefusedError(f"the meter {meter} has seen no ledger yet: it starts at {state.tip.sequence + 1}")
        return meters, chosen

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
        with self._snapshot() as state:
            meters, chosen = self._choose(state, device, meter, contract)
            span = _raw_span(state, question)
            return [
                r
                for one in chosen.series(self._db)
                for r in audit.raw_readings(self._db, meters[one.meter], one, *span)
            ]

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
        with self._snapshot() as state:
            meters, chosen = self._choose(state, device, meter, contract)
            found = list(audit.rejected_readings(self._db, meters, chosen, *_raw_span(state, question)))
        if not found:
            chosen.check_spelling()
        return found

    def series(
        self, device: str | Sequence[str] = (), *, meter: str | None = None, contract: str | None = None
    ) -> list[audit.SeriesCursor]:
        """Each matching series, with its pruning cursor."""
        with self._snapshot() as state:
            meters, chosen = self._choose(state, device, meter, contract)
            return [
                audit.series_cursor(self._db, meters[one.meter], one, state.raw_horizon)
                for one in chosen.series(self._db)
            ]

    def check(self) -> list[str]:
        """Verify the archive again, and compare the tiers with each other. Returns what is wrong, up to 100 things."""
        with self._snapshot() as state:
            return check_store(self._db, state)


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
    if question.start is not None and question.start < state.raw_horizon:
        since = format_time(state.raw_horizon, question.zone)
        raise RefusedError(
            f"single readings are kept only from {since}", hint="Start there or later, or leave --from out."
        )
    return question.start or state.raw_horizon, question.end or LAST_SECOND
