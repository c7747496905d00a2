# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The hashes that each transaction needs, for a whole column at once and without the GIL."""

import secrets
from array import array

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

include "stream/sha256.pxi"

cdef enum:
    HASH_BYTES = 32
    # Fewer are hashed in less time than it takes to get the GIL back.
    FEW_MESSAGES = 1000

cdef struct Span:
    uint32_t row
    uint32_t start
    uint32_t end

VARIANTS = tuple([variants[i].name.decode() for i in range(variant_count)])


cdef class Messages:
    """Room for messages that point into buffers which the caller holds."""

    cdef Message* items
    cdef size_t count

    def __cinit__(self, size_t count):
        self.items, self.count = <Message*>calloc(count + 1, sizeof(Message)), count
        if self.items == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.items)

    cdef bytes digests(self, Variant* variant):
        cdef bytes digests = PyBytes_FromStringAndSize(NULL, HASH_BYTES * self.count)
        cdef uint8_t* out = digests
        if self.count < FEW_MESSAGES:
            sha256_many(variant, self.items, self.count, out)
        else:
            with nogil:
                sha256_many(variant, self.items, self.count, out)
        return digests


cdef const Span* spans_in(const uint32_t[::1] column, bytes data) except? NULL:
    cdef const Span* spans = <const Span*>&column[0]
    cdef size_t i
    for i in range(<size_t>column.shape[0] // 3):
        if not spans[i].start <= spans[i].end <= <size_t>len(data):
            raise ValueError("span outside the buffer")
    return spans


def digests(bytes head not None, list bodies not None, variant):
    cdef Messages messages = Messages(len(bodies))
    cdef bytes body
    for i, body in enumerate(bodies):
        messages.items[i] = Message(<const uint8_t*>head, <const uint8_t*>body, len(head), len(body))
    return messages.digests(variants + <int>VARIANTS.index(variant))


def tx_hashes(bytes network_id not None, bytes data not None, parts):
    cdef const Span* spans = spans_in(parts, data)
    cdef Messages messages = Messages(len(parts))
    cdef bytes head = network_id + b"\0\0\0\2"
    cdef const uint8_t* kind
    cdef size_t i
    for i in range(messages.count):
        if spans[i].start < 4:
            raise ValueError("a signed part follows its envelope's type")
        # The envelope's type is hashed too. A V0 envelope hashes as V1 (type 2), and its own type, 0, then
        # stands for the key type that its source account lacks.
        kind = <const uint8_t*>data + spans[i].start - 4
        messages.items[i] = Message(
            <const uint8_t*>head, kind, len(network_id) + (0 if kind[3] else 4), spans[i].end - spans[i].start + 4
        )
    return messages.digests(variants)


def event_hashes(bytes data not None, values, events):
    cdef const Span* value = spans_in(values, data)
    cdef const Span* event = spans_in(events, data)
    cdef Messages messages = Messages(len(values))
    cdef bytes arrays = PyBytes_FromStringAndSize(NULL, events.size() + 4 * messages.count)
    cdef const uint8_t* source = data
    cdef uint8_t* to = arrays
    cdef uint8_t* head
    cdef size_t at = 0, total = len(events), count, i, byte
    for i in range(messages.count):
        head, to, count = to, to + 4, 0
        while at < total and event[at].row <= value[i].row:
            if event[at].row == value[i].row:
                memcpy(to, source + event[at].start, event[at].end - event[at].start)
                to, count = to + (event[at].end - event[at].start), count + 1
            at += 1
        for byte in range(4):
            head[byte] = count >> (24 - 8 * byte) & 0xFF
        messages.items[i] = Message(source + value[i].start, head, value[i].end - value[i].start, to - head)
    return messages.digests(variants)


def mismatched_events(bytes data not None, promised, values, events):
    cdef const Span* promise = spans_in(promised, data)
    cdef const Span* value = spans_in(values, data)
    cdef bytes hashes = event_hashes(data, values, events)
    cdef size_t at = 0, total = len(values), i
    cdef list broken = []
    for i in range(<size_t>len(promised)):
        while at < total and value[at].row < promise[i].row:
            at += 1
        if at == total or value[at].row != promise[i].row or not holds(data, promise[i], hashes, at):
            broken.append(promise[i].row)
    return broken


cdef inline bint holds(const uint8_t* data, Span span, const uint8_t* hashes, size_t index) noexcept nogil:
    hashes += HASH_BYTES * index
    return span.end - span.start == HASH_BYTES and not memcmp(data + span.start, hashes, HASH_BYTES)


# Odd, and secret, so that nobody can search for transactions whose hashes share a slot.
cdef uint64_t SCATTER = secrets.randbits(64) | 1


cdef class Unclaimed:
    cdef bytes hashes
    cdef uint32_t[::1] slots  # an open-addressed table: the index of a hash plus 1, or 0
    cdef int[::1] turns  # for each hash: how many were claimed before it, or -1
    cdef int bits, claimed

    def __cinit__(self, bytes hashes not None):
        cdef const uint8_t* first = hashes
        cdef size_t count = len(hashes) // HASH_BYTES, i
        self.hashes, self.bits = hashes, (<object>count).bit_length() + 1
        self.slots, self.turns = array("I", [0]) * (1 << self.bits), array("i", [-1]) * count
        for i in range(count):
            self.slot(first, first + HASH_BYTES * i)[0] = i + 1

    cdef uint32_t* slot(self, const uint8_t* hashes, const uint8_t* wanted) noexcept nogil:
        """The slot that has a hash, or the empty one where it belongs."""
        cdef uint64_t at
        memcpy(&at, wanted, sizeof(at))
        at = at * SCATTER >> (64 - self.bits)
        while self.slots[at] and memcmp(hashes + HASH_BYTES * <size_t>(self.slots[at] - 1), wanted, HASH_BYTES):
            at = (at + 1) & ((<uint64_t>1 << self.bits) - 1)
        return &self.slots[at]

    def __contains__(self, bytes wanted not None):
        return len(wanted) == HASH_BYTES and self.slot(self.hashes, wanted)[0] != 0

    def claim(self, bytes wanted not None):
        indexes = array("I", [0]) * (len(wanted) // HASH_BYTES)
        cdef uint32_t[::1] out = indexes
        cdef uint32_t found
        cdef size_t i
        for i in range(<size_t>out.shape[0]):
            found = self.slot(self.hashes, <const uint8_t*>wanted + HASH_BYTES * i)[0]
            if not found or self.turns[found - 1] >= 0:
                raise KeyError(i)
            out[i], self.turns[found - 1] = found - 1, self.claimed
            self.claimed += 1
        return indexes

    def order(self):
        return tuple(self.turns.base)
