# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The byte loops of the index: it makes entries, sorts them, and packs them into blocks and back.

An entry is a key and a place, two native 64-bit words, and a run of entries is `bytes`. A block is a list of
numbers with 7 bits to a byte: a base ledger, and then three for each entry. They are how far its key is past the last
entry's, how far its ledger is past that entry's (or past the base, for a new key), and the rest of its place.
A block comes from a disk, so it is not trusted.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from headerlast.stream.tables.cells cimport KEY_BYTES, Cell, Cells, Field, Link
from headerlast.stream.xdr.decoding cimport Output, append
from headerlast.stream.xdr.walker cimport At, hyper, prefetch

include "entry.pxi"

cdef enum:
    MAX_ENTRY_BYTES = 30
    MAX_BLOCK_BYTES = 4096
    APPLYING = 1  # the stage in which transactions apply
    DIGITS = 1 << 11
    LINKS_AHEAD = 32

cdef struct Reader:
    const unsigned char* at
    const unsigned char* end
    uint64_t base
    Entry entry


cdef inline Entry* entries_of(bytes run) noexcept:
    return <Entry*>PyBytes_AS_STRING(run)


cdef inline bytes room_for(size_t count):
    return PyBytes_FromStringAndSize(NULL, count * sizeof(Entry))


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    return a.key < b.key or (a.key == b.key and a.place < b.place)


cdef inline size_t digit(const Entry* entry, int word, int shift) noexcept nogil:
    return (<const uint64_t*>entry)[word] >> shift & DIGITS - 1


cdef inline unsigned char* put(unsigned char* to, uint64_t number) noexcept nogil:
    while number > 0x7F:
        to[0], to, number = number & 0x7F | 0x80, to + 1, number >> 7
    to[0] = number
    return to + 1


cdef inline uint64_t take(Reader* reader) except? 0:
    cdef uint64_t number = 0
    cdef int shift = 0
    while reader.at < reader.end and shift < 64:
        number |= <uint64_t>(reader.at[0] & 0x7F) << shift
        reader.at, shift = reader.at + 1, shift + 7
        if (reader.at - 1)[0] < 0x80:
            return number
    raise ValueError("a block ends inside a number")


cdef inline int begin(Reader* reader, bytes block) except -1:
    reader.at = <const unsigned char*>PyBytes_AS_STRING(block)
    reader.end = reader.at + len(block)
    reader.base = take(reader)
    reader.entry = Entry(0, reader.base << LEDGER_SHIFT)
    return 0


cdef inline bint advance(Reader* reader) except -1:
    if reader.at == reader.end:
        return False
    cdef uint64_t step = take(reader)
    cdef uint64_t ledger = take(reader) + (reader.base if step else reader.entry.place >> LEDGER_SHIFT)
    cdef uint64_t rest = take(reader)
    reader.entry = Entry(reader.entry.key + step, ledger << LEDGER_SHIFT | (rest & 3) << POSITION_BITS | rest >> 2)
    return True


def of_hashes(bytes hashes not None, const uint32_t[::1] rows, uint64_t first):
    cdef size_t count = len(hashes) // 32, i, n
    cdef const unsigned char* data = hashes
    if rows is not None and <size_t>rows.shape[0] != count:
        raise ValueError("there must be a row for each hash")
    cdef bytes run = room_for(count)
    cdef Entry* out = entries_of(run)
    for i in range(count):
        out[i] = Entry(1, first + (i if rows is None else rows[i]))
        for n in range(5):
            out[i].key = out[i].key << 8 | data[32 * i + n]
    return run


cdef inline uint64_t key_at(uint64_t role, At address, At muxed_id) noexcept nogil:
    cdef size_t at
    for at in range(0, KEY_BYTES, 8):
        role = mix(role, hyper(address + at))
    return (mix(role, hyper(muxed_id)) if muxed_id else role) >> 32


def address_key(uint64_t role, bytes address not None):
    if len(address) not in (KEY_BYTES, KEY_BYTES + 8):
        raise ValueError("an address is a key, and perhaps an id")
    return key_at(role, address, <At>address + KEY_BYTES if len(address) > KEY_BYTES else NULL)


