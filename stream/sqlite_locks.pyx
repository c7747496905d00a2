"""Lets our SQLite share a file with any other copy of SQLite in the process, such as Python's `sqlite3`.

A POSIX lock belongs to a process. So two copies of SQLite in one process don't see each other's locks, and when either
closes a descriptor of a file, both lose all their locks on it. For the files that are guarded here, APSW's copy is
given other system calls, which mend both directions:

- Its locks belong to an open file description. Those conflict with POSIX locks even within a process, and no other
  close drops them.
- It closes a descriptor only while nobody has a lock on the file. Until then the descriptor is kept, and used again.
"""

import os

import apsw

from cpython.exc cimport PyErr_SetFromErrnoWithFilenameObject


cdef extern from "sqlite_locks.h" nogil:
    int guard_path(const char *path)
    int guarded_open(const char *path, int flags, int mode)
    int guarded_close(int descriptor)
    int guarded_fcntl(int descriptor, int command, ...)
    ssize_t read_start(const char *path, char *buffer, size_t size)
    int watch_forks()

cdef enum:
    HEADER_BYTES = 100


def guard(str path):
    """Call this before APSW opens the file at this real path."""
    if guard_path(os.fsencode(path)) or guard_path(os.fsencode(f"{path}-shm")):
        raise MemoryError


def read_header(str path):
    """The first 100 bytes of a regular file, which a plain `open` could not read without dropping locks."""
    cdef char buffer[HEADER_BYTES]
    cdef bytes encoded = os.fsencode(path)
    cdef const char *name = encoded
    cdef ssize_t count
    with nogil:
        count = read_start(name, buffer, HEADER_BYTES)
    if count < 0:
        PyErr_SetFromErrnoWithFilenameObject(OSError, path)
    return buffer[:count]


# The calls belong to SQLite's layer for Unix, which this reaches through a file system that inherits from it.
_system = apsw.VFS("headerlast-locks", "unix")
_system.xSetSystemCall("open", <size_t>&guarded_open)
_system.xSetSystemCall("close", <size_t>&guarded_close)
_system.xSetSystemCall("fcntl", <size_t>&guarded_fcntl)
_system.unregister()
if watch_forks():
    raise MemoryError
