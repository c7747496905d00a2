"""What a meter counts, in the plainest Python."""

from collections import defaultdict

from tests.support.building import DAY, HOUR, MAX, MIN


class Model:
    """One meter's series, each a list of the times and units of the readings that counted."""

    def __init__(self, meter, hourly_retention):
        self.hourly_retention = hourly_retention
        self.meter, self.kept, self.last, self.reasons = meter, defaultdict(list), {}, []

    def add(self, close, device, time, value):
        units, reason, last = value, None, self.last.get(device)
        if self.meter.max_lateness is not None and close - time > self.meter.max_lateness:
            return self.reasons.append((close, device, "late"))
        if self.meter.cumulative:
            if last and time <= last[0]:
                return self.reasons.append((close, device, "order"))
            units = value - last[1] if last else 0
            if units < 0:
                units, reason = (units + self.meter.rollover, None) if self.meter.rollover else (0, "reset")
        widths = (900, HOUR, DAY) if time >= (close - self.hourly_retention) // HOUR * HOUR else (DAY,)
        sums = (units + sum(u for t, u in self.kept[device] if t // width == time // width) for width in widths)
        if not all(MIN <= total <= MAX for total in (units, *sums)):
            return self.reasons.append((close, device, "overflow"))
        self.kept[device].append((time, units))
        self.last[device] = time, value
        return reason and self.reasons.append((close, device, reason))
