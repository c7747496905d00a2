# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""The byte loops over an event table, which lists the events of some transactions so that no walk is needed.

A table is big-endian words. Each transaction gives its number of events times 2, plus 1 if it succeeded. If it has
events, its hash follows, and then each event: its slot, the size of its XDR, its number of topics, the size of each
topic, and the `ContractEvent`. A slot is the operation, or `FEE_SLOT` plus the stage for a transaction's own event.
A table comes from a disk, so it is not trusted.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from headerlast.stream.tables.builder cimport add_event, past_topic
from headerlast.stream.tables.cells cimport Cell, Cells, Concern, Field, event_id, null, number, span
from headerlast.stream.xdr.decoding cimport Output, append
from headerlast.stream.xdr.walker cimport At, Column, Machine, Span, Spans, put_word, word

from headerlast.stream.tables.events import EVENTS
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.scval import VALUE
from headerlast.stream.xdr.walker import WalkError

include "entry.pxi"

cdef enum:
    FEE_SLOT = 4095
    OPERATION_BITS = 12
    FEES = 0
    TRANSACTIONS = 1
    REFUNDS = 2
    HASH_BYTES = 32
    DIAGNOSTIC = 2
    RECENT_KEYS = 512
    PART_ROWS = 1024
    _TYPE = 1
    _CONTRACT = 2
    _TOPIC = 3
    _TOPICS = 4

TYPE_FIELD, CONTRACT_FIELD, TOPIC_FIELD, INDEXED_TOPICS = _TYPE, _CONTRACT, _TOPIC, _TOPICS

cdef uint64_t LAST_POSITION = (1 << POSITION_BITS) - 1
cdef object EVENT = Plan("ContractEvent")
cdef list FIELDS = [column.field for column in EVENTS.columns + EVENTS.hidden]

cdef struct Event:  # a table is read by moving this from each event to the next
    At table_end, tx_hash, sizes, xdr, contract, kind, topic, end
    uint32_t row, left, slot, stage, topics
    bint successful


cdef int put_event(Output table, Machine values, At xdr, At end, uint32_t slot) except -1:
    """Write an event, unless it is diagnostic. Returns how many it wrote."""
    cdef At at = xdr + (40 if xdr[7] else 8)
    if word(at) == DIAGNOSTIC:
        return 0
    cdef uint32_t topics = word(at + 8)
    cdef unsigned char* to = <unsigned char*>append(table, 12 + 4 * <size_t>topics + (end - xdr))
    cdef At past
    to, at = put_word(put_word(put_word(to, slot), end - xdr), topics), at + 12
    for _ in range(topics):
        past = past_topic(values, at, end)
        to, at = put_word(to, past - at), past
    memcpy(to, xdr, end - xdr)
    return 1


def tables_of(columns, stops):
    cdef const unsigned char[::1] data = columns.data, hashes = columns.hashes, successful = columns.successful
    cdef const int32_t[::1] operations = columns.event_operations
    cdef Column events = (<Spans?>columns.events).column, fees = (<Spans?>columns.fee_events).column
    cdef Machine values = VALUE.machine
    cdef Output table = Output()
    cdef At base = &data[0]
    cdef size_t row = 0, event = 0, fee = 0, stop, head, count
    cdef uint32_t slot
    cdef Span one
    cdef list tables = []
    for stop in stops:
        if stop > <size_t>columns.count:
            raise ValueError("no such row")
        table.size = 0
        while row < stop:
            head, count = table.size, 0
            memcpy(append(table, 4 + HASH_BYTES) + 4, &hashes[row * HASH_BYTES], HASH_BYTES)
            while event < events.count and (one := events.spans[event]).row == row:
                slot, event = min(operations[event], FEE_SLOT - 1), event + 1
                count += successful[row] and put_event(table, values, base + one.start, base + one.end, slot)
            while fee < fees.count and (one := fees.spans[fee]).row == row:
                slot, fee = FEE_SLOT + word(base + one.start), fee + 1
                count += put_event(table, values, base + one.start + 4, base + one.end, slot)
            put_word(<unsigned char*>table.text + head, 2 * count + (successful[row] != 0))
            table.size, row = table.size if count else head + 4, row + 1
        tables.append(table.text[:table.size] if table.size else b"")
    return tables


