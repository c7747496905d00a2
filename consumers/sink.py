"""What the pipeline drives. The store is a sink, and so is the adapter around a user's `Consumer`.

A sink's methods run one at a time on the pipeline's thread. One that has something to wait for yields the
awaitable, and goes on once trio has awaited it. If that fails or is cancelled, the method is not resumed.
"""

from collections.abc import Awaitable, Iterable
from typing import Any

from msgspec import Struct

from headerlast.consumers.db.part import Extractor
from headerlast.stream.errors import UsageError
from headerlast.stream.tables.batch import TxBatch
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Open, Trailer

Waits = Iterable[Awaitable[object]]


class Position(Struct, frozen=True):
    """The last ledger that a sink has. `first_ledger` is its first, where it knows that."""

    network: str | None
    header: Tip
    first_ledger: int = 0


class Sink:
    """For each ledger: open, add..., trailer..., prepare, and then commit or abort. After commits comes a flush."""

    # Whether it has a position once it has committed a ledger.
    resumes = False
    # Whether one flush can make several commits durable.
    shares_flushes = False
    # Whether the ledger that `commit` gets must have its contents, which are then held until the close.
    reads_contents = False

    def position(self) -> Position | None:
        return None

    def owed(self) -> int | None:
        """The ledger at which a run began that never got as far as giving this sink a position."""
        return None

    def owe(self, sequence: int) -> None:
        """This sink has no position yet, and others are about to commit this ledger."""

    def known_hash(self, sequence: int) -> bytes | None:
        """The hash of an earlier ledger, if it remembers that."""
        return None

    def extractor(self, until: int) -> Extractor[Any]:
        """`extract`, for workers on other machines, in a run whose last ledger closed at `until`."""
        raise UsageError("a scheduler's workers can't feed a consumer of your own")

    def extract(self, batch: TxBatch) -> Any:
        """On any worker thread, and in any order. `add` gets the result."""
        return batch

    def open(self, ledger: Open) -> Waits:
        return ()

    def add(self, extract: Any) -> Waits:
        return ()

    def trailer(self, record: Trailer) -> Waits:
        return ()

    def prepare(self) -> Waits:
        """All transactions are in. This comes again if more trailers follow."""
        return ()

    def presync(self) -> Waits:
        """It is prepared, and its CLOSE has not come yet: use the wait to leave the flush less to do."""
        return ()

    def commit(self, ledger: Ledger) -> Waits:
        return ()

    def abort(self) -> Waits:
        return ()

    def flush(self) -> Waits:
        """Make the committed ledgers durable."""
        return ()

    def is_durable(self, sequence: int) -> bool:
        """Whether a ledger that it committed is safe. One that a failure took with it never will be."""
        return True

    def tidy(self) -> bool:
        """No ledger is pending and no input waits: do one short step of housekeeping. False if there was none."""
        return False


class ClosedSink(Sink):
    """A sink that wants each ledger whole, once it is verified."""

    reads_contents = True

    def take(self, ledger: Ledger) -> Waits:
        raise NotImplementedError

    def commit(self, ledger: Ledger) -> Waits:
        return self.take(ledger)
