# How a builder fills a table: it sets the fields of the next row, which keep their values, and then emits the row.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from headerlast.stream.xdr.decoding cimport Output, append
from headerlast.stream.xdr.walker cimport At

cpdef enum Field:
    LEDGER, CLOSE_TIME, LEDGER_HASH, PREVIOUS_HASH, PROTOCOL, COUNT, POSITION, TX_HASH,
    INNER_HASH, SUCCESSFUL, RESULT_CODE, FEE_SOURCE, SEQUENCE, MEMO_TYPE, MEMO, FEE_CHARGED, BASE_FEE,
    OPERATION, OPERATION_TYPE, SOURCE, BODY, RESULT,
    ID, KIND, CONTRACT, PROVEN, TOPICS, DATA, XDR,
    ASSET, SENDER, RECIPIENT, AMOUNT, MUXED_ID, TRADE,
    REASON, ENTRY, BEFORE, AFTER, KEY, DATA_KEY, DATA_BEFORE, DATA_AFTER,
    FUNCTION, ARGS, ERROR, SIGNERS, RESOURCE_FEE,
    MAKER, OFFER_ID, SOLD_ASSET, SOLD_AMOUNT, BOUGHT_ASSET, BOUGHT_AMOUNT

# The two ways in which a row can concern an address, which are what filters ask about.
cpdef enum Concern:
    CONTRACTS, ACCOUNTS

cdef enum:
    MAX_FIELDS = 64, KEY_BYTES = 32, HASH_BYTES = 32

# The first byte of a strkey.
cdef enum:
    G_ACCOUNT = 0x30, C_CONTRACT = 0x10, L_POOL = 0x58, B_BALANCE = 0x08

# The values of `MEMO_TYPE`: those of the XDR, and one for a text that is not UTF-8.
cdef enum:
    NO_MEMO, TEXT_MEMO, ID_MEMO, HASH_MEMO, RETURN_MEMO, BYTES_MEMO

# A value where it lies, or a number. The functions below make each kind.
cdef struct Cell:
    At at
    int64_t number

cdef struct Link:
    size_t row
    Cell address


cdef inline Cell null() noexcept nogil:
    return Cell(NULL, 0)


cdef inline Cell number(int64_t value) noexcept nogil:
    return Cell(<At>1, value)


cdef inline Cell sized(At start, int64_t size) noexcept nogil:
    """Bytes, or null if `start` is. An integer of 16 bytes is signed, and one of 8 is not."""
    return Cell(start, size)


cdef inline Cell span(At start, At end) noexcept nogil:
    return Cell(start, end - start)


cdef inline Cell address(int version, At key) noexcept nogil:
    """A claimable balance's key has its type's last byte before it."""
    return Cell(key, version)


cdef inline Cell event_id(uint64_t toid, uint32_t index) noexcept nogil:
    return Cell(<At>(1 + <size_t>index), <int64_t>toid)


cdef class Cells:
    cdef Cell next[MAX_FIELDS]
    cdef Field fields[MAX_FIELDS]
    cdef uint64_t wanted  # a bit for each of `fields`
    cdef size_t width, count
    cdef Output cells, contracts, accounts  # the last two hold `Link`s, and are None unless a filter needs them
    cdef readonly str network
    cdef readonly list kept
    cdef const Cell* column(self, Field field) except NULL


cdef inline bint wants(Cells table, Field field) noexcept nogil:
    return table.wanted >> <int>field & 1


cdef inline int emit(Cells table) except -1 nogil:
    cdef Cell* row = <Cell*>append(table.cells, table.width * sizeof(Cell))
    cdef size_t i
    for i in range(table.width):
        row[i] = table.next[<int>table.fields[i]]
    table.count += 1


cdef inline int link(Output links, size_t row, Cell address) except -1 nogil:
    """Note that a row concerns an address."""
    if links is not None and address.at:
        (<Link*>append(links, sizeof(Link)))[0] = Link(row, address)
