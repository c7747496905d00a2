# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, cdivision=True
"""The two loops of housekeeping that visit every reading. Units stay Python's integers, which have no bound."""

import array
from operator import itemgetter

from cpython cimport array
from libc.stdint cimport int64_t, uint32_t

from headerlast.consumers.metering import blocks

cdef enum:
    QUARTER = 900, HOUR = 3600, DAY = 86400
    # Where the sums are in a row of `days` and of `hours`.
    DAY_UNITS = 2, DAY_COUNT = 3, HOUR_UNITS = 2, HOUR_COUNTS = 6


def sum_up(list readings not None, int64_t hour_horizon):
    cdef list days = [], hours = [], spans = [], day = None, hour = None
    cdef dict own_days = {}, own_hours = {}
    cdef int64_t time, day_start = 0, hour_start = 0, earliest = 0, latest = 0, count = 0, quarter
    series = last_units = None
    for reading in readings:
        time, units = reading.time, int(reading.units)
        if reading.series != series:
            if count:
                spans.append((series, count, earliest, latest, last_units))
            series, count, earliest, latest, day, hour = reading.series, 0, time, time, None, None
            own_days.clear()
            own_hours.clear()
        count, earliest = count + 1, min(earliest, time)
        if time >= latest:
            latest, last_units = time, units
        if day is None or day_start != time - time % DAY:
            day_start = time - time % DAY
            day = row_at(day_start, own_days, days, [day_start, series, 0, 0])
        day[DAY_UNITS] += units
        day[DAY_COUNT] += 1
        if time < hour_horizon:
            continue
        if hour is None or hour_start != time - time % HOUR:
            hour_start = time - time % HOUR
            hour = row_at(hour_start, own_hours, hours, [hour_start, series, 0, 0, 0, 0, 0, 0, 0, 0])
        quarter = <uint32_t>(time % HOUR) // QUARTER % 4
        hour[HOUR_UNITS + quarter] += units
        hour[HOUR_COUNTS + quarter] += 1
    if count:
        spans.append((series, count, earliest, latest, last_units))
    return sorted(days, key=itemgetter(0)), sorted(hours, key=itemgetter(0)), spans


cdef list row_at(start, dict own, list rows, list empty):
    if own.setdefault(start, empty) is empty:
        rows.append(empty)
    return own[start]


def index_block(dict entries not None, block, uint32_t offset):
    cdef int64_t series, time, hour = -1, shard = -1
    cdef uint32_t shard_bits = blocks.SHARD_BITS, offset_bits = blocks.OFFSET_BITS, entry
    cdef array.array row = None
    for series, time in zip(block.series, block.times):
        if row is None or hour != time - time % HOUR or shard != series >> shard_bits:
            hour, shard = time - time % HOUR, series >> shard_bits
            row = entries.get((hour, shard))
            if row is None:
                row = entries[hour, shard] = array.array("I")
        entry = <uint32_t>series << offset_bits | offset
        array.extend_buffer(row, <char*>&entry, 1)
