# Part of walker.pyx: places in a buffer, and the ways to copy what lies there. walker.pyi says what each does.

from array import array

from cpython.buffer cimport PyBUF_WRITABLE

cdef extern from "Python.h":
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void* thread)


cdef inline void* release_gil(size_t work_bytes) noexcept:
    """Only for work that outlasts the wait to get it back. No Python may be touched until `take_gil`."""
    return PyEval_SaveThread() if work_bytes > 400 * 1024 else NULL


cdef inline void take_gil(void* thread) noexcept:
    if thread != NULL:
        PyEval_RestoreThread(thread)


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

    def pick(self, indexes, *, bint renumber=False):
        cdef Spans picked = Spans()
        cdef size_t index
        cdef Span span
        for index in indexes:
            if index >= self.column.count:
                raise IndexError("no such span")
            span = self.column.spans[index]
            if not append(&picked.column, picked.column.count if renumber else span.row, span.start, span.end):
                raise MemoryError
        return picked

    def inside(self, Spans parents not None):
        cdef Spans found = Spans()
        cdef Span* own = self.column.spans
        cdef Span parent
        cdef size_t i, low, high
        for i in range(parents.column.count):
            parent, low, high = parents.column.spans[i], 0, self.column.count
            while low < high:
                if own[(low + high) // 2].start < parent.start:
                    low = (low + high) // 2 + 1
                else:
                    high = (low + high) // 2
            while low < self.column.count and own[low].end <= parent.end:
                if not append(&found.column, <uint32_t>i, own[low].start, own[low].end):
                    raise MemoryError
                low += 1
        return found

    def size(self):
        cdef size_t total = 0, i
        for i in range(self.column.count):
            total += self.column.spans[i].end - self.column.spans[i].start
        return total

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
            while first < at and outer[first].row < span.row:
                first += 1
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

    def ends(self):
        return [self.column.spans[i].end for i in range(self.column.count)]

    def slices(self, const unsigned char[::1] data):
        cdef Span span
        cdef list out = []
        for span in self.column.spans[:self.column.count]:
            check_bounds(data, span.start, span.end)
            out.append(PyBytes_FromStringAndSize(<const char*>&data[0] + span.start, span.end - span.start))
        return out

    def flags(self, size_t rows):
        cdef bytearray out = bytearray(rows)
        cdef Span span
        for span in self.column.spans[:self.column.count]:
            if span.row < rows:
                out[span.row] = 1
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


cdef struct Piece:
    const unsigned char* start
    size_t size


cdef int find_pieces(part, Piece* pieces, size_t rows, size_t stride) except -1:
    """Note where each row's piece of one part lies. The part keeps them alive."""
    cdef bytes data
    cdef Spans spans
    cdef Span span
    cdef size_t row
    if isinstance(part, bytes):
        data = part
        for row in range(rows):
            pieces[row * stride] = Piece(<const unsigned char*>data + len(data) // rows * row, len(data) // rows)
        return 0
    data, spans = part if isinstance(part, tuple) else (None, None)
    if <size_t>len(part if spans is None else spans) != rows:
        raise ValueError("a part must have one piece for each row")
    for row in range(rows):
        if spans is None:
            data = <bytes?>(<list?>part)[row]
            span = Span(0, 0, len(data))
        else:
            span = spans.column.spans[row]
            if not span.start <= span.end <= <size_t>len(data):
                raise ValueError("span outside the buffer")
        pieces[row * stride] = Piece(<const unsigned char*>data + span.start, span.end - span.start)
    return 0


def interleave(size_t rows, *parts, kind=None):
    cdef size_t width = len(parts), head = 0 if kind is None else 8, total = rows * head, row, i
    cdef uint32_t record_type = kind or 0
    cdef unsigned char* to
    cdef unsigned char* record
    cdef Piece* pieces = <Piece*>calloc(rows * width + 1, sizeof(Piece))
    if pieces == NULL:
        raise MemoryError
    try:
        for i in range(width):
            find_pieces(parts[i], pieces + i, rows, width)
        for i in range(rows * width):
            total += pieces[i].size
        joined = PyBytes_FromStringAndSize(NULL, total)
        to = <unsigned char*>PyBytes_AS_STRING(joined)
        thread = release_gil(total)
        for row in range(rows):
            record, to = to, to + head
            for i in range(row * width, (row + 1) * width):
                memcpy(to, pieces[i].start, pieces[i].size)
                to += pieces[i].size
            if head:
                put_word(record, record_type)
                put_word(record + 4, to - record - head)
        take_gil(thread)
        return joined
    finally:
        free(pieces)
