# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The hashes that each transaction needs, for a whole column at once and without the GIL."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

cdef extern from "sha256.h" nogil:
    enum: MAX_VARIANTS
    ctypedef struct Message:
        const uint8_t* head
        const uint8_t* body
        size_t head_size
        size_t body_size
    ctypedef struct Variant:
        const char* name
    int sha256_variants(Variant* found)
    void sha256_many(const Variant* variant, const Message* messages, size_t count, uint8_t* digests)

cdef struct Span:
    uint32_t row
    uint32_t start
    uint32_t end

cdef Variant variants[MAX_VARIANTS]
VARIANTS = tuple([variants[i].name.decode() for i in range(sha256_variants(variants))])


cdef class Messages:
    """Room for messages that point into buffers which the caller holds."""

    cdef Message* items
    cdef size_t count

    def __cinit__(self, size_t count):
        self.items, self.count = <Message*>calloc(count + 1, sizeof(Message) + 32), count
        if self.items == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.items)

    cdef list digests(self, Variant* variant):
        cdef uint8_t* out = <uint8_t*>(self.items + self.count)
        with nogil:
            sha256_many(variant, self.items, self.count, out)
        return [PyBytes_FromStringAndSize(<const char*>out + 32 * i, 32) for i in range(self.count)]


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
    cdef uint8_t* array
    cdef size_t at = 0, total = len(events), count, i, byte
    with nogil:
        for i in range(messages.count):
            array, to, count = to, to + 4, 0
            while at < total and event[at].row <= value[i].row:
                if event[at].row == value[i].row:
                    memcpy(to, source + event[at].start, event[at].end - event[at].start)
                    to, count = to + (event[at].end - event[at].start), count + 1
                at += 1
            for byte in range(4):
                array[byte] = count >> (24 - 8 * byte) & 0xFF
            messages.items[i] = Message(source + value[i].start, array, value[i].end - value[i].start, to - array)
    return messages.digests(variants)
