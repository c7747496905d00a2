# What other compiled modules may use of the walker: its spans, and a way past a value of any type.

from libc.stdint cimport uint32_t, uint64_t

ctypedef const unsigned char* At

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) nogil  # a hint: any address is safe

cpdef enum Fault:
    OK, TRUNCATED, BAD_VALUE, BAD_PADDING, TOO_LONG, TOO_DEEP, TRAILING, TOO_MANY, NO_MEMORY

cdef enum:
    STACK_ENTRIES = 8192

cdef struct Span:
    uint32_t row
    uint32_t start
    uint32_t end

cdef struct Column:
    Span* spans
    size_t count
    size_t room

cdef struct Step:
    uint32_t op
    uint32_t skip  # bytes that can hold anything, passed over first
    uint32_t a
    uint32_t b
    const Step* next
    const Step* jump  # where the jump `b` leads

cdef struct State:
    At data
    Column* columns  # NULL: note nothing
    size_t marks_left
    uint32_t row
    size_t at
    uint32_t step
    size_t depth
    size_t step_at  # where the last step began: a walk that was cut short can go on from there
    uint32_t stack[STACK_ENTRIES]


cdef inline uint32_t word(At p) noexcept nogil:
    return <uint32_t>p[0] << 24 | <uint32_t>p[1] << 16 | <uint32_t>p[2] << 8 | p[3]


cdef inline uint64_t hyper(At p) noexcept nogil:
    return <uint64_t>word(p) << 32 | word(p + 4)


cdef inline unsigned char* put_word(unsigned char* p, size_t value) noexcept nogil:
    p[0], p[1], p[2], p[3] = value >> 24 & 0xFF, value >> 16 & 0xFF, value >> 8 & 0xFF, value & 0xFF
    return p + 4


cdef class Spans:
    cdef Column column
    cdef Py_ssize_t words_held
    cdef size_t first_from(self, size_t row) noexcept nogil


cdef class Machine:
    cdef Step* steps
    cdef uint32_t entry
    cdef size_t columns, max_depth, max_marks
    cdef void start(self, State* walk, uint32_t row, size_t at) noexcept nogil
    cdef Fault run(self, State* walk, size_t end) noexcept nogil
    cdef At past(self, At value, At end) except NULL nogil
