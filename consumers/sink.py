"""What the pipeline drives. The store is a sink, and so are an exported table and a user's loop or `Consumer`.

One rule holds for a sink's methods. They run one at a time on the pipeline's thread, where they may block. Those
that are `async` can also wait for something in trio, by awaiting `threads.in_trio`, and they await nothing else of
trio's. Only `extract` runs on other threads.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct

from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.chain import Position
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.wire.records import Network, Open, Record, Trailer

_Extract = TypeVar("_Extract")


class Buffered(Struct, Generic[_Extract]):
    """What has arrived of one ledger, for whoever needs it again later. `ledger` is set once it has passed its checks.

    `size` is about the bytes that it stands for.
    """

    opened: Open
    batches: list[TxBatch] = []
    extracts: list[_Extract] = []
    trailers: list[Trailer] = []
    ledger: Ledger | None = None
    size: int = 0

    def records(self) -> list[Record]:
        assert self.ledger
        return [self.opened, *(batch.columns.run for batch in self.batches), *self.trailers, self.ledger.close]


class Sink:
    """For each ledger: open, add..., trailer..., prepare, and then commit or abort. After commits comes a flush."""

    # Whether the ledger that `commit` gets must have its contents, which are then held until the close.
    reads_contents = False
    # Whether its methods may block for longer than a batch takes.
    blocks = True
    # Whether one flush can make several commits durable.
    shares_flushes = False
    # Whether a cancelled run, if this sink resumes, first gives it the whole ledgers that a pipe still holds.
    drains = True
    # Whether a kill loses its last ledgers even after a flush.
    lags = False
    # How many times the usual number of ledgers a cluster's worker should read at a time.
    range_scale = 1

    def position(self) -> Position | None:
        """Where it stands, or None if it keeps no position."""
        return None

    def begin(self, position: Position) -> None:
        """Its first ledger has opened. Keep this, durably, and give it as the position until a ledger is committed."""

    def known_hash(self, sequence: int) -> bytes | None:
        """The hash of an earlier ledger, if it remembers that."""
        return None

    def remote(self, until: int) -> "Callable[[], Remote]":
        """What makes its stand-in on a worker, in a run whose last ledger closed at `until`. This is pickled."""
        raise UsageError("a scheduler's workers can't feed a loop or a consumer of your own", hint="Drop `scheduler=`.")

    def extract(self, batch: TxBatch) -> Any:
        """On any worker thread, and in any order. `add` gets the result."""

    async def announce(self, network: Network) -> None: ...

    async def open(self, ledger: Open) -> None: ...

    async def add(self, extract: Any) -> None: ...

    async def trailer(self, record: Trailer) -> None: ...

    async def prepare(self) -> None:
        """All transactions are in. This comes again if more trailers follow."""

    async def presync(self) -> None:
        """It is prepared, and its CLOSE has not come yet: use the wait to leave the flush less to do."""

    async def commit(self, ledger: Ledger) -> None: ...

    async def abort(self) -> None: ...

    async def flush(self) -> None:
        """Make the committed ledgers durable."""

    async def keep_waiting(self, frames: Mapping[int, bytes]) -> None:
        """Keep these ledgers for the next run, by sequence. See `stream/wire/waiting.py`.

        This comes when input pauses, unless the sink `lags`, and when the run ends.
        """

    def waiting(self) -> Mapping[int, bytes]:
        """What it has kept of those. It may drop any that it has committed."""
        return {}

    def is_durable(self, sequence: int) -> bool:
        """Whether a ledger that it committed is safe. One that a failure took with it never will be."""
        return True

    def tidy(self) -> bool:
        """No ledger is pending and no input waits: do one short step of housekeeping. False if there was none."""
        return False


class Remote(Sink):
    """A sink's stand-in on a cluster's worker, for one range. Its `extract` is called, and then these two.

    What they return is pickled, and the real sink's `add` gets each item once the ledger is known to be of its chain.
    """

    def pack(self, ledger: Ledger, extracts: list[Any]) -> list[Any]:
        """A ledger has passed its checks."""
        return extracts

    def finish(self) -> list[Any]:
        """The range has ended. These items go with its last ledger."""
        return []
