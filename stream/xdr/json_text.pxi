# The loop that writes XDR-JSON, without the GIL. It has the shape of `build`, which makes objects instead.

cdef enum Outcome:
    WRITTEN, NOT_WELL_FORMED, OUT_OF_FRAMES


cdef int fail(PyObject* error) except -1 with gil:
    raise <object>error


@cython.final
cdef class Output:
    def __dealloc__(self):
        free(self.text)

    def __getbuffer__(self, Py_buffer* view, int flags):
        room(self, 0)
        PyBuffer_FillInfo(view, self, self.text, self.size, True, flags)

    cdef int grow(self, size_t size) except -1 nogil:
        cdef char* grown = <char*>realloc(self.text, 2 * (self.size + size) + 256)
        if grown == NULL:
            return fail(PyExc_MemoryError)
        self.text, self.capacity = grown, 2 * (self.size + size) + 256


cdef inline int put(Output out, const char* text) except -1 nogil:
    memcpy(append(out, strlen(text)), text, strlen(text))


cdef inline int put_name(Output out, const char* before, PyObject* name, const char* after) except -1 nogil:
    put(out, before)
    memcpy(append(out, length_of(name)), characters_of(name), length_of(name))
    put(out, after)


cdef int put_leaf(Output out, Node node, const uint8_t* p, size_t size) except -1 nogil:
    cdef uint8_t payload[40]
    cdef char* to = room(out, 5 * size + 2 * MAX_DIGITS)
    cdef bint is_integer = node.form == SIGNED or node.form == UNSIGNED
    cdef bint quoted = node.form != BYTE_LIST and not (is_integer and size == 4)
    cdef size_t i
    to[0] = b'"'
    to += quoted
    if is_integer:
        to += write_integer(to, p, size, node.form == SIGNED)
    elif node.form == BYTES:
        to += write_hex(to, p, size)
    elif node.form == ESCAPED or node.form == ASSET_CODE:
        to += write_escaped(to, p, size, True)
    elif node.form == BYTE_LIST:
        for i in range(size):
            to[0] = b"," if i else b"["
            to += 1 + write_digits(to + 1, p[i], 1)
        to[0] = b"]"
        to += 1
    elif KEY <= node.form <= SIGNED_PAYLOAD:
        p = key_payload(node, p, &size, payload)
        write_strkey(to, node.first, p, size)
        to += strkey_length(size)
    else:
        return fail(PyExc_TypeError)  # a decoder of Python objects has no XDR-JSON
    to[0] = b'"'
    out.size = to + quoted - out.text


cdef int put_json(Output out, PyObject* node, Input* source, Frame* frames, size_t depth) except -1 nogil:
    """Returns an `Outcome`."""
    cdef Frame* top = frames - 1
    cdef PyObject* name
    cdef const uint8_t* p
    cdef int64_t number
    cdef Form form
    while True:
        form = (<Node>node).form
        if form <= MAPPING and top + 1 == frames + depth:
            return OUT_OF_FRAMES
        if form == CHOICE:
            number = take_arm(source, <Node>node)
            if number < 0:
                return NOT_WELL_FORMED
            name = name_of(node, number)
            if name != Py_None:
                top += 1
                top[0] = Frame(node, NULL, 0, 1)
                put_name(out, '{"', name, '":')
            node = part_of(node, number)
            continue
        if form <= MAPPING:
            number = take_count(source, <Node>node)
            if number < 0:
                return NOT_WELL_FORMED
            if number:
                top += 1
                top[0] = Frame(node, NULL, 0, number)
                put_name(out, '{"', name_of(node, 0), '":') if form == STRUCT else put(out, "[")
                node = part_of(node, 0)
                continue
            put(out, "[]")
        elif form == CONSTANT:
            name = <PyObject*>(<Node>node).value
            if name == Py_None:
                put(out, "null")
            elif name == Py_True or name == Py_False:
                put(out, "true") if name == Py_True else put(out, "false")
            else:
                put_name(out, '"', name, '"')
        else:
            p = take(source, <Node>node)
            if p == NULL:
                return NOT_WELL_FORMED
            put_leaf(out, <Node>node, p, source.size)
        while True:
            if top < frames:
                return WRITTEN
            node = top.node
            form = (<Node>node).form
            top.index += 1
            if top.index < top.count:
                break
            put(out, "}") if form <= STRUCT else put(out, "]")
            top -= 1
        put_name(out, ',"', name_of(node, top.index), '":') if form == STRUCT else put(out, ",")
        node = part_of(node, top.index if form == STRUCT else 0)
