# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The decoder's byte loops: they follow a table of nodes over XDR, and build Python objects or JSON text.

The table comes from forms.py and is trusted. The bytes are not: every read is checked, nothing recurses, and
a list grows only as its items are read.

The walker alone says what is wrong with a value and how deep one may be, so the two can't disagree. The decoder
asks it when it meets a fault, and before it goes deeper than SHALLOW frames.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.dict cimport PyDict_Copy, PyDict_SetItem
from cpython.list cimport PyList_GET_ITEM
from cpython.memoryview cimport PyMemoryView_FromObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.unicode cimport PyUnicode_DecodeASCII, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, strlen

from headerlast.stream.xdr.walker cimport hyper, word

cdef extern from "Python.h":
    PyObject *Py_None
    PyObject *Py_True
    PyObject *Py_False
    PyObject *PyExc_MemoryError
    PyObject *PyExc_TypeError
    PyObject *PyExc_ValueError

cdef enum:
    SHALLOW = 64
    DEEP = 1 << 16  # more frames than any value needs that the walker takes

# What a loop gives in place of a value.
cdef object MALFORMED = object(), TOO_DEEP = object()

prepare_strkeys()

include "reading.pxi"
include "json_text.pxi"


cdef str escaped(const uint8_t* p, size_t size):
    cdef Output out
    cdef size_t i
    for i in range(size):
        if needs_escape(p[i]):
            out = Output.__new__(Output)
            size = write_escaped(room(out, 5 * size), p, size, False)
            return PyUnicode_DecodeASCII(out.text, size, NULL)
    return PyUnicode_DecodeASCII(<const char*>p, size, NULL)


cdef inline object leaf(Node node, const uint8_t* p, size_t size):
    cdef uint8_t payload[40]
    if node.form == SIGNED or node.form == UNSIGNED:
        return integer(p, size, node.form == SIGNED)
    if node.form == BYTES or node.form == BYTE_LIST:
        return p[:size]
    if node.form == ESCAPED or node.form == ASSET_CODE:
        return escaped(p, size)
    if node.form == UTF8:
        return PyUnicode_DecodeUTF8(<const char*>p, size, "backslashreplace")
    p = key_payload(node, p, &size, payload)
    return strkey_text(node.first, p, size)


cdef object mapping(list items):
    """Keys and values in turn as a dict, or as pairs where a dict would lose an entry."""
    cdef dict entries = {}
    cdef Py_ssize_t i
    try:
        for i in range(0, len(items), 2):
            entries[items[i]] = items[i + 1]
    except (TypeError, RecursionError):  # a key holds a map, or is too deep to compare
        pass
    return entries if 2 * len(entries) == len(items) else tuple(zip(items[::2], items[1::2]))


cdef inline object finished(Node node, container):
    return tuple(<list>container) if node.form == TUPLE else mapping(container) if node.form == MAPPING else container


