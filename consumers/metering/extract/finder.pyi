from headerlast.consumers.metering.extract.matching import Shape
from headerlast.consumers.metering.extract.reading import Accepted, Rules
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.xdr.walker import Spans

class Finder:
    def __init__(self, shape: Shape, key_prefix: bytes) -> None: ...
    def find(self, columns: Columns, spans: Spans, rules: Rules) -> tuple[Accepted, list[tuple[int, int]]]:
        """The ordinary readings; and for each odd one, how many of those precede it, and its index in `spans`."""
