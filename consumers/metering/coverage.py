"""What a meter has seen, and so which of its totals are complete and which are final."""

from msgspec import Struct

from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.stream.source import FIRST_LEDGER
from headerlast.stream.times import LAST_SECOND


class Seen(Struct, frozen=True):
    """A meter's ledgers, the seconds in which they closed, and the seconds in which their readings count.

    No later ledger can change a total that ends by `final_until`. The last four fields are those of `Coverage`.
    """

    number: int
    meter: Meter
    ledgers: range
    closes: range
    readings: range
    retired: bool
    final_until: int
    silences_from: int
    unchecked_until: int
    kept_until: int
    any_contract_until: int

    @property
    def whole_from(self) -> int:
        """The time from which no reading can lie in a ledger before the meter's first."""
        return self.closes.start + self.meter.earliness * (self.ledgers.start > FIRST_LEDGER)

    @property
    def whole_until(self) -> int:
        """A retired meter misses the readings that were late at its last ledger."""
        return max(self.closes.stop - (self.meter.lateness or 0) * self.retired, self.kept_until)

    def is_whole(self, times: range) -> bool:
        return self.whole_from <= times.start and times.stop <= self.whole_until


def final_until(meter: Meter, last_close: int, kept_until: int) -> int:
    return kept_until if meter.lateness is None else max(kept_until, last_close - meter.lateness)


def seen_by(state: State, number: int, meter: Meter) -> Seen | None:
    """What a meter has seen, or None before its first ledger."""
    coverage = state.metering.coverage.get(number)
    if not (coverage and state.tip):
        return None
    retired = coverage.last_ledger is not None
    last_time = state.tip.close_time if coverage.last_time is None else coverage.last_time
    return Seen(
        number,
        meter,
        range(coverage.first_ledger, (coverage.last_ledger or state.tip.sequence) + 1),
        range(coverage.first_time, last_time + 1),
        range(coverage.earliest, max(coverage.latest, last_time) + 1),
        retired,
        LAST_SECOND if retired else final_until(meter, last_time, coverage.kept_until),
        coverage.silences_from,
        coverage.unchecked_until,
        coverage.kept_until,
        coverage.any_contract_until,
    )
