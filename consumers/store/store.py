"""Reading a store."""

from datetime import UTC, datetime
from itertools import chain, islice
from typing import Self

from msgspec import Struct

from headerlast.consumers.archive.checking import check_archive
from headerlast.consumers.archive.queries import ArchiveQueries
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.locations import DEFAULT_DB, Location
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.checking import check_metering
from headerlast.consumers.metering.query.queries import MeterQueries
from headerlast.consumers.metering.registry import StoredMeter, list_meters, stored_meters
from headerlast.consumers.store.opening import StoreReaders, as_migrated
from headerlast.consumers.store.source import ArchiveSource
from headerlast.stream.errors import DataError
from headerlast.stream.source import Bound, Source

_MAX_PROBLEMS = 100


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


class Store(ArchiveQueries, MeterQueries):
    """A store, open for reading: a SQLite path or a `postgresql://` URL. Threads may share it.

    It can be read beside its writer. Each call sees whole, closed ledgers as of one moment. Times are ISO 8601,
    Unix seconds or datetimes, and are in `tz` if they have no offset. A range includes `start` and not `end`.
    """

    def __init__(self, db: Location = DEFAULT_DB) -> None:
        self._readers = StoreReaders(db)

    def close(self) -> None:
        self._readers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def status(self) -> Status:
        with self._readers.snapshot() as (db, state):
            return status_of(db, state)

    def meters(self) -> list[StoredMeter]:
        """Each meter's definition, and the ledgers that it has seen."""
        with self._readers.snapshot() as (db, state):
            return list_meters(db, state)

    def source(self, start: Bound | None = None, end: Bound | None = None, *, follow: bool = False) -> Source:
        """The archived ledgers as a source, or only those from `start` to `end`, which are as in `consume`.

        With `follow` it waits at the tip for what the store's writer commits. It has connections of its own, so it
        can be read after the store is closed.
        """
        return ArchiveSource(self._readers.location, start, end, follow=follow)

    def check(self) -> list[str]:
        """Verify the archive again, and compare the tiers with each other. Returns what is wrong, up to 100 things.

        An older store keeps its format.
        """
        self._readers.check_open()
        with as_migrated(self._readers.location) as db:
            return problems_of(db, State.load(db))


def problems_of(db: Database, state: State) -> list[str]:
    try:
        return db.damage() or list(islice(chain(check_archive(db, state), check_metering(db, state)), _MAX_PROBLEMS))
    except DataError as error:
        return [error.message]


def status_of(db: Database, state: State) -> Status:
    meters, tip = stored_meters(db), state.tip
    return Status(
        network=state.network,
        first_ledger=state.first_ledger,
        last_ledger=tip.sequence if tip else None,
        last_hash=tip.header.hash if tip else None,
        last_close_time=datetime.fromtimestamp(tip.close_time, UTC) if tip else None,
        transactions=state.transactions,
        readings=state.metering.readings,
        raw_readings=state.metering.raw.end - state.metering.raw.watermark,
        rejected_readings=state.metering.rejected.end - 1,
        series=state.metering.series - state.metering.deleted_series,
        meters={
            m.name: seen.first_ledger if (seen := state.metering.coverage.get(n)) else None for n, m in meters.items()
        },
        archive_first_ledger=next(iter(state.archived), None),
        raw_horizon=datetime.fromtimestamp(state.metering.raw_horizon, UTC),
        hourly_horizon=datetime.fromtimestamp(state.metering.hour_horizon, UTC),
        raw_retention=state.metering.raw_retention,
        hourly_retention=state.metering.hourly_retention,
        ledger_retention=state.archive.retention,
    )
