# Part of builder.pyx: the table `events`, and whether a classic operation's events are those that its legs call for.

cdef enum:  # the types of event, where that of a fee takes the place of the diagnostic ones, which are left out
    SYSTEM_EVENT, CONTRACT_EVENT, FEE_EVENT

cdef enum:
    # Under this protocol, core made up for entries that it had archived wrongly with events of a restoration.
    LAST_PROTOCOL_WITH_CORRECTIONS = 23
    # What `fault` takes in place of a protocol: nothing excuses it, or a ledger that has no classic events does.
    NEVER = 0, WITHOUT_CLASSIC_EVENTS = -1

cdef const char* KIND_NAMES[5]
KIND_NAMES[:] = [b"transfer", b"mint", b"burn", b"clawback", b"fee"]


cdef inline At type_of(At event) noexcept nogil:
    """Where a `ContractEvent`'s type lies. Its number of topics is 8 bytes further, then the topics and the data."""
    return event + (40 if word(event + 4) else 8)


cdef inline Cell emitter_of(At event) noexcept nogil:
    return address(C_CONTRACT, event + 8) if word(event + 4) else null()


cdef At past_topic(Machine values, At topic, At end) except NULL nogil:
    return past_value(values, topic, end)


cdef int add_event(Cells table, Machine values, At event, At end, bint of_fee) except -1 nogil:
    """Emit a well-formed `ContractEvent`, whose id and the like are set already."""
    cdef At topics = type_of(event) + 8
    cdef At at = topics + 4
    if word(topics - 8) == FEE_EVENT and not of_fee:
        return 0
    for _ in range(word(topics)):
        if word(at) == SCV_ADDRESS:
            link(table.accounts, table.count, party_at(at + 4).address)
        at = past_value(values, at, end)
    link(table.contracts, table.count, emitter_of(event))
    put(table, Field.KIND, number(FEE_EVENT if of_fee else word(topics - 8)))
    put(table, Field.CONTRACT, emitter_of(event))
    put(table, Field.TOPICS, span(topics, at))
    put(table, Field.DATA, span(at, end))
    put(table, Field.XDR, span(event, end))
    emit(table)


cdef inline unsigned char* put_bytes(unsigned char* to, uint32_t kind, const void* source, size_t size) noexcept nogil:
    """A contract value that is a length and its bytes."""
    to = put_word(put_word(to, kind), size)
    put_word(to + (size >> 2 << 2), 0)
    memcpy(to, source, size)
    return to + (size + 3 >> 2 << 2)


cdef inline unsigned char* put_address(unsigned char* to, Cell party) noexcept nogil:
    if party.at == NULL:
        return to
    to = put_word(to, SCV_ADDRESS)
    if party.number == L_POOL:
        to = put_word(to, OF_POOL)
    else:
        to = put_word(put_word(to, OF_BALANCE if party.number == B_BALANCE else OF_ACCOUNT), 0)
    memcpy(to, party.at, KEY_BYTES)
    return to + KEY_BYTES


cdef bint tells_of(Builder b, const Leg* leg, At event, At end, bint tagged) noexcept nogil:
    """Whether these are the very bytes that core writes for a leg. If `tagged`, they hold its muxed id or the memo."""
    cdef unsigned char expected[512]
    cdef unsigned char* to = put_word(put_word(expected, 0), 1)
    cdef At memo = b.tx.memo
    cdef bint is_fee = leg.kind == FEE_PAID
    cdef uint32_t tag = ID_MEMO if leg.recipient.id else word(memo)
    cdef uint64_t amount = leg.amount
    tag = tag if tagged and leg.recipient.address.at and leg.recipient.address.number == G_ACCOUNT else NO_MEMO
    memcpy(to, leg.asset.contract, HASH_BYTES)
    to = put_word(put_word(put_word(to + HASH_BYTES, CONTRACT_EVENT), 0), 3 + (leg.kind == TRANSFER) - is_fee)
    to = put_bytes(to, SCV_SYMBOL, KIND_NAMES[leg.kind], strlen(KIND_NAMES[leg.kind]))
    to = put_address(put_address(to, leg.sender), leg.recipient.address)
    to = to if is_fee else put_bytes(to, SCV_STRING, leg.asset.text, leg.asset.length)
    if tag:
        to = put_bytes(put_word(put_word(put_word(to, SCV_MAP), 1), 2), SCV_SYMBOL, b"amount", 6)
    memset(put_word(to, SCV_I128), 0xFF * (leg.amount < 0), 8)
    to = put_word(put_word(to + 12, amount >> 32), amount & 0xFFFFFFFFU)
    if tag:
        to = put_bytes(to, SCV_SYMBOL, b"to_muxed_id", 11)
    if tag == ID_MEMO:
        memcpy(put_word(to, SCV_U64), leg.recipient.id if leg.recipient.id else memo + 4, 8)
        to += 12
    elif tag == TEXT_MEMO:
        to = put_bytes(to, SCV_STRING, memo + 8, word(memo + 4))
    elif tag:
        to = put_bytes(to, SCV_BYTES, memo + 4, HASH_BYTES)
    return end - event == to - expected and not memcmp(event, expected, end - event)


cdef inline bint is_leak(Builder b, const Span* event, uint32_t kind) noexcept nogil:
    """Whether an event mints or burns some lumens in the operation's source."""
    cdef Cell source = b.op.source.address
    cdef Leg leg = Leg(
        kind, 0, b.native, source if kind == BURN else null(), plain(source if kind == MINT else null()),
        <int64_t>hyper(b.data + event.end - 8), False, False,
    )
    return tells_of(b, &leg, b.data + event.start, b.data + event.end, False)


