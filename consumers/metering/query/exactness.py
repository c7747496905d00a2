"""Which instants a store can still cut at, and the nearest range to one that it can't."""

from itertools import takewhile

from msgspec import Struct

from headerlast.consumers.metering.buckets import DAY, QUARTER
from headerlast.consumers.metering.query.question import Question


class Horizons(Struct, frozen=True):
    """The times from which raw readings and hourly buckets are kept."""

    raw: int
    hours: int

    def exact(self, edge: int) -> bool:
        return edge % DAY == 0 or edge >= (self.hours if edge % QUARTER == 0 else self.raw)

    def nearest_range(self, start: int, end: int, question: Question) -> tuple[int, int]:
        start, end = self._near(start)[0], self._near(end)[0]
        while True:
            if end <= start:
                end = next(time for time in self._near(start) if time > start)
            wrong = [edge for edge in takewhile(end.__gt__, question.edges(start)) if not self.exact(edge)]
            if not wrong:
                return start, end
            start = next(filter(self.exact, question.edges(wrong[-1])))

    def _near(self, edge: int) -> list[int]:
        around = (edge - edge % width + step for width in (DAY, QUARTER) for step in (0, width))
        return sorted(filter(self.exact, [edge, self.raw, self.hours, *around]), key=lambda time: abs(time - edge))
