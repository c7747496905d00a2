"""Writes the readings that count: all of them to `unfolded`, and those from the raw horizon on to `blocks`."""

from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.metering import MeteringState
from headerlast.consumers.metering.blocks import MAX_BLOCK_READINGS, Block, numbered, storable
from headerlast.consumers.metering.extract.reading import Reading
from headerlast.consumers.metering.rollup.series import Series

# A large ledger is written as it arrives, so that little is left for its close.
_READINGS_AT_ONCE = 4 * MAX_BLOCK_READINGS
_ID, _SEQUENCES, _TIMESTAMP, _UNITS, _SOURCE, _TX_HASH = map(
    attrgetter, ("id", "sequences", "timestamp", "units", "source", "tx_hash")
)


class Appender:
    """It works on whole columns, with no Python for each reading."""

    def __init__(self, db: Database, state: MeteringState) -> None:
        self._db = db
        self._state = state
        self._readings: list[Reading] = []
        self._series: list[Series] = []
        self.ledger = 0

    def add(self, readings: list[Reading], series: list[Series]) -> None:
        self._readings += readings
        self._series += series
        if len(self._readings) >= _READINGS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        while self._readings:
            self._write(self._readings[:_READINGS_AT_ONCE], self._series[:_READINGS_AT_ONCE])
            del self._readings[:_READINGS_AT_ONCE], self._series[:_READINGS_AT_ONCE]

    def _write(self, readings: list[Reading], series: list[Series]) -> None:
        ids, times, units = (
            list(map(_ID, series)),
            list(map(_TIMESTAMP, readings)),
            storable(list(map(_UNITS, readings))),
        )
        backlog = self._state.backlog
        self._db.insert(
            "unfolded", [(backlog.appended.end, msgspec.json.encode(list(zip(ids, times, units))).decode())]
        )
        backlog.appended.end += 1
        backlog.readings += len(readings)
        sequences = list(map(next, map(_SEQUENCES, series)))
        columns = [ids, sequences, times, units, list(map(_SOURCE, readings)), list(map(_TX_HASH, readings))]
        if min(times) < self._state.raw_horizon:
            kept = list(map(self._state.raw_horizon.__le__, times))
            columns = [list(compress(column, kept)) for column in columns]
        starts = range(0, len(columns[0]), MAX_BLOCK_READINGS)
        self._db.insert("blocks", [self._block(*(c[at : at + MAX_BLOCK_READINGS] for c in columns)) for at in starts])

    def _block(self, *columns: list[Any]) -> tuple[int, int, bytes]:
        ids, sequences, times, units, sources, hashes = columns
        return numbered(Block(self.ledger, ids, sequences, times, units, sources, b"".join(hashes)), self._state.raw)
