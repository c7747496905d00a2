# SHA-256 for compiled code. The first of `variants` is the fastest that this processor has.

cdef extern from "stream/sha256.h" nogil:
    enum: MAX_VARIANTS
    ctypedef struct Message:
        const uint8_t* head
        const uint8_t* body
        size_t head_size
        size_t body_size
    ctypedef struct Variant:
        const char* name
    int sha256_variants(Variant* found)
    void sha256_many(const Variant* variant, const Message* messages, size_t count, uint8_t* digests)

cdef Variant variants[MAX_VARIANTS]
cdef int variant_count = sha256_variants(variants)
