# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The byte loop: runs a table of steps over XDR and notes where marked values lie.

The table comes from plan.py and is trusted. The bytes are not: every read is checked against the end of
the span, nothing recurses, and the only allocation is the list of marks, which has a limit.
"""

from array import array

from cpython.buffer cimport PyBUF_WRITABLE
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) nogil  # a hint: any address is safe

cpdef enum Op:
    DONE, EXPECT, SWITCH, OPAQUE, PADDED, COUNT, LOOP, CALL, RETURN, BEGIN, MARK, NO_ARM

cpdef enum Fault:
    OK, TRUNCATED, BAD_VALUE, BAD_PADDING, TOO_LONG, TOO_DEEP, TRAILING, TOO_MANY, NO_MEMORY

cdef enum:
    STACK_ENTRIES = 8192
    # Each read depends on the one before, so the walk would wait out every cache miss.
    PREFETCH_BYTES = 1024


class WalkError(Exception):
    """Arguments: the fault, the span's row, the byte offset and the step."""


cdef struct Step:
    uint32_t op
    uint32_t skip  # bytes that can hold anything, passed over first
    uint32_t a
    uint32_t b
    uint32_t next

cdef struct Span:
    uint32_t row
    uint32_t start
    uint32_t end

cdef struct Column:
    Span* spans
    size_t count
    size_t room

cdef struct Walk:
    const unsigned char* data
    Column* columns  # NULL: note nothing
    size_t marks_left
    uint32_t row
    size_t at
    uint32_t step


cdef inline uint32_t word(const unsigned char* p) noexcept nogil:
    return <uint32_t>p[0] << 24 | <uint32_t>p[1] << 16 | <uint32_t>p[2] << 8 | p[3]


cdef inline bint append(Column* column, uint32_t row, size_t start, size_t end) noexcept nogil:
    cdef Span* grown
    if column.count == column.room:
        grown = <Span*>realloc(column.spans, (2 * column.room + 64) * sizeof(Span))
        if grown == NULL:
            return False
        column.spans, column.room = grown, 2 * column.room + 64
    column.spans[column.count] = Span(row, <uint32_t>start, <uint32_t>end)
    column.count += 1
    return True


cdef inline int check_bounds(const unsigned char[::1] data, size_t start, size_t end) except -1:
    if not start <= end <= <size_t>data.shape[0] <= 0xFFFFFFFFU:
        raise ValueError("span outside the buffer, or a buffer of 4 GiB or more")
    return 0


