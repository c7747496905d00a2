# Part of walker.pyx: the text form of addresses.

cdef extern from "Python.h":
    str PyUnicode_New(Py_ssize_t size, Py_UCS4 largest)
    void* PyUnicode_DATA(object text)

cdef extern from "spelling.h":
    enum: STRKEY_MAX_PAYLOAD
    void prepare_strkeys()
    size_t strkey_length(size_t size)
    void write_strkey(char* to, unsigned char version, const unsigned char* payload, size_t size)

prepare_strkeys()


def strkey(unsigned char version, bytes payload not None):
    if len(payload) > STRKEY_MAX_PAYLOAD:
        raise ValueError("the payload is too long")
    text = PyUnicode_New(strkey_length(len(payload)), 127)
    write_strkey(<char*>PyUnicode_DATA(text), version, payload, len(payload))
    return text
