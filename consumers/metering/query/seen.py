"""What a meter has seen, and so which of its totals are complete and which are final."""

from msgspec import Struct

from headerlast.consumers.db.state import State
from headerlast.consumers.metering.extract.rules import MAX_AHEAD_SECONDS
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.source import FIRST_LEDGER


class Seen(Struct, frozen=True):
    """A meter's ledgers, the seconds in which they closed, and the seconds in which their readings are dated."""

    meter: Meter
    ledgers: range
    closes: range
    readings: range
    retired: bool

    @property
    def whole_from(self) -> int:
        """The time from which no reading can lie in a ledger before the meter's first."""
        return self.closes.start + MAX_AHEAD_SECONDS * (self.meter.dated and self.ledgers.start > FIRST_LEDGER)

    @property
    def lateness(self) -> int | None:
        """How long after its time a reading may still arrive, or None if there is no limit."""
        if not self.meter.dated:
            return 0
        return None if self.meter.max_lateness is None else int(self.meter.max_lateness)

    def is_final(self, end: int) -> bool:
        """Whether no later ledger can change a total that ends here."""
        return self.retired or (self.lateness is not None and self.closes[-1] >= end + self.lateness)


def seen_by(state: State, number: int, meter: Meter) -> Seen | None:
    """None for a meter that has seen no ledger yet."""
    coverage = state.metering.coverage.get(number)
    if not (coverage and state.tip):
        return None
    last_time = state.tip.close_time if coverage.last_time is None else coverage.last_time
    return Seen(
        meter,
        range(coverage.first_ledger, (coverage.last_ledger or state.tip.sequence) + 1),
        range(coverage.first_time, last_time + 1),
        range(coverage.earliest, max(coverage.latest, last_time) + 1),
        retired=coverage.last_ledger is not None,
    )
