"""Cuts a range of time at the hours, days or months of a zone's calendar."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import Literal

from headerlast.consumers.metering.buckets import HOUR

By = Literal["hour", "day", "month"]


def boundaries(by: By, zone: tzinfo, time: int) -> Iterator[int]:
    """The start of the period that holds `time`, and of each one after it."""
    return _hours(zone, time) if by == "hour" else _midnights(zone, time, by == "month")


def _hours(zone: tzinfo, time: int) -> Iterator[int]:
    """Hours go by the clock's minutes, so one that daylight saving repeats is two periods."""

    def past_the_hour(at: int) -> int:
        local = datetime.fromtimestamp(at, zone)
        return local.minute * 60 + local.second

    time -= past_the_hour(time)
    while True:
        yield time
        time += HOUR
        time += -past_the_hour(time) % HOUR  # where the clocks move by half an hour


def _midnights(zone: tzinfo, time: int, monthly: bool) -> Iterator[int]:
    day = datetime.fromtimestamp(time, zone).replace(hour=0, minute=0, second=0, fold=0)
    day, last = day.replace(day=1) if monthly else day, None
    while True:
        if (start := int(day.timestamp())) != last:  # a zone may skip a whole day
            yield start
        last = start
        day = (day + timedelta(days=32)).replace(day=1) if monthly else day + timedelta(days=1)
