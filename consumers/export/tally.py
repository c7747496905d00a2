"""What an export has done so far."""

from collections import Counter

from msgspec import Struct, field

from headerlast.consumers.summary import Summary


class Tally(Struct):
    """`rows` are by table. In a folder, a row counts once its file is in place."""

    summary: Summary = field(default_factory=Summary)
    rows: Counter[str] = field(default_factory=Counter)
