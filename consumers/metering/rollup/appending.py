"""Writes the readings that count: all of them to `unfolded`, and those from the raw horizon on to `blocks`."""

from itertools import compress
from typing import Any

import msgspec

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.metering import MeteringState
from headerlast.consumers.metering.blocks import MAX_BLOCK_READINGS, Block, numbered, storable
from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.rollup.numbering import Series, take_numbers

# A large ledger is written as it arrives, so that little is left for its close.
_READINGS_AT_ONCE = 4 * MAX_BLOCK_READINGS


class Appender:
    """It works on whole columns, with no Python for each reading."""

    def __init__(self, db: Database, state: MeteringState) -> None:
        self._db = db
        self._state = state
        # The columns of a block, for the readings that are not written yet.
        self._waiting: list[list[Any]] = [[], [], [], [], [], []]
        self.ledger = 0

    def add(self, readings: Accepted, series: list[Series]) -> None:
        given: list[list[Any]] = [readings.times, readings.units, readings.sources, readings.tx_hashes]
        for waiting, column in zip(self._waiting, [*take_numbers(series), *given]):
            waiting += column
        if len(self._waiting[0]) >= _READINGS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, [[] for _ in self._waiting]
        for at in range(0, len(waiting[0]), _READINGS_AT_ONCE):
            self._write(*(column[at : at + _READINGS_AT_ONCE] for column in waiting))

    def _write(self, *given: list[Any]) -> None:
        ids, sequences, times, units, sources, hashes = given
        units = storable(units)
        backlog = self._state.backlog
        self._db.insert(
            "unfolded", [(backlog.appended.end, msgspec.json.encode(list(zip(ids, times, units))).decode())]
        )
        backlog.appended.end += 1
        backlog.readings += len(ids)
        columns = [ids, sequences, times, units, sources, hashes]
        if min(times) < self._state.raw_horizon:
            kept = list(map(self._state.raw_horizon.__le__, times))
            columns = [list(compress(column, kept)) for column in columns]
        starts = range(0, len(columns[0]), MAX_BLOCK_READINGS)
        self._db.insert("blocks", [self._block(*(c[at : at + MAX_BLOCK_READINGS] for c in columns)) for at in starts])

    def _block(self, *columns: list[Any]) -> tuple[int, int, bytes]:
        ids, sequences, times, units, sources, hashes = columns
        return numbered(Block(self.ledger, ids, sequences, times, units, sources, b"".join(hashes)), self._state.raw)
