# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The byte loop: runs a table of steps over XDR and notes where marked values lie.

The table comes from plan.py and is trusted. The bytes are not: every read is checked against the end of
the span, nothing recurses, and the only allocation is the list of marks, which has a limit.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

include "spans.pxi"

cdef extern from *:
    """
    #define keep_branch() __asm__ volatile("")
    """
    void keep_branch() nogil  # stops the compiler from turning a branch into arithmetic

cpdef enum Op:
    DONE, EXPECT, SWITCH, OPAQUE, PADDED, COUNT, LOOP, CALL, RETURN, BEGIN, MARK, NO_ARM

cdef enum:
    # Each read depends on the one before, so the walk would wait out every cache miss.
    PREFETCH_BYTES = 1024


class WalkError(Exception):
    """Arguments: the fault, the span's row, the byte offset and the step."""


cdef class Machine:
    def __cinit__(self, list steps, list jumps, uint32_t entry, size_t columns, size_t max_depth, size_t max_marks):
        cdef uint32_t op, skip, a, b, then, jump
        assert max_depth <= STACK_ENTRIES
        self.entry, self.columns, self.max_depth, self.max_marks = entry, columns, max_depth, max_marks
        self.steps = <Step*>calloc(len(steps), sizeof(Step))
        if self.steps == NULL:
            raise MemoryError
        for i, (op, skip, a, b, then) in enumerate(steps):
            jump = jumps[b] if op in (COUNT, LOOP, CALL) else 0
            self.steps[i] = Step(op, skip, a, b, self.steps + then, self.steps + jump)

    def __dealloc__(self):
        free(self.steps)

    cdef void start(self, State* walk, uint32_t row, size_t at) noexcept nogil:
        walk.row, walk.at, walk.step, walk.depth = row, at, self.entry, 0

    cdef Fault run(self, State* walk, size_t end) noexcept nogil:
        """Go on to the end of one value, and leave walk.at after it or at the fault."""
        cdef uint32_t* stack = walk.stack
        cdef const Step* steps = self.steps
        cdef const unsigned char* data = walk.data
        cdef const Step* step = steps + walk.step
        cdef uint64_t at = walk.at, step_at, size
        cdef size_t depth = walk.depth, max_depth = self.max_depth
        cdef uint32_t op, value
        cdef Fault fault = TRUNCATED
        while True:
            step_at = at
            at += step.skip
            prefetch(data + at + PREFETCH_BYTES)
            op = step.op
            # The two commonest steps get branches of their own, which cost less than the jump that picks the others.
            if op == EXPECT:  # a: the lowest value; b: how many
                if at + 4 > end:
                    break
                if word(data + at) - step.a >= step.b:
                    fault = BAD_VALUE
                    break
                at += 4
                step = step.next
                continue
            keep_branch()
            if op == SWITCH:  # a: the lowest value; b: how many; next: their first steps, side by side
                if at + 4 > end:
                    break
                value = word(data + at) - step.a
                if value >= step.b:
                    fault = BAD_VALUE
                    break
                at += 4
                step = step.next
                # Most values pick one of two arms. The processor guesses a branch, where a sum would wait for the read.
                if value == 1:
                    keep_branch()
                    step += 1
                elif value:
                    keep_branch()
                    step += value
                continue
            keep_branch()
            if op == OPAQUE or op == PADDED:  # a: the limit, or the fixed size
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
                step = step.next
            elif op == COUNT:  # a: the limit; b: the jump to the first item; next: what follows the array
                if at + 4 > end:
                    break
                value = word(data + at)
                if value > step.a:
                    fault = TOO_LONG
                    break
                at += 4
                if value == 0:
                    step = step.next
                    continue
                if at + 4 * <uint64_t>value > end:  # no item is smaller than a word
                    break
                if depth == max_depth:
                    fault = TOO_DEEP
                    break
                stack[depth] = value
                depth += 1
                step = step.jump
            elif op == LOOP:  # b and next: as for COUNT
                stack[depth - 1] -= 1
                if stack[depth - 1]:
                    step = step.jump
                else:
                    depth -= 1
                    step = step.next
            elif op == CALL:  # b: the jump to the type's first step
                if depth == max_depth:
                    fault = TOO_DEEP
                    break
                stack[depth] = <uint32_t>(step.next - steps)
                depth += 1
                step = step.jump
            elif op == RETURN:
                depth -= 1
                step = steps + stack[depth]
            elif op == BEGIN:
                if depth == max_depth:
                    fault = TOO_DEEP
                    break
                stack[depth] = <uint32_t>at
                depth += 1
                step = step.next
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
                step = step.next
            elif op == NO_ARM:  # a hole among a SWITCH's values
                at -= 4
                fault = BAD_VALUE
                break
            else:
                if at <= end:
                    fault = OK
                break
        walk.at = at if at < end else end
        walk.step, walk.depth, walk.step_at = <uint32_t>(step - steps), depth, step_at
        return fault

    cdef At past(self, At value, At end) except NULL nogil:
        """Where a value ends that has been walked before."""
        cdef State walk
        walk.data, walk.columns = value, NULL
        self.start(&walk, 0, 0)
        cdef Fault fault = self.run(&walk, end - value)
        check(fault, &walk)
        return value + walk.at

    def walk(self, const unsigned char[::1] data, Spans values not None, bint keep_rows=False):
        cdef Span span
        cdef Fault fault = OK
        cdef size_t i, size = 0
        for span in values.column.spans[:values.column.count]:
            check_bounds(data, span.start, span.end)
            size += span.end - span.start
        cdef Walk walk = Walk(self)
        walk.state.data = &data[0]
        thread = release_gil(size)
        for i in range(values.column.count):
            span = values.column.spans[i]
            self.start(&walk.state, span.row if keep_rows else <uint32_t>i, span.start)
            fault = self.run(&walk.state, span.end)
            if fault == OK and walk.state.at != span.end:
                fault = TRAILING
            if fault != OK:
                break
        take_gil(thread)
        check(fault, &walk.state)
        return walk.marks(0)

    def take(self, const unsigned char[::1] data, size_t at, size_t end, size_t most):
        cdef Walk walk = Walk(self)
        cdef Column* column
        cdef Fault fault = OK
        cdef size_t count = 0, i
        check_bounds(data, at, end)
        walk.state.data = &data[0]
        with nogil:
            while count < most:
                self.start(&walk.state, <uint32_t>count, at)
                fault = self.run(&walk.state, end)
                if fault != OK:
                    break
                at, count = walk.state.at, count + 1
        if fault != TRUNCATED:
            check(fault, &walk.state)
        for i in range(self.columns):  # forget what was marked in a value that is not whole
            column = walk.state.columns + i
            while column.count and column.spans[column.count - 1].row == count:
                column.count -= 1
        return walk.marks(0), count, at

    def end(self, const unsigned char[::1] data, size_t start):
        cdef State walk
        cdef Fault fault
        check_bounds(data, start, data.shape[0])
        walk.data, walk.columns = &data[0], NULL
        self.start(&walk, 0, start)
        thread = release_gil(data.shape[0] - start)
        fault = self.run(&walk, data.shape[0])
        take_gil(thread)
        check(fault, &walk)
        return walk.at

    def split(self, bytes data not None, size_t start, size_t count):
        cdef const char* base = data
        cdef size_t size = len(data)
        cdef State walk
        cdef list out = []
        if start > size:
            raise ValueError("start outside the buffer")
        walk.data, walk.columns = <const unsigned char*>base, NULL
        for _ in range(count):
            self.start(&walk, 0, start)
            check(self.run(&walk, size), &walk)
            out.append(PyBytes_FromStringAndSize(base + start, walk.at - start))
            start = walk.at
        return out


