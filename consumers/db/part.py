"""What the store's writer needs from each of its parts, such as the archive and the rollup."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import Generic, TypeVar

from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.records import Open, Trailer

_Extract = TypeVar("_Extract")


class Due(IntEnum):
    """How soon a part needs its next step of housekeeping."""

    NEVER = 0
    WHEN_IDLE = 1
    NOW = 2


class Part(ABC, Generic[_Extract]):
    """Stages a ledger inside the transaction that the writer holds, and changes the state as it goes.

    A part can't undo anything: after an abort or a failure, the writer makes new parts from what is stored.
    """

    # The work on a batch that needs no database. It runs on any thread, in any order, and can be pickled. Its result
    # is never changed, since that is added again if a lost connection undoes its ledger.
    extract: Callable[[Columns], _Extract]

    @abstractmethod
    def open(self, ledger: Open) -> None: ...

    @abstractmethod
    def add(self, extract: _Extract) -> None:
        """The next batch, in apply order."""

    def trailer(self, record: Trailer) -> None:
        """A record that follows the transactions. It may come after `prepare`."""

    @abstractmethod
    def prepare(self) -> None:
        """All transactions are in: write all that can be written before the close. It comes once for a ledger."""

    def commit(self, ledger: Ledger) -> None:
        """The ledger has closed. Users are waiting, so this changes only the state."""

    def due(self) -> Due:
        """Asked after each durable commit, and while no input waits. It must cost next to nothing."""
        return Due.NEVER

    def tidy(self) -> None:
        """One bounded step of housekeeping, between ledgers and in a transaction that also saves the state."""