cdef inline Event before_first(bytes table) noexcept:
    cdef Event event
    event.end = <At>PyBytes_AS_STRING(table)
    event.table_end, event.row, event.left = event.end + len(table), <uint32_t>-1, 0
    return event


cdef inline At past(At at, uint64_t size, At end) except NULL:
    if size > <uint64_t>(end - at):
        raise ValueError("an event table is cut short")
    return at + size


cdef inline bint advance(Event* event) except -1:
    cdef At at = event.end, end = event.table_end
    cdef size_t n
    while not event.left:
        if at == end:
            return False
        at = event.tx_hash = past(at, 4, end)
        event.row, event.left, event.successful = event.row + 1, word(at - 4) >> 1, word(at - 4) & 1
        at = past(at, HASH_BYTES if event.left else 0, end)
    event.sizes = past(at, 12, end)
    event.left, event.slot, event.topics = event.left - 1, word(at), word(at + 8)
    event.stage = TRANSACTIONS if event.slot < FEE_SLOT else (event.slot - FEE_SLOT) & 3
    event.xdr = past(event.sizes, 4 * <uint64_t>event.topics, end)
    event.end = past(event.xdr, word(at + 4), end)
    at = past(event.xdr, 8, event.end)
    event.contract = at if word(at - 4) else NULL
    event.kind = past(at, HASH_BYTES if event.contract else 0, event.end)
    at = event.topic = past(event.kind, 12, event.end)
    for n in range(event.topics):
        at = past(at, word(event.sizes + 4 * n), event.end)
    return True


cdef inline uint64_t key(uint64_t field, At value, size_t size) noexcept nogil:
    cdef uint64_t state = mix(0, field)
    cdef size_t at = 0
    while at + 8 <= size:
        state, at = mix(state, <uint64_t>word(value + at) << 32 | word(value + at + 4)), at + 8
    return mix(state, word(value + at) if at + 4 <= size else 0) >> 32


def key_of(uint64_t field, bytes value not None):
    return key(field, value, len(value))


cdef inline Entry* note(Entry* to, uint64_t* recent, uint64_t key, uint64_t stage, uint64_t place) noexcept nogil:
    """Add an entry, unless it is one of those that `recent` still remembers."""
    cdef uint64_t mark = (key << 2 | stage) + 1
    if recent[mark % RECENT_KEYS] == mark:
        return to
    recent[mark % RECENT_KEYS], to[0] = mark, Entry(key, place | stage << POSITION_BITS)
    return to + 1


