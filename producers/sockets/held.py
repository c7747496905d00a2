"""HELD, the record by which a server says which ledgers it has, just before a GOODBYE of reason NOT_HELD.

GOODBYE's own body can't grow, since peers read it strictly. They skip a type that they don't know.
"""

import re
import struct

from headerlast.stream.wire.records import Goodbye, Reason, Record, Unknown

_TYPE = 0x484C0005
_BODY = struct.Struct(">II")


def not_held(held: range) -> list[Record]:
    """The two records that end such a stream."""
    message = f"it holds only ledgers {held.start} to {held[-1]}"
    return [Unknown(_TYPE, _BODY.pack(held.start, held[-1])), Goodbye(Reason.NOT_HELD, message)]


def oldest_in(record: Record) -> int | None:
    """The first ledger that a HELD names or, from a server that sends none, a GOODBYE's message."""
    if isinstance(record, Unknown) and record.type == _TYPE and len(record.body) >= _BODY.size:
        return int(_BODY.unpack_from(record.body)[0])
    match = isinstance(record, Goodbye) and re.search(r"ledgers (\d{1,10}) to", record.message)
    return int(match[1]) if match else None
