"""A piece's event table."""

from msgspec import Struct


class Events(Struct, frozen=True, gc=False):
    """A piece's event table. `fees` and `refunds` count the events of those stages in the ledger's earlier pieces."""

    table: bytes
    close_time: int
    fees: int
    refunds: int
