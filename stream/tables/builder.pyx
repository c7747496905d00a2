# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""Builds a table's rows from the columns of a batch, without the GIL. Each table's rules are in a file of its own.

All bytes here have passed the walk, so a value has its type's layout, and xdr/coverage.py keeps out the arms that
these offsets were not written for. Nothing else is taken on trust: a result need not fit its operation, and there may
be more or fewer results and metas than operations. tests/tables/plain.py says the same in plain Python.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset, strlen

from headerlast.stream.tables.cells cimport (
    B_BALANCE, BYTES_MEMO, C_CONTRACT, G_ACCOUNT, HASH_BYTES, HASH_MEMO, ID_MEMO, KEY_BYTES, L_POOL, NO_MEMO, TEXT_MEMO,
    Cell, Field, address, emit, event_id, link, null, number, sized, span, wants,
)
from headerlast.stream.xdr.decoding cimport (
    MAX_DIGITS, Output, append, prepare_strkeys, strkey_length, write_digits, write_strkey,
)
from headerlast.stream.xdr.walker cimport Span, Spans, hyper, prefetch, put_word, word

from hashlib import sha256

from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.scval import VALUE, to_python

cpdef enum Job:
    TRANSACTIONS, OPERATIONS, CALLS, TRADES, EVENTS, CHANGES, TRANSFERS, PAYMENTS, CHECK, ADDRESSES

cdef enum:
    BEFORE_ALL, APPLYING, AFTER_ALL  # the stages of a ledger

cdef enum:
    LAST_TRANSACTION = 0xFFFFF, LAST_OPERATION = 0xFFF
    CACHED_ASSETS = 512
    SPARE_BYTES = 8192
    # So few transactions take less time than it takes to get the GIL back.
    FEW_ROWS = 32
    # A batch outgrows the cache, and its envelopes lie in no order. So the start of each span is fetched early.
    SPANS_AHEAD = 3

CHANGE, CLAIMANT = Plan("LedgerEntryChange"), Plan("Claimant")
AUTHORIZATION, DIAGNOSTIC = Plan("SorobanAuthorizationEntry"), Plan("DiagnosticEvent")

prepare_strkeys()

include "reading.pxi"
include "assets.pxi"
include "changes.pxi"
include "classic.pxi"
include "events.pxi"
include "transfers.pxi"
include "operations.pxi"


