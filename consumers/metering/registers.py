"""Turns the running totals that a cumulative meter reads into the amounts that were used. No I/O happens here.

An ordinary rise counts at once. A fall or a leap is held, and the next reading shows what it was: a glitch, a real
surge, a wrap or a reset. Where that stays in doubt, the rule that counts less is taken.

A register's `base` is its value less all that it has counted. So a rise leaves the base alone, and the base jumps
wherever the dial moves without use. loops.pyx takes the commonest case itself: a rise at no more than the highest
rate so far, with nothing held, that stays below any former value.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from headerlast.consumers.metering.meter import Meter

# A rise at over this many times the series' highest rate is a leap.
LEAP_FACTOR = 100
# So many falls are remembered, each until the register has passed its value again.
MAX_FALLS = 4


class Shown(Struct, array_like=True, gc=False):
    """A reading of a register, with what a raw reading needs besides."""

    time: int
    value: int
    source: str | None = None
    tx_hash: bytes = b""
    covered: bool = False


class Hold(Struct, array_like=True, gc=False):
    """The held reading. Some reading has been held since the timestamp `since`, which flags rows from `start` on."""

    shown: Shown
    since: int
    start: int


class Fall(Struct, array_like=True, gc=False):
    """Where a register stood before it fell, in case it comes back."""

    value: int
    base: int


class Register(Struct, array_like=True, omit_defaults=True, gc=False):
    """A series' last good reading, and its highest rate as a rise in so many seconds. `falls` are oldest first.

    A rebuild that takes over a dial from the old meter has had the readings up to `taken_until` already.
    `stood_still` is whether a reading has added nothing while no rate was known.
    """

    time: int
    value: int
    base: int
    peak_rise: int = 0
    peak_seconds: int = 1
    hold: Hold | None = None
    falls: list[Fall] = []
    taken_until: int = -1
    stood_still: bool = False

    @property
    def heard(self) -> int:
        return self.hold.shown.time if self.hold else self.time

    def shift(self, units: int) -> None:
        """Note that so many of the units that it has risen by are not in its series' total."""
        self.base += units
        for fall in self.falls:
            fall.base += units

    def is_leap(self, rise: int, seconds: int) -> bool:
        """While no rate is known, a rise is one if it doubles the register, or adds over 1% to one that stood still."""
        if self.peak_rise:
            return rise * self.peak_seconds > LEAP_FACTOR * self.peak_rise * seconds
        return rise > 0 and (rise >= self.value or (self.stood_still and LEAP_FACTOR * rise > self.value))

    def falls_undone(self, value: int) -> int:
        """For how many of its last falls a value is near or above what the dial would show without them."""
        return sum(10 * value >= 9 * (self.value - self.base + fall.base) for fall in self.falls)


