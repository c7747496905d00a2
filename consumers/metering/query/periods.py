"""Cuts a range of time at the quarter hours, hours, days or months of a zone's calendar."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import Literal

from headerlast.consumers.metering.buckets import HOUR, QUARTER

By = Literal["15m", "hour", "day", "month"]


def boundaries(by: By, zone: tzinfo, time: int) -> Iterator[int]:
    """The start of the period that holds `time`, and of each one after it."""
    if by in ("day", "month"):
        return _midnights(zone, time, by == "month")
    return _by_the_clock(zone, time, HOUR if by == "hour" else QUARTER)


def _by_the_clock(zone: tzinfo, time: int, width: int) -> Iterator[int]:
    """These periods go by the clock's minutes, so an hour that daylight saving repeats is two periods."""

    def past(at: int) -> int:
        local = datetime.fromtimestamp(at, zone)
        return (local.minute * 60 + local.second) % width

    if past(time - past(time)):  # the clocks moved by half an hour, which lengthened the period before
        time -= past(time)
    time -= past(time)
    while True:
        yield time
        time += width
        time += -past(time) % width


def _midnights(zone: tzinfo, time: int, monthly: bool) -> Iterator[int]:
    day = datetime.fromtimestamp(time, zone).replace(hour=0, minute=0, second=0, fold=0)
    day, last = day.replace(day=1) if monthly else day, None
    while True:
        if (start := int(day.timestamp())) != last:  # a zone may skip a whole day
            yield start
        last = start
        day = (day + timedelta(days=32)).replace(day=1) if monthly else day + timedelta(days=1)