cdef int refuse(Fault fault, State* walk) except -1 with gil:
    raise WalkError(fault, walk.row, walk.at, walk.step)


cdef inline int check(Fault fault, State* walk) except -1 nogil:
    return 0 if fault == OK else refuse(fault, walk)


cdef class Walk:
    cdef Machine machine
    cdef size_t columns
    cdef State state

    def __cinit__(self, Machine machine not None):
        self.state.columns = <Column*>calloc(machine.columns + 1, sizeof(Column))
        if self.state.columns == NULL:
            raise MemoryError
        self.machine, self.columns, self.state.marks_left = machine, machine.columns, machine.max_marks
        machine.start(&self.state, 0, 0)

    def __dealloc__(self):
        for i in range(self.columns):
            free(self.state.columns[i].spans)
        free(self.state.columns)

    def advance(self, const unsigned char[::1] data):
        cdef Fault fault
        check_bounds(data, 0, data.shape[0])
        self.state.data = &data[0]
        thread = release_gil(data.shape[0] - self.state.at)
        fault = self.machine.run(&self.state, data.shape[0])
        take_gil(thread)
        if fault == TRUNCATED:
            self.state.at = self.state.step_at
            return None
        check(fault, &self.state)
        return self.state.at

    def marks(self, uint32_t shift):
        cdef Spans spans
        cdef size_t i, n
        cdef list out = []
        for i in range(self.columns):
            spans = Spans()
            spans.column, self.state.columns[i] = self.state.columns[i], Column(NULL, 0, 0)
            for n in range(spans.column.count if shift else 0):
                spans.column.spans[n].start += shift
                spans.column.spans[n].end += shift
            out.append(spans)
        return out
