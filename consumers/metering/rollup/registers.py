"""Turns the running totals that cumulative meters read into the amounts that were used."""

from msgspec import Struct

from headerlast.consumers.db.database import Database
from headerlast.consumers.metering.buckets import MAX_UNITS

_MAX_REGISTERS = 200_000


class Register(Struct, frozen=True, gc=False):
    """A series' last reading. `base` is its value less the series' total, which lets `check` compare the two."""

    time: int
    value: int
    base: int


class Step(Struct, gc=False):
    """What a reading does. Without a `register` it doesn't count, and with a `reason` it is listed as rejected."""

    units: int = 0
    register: Register | None = None
    reason: str | None = None


def step(last: Register | None, time: int, value: int, rollover: int | None) -> Step:
    if rollover and not 0 <= value <= rollover:
        return Step(reason=f"unreadable: its value is outside a register that rolls over at {rollover}")
    if last is None:
        return Step(0, Register(time, value, value))
    if time <= last.time:
        return Step(reason=f"order: dated {last.time - time} s before the series' last reading, and not after it")
    units, reason = value - last.value, None
    if units < 0 and rollover:
        units += rollover
    elif units < 0:
        units, reason = 0, f"reset: the register fell from {last.value} to {value}"
    elif units > MAX_UNITS:
        return Step(reason="overflow: its rise would leave i128")
    return Step(units, Register(time, value, last.base + value - last.value - units), reason)


class Registers:
    """The table of that name, loaded and saved in bulk."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._known: dict[int, Register | None] = {}
        self._changed: dict[int, Register] = {}

    def load(self, series: list[int]) -> None:
        if missing := [one for one in series if one not in self._known]:
            self._known |= dict.fromkeys(missing)
            for one, time, value, base in self._db.query("SELECT * FROM registers WHERE series = ANY(?)", missing):
                self._known[one] = Register(time, int(value), int(base))

    def __getitem__(self, series: int) -> Register | None:
        return self._known[series]

    def __setitem__(self, series: int, register: Register) -> None:
        self._known[series] = self._changed[series] = register

    def save(self) -> None:
        self._db.save("registers", [(one, r.time, r.value, str(r.base)) for one, r in sorted(self._changed.items())])
        self._changed.clear()
        if len(self._known) > _MAX_REGISTERS:
            self._known.clear()