def of_addresses(Cells rows not None, uint64_t named, uint64_t party, uint64_t first):
    cdef const Cell* positions = rows.column(Field.POSITION)
    cdef const Cell* stages = rows.column(Field.REASON)
    cdef const Cell* recipients = rows.column(Field.RECIPIENT)
    cdef const Cell* ids = rows.column(Field.MUXED_ID)
    cdef Output run = Output()
    cdef Entry entry, last = Entry(0, 0)
    cdef const Link* links = <Link*>rows.accounts.text
    cdef Link link
    cdef size_t count = rows.accounts.size // sizeof(Link), i, cell
    cdef uint64_t role, stage
    for i in range(count):
        link = links[i]
        prefetch(links[min(i + LINKS_AHEAD, count - 1)].address.at + KEY_BYTES // 2)
        cell = link.row * rows.width
        role, stage = party if stages[cell].at else named, stages[cell].number if stages[cell].at else APPLYING
        entry = Entry(key_at(role, link.address.at, NULL), first + (stage << POSITION_BITS) + positions[cell].number)
        if entry.key != last.key or entry.place != last.place:  # most repeats are neighbours
            (<Entry*>append(run, sizeof(Entry)))[0] = last = entry
        if ids[cell].at and link.address.at == recipients[cell].at:
            entry.key = key_at(role, link.address.at, ids[cell].at)
            (<Entry*>append(run, sizeof(Entry)))[0] = entry
    return PyBytes_FromStringAndSize(run.text, run.size)


def ordered(list runs not None):
    cdef bytes run = b"".join([*runs, b"\0"]), spare = room_for(len(run) // sizeof(Entry))  # the join must be a copy
    cdef size_t count = len(run) // sizeof(Entry), kept = 0, i, at, total
    cdef size_t starts[DIGITS]
    cdef Entry* source = entries_of(run)
    cdef Entry* target = entries_of(spare)
    cdef Entry differing = Entry(0, 0)
    cdef int word, shift
    if not count:
        return b""
    with nogil:  # a radix sort, which passes over the digits that all entries share
        for i in range(count):
            differing.key |= source[i].key ^ source[0].key
            differing.place |= source[i].place ^ source[0].place
        for word in range(1, -1, -1):
            for shift in range(0, 64, 11):
                if not digit(&differing, word, shift):
                    continue
                memset(starts, 0, sizeof(starts))
                for i in range(count):
                    starts[digit(source + i, word, shift)] += 1
                total = 0
                for i in range(DIGITS):
                    starts[i], total = total, total + starts[i]
                for i in range(count):
                    at = digit(source + i, word, shift)
                    target[starts[at]] = source[i]
                    starts[at] += 1
                source, target = target, source
        for i in range(count):
            if not kept or precedes(source[kept - 1], source[i]):
                source[kept] = source[i]
                kept += 1
    return PyBytes_FromStringAndSize(<char*>source, kept * sizeof(Entry))


def pack(bytes run not None, size_t block_bytes):
    cdef unsigned char block[MAX_BLOCK_BYTES]
    cdef unsigned char* to
    cdef const Entry* entries = entries_of(run)
    cdef size_t count = len(run) // sizeof(Entry), i
    cdef uint64_t base = <uint64_t>-1, step, place
    cdef Entry last
    cdef list blocks = []
    if not 2 * MAX_ENTRY_BYTES <= block_bytes <= MAX_BLOCK_BYTES:
        raise ValueError("a block can't have that size")
    for i in range(count):
        base = min(base, entries[i].place >> LEDGER_SHIFT)
    i = 0
    while i < count:
        to, last = put(block, base), Entry(0, base << LEDGER_SHIFT)
        while i < count and to + MAX_ENTRY_BYTES <= block + block_bytes:
            step, place = entries[i].key - last.key, entries[i].place
            to = put(put(to, step), (place >> LEDGER_SHIFT) - (base if step else last.place >> LEDGER_SHIFT))
            to = put(to, (place & (1 << POSITION_BITS) - 1) << 2 | place >> POSITION_BITS & 3)
            last = entries[i]
            i += 1
        blocks.append((last.key, last.place, PyBytes_FromStringAndSize(<char*>block, to - block)))
    return blocks


def unpack(bytes block not None, tuple after, tuple last, uint64_t first_place):
    cdef Entry low = Entry(after[0], after[1]), high = Entry(last[0], last[1])
    cdef bytes run = room_for(len(block) // 3)
    cdef Entry* out = entries_of(run)
    cdef size_t count = 0
    cdef Reader reader
    begin(&reader, block)
    while advance(&reader) and not precedes(high, reader.entry):
        if precedes(low, reader.entry) and reader.entry.place >= first_place:
            out[count] = reader.entry
            count += 1
    return run[:count * sizeof(Entry)]


def places(bytes block not None, uint64_t key):
    cdef Reader reader
    cdef list found = []
    begin(&reader, block)
    while advance(&reader) and reader.entry.key <= key:
        if reader.entry.key == key:
            found.append(reader.entry.place)
    return found, reader.entry.key == key


def add_fingerprints(bytes run not None, uint64_t first_ledger, uint64_t[::1] sums not None):
    cdef Entry entry
    cdef uint64_t index
    for entry in entries_of(run)[:len(run) // sizeof(Entry)]:
        index = (entry.place >> LEDGER_SHIFT) - first_ledger
        if index < <uint64_t>sums.shape[0]:
            sums[index] += mix(mix(0, entry.key), entry.place)
