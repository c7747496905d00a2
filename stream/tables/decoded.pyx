# cython: language_level=3, auto_pickle=False
"""The attribute that decodes on first use. In Python, it would cost a third as much as the decoding."""

import sys

from headerlast.stream.xdr.scval import to_python
from headerlast.stream.xdr.values import decoder

cdef extern from "Python.h":
    dict PyObject_GenericGetDict(object owner, void* context)


cdef class Decoded:
    cdef str type_name, name, field
    cdef object decode

    def __init__(self, str type_name=None):
        self.type_name = type_name

    def __set_name__(self, owner, str name not None):
        self.name, self.field = name, sys.intern(f"{name}_xdr")

    def __get__(self, record, owner):
        if record is None:
            return self
        if self.decode is None:
            self.decode = decoder(self.type_name).value if self.type_name else to_python
        xdr = getattr(record, self.field)
        value = None if xdr is None else self.decode(xdr)
        PyObject_GenericGetDict(record, NULL)[self.name] = value
        return value