@cython.final
cdef class Builder(Cells):
    # The batch, and the transaction and operation that are being read.
    cdef At data, envelopes, hashes, successful, proven, inner_hashes, base_fees
    cdef Run runs[PARTS]
    cdef uint64_t ledger
    cdef int64_t first  # the position of row 0, which may be negative where scattered transactions share a walk
    cdef uint32_t protocol
    cdef bint verified
    cdef Transaction tx
    cdef Operation op

    cdef Machine values, change, claimant, authorization, diagnostic
    cdef unsigned char asset_preimage[40]
    cdef const Asset* assets[CACHED_ASSETS]
    cdef const Asset* native
    cdef const Asset* last_named
    cdef Output legs, spare
    cdef bint whole, with_fees, lacks_events
    cdef uint32_t fee_events[3]

    cdef readonly size_t proven_count
    cdef readonly bint has_classic_events
    cdef readonly dict faults

    def __init__(self, str network not None, fields, concerns=(), *, bint whole=False, bint with_fees=True):
        Cells.__init__(self, network, fields, concerns)
        self.values, self.change, self.claimant = VALUE.machine, CHANGE.machine, CLAIMANT.machine
        self.whole, self.with_fees, self.faults, self.legs, self.spare = whole, with_fees, {}, Output(), Output()
        cdef bytes preimage = b"\0\0\0\x08" + sha256(network.encode()).digest() + b"\0\0\0\1"
        memcpy(self.asset_preimage, <At>preimage, sizeof(self.asset_preimage))
        self.native = asset_at(self, NATIVE)

    cdef At keep(self, bytes data):
        self.kept.append(data)
        return data

    def add(self, Job job, int stage, columns, rows):
        cdef size_t start = rows.start, stop = rows.stop, part
        cdef Spans spans
        if not start <= stop <= columns.count or not BEFORE_ALL <= stage <= AFTER_ALL:
            raise ValueError("no such rows or stage")
        self.data, self.envelopes = self.keep(columns.data), self.keep(columns.envelope_data)
        self.hashes, self.successful = self.keep(columns.hashes), self.keep(columns.successful)
        self.proven, self.verified, self.first = self.keep(columns.proven), columns.verified, columns.first
        self.ledger, self.protocol = columns.ledger.sequence, columns.ledger.version
        self.next[<int>Field.LEDGER] = number(self.ledger)
        self.next[<int>Field.CLOSE_TIME] = number(<int64_t><uint64_t>columns.ledger.close_time)
        parts = [getattr(columns, name) for name in PART_NAMES]
        for part in range(<size_t>PARTS):
            spans = <Spans?>parts[part]
            self.runs[part].first = spans.column.spans
            self.runs[part].end = spans.column.spans + spans.first_from(start)
            self.runs[part].last = spans.column.spans + spans.column.count
        if job == TRANSACTIONS:
            self.inner_hashes = self.keep(columns.inner_hashes)
            if wants(self, Field.BASE_FEE):
                self.base_fees = self.keep(b"".join([fee.ljust(12, b"\0") for fee in columns.base_fees]))
        elif job == CALLS or job == ADDRESSES:
            self.authorization, self.diagnostic = AUTHORIZATION.machine, DIAGNOSTIC.machine
        if stop - start <= FEW_ROWS:
            build(self, job, stage, start, stop)
        else:
            with nogil:
                build(self, job, stage, start, stop)

    def add_upgrade(self, sequence, close_time, bytes changes not None):
        CHANGES_PLAN.walk(changes)
        leave_transactions(self, sequence, close_time)
        add_changes(self, span(self.keep(changes), <At>changes + len(changes)), UPGRADE)

    def add_eviction(self, sequence, close_time, bytes key not None):
        change = b"\0\0\0\1\0\0\0\2" + key
        CHANGES_PLAN.walk(change)
        leave_transactions(self, sequence, close_time)
        add_changes(self, span(self.keep(change), <At>(<bytes>change) + len(change)), EVICTION)


CHANGES_PLAN = Plan("LedgerEntryChanges")


cdef leave_transactions(Builder b, uint64_t sequence, uint64_t close_time):
    memset(b.next, 0, sizeof(b.next))
    b.next[<int>Field.LEDGER], b.next[<int>Field.CLOSE_TIME] = number(sequence), number(<int64_t>close_time)


cdef int build(Builder b, Job job, int stage, size_t start, size_t stop) except -1 nogil:
    cdef size_t row
    for row in range(start, stop):
        read_transaction(b, row)
        if job == TRANSFERS or job == PAYMENTS or job == CHECK:
            add_transfers(b, job, stage)
        elif job == EVENTS:
            add_events(b, stage)
        elif job == CHANGES:
            add_transactions_changes(b, stage)
        elif job == TRANSACTIONS:
            add_transaction(b)
        elif job == ADDRESSES:
            add_addresses(b)
        else:
            while next_operation(b):
                add_operation(b) if job == OPERATIONS else add_call(b) if job == CALLS else add_trades(b)


cdef int renew_spare(Builder b, size_t size) except -1 with gil:
    b.spare = Output()
    b.spare.grow(max(size, <size_t>SPARE_BYTES) // 2)
    b.kept.append(b.spare)


cdef inline unsigned char* allocate(Builder b, size_t size) except NULL nogil:
    """Room for a value that is not in the ledger's bytes. It never moves, so cells may point into it."""
    size = size + 7 >> 3 << 3
    if b.spare.size + size >= b.spare.capacity:
        renew_spare(b, size)
    return <unsigned char*>append(b.spare, size)
