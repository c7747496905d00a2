# The loop that writes XDR-JSON. It has the shape of `build`, and appends text where that makes objects.

@cython.final
cdef class Output:
    cdef char* text
    cdef size_t size, capacity

    def __dealloc__(self):
        PyMem_Free(self.text)

    cdef inline char* room(self, size_t size) except NULL:
        """Where the next `size` characters may go."""
        cdef char* grown
        if self.size + size >= self.capacity:
            grown = <char*>PyMem_Realloc(self.text, 2 * (self.size + size) + 256)
            if grown == NULL:
                raise MemoryError
            self.text, self.capacity = grown, 2 * (self.size + size) + 256
        return self.text + self.size

    cdef inline int put(self, char character) except -1:
        self.room(1)[0] = character
        self.size += 1
        return 0

    cdef inline int write(self, str text) except -1:
        cdef Py_ssize_t size
        cdef const char* characters = PyUnicode_AsUTF8AndSize(text, &size)
        memcpy(self.room(size), characters, size)
        self.size += size
        return 0

    cdef inline int key(self, char before, str name) except -1:
        self.put(before)
        self.put(b'"')
        self.write(name)
        self.put(b'"')
        return self.put(b":")

    cdef int constant(self, value) except -1:
        if not isinstance(value, str):
            return self.write("null" if value is None else "true" if value else "false")
        self.put(b'"')
        self.write(value)
        return self.put(b'"')

    cdef int leaf(self, Node node, const uint8_t* p, size_t size) except -1:
        cdef uint8_t payload[40]
        cdef char* to
        cdef size_t i
        cdef bint is_integer = node.form == SIGNED or node.form == UNSIGNED
        if node.form == BYTE_LIST:
            return self.write(str(list(p[:size])).replace(" ", ""))
        if is_integer and size == 4:
            return self.write(str(integer(p, size, node.form == SIGNED)))
        self.put(b'"')
        if is_integer:
            self.write(str(integer(p, size, node.form == SIGNED)))
        elif node.form == BYTES:
            to = self.room(2 * size)
            for i in range(size):
                to[2 * i], to[2 * i + 1] = HEX_DIGITS[p[i] >> 4], HEX_DIGITS[p[i] & 15]
            self.size += 2 * size
        elif node.form == ESCAPED or node.form == ASSET_CODE:
            self.size += write_escaped(self.room(5 * size), p, size, True)
        elif KEY <= node.form <= SIGNED_PAYLOAD:
            p = key_payload(node, p, &size, payload)
            write_strkey(self.room(strkey_length(size)), node.first, p, size)
            self.size += strkey_length(size)
        else:
            raise TypeError("this decoder's values have no XDR-JSON")
        return self.put(b'"')


cdef object write_json(Node node, Input* source, Frame* frames, size_t room):
    cdef Output out = Output.__new__(Output)
    cdef Frame* top = frames - 1
    cdef const uint8_t* p
    cdef int64_t number
    while True:
        if node.form <= MAPPING and top + 1 == frames + room:
            return TOO_DEEP
        if node.form == CHOICE:
            number = take_arm(source, node)
            if number < 0:
                return MALFORMED
            if node.names[number] is not None:
                top += 1
                top[0] = Frame(<PyObject*>node, NULL, 0, 1)
                out.key(b"{", node.names[number])
            node = <Node>node.parts[number]
            continue
        if node.form <= MAPPING:
            number = take_count(source, node)
            if number < 0:
                return MALFORMED
            if number:
                top += 1
                top[0] = Frame(<PyObject*>node, NULL, 0, number)
                out.key(b"{", node.names[0]) if node.form == STRUCT else out.put(b"[")
                node = <Node>node.parts[0]
                continue
            out.write("[]")
        elif node.form == CONSTANT:
            out.constant(node.value)
        else:
            p = take(source, node)
            if p == NULL:
                return MALFORMED
            out.leaf(node, p, source.size)
        while True:
            if top < frames:
                return PyUnicode_DecodeASCII(out.text, out.size, NULL)
            node = <Node>top.node
            top.index += 1
            if top.index < top.count:
                break
            out.put(b"}" if node.form <= STRUCT else b"]")
            top -= 1
        out.key(b",", node.names[top.index]) if node.form == STRUCT else out.put(b",")
        node = <Node>node.parts[top.index if node.form == STRUCT else 0]
