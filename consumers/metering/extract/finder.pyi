from headerlast.consumers.metering.extract.patterns import Pattern
from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.extract.rules import Rules
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.walker import Spans

class Finder:
    def __init__(self, patterns: list[Pattern], key_prefix: bytes) -> None: ...
    def find(self, columns: Columns, spans: Spans, rules: Rules) -> tuple[Accepted, list[tuple[int, int]]]:
        """The ordinary readings; and for each odd one, how many of those precede it, and its place in `spans`."""
