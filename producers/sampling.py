"""Shows a reader one ledger from below its tip, so that it can tell a server that lags from another chain."""

from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Close, Goodbye, Open, Reason, Record


def sample(header: Header) -> list[Record]:
    """Only the header of such a ledger is looked at. The GOODBYE allows it to come out of turn."""
    opened = Open(header.sequence, header.previous_hash, header.close_time, header.version, 0)
    return [Goodbye(Reason.FINISHED), opened, Close(header)]