def entries_of(bytes table not None, uint64_t place):
    # No key comes from fewer than 4 bytes of the table.
    cdef bytes run = PyBytes_FromStringAndSize(NULL, len(table) // 4 * sizeof(Entry))
    cdef Entry* to = <Entry*>PyBytes_AS_STRING(run)
    cdef uint64_t recent[RECENT_KEYS]
    cdef size_t fees = 0, refunds = 0, n, size
    cdef Event event = before_first(table)
    cdef At topic
    memset(recent, 0, sizeof(recent))
    while advance(&event):
        fees, refunds, topic = fees + (event.stage == FEES), refunds + (event.stage == REFUNDS), event.topic
        to = note(to, recent, key(_TYPE, event.kind, 4), event.stage, place)
        if event.contract:
            to = note(to, recent, key(_CONTRACT, event.contract, HASH_BYTES), event.stage, place)
        for n in range(min(event.topics, <uint32_t>_TOPICS)):
            size = word(event.sizes + 4 * n)
            to = note(to, recent, key(_TOPIC + n, topic, size), event.stage, place)
            topic += size
    return run[:<char*>to - PyBytes_AS_STRING(run)], fees, refunds


def new_rows(str network not None):
    return Cells(network, FIELDS, [Concern.CONTRACTS])


cdef inline tuple id_of(Cell cell):
    return <uint64_t>cell.number, cell.at - event_id(0, 0).at


cdef bint is_whole(Machine machine, At start, At end) except -1:
    try:
        return machine.past(start, end) == end
    except WalkError:
        return False


def rows_of(table, uint64_t place, str network not None, frozenset keys=None, bytes proven=None, begun=()):
    cdef bytes data = table.table
    cdef list parts = [part for part, _ in begun]
    cdef Cells rows = None
    cdef Machine events = EVENT.machine, values = VALUE.machine
    cdef Event event = before_first(data)
    cdef uint64_t stage = place >> POSITION_BITS & 3, first = place & LAST_POSITION, ledger = place >> LEDGER_SHIFT
    cdef uint64_t toid = ledger << 32 | (LAST_POSITION << OPERATION_BITS if stage == REFUNDS else 0), last = 0
    cdef uint32_t index = table.fees if stage == FEES else table.refunds
    cdef Py_ssize_t count = 0
    while advance(&event):
        if event.stage != stage:
            continue
        if stage == TRANSACTIONS:
            toid = ledger << 32 | (first + event.row + 1) << OPERATION_BITS | min(event.slot, <uint32_t>FEE_SLOT)
            index, last = index if toid == last else 0, toid
        index, count = index + 1, count + 1
        if keys is not None and not (event.contract and key(_CONTRACT, event.contract, HASH_BYTES) in keys):
            continue
        if not is_whole(events, event.xdr, event.end):
            raise ValueError("an event table holds what is not an event")
        if rows is None or rows.count == PART_ROWS:
            if not parts or len(parts[len(parts) - 1]) == PART_ROWS:
                parts.append(new_rows(network))
            rows = parts[len(parts) - 1]
            rows.kept.append(data)
            rows.next[<int>Field.LEDGER] = number(ledger)
            rows.next[<int>Field.CLOSE_TIME] = number(<uint64_t>table.close_time)
        rows.next[<int>Field.ID] = event_id(toid, index - 1)
        rows.next[<int>Field.POSITION] = number(first + event.row)
        rows.next[<int>Field.OPERATION] = number(event.slot) if event.slot < FEE_SLOT else null()
        rows.next[<int>Field.TX_HASH] = span(event.tx_hash, event.tx_hash + HASH_BYTES)
        rows.next[<int>Field.SUCCESSFUL] = number(event.successful)
        if proven is not None:
            rows.next[<int>Field.PROVEN] = number(count <= len(proven) and proven[count - 1])
        add_event(rows, values, event.xdr, event.end, event.slot >= FEE_SLOT)
    if proven is not None and count != len(proven):
        raise ValueError("an event table differs from its transactions")
    return [(rows, id_of(rows.next[<int>Field.ID])) for rows in parts]


def take(
    Cells page not None, Cells rows not None, bytes mask not None, low, size_t limit, int64_t room, high=(1 << 64,),
    bint backwards=False,
):
    cdef bytes own
    cdef const Cell* ids = rows.column(Field.ID)
    cdef Machine values = VALUE.machine
    cdef size_t row = 0, step, i
    cdef Cell tx_hash, xdr
    cdef At at
    if not 0 < rows.count == <size_t>len(mask):
        raise ValueError("there must be rows, and a byte of the mask for each")
    for step in range(rows.count):
        row = rows.count - 1 - step if backwards else step
        if not (mask[row] and low < id_of(ids[row * rows.width]) < high):
            continue
        for i in range(rows.width):
            page.next[<int>rows.fields[i]] = (<Cell*>rows.cells.text)[row * rows.width + i]
        # The page gets its own copy, or it would keep a whole table for each event.
        tx_hash, xdr = page.next[<int>Field.TX_HASH], page.next[<int>Field.XDR]
        own = tx_hash.at[:HASH_BYTES] + xdr.at[:xdr.number]
        page.kept.append(own)
        at = <At>PyBytes_AS_STRING(own) + HASH_BYTES
        page.next[<int>Field.TX_HASH] = span(at - HASH_BYTES, at)
        add_event(page, values, at, at + xdr.number, not page.next[<int>Field.OPERATION].at)
        room -= xdr.number
        if page.count >= limit or room <= 0:
            break
    return room, id_of(ids[row * rows.width])
