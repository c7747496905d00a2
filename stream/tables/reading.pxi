# Part of builder.pyx: going through a batch's transactions and their operations, and the fields that those give a row.

cdef enum:  # the columns that are read
    ENVELOPES, INNER, SOROBAN, MEMOS, BODIES, RESULTS, OPERATION_RESULTS, FEE_CHANGES, METAS, OPERATION_METAS,
    CHANGES_AFTER, REFUNDS, RETURN_VALUES, OPERATION_EVENTS, FEE_EVENTS, DIAGNOSTICS, PARTS

PART_NAMES = (
    "envelopes", "inner", "soroban", "memos", "bodies", "results", "operation_results", "fee_changes", "metas",
    "operations", "changes_after", "refunds", "values", "events", "fee_events", "diagnostics",
)

cdef enum:  # the types of operation
    CREATE_ACCOUNT, PAYMENT, PATH_STRICT_RECEIVE, SELL_OFFER, PASSIVE_OFFER, SET_OPTIONS, CHANGE_TRUST, ALLOW_TRUST,
    MERGE, INFLATION, MANAGE_DATA, BUMP_SEQUENCE, BUY_OFFER, PATH_STRICT_SEND, CREATE_BALANCE, CLAIM_BALANCE,
    BEGIN_SPONSORING, END_SPONSORING, REVOKE_SPONSORSHIP, CLAWBACK, CLAWBACK_BALANCE, SET_FLAGS, POOL_DEPOSIT,
    POOL_WITHDRAW, INVOKE, EXTEND_TTL, RESTORE

cdef enum:  # some types of contract value
    SCV_ERROR = 2, SCV_U64 = 5, SCV_I128 = 10, SCV_BYTES = 13, SCV_STRING = 14, SCV_SYMBOL = 15, SCV_VEC = 16,
    SCV_MAP = 17, SCV_ADDRESS = 18

cdef enum:  # the types of address
    OF_ACCOUNT, OF_CONTRACT, OF_MUXED_ACCOUNT, OF_BALANCE, OF_POOL, OF_MUXED_CONTRACT

cdef enum:
    FEE_BUMP_ENVELOPE = 5, ACCOUNT_ID_BYTES = 36

cdef struct Run:  # a column, in which the transaction has the spans from `at` to `end`
    const Span* first
    const Span* at
    const Span* end
    const Span* last

cdef struct Party:  # an address, and the id with which it was muxed
    Cell address
    At id

cdef struct Transaction:
    size_t row
    bint successful, is_soroban
    Party source
    Cell fee_source
    At memo
    At result
    At meta

cdef struct Operation:
    uint32_t index, type
    Party source
    At body  # what follows its type
    At end
    At success  # what follows its result's code of success, or NULL
    Cell changes
    const Span* events
    const Span* events_end


cdef inline int put(Cells table, Field field, Cell cell) noexcept nogil:
    table.next[<int>field] = cell


cdef inline size_t count_in(Builder b, int part) noexcept nogil:
    return b.runs[part].end - b.runs[part].at


cdef inline Cell nth(Builder b, int part, size_t index) noexcept nogil:
    """One of the transaction's spans in a column, or null."""
    cdef At data = b.envelopes if part <= BODIES else b.data
    if index >= count_in(b, part):
        return null()
    return span(data + b.runs[part].at[index].start, data + b.runs[part].at[index].end)


cdef inline At end_of(Cell cell) noexcept nogil:
    return cell.at + cell.number


cdef inline size_t padded(At opaque) noexcept nogil:
    """The size of a length and its bytes."""
    return 4 + (<size_t>word(opaque) + 3 >> 2 << 2)


cdef inline Cell account_at(At account_id) noexcept nogil:
    return address(G_ACCOUNT, account_id + 4)


cdef inline Party muxed_at(At account) noexcept nogil:
    if word(account):
        return Party(address(G_ACCOUNT, account + 12), account + 4)
    return Party(account_at(account), NULL)


cdef inline At past_party(Party party) noexcept nogil:
    """Every kind of address ends with its key."""
    return party.address.at + KEY_BYTES


cdef inline Party party_at(At at) noexcept nogil:
    """An `SCAddress`."""
    cdef uint32_t kind = word(at)
    if kind == OF_MUXED_ACCOUNT or kind == OF_MUXED_CONTRACT:
        return Party(address(G_ACCOUNT if kind == OF_MUXED_ACCOUNT else C_CONTRACT, at + 12), at + 4)
    if kind == OF_ACCOUNT or kind == OF_BALANCE:
        return Party(address(G_ACCOUNT if kind == OF_ACCOUNT else B_BALANCE, at + 8), NULL)
    return Party(address(C_CONTRACT if kind == OF_CONTRACT else L_POOL, at + 4), NULL)


cdef inline bint same_address(Cell one, Cell other) noexcept nogil:
    return one.at and other.at and one.number == other.number and not memcmp(one.at, other.at, KEY_BYTES)


cdef inline At past_value(Machine values, At value, At end) except NULL nogil:
    """Where a contract value ends. Those of a token's events are too short to be worth a walk."""
    cdef uint32_t kind = word(value)
    if kind == SCV_ADDRESS:
        return past_party(party_at(value + 4))
    if SCV_BYTES <= kind <= SCV_SYMBOL:
        return value + 4 + padded(value + 4)
    return value + 20 if kind == SCV_I128 else values.past(value, end)


cdef inline bint is_symbol(At value, const char* name) noexcept nogil:
    return word(value) == SCV_SYMBOL and word(value + 4) == strlen(name) and not memcmp(value + 8, name, strlen(name))


