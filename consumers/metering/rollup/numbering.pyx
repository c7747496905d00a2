# cython: language_level=3, auto_pickle=False
"""The two loops of a ledger that visit every reading's series. Their cost is in cache misses, so a series is flat."""

from libc.stdint cimport int64_t


cdef class Series:
    cdef public int64_t id, next_sequence
    cdef public bint heavy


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
            series = by_device[devices[i]] = Series.__new__(Series)
            new.append((meter, contract, devices[i], series))
        found.append(series)
    return found, new


def take_numbers(list series not None):
    cdef list ids = [], sequences = []
    cdef Series one
    for item in series:
        one = <Series?>item
        ids.append(one.id)
        sequences.append(one.next_sequence)
        one.next_sequence += 1
    return ids, sequences
