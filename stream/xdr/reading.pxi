# The decoder's table, and the checked reads that both of its loops make. A read gives -1, or NULL, for bytes
# that don't fit, and never passes `end`.

cpdef enum Form:
    # These hold other values. Each has a frame on the decoder's stack while they are read.
    CHOICE, STRUCT, LIST, TUPLE, MAPPING,
    # These don't.
    CONSTANT, SIGNED, UNSIGNED, BYTES, BYTE_LIST, ESCAPED, UTF8, ASSET_CODE,
    KEY, TYPED_KEY, MUXED_KEY, SIGNED_PAYLOAD, FOREIGN


@cython.final
cdef class Node:
    cdef readonly Form form
    cdef uint32_t size, limit
    cdef int32_t first
    cdef object value
    cdef public list names, parts

    def __init__(self, Form form, *, uint32_t size=0, uint32_t limit=0, int32_t first=0, value=None):
        self.form, self.size, self.limit, self.first, self.value = form, size, limit, first, value
        self.names, self.parts = [], []


cdef inline PyObject* name_of(PyObject* node, size_t index) noexcept nogil:
    return item_of(<PyObject*>(<Node>node).names, index)


cdef inline PyObject* part_of(PyObject* node, size_t index) noexcept nogil:
    return item_of(<PyObject*>(<Node>node).parts, index)


cdef inline int64_t take_word(Input* source) noexcept nogil:
    if source.end - source.at < 4:
        return -1
    source.at += 4
    return word(source.data + source.at - 4)


cdef inline int64_t take_arm(Input* source, Node node) noexcept nogil:
    cdef int64_t value = take_word(source)
    cdef uint32_t index = <uint32_t>value - <uint32_t>node.first
    if value < 0 or index >= <size_t>count_of(<PyObject*>node.parts):
        return -1
    return -1 if part_of(<PyObject*>node, index) == Py_None else <int64_t>index


cdef inline int64_t take_count(Input* source, Node node) noexcept nogil:
    """How many parts a struct or an array has. A mapping has two for each entry."""
    if not node.limit:
        return node.size
    cdef int64_t count = take_word(source)
    if count < 0 or count > node.limit or <uint64_t>count > (source.end - source.at) // 4:
        return -1
    return 2 * count if node.form == MAPPING else count


cdef inline const uint8_t* take(Input* source, Node node) noexcept nogil:
    """The bytes of a value that holds no others: `size` of them, then a length and that many if it has a limit."""
    cdef const uint8_t* start = source.data + source.at
    cdef int64_t size = node.size
    if node.limit:
        if source.end - source.at < node.size:
            return NULL
        source.at += node.size
        size = take_word(source)
        if size < 0 or size > node.limit:
            return NULL
        if not node.size:
            start += 4
    cdef uint64_t padded = (size + 3) >> 2 << 2
    if padded > source.end - source.at:
        return NULL
    source.at += padded
    if size & 3 and word(source.data + source.at - 4) << (8 * (size & 3)):
        return NULL
    # A signed payload's strkey covers all of its XDR.
    source.size = source.data + source.at - start if node.form == SIGNED_PAYLOAD else size
    if node.form == ASSET_CODE:
        while size > node.first and not start[size - 1]:
            size -= 1
        source.size = size
    return start


cdef inline const uint8_t* key_payload(Node node, const uint8_t* p, size_t* size, uint8_t* spare) noexcept nogil:
    """What a strkey holds, which for two forms is not what the XDR does."""
    if node.form == MUXED_KEY:  # the key, and then the id
        memcpy(spare, p + 8, 32)
        memcpy(spare + 32, p, 8)
        return spare
    if node.form == TYPED_KEY:  # one byte of the type that was read just before
        size[0] += 1
        return p - 1
    return p


cdef object integer(const uint8_t* p, size_t size, bint signed):
    cdef uint32_t sign = 0xFFFFFFFFU if signed and p[0] & 0x80 else 0
    while size > 8 and word(p) == sign and (p[4] ^ sign) & 0x80 == 0:  # most wide integers are small
        p, size = p + 4, size - 4
    if size == 4:
        return <int64_t><int32_t>word(p) if signed else <int64_t>word(p)
    if size > 8:
        return int.from_bytes(p[:size], "big", signed=signed)
    if signed:
        return <int64_t>hyper(p)
    return hyper(p)