cdef object build(Node node, Input* source, Frame* frames, size_t depth):
    """Go down to the next value that holds no others, then hand it up through each container that it completes."""
    cdef Frame* top = frames - 1
    cdef const uint8_t* p
    cdef int64_t number
    try:
        while True:
            if node.form <= MAPPING and top + 1 == frames + depth:
                return TOO_DEEP
            if node.form == CHOICE:
                number = take_arm(source, node)
                if number < 0:
                    return MALFORMED
                if PyList_GET_ITEM(node.names, number) != <PyObject*>None:
                    top += 1
                    top[0] = Frame(<PyObject*>node, NULL, number, 0)
                node = <Node>PyList_GET_ITEM(node.parts, number)
                continue
            if node.form <= MAPPING:
                number = take_count(source, node)
                if number < 0:
                    return MALFORMED
                value = PyDict_Copy(node.value) if node.form == STRUCT else []
                if number:
                    Py_INCREF(value)
                    top += 1
                    top[0] = Frame(<PyObject*>node, <PyObject*>value, 0, number)
                    node = <Node>PyList_GET_ITEM(node.parts, 0)
                    continue
                value = finished(node, value)
            elif node.form == CONSTANT:
                value = node.value
            elif node.form == FOREIGN:
                value, number = node.value(PyMemoryView_FromObject(<object>source.owner)[source.at - 4 : source.end])
                if number == 0:
                    return MALFORMED
                source.at += number - 4
            else:
                p = take(source, node)
                if p == NULL:
                    return MALFORMED
                value = leaf(node, p, source.size)
            while True:
                if top < frames:
                    return value
                node = <Node>top.node
                if node.form == CHOICE:
                    value = {<object>PyList_GET_ITEM(node.names, top.index): value}
                    top -= 1
                    continue
                if node.form == STRUCT:
                    PyDict_SetItem(<object>top.container, <object>PyList_GET_ITEM(node.names, top.index), value)
                else:
                    (<list>top.container).append(value)
                top.index += 1
                if top.index < top.count:
                    break
                value = finished(node, <object>top.container)
                Py_XDECREF(top.container)
                top -= 1
            node = <Node>PyList_GET_ITEM(node.parts, top.index if node.form == STRUCT else 0)
    finally:
        while top >= frames:
            Py_XDECREF(top.container)
            top -= 1


cdef object decode(Node root, bint json, Input* source, Frame* frames, size_t depth):
    if not json:
        return build(root, source, frames, depth)
    cdef Output out = Output.__new__(Output)
    cdef int outcome = put_json(out, <PyObject*>root, source, frames, depth)
    if outcome != WRITTEN:
        return MALFORMED if outcome == NOT_WELL_FORMED else TOO_DEEP
    return PyUnicode_DecodeASCII(out.text, out.size, NULL)


@cython.final
cdef class Decoder:
    def __init__(self, Node root not None, check):
        self.root, self.check = root, check

    cdef int write_json(self, Output out, const uint8_t* value, size_t size) except -1 nogil:
        """Append a value that has been walked before."""
        cdef Frame frames[SHALLOW]
        cdef Input source = Input(NULL, value, 0, size, 0)
        cdef size_t start = out.size
        cdef int outcome = put_json(out, <PyObject*>self.root, &source, frames, SHALLOW)
        if outcome == OUT_OF_FRAMES:
            source.at, out.size = 0, start
            outcome = put_deep_json(out, <PyObject*>self.root, &source)
        return 0 if outcome == WRITTEN else fail(PyExc_ValueError)

    cdef object run(self, bint json, data, Py_buffer* view, Py_ssize_t start, Py_ssize_t end):
        cdef Frame frames[SHALLOW]
        cdef Output more
        cdef Py_ssize_t stop = view.len if end < 0 else end
        if not 0 <= start <= stop <= view.len:
            raise ValueError("span outside the buffer")
        cdef Input source = Input(<PyObject*>data, <const uint8_t*>view.buf, start, stop, 0)
        value = decode(<Node>self.root, json, &source, frames, SHALLOW)
        if value is TOO_DEEP:
            self.check(data, start, end)
            source.at, more = start, Output()
            value = decode(<Node>self.root, json, &source, <Frame*>room(more, DEEP * sizeof(Frame)), DEEP)
        if value is MALFORMED or value is TOO_DEEP or (end >= 0 and source.at != <size_t>end):
            self.check(data, start, end)
            raise AssertionError("the walker takes a value that the decoder refuses")
        return value

    cdef object one(self, bint json, data, Py_ssize_t start, Py_ssize_t end):
        cdef Py_buffer view
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        try:
            return self.run(json, data, &view, start, end)
        finally:
            PyBuffer_Release(&view)

    def value(self, data, Py_ssize_t start=0, Py_ssize_t end=-1):
        return self.one(False, data, start, end)

    def json(self, data, Py_ssize_t start=0, Py_ssize_t end=-1):
        return self.one(True, data, start, end)


cdef int put_deep_json(Output out, PyObject* root, Input* source) except -1 with gil:
    cdef Output more = Output()
    return put_json(out, root, source, <Frame*>room(more, DEEP * sizeof(Frame)), DEEP)
