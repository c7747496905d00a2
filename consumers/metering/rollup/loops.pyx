# cython: language_level=3, auto_pickle=False, cdivision=True
"""The loops that visit every reading. Each takes the ordinary case, and leaves the rest to its caller in Python.

Their cost is in cache misses, so a series is flat. Units stay Python's integers, which have no bound.
"""

import array
from hashlib import blake2b
from operator import itemgetter

from cpython cimport array
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

from headerlast.consumers.metering import blocks

cdef enum:
    QUARTER = 900, HOUR = 3600, DAY = 86400
    # Where the sums are in a row of `days` and of `hours`.
    DAY_UNITS = 2, DAY_COUNT = 3, HOUR_UNITS = 2, HOUR_COUNTS = 6
    CHAIN_BITS = 18

cdef struct Fingerprint:
    uint32_t series
    uint32_t time
    uint64_t rest

cdef struct Link:
    Fingerprint fingerprint
    int64_t close_time
    int64_t previous


cdef inline uint64_t chain_of(const Fingerprint* one) noexcept:
    cdef uint64_t mixed = (<uint64_t>one.series << 32 | one.time) * 0x9E3779B97F4A7C15ULL
    return (mixed ^ mixed >> 29 ^ one.rest) * 0xBF58476D1CE4E5B9ULL >> (64 - CHAIN_BITS)


cdef class FingerprintRing:
    # Links are numbered from 1 as they come, and each names the one before it in its chain. Nothing is ever taken
    # out: a chain ends where its link has been written over.
    cdef Link* links
    cdef int64_t* chains
    cdef int64_t size, count

    def __cinit__(self, int64_t size):
        self.size = max(size, 1)
        self.links = <Link*>calloc(self.size, sizeof(Link))
        self.chains = <int64_t*>calloc(1 << CHAIN_BITS, sizeof(int64_t))
        if self.links == NULL or self.chains == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.links)
        free(self.chains)

    def extend(self, const unsigned char[::1] fingerprints not None, int64_t close_time):
        cdef Link* link
        cdef size_t i
        for i in range(fingerprints.shape[0] // sizeof(Fingerprint)):
            self.count += 1
            link = self.links + self.count % self.size
            memcpy(&link.fingerprint, &fingerprints[i * sizeof(Fingerprint)], sizeof(Fingerprint))
            link.close_time, link.previous = close_time, self.chains[chain_of(&link.fingerprint)]
            self.chains[chain_of(&link.fingerprint)] = self.count

    cdef bint holds(self, const Fingerprint* one, int64_t since) noexcept:
        cdef int64_t number = self.chains[chain_of(one)]
        cdef Link* link
        while number > 0 and number > self.count - self.size:
            link = self.links + number % self.size
            if memcmp(&link.fingerprint, one, sizeof(Fingerprint)) == 0:
                return link.close_time >= since
            number = link.previous
        return False


cdef class MeterChecks:
    cdef public bint dated, cumulative
    cdef public int64_t silence, final_until, remembered_since
    cdef public bytearray fingerprints
    cdef public FingerprintRing ring


cdef class SeriesState:
    cdef public int64_t id, next_sequence, earliest, latest, silent_until, weight
    cdef public bint heavy
    cdef public MeterChecks checks
    cdef public object register


def look_up(dict known not None, list meters not None, list contracts not None, list devices not None):
    cdef list found = [], new = []
    cdef dict by_device = {}
    cdef Py_ssize_t i
    meter = contract = None
    for i in range(len(devices)):
        if meters[i] is not meter or contracts[i] is not contract:
            meter, contract = meters[i], contracts[i]
            by_device = known.setdefault((meter, contract), {})
        series = by_device.get(devices[i])
        if series is None:
            series = by_device[devices[i]] = SeriesState.__new__(SeriesState)
            (<SeriesState>series).latest = -1
            new.append((meter, contract, devices[i], series))
        found.append(series)
    return found, new


cdef uint64_t digest(str text):
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def find_duplicates(list series not None, list times not None, list units not None, list sources not None, load):
    cdef list found = []
    cdef dict digests = {}
    cdef SeriesState one
    cdef MeterChecks checks
    cdef Fingerprint made
    cdef Py_ssize_t i, size
    cdef int64_t time
    cdef int wide
    for i in range(len(series)):
        one = <SeriesState?>series[i]
        checks = one.checks
        if checks is None or not checks.dated:
            continue
        time = times[i]
        made.series, made.time = <uint32_t>one.id, <uint32_t>time
        made.rest = <uint64_t>PyLong_AsLongLongAndOverflow(units[i], &wide)
        if wide:
            made.rest = digest(str(units[i]))
        if (source := sources[i]) is not None:
            if source not in digests:
                digests[source] = digest(source)
            made.rest ^= <uint64_t>digests[source]
        if time <= one.latest:
            if checks.ring is None:
                checks.ring = load(i)
            if checks.ring.holds(&made, checks.remembered_since):
                found.append(i)
                continue
        size = len(checks.fingerprints)
        PyByteArray_Resize(checks.fingerprints, size + sizeof(Fingerprint))
        memcpy(PyByteArray_AS_STRING(checks.fingerprints) + size, &made, sizeof(Fingerprint))
    return found


def take_rises(list series not None, list times not None, list units not None, list shown not None, dict moved, other):
    cdef SeriesState one
    cdef Py_ssize_t i
    cdef int64_t time
    for i in range(len(series)):
        one = <SeriesState?>series[i]
        if one.checks is None or not one.checks.cumulative:
            continue
        register, time, value = one.register, times[i], units[i]
        moved[one.id] = one
        if register is not None and register.hold is None and 0 < time - one.latest <= one.checks.silence:
            rise = value - register.value
            if 0 <= rise * register.peak_seconds <= register.peak_rise * (time - one.latest):
                known = register.peak_rise or register.stood_still
                if known and (not register.falls or value < register.falls[-1].value):
                    register.time, register.value, one.latest = times[i], value, time
                    shown[i] = times[i], value
                    times[i], units[i] = max(time - 1, one.checks.final_until), rise
                    continue
        other(i)


def follow_times(list series not None, list times not None, other):
    cdef SeriesState one
    cdef Py_ssize_t i
    cdef int64_t time
    for i in range(len(series)):
        one = <SeriesState?>series[i]
        if one.checks is None or one.checks.cumulative:
            continue
        time = times[i]
        if one.latest < 0:
            one.earliest = time
        elif time - one.latest > one.checks.silence or time < one.silent_until or time < one.earliest:
            other(i)
        one.earliest, one.latest = min(one.earliest, time), max(one.latest, time)


def find_large(list series not None, list units not None, large):
    cdef list found = []
    cdef Py_ssize_t i
    cdef int wide
    for i in range(len(series)):
        PyLong_AsLongLongAndOverflow(units[i], &wide)
        if (<SeriesState?>series[i]).heavy or (wide and abs(units[i]) >= large):
            found.append(i)
    return found


def take_numbers(list series not None):
    cdef list ids = [], sequences = []
    cdef SeriesState one
    for item in series:
        one = <SeriesState?>item
        ids.append(one.id)
        sequences.append(one.next_sequence)
        one.next_sequence += 1
    return ids, sequences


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
