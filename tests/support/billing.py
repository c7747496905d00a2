"""A plain model of billing: every reading in a list, and every question answered by going through them all."""

import re
from collections import Counter, defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

from headerlast.consumers import Meter
from tests.support.building import DAY, HOUR, MAX, MIN, Ledgers, address, contract, reading, run_ingest
from tests.support.stores import fold

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]
# Each tariff as it is typed, and as a function of the local weekday and minute of the day.
TARIFFS = {
    ("peak=mon-fri/07:00-22:00",): lambda day, minute: "peak" if day < 5 and 420 <= minute < 1320 else "other",
    ("night=22:30-02:30", "rest=sun/02:30-22:30"): lambda day, minute: (
        "night" if minute >= 1350 or minute < 150 else "rest" if day == 6 else "other"
    ),
    ("odd=sat/23:07-01:53", "odd=mon,wed/00:00-24:00"): lambda day, minute: (
        "odd" if day in (0, 2) or (day == 5 and minute >= 1387) or (day == 6 and minute < 113) else "other"
    ),
}
# A few days before the clocks change in some of the zones.
_STARTS = [
    int(datetime.fromisoformat(f"2026-{day}T00:00Z").timestamp()) for day in ("03-25", "10-21", "10-01", "03-05")
]


class Model:
    """`accepted` and `rejected` hold (device, time, units), where a rejection's time is its ledger's close."""

    def __init__(self, rng, lateness):
        self.rng, self.lateness = rng, lateness
        self.chain, self.accepted, self.rejected = Ledgers(), [], []
        self.first = self.last = rng.choice(_STARTS) + rng.randrange(DAY)

    def grow(self, db, devices="abc", ingest=run_ingest):
        """Ingests some more ledgers, with pauses and late data, under new retentions. Some readings stay unfolded."""
        rng = self.rng
        for _ in range(rng.randrange(8, 20)):
            if self.chain.ledgers:
                self.last += rng.choice([0, 1, 899, HOUR, rng.randrange(1, DAY // 2)])
            ages = [-301, -300, 0, rng.randrange(HOUR), rng.randrange(DAY), rng.randrange(9 * DAY), self.lateness or 0]
            new = [
                (rng.choice(devices), self.last - rng.choice(ages), rng.choice([99, 2**62, 2**100]))
                for _ in range(rng.randrange(2 * len(devices)))
            ]
            new = [(device, time, rng.randrange(-size, 2 * size)) for device, time, size in new]
            self.chain.close(self.last, *(reading(*one) for one in new))
            earlier = set(self.accepted)
            for device, time, units in new:
                counts = -300 <= self.last - time <= (self.lateness or self.last)
                counts &= (address(device), time, units) not in earlier
                (self.accepted if counts else self.rejected).append(
                    (address(device), time if counts else self.last, units)
                )
        raw = rng.choice([0, 1000, DAY, 30 * DAY, 30 * DAY])
        ingest(
            self.chain.source(),
            db,
            meters=[Meter("readings", max_lateness=self.lateness)],
            ledger_retention="400d",
            raw_retention=raw,
            hourly_retention=max(raw, rng.choice([DAY + 7, *[400 * DAY] * 4])),
            yes=True,
        )
        fold(db, rng.choice([0, 1, 100]))

    def question(self):
        rng = self.rng

        def edge():
            around = [rng.choice(self.accepted)[1] + rng.randrange(2), rng.randrange(self.first - DAY, self.last + DAY)]
            time = rng.choice([*around, self.last - rng.randrange(HOUR)])
            return time - time % rng.choice([1, 900, 900, HOUR, DAY])

        start, end = sorted((edge(), edge()))
        return {
            "start": None if rng.random() < 0.2 else start,
            "end": None if rng.random() < 0.2 else end + (start == end) * DAY,
            "by": rng.choice([None, None, None, "day", "day", "month", "hour", rng.choice(["15m", "day"])]),
            "tz": rng.choice(ZONES),
            "window": rng.choice([(), (), *TARIFFS]),
            "partial": rng.random() < 0.8,
        }

    def check(self, volumes, question):
        """Each reading in the range lies in exactly one row, and each row is the sum of those that lie in it."""
        zone, start, end = ZoneInfo(question["tz"]), question["start"] or 0, question["end"] or 2**62

        def window(time):
            local = datetime.fromtimestamp(time, zone)
            return question["window"] and TARIFFS[question["window"]](local.weekday(), local.hour * 60 + local.minute)

        readings, counted = defaultdict(list), Counter()
        for number, (device, time, units) in enumerate(self.accepted):
            if start <= time < end:
                readings[device].append((number, time, units, window(time)))
        for row in volumes:
            low, high = int(row.start.timestamp()), int(row.end.timestamp())
            own = {
                n: u for n, time, u, name in readings[row.device] if low <= time < high and row.window in (None, name)
            }
            counted.update(own.keys())
            assert (row.units, row.count) == (sum(own.values()), len(own)), row
            assert (row.contract, row.overflow) == (contract(), not MIN <= row.units <= MAX)
            assert row.final == (self.lateness is not None and self.last >= high + self.lateness), row
            if question["by"] or None not in (question["start"], question["end"]):
                assert row.complete == (self.first <= low and high <= self.last + 1), row
            if question["by"] and (question["start"] or low >= self.first) and low <= self.last:  # not for strays
                _check_period(low, high, question["by"], zone, (start, end))
        assert counted == Counter(number for some in readings.values() for number, *_ in some)
        if start % 900 == 0 == (question["end"] or 0) % 900:
            rejected = Counter(device for device, time, _ in self.rejected if start <= time < end)
            assert rejected == Counter(row.device for row in volumes for _ in range(row.rejected))


def _check_period(low, high, by, zone, ends):
    def period(time):
        local = datetime.fromtimestamp(time, zone)
        fields = (local.year, local.month, local.day, local.hour, local.minute // 15)
        size = ["month", "day", "hour", "15m"].index(by) + 2
        return (*fields[:size], local.utcoffset() if size > 3 else None)

    if zone.key != "Australia/Lord_Howe" or by != "hour":  # whose clocks move by half an hour
        assert period(low) == period(high - 1)
    assert all(edge in ends or period(edge - 1) != period(edge) for edge in (low, high))


def hinted(question, error):
    """The question with the range that a refusal names."""
    named = dict(re.findall(r'`(start|end)="(\S+)"`', error.hint))
    start, end = (int(datetime.fromisoformat(named[f]).timestamp()) if f in named else None for f in ("start", "end"))
    return question | {"start": start, "end": end, "partial": "partial=True" in error.hint}
