"""What a meter counts, in the plainest Python, written from the manual's tables."""

from collections import defaultdict
from fractions import Fraction
from itertools import pairwise

from tests.support.building import DAY, HOUR, MAX, MIN


class Dial:
    """A register. `read` gives what happens: ("count", time, units), or a reason for the list and a time."""

    def __init__(self, time, value, rollover, silence):
        self.time, self.value, self.rollover, self.silence = time, value, rollover, silence
        self.rate, self.held, self.low_since, self.idle = 0, None, None, False
        # For each fall: where it stood before, and where it would stand by now without it.
        self.falls = []

    def leap(self, start, end):
        rise = end[1] - start[1]
        if self.rate:
            return Fraction(rise, end[0] - start[0]) > 100 * self.rate
        return rise > 0 and (rise >= start[1] or (self.idle and rise > Fraction(start[1], 100)))

    def count(self, time, value, units):
        self.rate = max(self.rate, Fraction(units, time - self.time))
        self.time, self.value, self.idle = time, value, not self.rate
        self.falls = [(before, unfallen + units) for before, unfallen in self.falls if value < before]
        return [("count", time, units)]

    def back(self, value):
        return [fall for fall in self.falls if value >= Fraction(9, 10) * fall[1]]

    def verdict(self, new):
        (time, held), good = self.held, self.value
        if held >= good:
            if new[1] < held or self.back(new[1]) != self.back(held):
                return [("glitch", time)]
            if undone := self.back(held):
                self.value, self.falls = undone[0][1], self.falls[: -len(undone)]
            return self.count(time, held, held - self.value) if held >= self.value else [("glitch", time)]
        deep = held < Fraction(good, 2)
        goes_on = held < new[1] < good and not (self.rate and self.leap(self.held, new))
        if not goes_on or (new[1] >= Fraction(9, 10) * good if deep else new[0] - self.low_since < self.silence):
            return [("glitch", time)]
        self.falls = [*self.falls[-3:], (good, good)]
        wrapped = time, held + (self.rollover or 0)
        at_the_ends = self.rollover and 10 * held < self.rollover and 9 * self.rollover <= 10 * good <= 10 * wrapped[1]
        rate = self.rate or Fraction(new[1] - held, new[0] - time)
        if at_the_ends and Fraction(wrapped[1] - good, time - self.time) <= 100 * rate:
            return self.count(time, held, wrapped[1] - good)
        return [("reset", time), *self.count(time, held, 0)]

    def read(self, time, value):
        if time <= (self.held or [self.time])[0]:
            return [("order", time)]
        was, found = self.held, self.verdict((time, value)) if self.held else []
        jumps_back = any(before <= value and 2 * value > self.value + unfallen for before, unfallen in self.falls)
        if value >= self.value and not jumps_back and not self.leap((self.time, self.value), (time, value)):
            self.held = None
            return found + self.count(time, value, value - self.value)
        if not (was and found[0][0] == "glitch" and max(was[1], value) < self.value):
            self.low_since = time
        self.held = time, value
        return found


class Model:
    """One meter's series, each a list of the times and units of the readings that counted."""

    def __init__(self, meter, hourly_retention):
        self.meter, self.hourly_retention = meter, hourly_retention
        self.kept, self.heard, self.dials, self.reasons = defaultdict(list), defaultdict(list), {}, []
        self.sent, self.sending, self.last_close, self.close = {}, [], None, None

    def ledger(self, close, readings):
        self.last_close, self.close = self.close, close
        for one in readings:
            self.add(*one)
        self.sent |= dict.fromkeys(self.sending, close)
        self.sending = []

    def add(self, device, time, value):
        close, lateness = self.close, self.meter.max_lateness
        if lateness is not None and close - time > lateness:
            return self.reasons.append((close, device, "late"))
        if self.sent.get((device, time, value), 0) >= close - 3 * DAY and time <= max(self.heard[device], default=-1):
            return self.reasons.append((close, device, "duplicate"))
        self.sending.append((device, time, value))
        if not self.meter.cumulative:
            return self.count(device, time, value) and self.heard[device].append(time)
        if device not in self.dials:
            self.dials[device] = Dial(time, value, self.meter.rollover, self.meter.max_silence or DAY)
            return self.count(device, time, 0) and self.heard[device].append(time)
        final = 0 if lateness is None else self.last_close - lateness
        if time > max(self.heard[device]):
            self.heard[device].append(time)
        for what, at, *units in self.dials[device].read(time, value):
            if what == "count":
                self.count(device, max(at - 1, final), *units)
            else:
                self.reasons.append((close, device, what))
        return None

    def count(self, device, time, units):
        widths = (900, HOUR, DAY) if time >= (self.close - self.hourly_retention) // HOUR * HOUR else (DAY,)
        sums = (units + sum(u for t, u in self.kept[device] if t // width == time // width) for width in widths)
        if not all(MIN <= total <= MAX for total in (units, *sums)):
            return self.reasons.append((self.close, device, "overflow"))
        self.kept[device].append((time, units))
        return True

    def total(self, device, start, end):
        return sum(units for time, units in self.kept[device] if start <= time < end)

    def is_silent(self, device, start, end):
        times = sorted(self.heard[device])
        gaps = pairwise([*times, max(self.close, *times)])
        return any(b - a > (self.meter.max_silence or DAY) and a < end and b > start for a, b in gaps)