cdef int fault(Builder b, int excuse) except -1 with gil:
    b.faults.setdefault(excuse, b.first + b.tx.row)


cdef const Span* told_legs(Builder b) except? NULL nogil:
    """Where the operation's events tell of exactly the legs in `b.legs`, but for one leak: the first leg's event."""
    cdef const Span* event = b.op.events
    cdef size_t count = leg_count(b), i
    cdef const Leg* leg
    if <size_t>(b.op.events_end - event) == count + 1:
        if is_leak(b, event, MINT):
            event += 1
        elif not is_leak(b, event + count, BURN):
            return NULL
    elif <size_t>(b.op.events_end - event) != count:
        return NULL
    for i in range(count):
        leg = legs_of(b) + i
        if not tells_of(b, leg, b.data + event[i].start, b.data + event[i].end, not leg.trade):
            # CAP-67 leaves open whether a payout of inflation has the memo.
            if b.op.type != INFLATION or not tells_of(b, leg, b.data + event[i].start, b.data + event[i].end, False):
                return NULL
    return event


cdef int check_events(Builder b) except -1 nogil:
    """Note what is wrong with the events of an operation that is no call, whose legs are in `b.legs`."""
    cdef size_t events = b.op.events_end - b.op.events
    if b.op.type == RESTORE:
        return fault(b, LAST_PROTOCOL_WITH_CORRECTIONS) if events else 0
    if not events:
        if leg_count(b) and not b.lacks_events:
            b.lacks_events = True
            fault(b, WITHOUT_CLASSIC_EVENTS)
        return 0
    b.has_classic_events = True
    if needs_changes(b.op.type):
        return 0
    if told_legs(b) == NULL:
        fault(b, NEVER)
    elif events != leg_count(b):
        fault(b, LAST_PROTOCOL_WITH_LEAKS)


cdef int add_operations_events(Builder b) except -1 nogil:
    cdef const Span* event = b.op.events
    cdef const Span* proven = event
    cdef size_t count = b.op.events_end - event if b.op.type == INVOKE and b.proven[b.tx.row] else 0
    if b.verified and b.op.type < INVOKE and not needs_changes(b.op.type) and wants(b, Field.PROVEN):
        find_legs(b, False)
        proven = told_legs(b)
        count = leg_count(b) if proven else 0
    while event < b.op.events_end:
        put(b, Field.ID, id_in(b, APPLYING, b.op.index, event - b.op.events))
        put(b, Field.PROVEN, number(count and proven <= event < proven + count))
        add_event(b, b.values, b.data + event.start, b.data + event.end, False)
        event += 1


cdef inline Leg fee_of(Builder b) noexcept nogil:
    """The fee as the result has it, which is all that a classic transaction pays."""
    cdef int64_t amount = <int64_t>hyper(b.tx.result)
    return Leg(FEE_PAID, 0, b.native, b.tx.fee_source, plain(null()), amount, True, False)


cdef int add_events(Builder b, int stage) except -1 nogil:
    """A failed transaction has only its fee events."""
    cdef uint32_t index = 0
    cdef size_t i
    cdef Cell event
    cdef Leg fee
    cdef bint fixed
    while stage == APPLYING and b.tx.successful and next_operation(b):
        if b.op.events < b.op.events_end:
            add_operations_events(b)
    for i in range(count_in(b, FEE_EVENTS) if b.with_fees else 0):
        event = nth(b, FEE_EVENTS, i)
        if word(event.at) == <uint32_t>stage:
            if stage != APPLYING:
                index = b.fee_events[stage] if b.whole else b.first + b.tx.row
                b.fee_events[stage] += 1
            fee = fee_of(b)
            put(b, Field.ID, id_in(b, stage, LAST_OPERATION, index))
            fixed = b.verified and not b.tx.is_soroban and i == 0 and stage == BEFORE_ALL
            put(b, Field.PROVEN, number(fixed and tells_of(b, &fee, event.at + 4, end_of(event), False)))
            add_event(b, b.values, event.at + 4, end_of(event), True)
            index += 1


cdef bint fits(Machine values, Cell topics, tuple segments, tuple objects, bint more) except -1:
    cdef At at = topics.at + 4
    cdef At end
    cdef bytes choice
    if word(topics.at) < <size_t>len(segments) or (word(topics.at) > <size_t>len(segments) and not more):
        return False
    for index, choices in enumerate(segments):
        end = past_value(values, at, end_of(topics))
        for choice in <tuple?>choices:
            if len(choice) == end - at and not memcmp(<At>choice, at, end - at):
                break
        else:
            if choices or (objects and objects[index] is not None and objects[index] != to_python(at[:end - at])):
                return False
        at = end
    return True


def fitting(Cells table not None, patterns):
    cdef const Cell* topics = table.column(Field.TOPICS)
    cdef bytearray mask = bytearray(table.count)
    cdef Machine values = VALUE.machine
    cdef size_t row
    for pattern in patterns:
        segments, objects, more = pattern.segments, pattern.objects, pattern.more
        if objects and len(objects) != len(segments):
            raise ValueError("a pattern has an object for each segment, or none")
        for row in range(table.count):
            mask[row] = mask[row] or fits(values, topics[row * table.width], segments, objects, more)
    return mask
