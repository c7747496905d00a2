# What the archive's two compiled modules share. index.py says what a key and a place are.

cdef enum:
    POSITION_BITS = 20
    LEDGER_SHIFT = 22

cdef struct Entry:
    uint64_t key
    uint64_t place


cdef inline uint64_t mix(uint64_t state, uint64_t number) noexcept nogil:
    """Keys are stored, so this never changes. It need not resist attack: a collision costs only time."""
    state = (state ^ number) * 0x9E3779B97F4A7C15ULL
    return state ^ state >> 32
