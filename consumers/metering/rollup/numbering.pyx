# cython: language_level=3, auto_pickle=False
"""The two loops of a ledger that visit every reading's series. Their cost is in cache misses, so a series is flat."""

from libc.stdint cimport int64_t


cdef class Series:
    cdef readonly int64_t id
    cdef int64_t next_sequence
    cdef public bint heavy

    def __init__(self, int64_t id, int64_t next_sequence=0, bint heavy=False):
        self.id, self.next_sequence, self.heavy = id, next_sequence, heavy


def look_up(dict known not None, list meters not None, list contracts not None, list devices not None):
    cdef list found = []
    cdef dict by_device = {}
    cdef Py_ssize_t i
    meter = contract = None
    for i in range(len(devices)):
        if meters[i] is not meter or contracts[i] is not contract:
            meter, contract = meters[i], contracts[i]
            by_device = known.get((meter, contract)) or {}
        found.append(by_device.get(devices[i]))
    return found


def take_numbers(list series not None):
    cdef list ids = [], sequences = []
    cdef Series one
    for item in series:
        one = <Series?>item
        ids.append(one.id)
        sequences.append(one.next_sequence)
        one.next_sequence += 1
    return ids, sequences