cdef bint is_utf8(At at, At end) noexcept nogil:
    cdef uint32_t code, more, least
    while at < end:
        code, at = at[0], at + 1
        if code < 0x80:
            continue
        more = 1 if code < 0xE0 else 2 if code < 0xF0 else 3
        if not 0xC0 <= code < 0xF8 or more > end - at:
            return False
        code, least = code & 0x3F >> more, 0x80 if more == 1 else 0x800 if more == 2 else 0x10000
        for _ in range(more):
            if at[0] >> 6 != 2:
                return False
            code, at = code << 6 | at[0] & 0x3F, at + 1
        if not least <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
            return False
    return True


cdef int put_memo(Builder b, At memo) noexcept nogil:
    """A text that is not UTF-8 is given as bytes, since any escape for it would also be some other text."""
    cdef uint32_t kind = word(memo) if memo else NO_MEMO
    cdef size_t size = word(memo + 4) if kind == TEXT_MEMO else 8 if kind == ID_MEMO else HASH_BYTES
    cdef At at = memo + (8 if kind == TEXT_MEMO else 4)
    if kind == TEXT_MEMO and not is_utf8(at, at + size):
        kind = BYTES_MEMO
    put(b, Field.MEMO_TYPE, number(kind) if kind else null())
    put(b, Field.MEMO, sized(at, kind << 8 | size) if kind else null())


cdef int read_transaction(Builder b, size_t row) except -1 nogil:
    cdef Run* run
    cdef At ahead
    cdef int part
    for part in range(PARTS):
        run = &b.runs[part]
        run.at = run.end
        while run.end < run.last and run.end.row == row:
            run.end += 1
        if run.end + SPANS_AHEAD < run.last:
            ahead = (b.envelopes if part <= BODIES else b.data) + run.end[SPANS_AHEAD].start
            prefetch(ahead)
            prefetch(ahead + 64)
            prefetch(ahead + 128)
    cdef At envelope = nth(b, ENVELOPES, 0).at
    cdef Transaction* tx = &b.tx
    tx.row, tx.successful, tx.memo = row, b.successful[row], nth(b, MEMOS, 0).at
    tx.result, tx.meta = nth(b, RESULTS, 0).at, nth(b, METAS, 0).at
    # The oldest envelope has its source's bare key after its type of 0, and so reads as a plain account.
    tx.source = muxed_at(envelope + 4 if word(envelope) else envelope)
    tx.fee_source = tx.source.address
    if word(envelope) == FEE_BUMP_ENVELOPE:
        tx.source = muxed_at(past_party(tx.source) + 12)
    tx.is_soroban = count_in(b, BODIES) and word(nth(b, BODIES, 0).at) >= INVOKE
    put(b, Field.POSITION, number(b.first + row))
    put(b, Field.TX_HASH, sized(b.hashes + row * HASH_BYTES, HASH_BYTES))
    put(b, Field.SUCCESSFUL, number(tx.successful))
    if wants(b, Field.MEMO) or wants(b, Field.MEMO_TYPE):
        put_memo(b, tx.memo)
    before_operations(b)


cdef inline void before_operations(Builder b) noexcept nogil:
    b.op.index, b.op.end, b.op.events_end = <uint32_t>-1, end_of(nth(b, MEMOS, 0)) + 4, b.runs[OPERATION_EVENTS].at


cdef inline bint is_offer(uint32_t kind) noexcept nogil:
    return kind == SELL_OFFER or kind == PASSIVE_OFFER or kind == BUY_OFFER


cdef bint next_operation(Builder b) noexcept nogil:
    """After the last one, the fields are again those of a row that belongs to no operation."""
    cdef Operation* op = &b.op
    op.index += 1
    cdef Cell body = nth(b, BODIES, op.index), meta = nth(b, OPERATION_METAS, op.index)
    cdef At result = nth(b, OPERATION_RESULTS, op.index).at
    if not body.at:
        leave_operation(b)
        return False
    op.source = muxed_at(op.end + 4) if word(op.end) else b.tx.source
    op.type, op.body, op.end, op.success = word(body.at), body.at + 4, end_of(body), NULL
    # In old ledgers, a passive offer's result has a sell offer's type.
    if b.tx.successful and result and word(result) == 0 and word(result + 8) == 0:
        if word(result + 4) == op.type or (is_offer(op.type) and is_offer(word(result + 4))):
            op.success = result + 12
    op.changes = span(meta.at + 4 * (word(b.tx.meta) == 4), end_of(meta)) if meta.at else null()
    # V3 meta keeps the events of its one operation after the operations.
    op.events = op.events_end
    while op.events_end < b.runs[OPERATION_EVENTS].end:
        if word(b.tx.meta) == 4 and not (meta.at and b.data + op.events_end.end <= end_of(meta)):
            break
        op.events_end += 1
    put(b, Field.OPERATION, number(op.index))
    put(b, Field.OPERATION_TYPE, number(op.type))
    put(b, Field.SOURCE, op.source.address)
    return True


cdef inline void leave_operation(Builder b) noexcept nogil:
    put(b, Field.OPERATION, null())
    put(b, Field.OPERATION_TYPE, null())


cdef inline Cell id_in(Builder b, int stage, uint32_t operation, uint32_t index) noexcept nogil:
    """ids.py has the rules."""
    if stage != APPLYING:
        return event_id(b.ledger << 32 | (<uint64_t>LAST_TRANSACTION << 12 if stage == AFTER_ALL else 0), index)
    return event_id(b.ledger << 32 | <uint64_t>(b.first + b.tx.row + 1) << 12 | operation, index)