cdef class Spans:
    """Places in a buffer, in order. A span's row is the index of the walked value that holds it."""

    cdef Column column
    cdef Py_ssize_t words_held

    def __dealloc__(self):
        free(self.column.spans)

    def __len__(self):
        return self.column.count

    def __getitem__(self, size_t index):
        if index >= self.column.count:
            raise IndexError("no such span")
        return self.column.spans[index].row, self.column.spans[index].start, self.column.spans[index].end

    def __getbuffer__(self, Py_buffer* view, int flags):
        if flags & PyBUF_WRITABLE:
            raise BufferError("spans are read-only")
        self.words_held = 3 * self.column.count
        view.buf = <void*>self.column.spans if self.column.count else <void*>&self.words_held
        view.obj, view.readonly, view.format, view.itemsize, view.len = self, True, "I", 4, 4 * self.words_held
        view.ndim, view.shape, view.strides = 1, &self.words_held, &view.itemsize
        view.suboffsets = view.internal = NULL

    def slice(self, const unsigned char[::1] data, size_t index):
        _, start, end = self[index]
        check_bounds(data, start, end)
        return PyBytes_FromStringAndSize(<const char*>&data[0] + <size_t>start, end - start)

    def pick(self, indexes):
        cdef Spans picked = Spans()
        for index in indexes:
            row, start, end = self[index]
            if not append(&picked.column, row, start, end):
                raise MemoryError
        return picked

    cdef size_t first_from(self, size_t row) noexcept nogil:
        cdef size_t low = 0, high = self.column.count
        while low < high:
            if self.column.spans[(low + high) // 2].row < row:
                low = (low + high) // 2 + 1
            else:
                high = (low + high) // 2
        return low

    def of_row(self, size_t row):
        return range(self.first_from(row), self.first_from(row + 1))

    def within(self, Spans parents not None, *, bint by_row=False, int otherwise=-1):
        found = array("i", [otherwise]) * self.column.count
        cdef int[::1] out = found
        cdef Span* outer = parents.column.spans
        cdef Span span
        cdef size_t i, at = 0, first = 0, count = parents.column.count
        for i in range(self.column.count):
            span = self.column.spans[i]
            while at < count and outer[at].row < span.row:
                at += 1
                first = at
            while at < count and outer[at].row == span.row and outer[at].end < span.end:
                at += 1
            if at < count and outer[at].row == span.row and outer[at].start <= span.start:
                out[i] = <int>(at - first if by_row else at)
        return found

    @staticmethod
    def one(uint32_t start, uint32_t end):
        cdef Spans spans = Spans()
        if not append(&spans.column, 0, start, end):
            raise MemoryError
        return spans

    def rows(self):
        return [self.column.spans[i].row for i in range(self.column.count)]

    def starts(self):
        return [self.column.spans[i].start for i in range(self.column.count)]

    def ends(self):
        return [self.column.spans[i].end for i in range(self.column.count)]

    def slices(self, const unsigned char[::1] data):
        cdef Span span
        cdef list out = []
        for span in self.column.spans[:self.column.count]:
            check_bounds(data, span.start, span.end)
            out.append(PyBytes_FromStringAndSize(<const char*>&data[0] + span.start, span.end - span.start))
        return out

    def arrays(self, const unsigned char[::1] data, size_t rows):
        cdef size_t first = 0, end, size, row, i
        cdef Span* spans = self.column.spans
        cdef unsigned char* to
        cdef list out = []
        for row in range(rows):
            end, size = first, 4
            while end < self.column.count and spans[end].row == row:
                check_bounds(data, spans[end].start, spans[end].end)
                size += spans[end].end - spans[end].start
                end += 1
            packed = PyBytes_FromStringAndSize(NULL, size)
            to = <unsigned char*>PyBytes_AS_STRING(packed)
            for i in range(4):
                to[i] = (end - first) >> (24 - 8 * i) & 0xFF
            to += 4
            for i in range(first, end):
                memcpy(to, &data[0] + spans[i].start, spans[i].end - spans[i].start)
                to += spans[i].end - spans[i].start
            out.append(packed)
            first = end
        return out

    def words(self, const unsigned char[::1] data):
        cdef Span span
        cdef list out = []
        for span in self.column.spans[:self.column.count]:
            check_bounds(data, span.start, <size_t>span.start + 4)
            out.append(<int32_t>word(&data[span.start]))
        return out


def frame_run(const unsigned char[::1] data, size_t at, size_t end, uint32_t kind, size_t limit):
    cdef Spans bodies = Spans()
    cdef size_t size
    check_bounds(data, at, end)
    while end - at >= 8 and word(&data[at]) == kind:
        size = word(&data[at + 4])
        if size > limit or size % 4 or size > end - at - 8:
            break
        if not append(&bodies.column, <uint32_t>bodies.column.count, at + 8, at + 8 + size):
            raise MemoryError
        at += 8 + size
    return bodies, at


cdef uint32_t CRC16[256]
cdef uint32_t _byte, _crc
for _byte in range(256):
    _crc = _byte << 8
    for _ in range(8):
        _crc = _crc << 1 ^ (0x1021 if _crc & 0x8000 else 0)
    CRC16[_byte] = _crc & 0xFFFF


def strkey(unsigned char version, bytes payload not None):
    cdef const char* alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
    cdef unsigned char data[64]
    cdef char text[128]
    cdef uint32_t crc = 0, bits = 0
    cdef size_t length = 1 + len(payload), held = 0, size = 0, i
    if length > 62:
        raise ValueError("the payload is too long")
    data[0] = version
    memcpy(data + 1, <const char*>payload, length - 1)
    for i in range(length):
        crc = (crc << 8 ^ CRC16[crc >> 8 ^ data[i]]) & 0xFFFF
    data[length], data[length + 1] = crc & 0xFF, crc >> 8
    for i in range(length + 2):
        bits, held = bits << 8 | data[i], held + 8
        while held >= 5:
            held -= 5
            text[size] = alphabet[bits >> held & 31]
            size += 1
    if held:
        text[size] = alphabet[bits << (5 - held) & 31]
        size += 1
    return text[:size].decode("ascii")


cdef class Machine:
    cdef const uint32_t[::1] steps
    cdef const uint32_t[::1] jumps
    cdef uint32_t entry
    cdef size_t columns, max_depth, max_marks

    def __init__(self, steps, jumps, uint32_t entry, size_t columns, size_t max_depth, size_t max_marks):
        assert max_depth <= STACK_ENTRIES
        self.steps, self.jumps, self.entry = steps, jumps, entry
        self.columns, self.max_depth, self.max_marks = columns, max_depth, max_marks

    cdef Fault run(self, Walk* walk, size_t end) noexcept nogil:
        """Pass over one value from walk.at, and leave walk.at after it or at the fault."""
        cdef uint32_t stack[STACK_ENTRIES]
        cdef const Step* steps = <const Step*>&self.steps[0]
        cdef const uint32_t* jumps = &self.jumps[0]
        cdef const unsigned char* data = walk.data
        cdef const Step* step = steps + self.entry
        cdef uint64_t at = walk.at, size
        cdef size_t depth = 0, max_depth = self.max_depth
        cdef uint32_t op, value
        cdef Fault fault = TRUNCATED
        while True:
            at += step.skip
            prefetch(data + at + PREFETCH_BYTES)
            op = step.op
            if op == SWITCH:  # a: the lowest value; b: how many; next: their first steps, side by side
                if at + 4 > end:
                    break
                value = word(data + at) - step.a
                if value >= step.b:
                    fault = BAD_VALUE
                    break
                at += 4
                step = steps + step.next + value
            elif op == EXPECT:  # a: the lowest value; b: how many
                if at + 4 > end:
                    break
                if word(data + at) - step.a >= step.b:
                    fault = BAD_VALUE
                    break
                at += 4
                step = steps + step.next
            elif op == OPAQUE or op == PADDED:  # a: the limit, or the fixed size
                size = step.a
                if op == OPAQUE:
                    if at + 4 > end:
                        break
                    size = word(data + at)
                    if size > step.a:
                        fault = TOO_LONG
                        break
                    at += 4
                at += (size + 3) >> 2 << 2
                if at > end:
                    break
                if size & 3 and word(data + at - 4) << (8 * (size & 3)):
                    fault = BAD_PADDING
                    break
                step = steps + step.next
            elif op == COUNT:  # a: the limit; b: the jump to the first item; next: what follows the array
                if at + 4 > end:
                    break
                value = word(data + at)
                if value > step.a:
                    fault = TOO_LONG
                    break
                at += 4
                if value == 0:
                    step = steps + step.next
                    continue
                if at + 4 * <uint64_t>value > end:  # no item is smaller than a word
                    break
                if depth == max_depth:
                    fault = TOO_DEEP
                    break
                stack[depth] = value
                depth += 1
                step = steps + jumps[step.b]
            elif op == LOOP:  # b and next: as for COUNT
                stack[depth - 1] -= 1
                if stack[depth - 1]:
                    step = steps + jumps[step.b]
                else:
                    depth -= 1
                    step = steps + step.next
            elif op == CALL:  # b: the jump to the type's first step
                if depth == max_depth:
                    fault = TOO_DEEP
                    break
                stack[depth] = step.next
                depth += 1
                step = steps + jumps[step.b]
            elif op == RETURN:
                depth -= 1
                step = steps + stack[depth]
            elif op == BEGIN:
                if depth == max_depth:
                    fault = TOO_DEEP
                    break
                stack[depth] = <uint32_t>at
                depth += 1
                step = steps + step.next
            elif op == MARK:  # a: the column
                if at > end:
                    break
                depth -= 1
                if walk.columns != NULL:
                    if walk.marks_left == 0:
                        fault = TOO_MANY
                        break
                    walk.marks_left -= 1
                    if not append(walk.columns + step.a, walk.row, stack[depth], at):
                        fault = NO_MEMORY
                        break
                step = steps + step.next
            elif op == NO_ARM:  # a hole among a SWITCH's values
                at -= 4
                fault = BAD_VALUE
                break
            else:
                if at <= end:
                    fault = OK
                break
        walk.at = at if at < end else end
        walk.step = <uint32_t>(step - steps)
        return fault

    def walk(self, const unsigned char[::1] data, Spans values not None, bint keep_rows=False):
        cdef Span span
        cdef Spans spans
        cdef Fault fault = OK
        cdef size_t i
        for span in values.column.spans[:values.column.count]:
            check_bounds(data, span.start, span.end)
        cdef list out = [Spans() for i in range(self.columns)]
        cdef Walk walk = Walk(&data[0], <Column*>calloc(self.columns + 1, sizeof(Column)), self.max_marks, 0, 0, 0)
        if walk.columns == NULL:
            raise MemoryError
        with nogil:
            for i in range(values.column.count):
                span = values.column.spans[i]
                walk.row, walk.at = span.row if keep_rows else <uint32_t>i, span.start
                fault = self.run(&walk, span.end)
                if fault == OK and walk.at != span.end:
                    fault = TRAILING
                if fault != OK:
                    break
        for i in range(self.columns):
            spans = out[i]
            spans.column = walk.columns[i]
        free(walk.columns)
        if fault != OK:
            raise WalkError(fault, walk.row, walk.at, walk.step)
        return out

    def end(self, const unsigned char[::1] data, size_t start):
        cdef Walk walk = Walk(&data[0], NULL, 0, 0, start, 0)
        cdef Fault fault
        check_bounds(data, start, data.shape[0])
        with nogil:
            fault = self.run(&walk, data.shape[0])
        if fault != OK:
            raise WalkError(fault, 0, walk.at, walk.step)
        return walk.at

    def split(self, bytes data not None, size_t start, size_t count):
        cdef const char* base = data
        cdef size_t size = len(data)
        cdef Walk walk = Walk(<const unsigned char*>base, NULL, 0, 0, start, 0)
        cdef Fault fault
        cdef list out = []
        if start > size:
            raise ValueError("start outside the buffer")
        for _ in range(count):
            fault = self.run(&walk, size)
            if fault != OK:
                raise WalkError(fault, 0, walk.at, walk.step)
            out.append(PyBytes_FromStringAndSize(base + start, walk.at - start))
            start = walk.at
        return out
