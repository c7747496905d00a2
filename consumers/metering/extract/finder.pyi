from headerlast.consumers.metering.extract.patterns import Pattern
from headerlast.consumers.metering.extract.reading import Reading
from headerlast.consumers.metering.extract.rules import Rules
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.walker import Spans

class Finder:
    def __init__(self, patterns: list[Pattern], key_prefix: bytes) -> None: ...
    def find(self, columns: Columns, spans: Spans, rules: Rules) -> tuple[list[Reading | None], list[tuple[int, int]]]:
        """The readings in order, with None for each odd one; and for each of those, its place there and in `spans`."""