class Step:
    """Moves a register by one reading, and says what became of that and of any that was held.

    `final_until` is the earliest time at which units may still count. `changed_hands` tells whether the device had one
    customer at a time and another at a later one. `listed` are the readings for the list of rejections, and `marks`
    have a kind, a start, a stop, a jump of the base, and for a fall the value before it.
    """

    def __init__(
        self, register: Register, meter: Meter, final_until: int, changed_hands: Callable[[int, int], bool]
    ) -> None:
        self._register, self._rollover, self._silence = register, meter.rollover, meter.silence
        self._final_until, self._changed_hands = final_until, changed_hands
        self.counted: list[tuple[Shown, int]] = []
        self.listed: list[tuple[Shown, str]] = []
        self.marks: list[tuple[Literal["held", "reset", "wrap"], int, int, str, str | None]] = []

    def counts_at(self, shown: Shown) -> int:
        """A rise was used before its reading."""
        return max(shown.time - 1, self._final_until)

    def take(self, new: Shown) -> None:
        register, hold = self._register, self._register.hold
        if new.time <= register.heard:
            if new.time > register.taken_until:
                early = register.heard - new.time
                self.listed.append((new, f"order: dated {early} s before the series' last reading, and not after it"))
            return
        verdict = self._resolve(hold, new) if hold else None
        if self._is_ordinary(new):
            self._count(new, new.value - register.value)
            register.hold = None
        elif hold and verdict == "glitch":
            still_low = max(hold.shown.value, new.value) < register.value
            register.hold = Hold(new, hold.since if still_low else new.time, hold.start)
            return
        else:
            register.hold = Hold(new, new.time, self.counts_at(new))
        # A wrap that counts at its own time leaves nothing to look into.
        if hold and not (verdict == "wrap" and hold.start == self.counts_at(hold.shown) == hold.shown.time - 1):
            self.marks.append(("held", hold.start, self.counts_at(new) + 1, "0", None))

    def _is_ordinary(self, new: Shown) -> bool:
        register, rise = self._register, new.value - self._register.value
        if any(fall.value <= new.value and 2 * rise > fall.base - register.base for fall in register.falls):
            return False  # it undoes most of a fall in one step
        return rise >= 0 and not register.is_leap(rise, new.time - register.time)

    def _resolve(self, hold: Hold, new: Shown) -> str:
        register, held = self._register, hold.shown
        good = register.value
        verdict = self._after_leap(held, new) if held.value >= good else self._after_fall(hold, new)
        if verdict == "glitch":
            self.listed.append((held, f"glitch: the register showed {held.value} between {good} and {new.value}"))
        return verdict

    def _after_leap(self, held: Shown, new: Shown) -> str:
        register, undone = self._register, self._register.falls_undone(held.value)
        if new.value < held.value or register.falls_undone(new.value) > undone:
            return "glitch"
        if undone:  # what was counted since those falls is not counted again
            self._jump("reset", held, register.falls[-undone].base - register.base)
            del register.falls[-undone:]
            if held.value < register.value:
                return "glitch"
        self._count(held, held.value - register.value)
        return "leap"

    def _after_fall(self, hold: Hold, new: Shown) -> str:
        register, held, rollover = self._register, hold.shown, self._rollover
        good, deep = register.value, 2 * held.value < register.value
        leaps_on = register.peak_rise and register.is_leap(new.value - held.value, new.time - held.time)
        if not held.value < new.value < good or leaps_on or (deep and 10 * new.value >= 9 * good):
            return "glitch"
        if not (deep or new.time - hold.since >= self._silence):
            return "glitch"
        register.falls = [*register.falls, Fall(good, register.base)][-MAX_FALLS:]
        if rollover and 10 * good >= 9 * rollover and 10 * held.value < rollover:
            rise = held.value + rollover - good
            # If no rate is known, the one that follows stands in.
            after = Register(held.time, held.value, 0, new.value - held.value, new.time - held.time)
            if rise >= 0 and not (register if register.peak_rise else after).is_leap(rise, held.time - register.time):
                self._jump("wrap", held, -rollover)
                self._count(held, rise)
                return "wrap"
        self.listed.append((held, f"reset: the register fell from {good} to {held.value}"))
        self._jump("reset", held, held.value - good)
        self._count(held, 0)
        return "reset"

    def _jump(self, kind: Literal["reset", "wrap"], shown: Shown, jump: int) -> None:
        register, time = self._register, self.counts_at(shown)
        self.marks.append((kind, time, time + 1, str(jump), str(register.value) if jump < 0 else None))
        register.value += jump
        register.base += jump

    def _count(self, shown: Shown, rise: int) -> None:
        register, seconds = self._register, shown.time - self._register.time
        # A dial that was taken over may have had its last reading up to a silence earlier.
        longest = seconds + self._silence * (register.time == register.taken_until)
        if rise * register.peak_seconds > register.peak_rise * longest:
            register.peak_rise, register.peak_seconds = rise, longest
        register.stood_still = not register.peak_rise
        used_at, time = register.time if seconds > self._silence else shown.time - 1, self.counts_at(shown)
        if rise and self._changed_hands(used_at, time):
            self.listed.append((shown, f"customer: its rise of {rise} units may be the former customer's"))
            self.marks.append(("reset", time, time + 1, str(rise), None))
            register.shift(rise)
            rise = 0
        register.time, register.value = shown.time, shown.value
        register.falls = [fall for fall in register.falls if shown.value < fall.value]
        self.counted.append((shown, rise))
