"""Runs a connection's bulk writes on a thread, so that a database server works while the next rows are made."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from headerlast.consumers.db.database import Row

# Each write costs round trips, so new rows wait until there are this many. A piece is worth many other rows.
_ROWS, _ROWS_OF = 2048, {"pieces": 64}
_MAX_WRITES = 16


class WriteBehind:
    """A write that fails raises from every later `finish`, until `discard`, so its transaction can't go on."""

    def __init__(self, insert: Callable[[str, Sequence[Row]], None]) -> None:
        self._insert = insert
        self._thread = ThreadPoolExecutor(1, "headerlast-writes")
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._writes: deque[Future[object]] = deque()

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        self._rows[table] += rows
        if len(self._rows[table]) >= _ROWS_OF.get(table, _ROWS):
            self.start(self._insert, table, self._rows.pop(table))

    def start(self, write: Callable[..., object], *arguments: object) -> None:
        self._writes.append(self._thread.submit(write, *arguments))
        self._wait(leave=_MAX_WRITES)

    def finish(self) -> None:
        """Return once the server has all that was given."""
        while self._rows:
            self.start(self._insert, *self._rows.popitem())
        self._wait(leave=0)

    def discard(self) -> None:
        """Drop what has not begun, and return once the connection is free."""
        self._rows.clear()
        for write in reversed(self._writes):
            write.cancel()
        while self._writes:
            with contextlib.suppress(Exception):
                self._writes.pop().result()

    def close(self) -> None:
        self.discard()
        self._thread.shutdown()

    def _wait(self, leave: int) -> None:
        while len(self._writes) > leave:
            self._writes[0].result()
            self._writes.popleft()
