"""A row of an answer."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct


def to_decimal(units: int, decimals: int) -> Decimal:
    """Exact whatever the context's precision, which arithmetic on a Decimal would not be."""
    return Decimal(f"{units}e-{decimals}")


class Volume(Struct, frozen=True, gc=False):
    """A series' total over [start, end), or over the `window` in it, in the ledgers up to `through_ledger`.

    `seen` is how much of that time the meter's ledgers cover, so a count of 0 means no reading only where it
    is `all`. `eventless` is whether some of those ledgers lacked the classic events that the meter counts.
    A total is `final` once no later ledger can change it. `rejected` counts the series' rejected readings, by the
    quarter hour in which their ledgers closed. `overflow` marks a total that is exact but does not fit an i128, and
    `unknown` a device that has never had a reading that counted, and was named or had some rejected. `asset` is given
    where the contract's id proves it.
    """

    meter: str
    contract: str
    device: str
    start: datetime
    end: datetime
    total: Decimal
    units: int
    count: int
    seen: Literal["all", "part", "none"]
    through_ledger: int
    eventless: bool
    window: str | None = None
    final: bool = False
    rejected: int = 0
    overflow: bool = False
    unknown: bool = False
    asset: str | None = None

    @property
    def complete(self) -> bool:
        return self.seen == "all"
