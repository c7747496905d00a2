# What other compiled modules may use of the decoder: a buffer that grows, and JSON written into one without the GIL.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t

cdef extern from "stream/xdr/spelling.h" nogil:
    enum: MAX_DIGITS
    void prepare_strkeys()  # once in each module
    size_t strkey_length(size_t size)
    void write_strkey(char* to, uint8_t version, const uint8_t* payload, size_t size)
    bint needs_escape(uint8_t byte)
    size_t write_escaped(char* to, const uint8_t* source, size_t size, bint in_json)
    size_t write_hex(char* to, const uint8_t* source, size_t size)
    size_t write_digits(char* to, uint64_t number, size_t least)
    size_t write_integer(char* to, const uint8_t* source, size_t size, bint signed)

cdef extern from "Python.h":
    str PyUnicode_New(Py_ssize_t size, Py_UCS4 largest)
    # These read an object that nothing changes, so they need no GIL. The two for a str take only an ASCII one.
    char* characters_of "PyUnicode_DATA"(PyObject* text) nogil
    Py_ssize_t length_of "PyUnicode_GET_LENGTH"(PyObject* text) nogil
    PyObject* item_of "PyList_GET_ITEM"(PyObject* items, Py_ssize_t index) nogil
    Py_ssize_t count_of "PyList_GET_SIZE"(PyObject* items) nogil

cdef struct Input:
    PyObject* owner
    const uint8_t* data
    size_t at
    size_t end
    size_t size  # of the bytes that `take` gave last

cdef struct Frame:
    PyObject* node
    PyObject* container  # the frame owns it; NULL for a choice, and when writing JSON
    uint64_t index  # of the part that is being read
    uint64_t count


@cython.final
cdef class Output:
    cdef char* text
    cdef size_t size, capacity
    cdef int grow(self, size_t size) except -1 nogil


cdef inline char* room(Output out, size_t size) except NULL nogil:
    """Where the next `size` bytes may go. The caller adds to `out.size` what it has written."""
    if out.size + size >= out.capacity:
        out.grow(size)
    return out.text + out.size


cdef inline char* append(Output out, size_t size) except NULL nogil:
    """The next `size` bytes, for the caller to fill."""
    cdef char* to = room(out, size)
    out.size += size
    return to


cdef inline str strkey_text(uint8_t version, const uint8_t* payload, size_t size):
    cdef str text = PyUnicode_New(strkey_length(size), 127)
    write_strkey(characters_of(<PyObject*>text), version, payload, size)
    return text


cdef object integer(const uint8_t* p, size_t size, bint signed)


@cython.final
cdef class Decoder:
    cdef object root, check
    cdef int write_json(self, Output out, const uint8_t* value, size_t size) except -1 nogil
    cdef object run(self, bint json, data, Py_buffer* view, Py_ssize_t start, Py_ssize_t end)
    cdef object one(self, bint json, data, Py_ssize_t start, Py_ssize_t end)
