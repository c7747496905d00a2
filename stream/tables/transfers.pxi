# Part of builder.pyx: the table `transfers`.
#
# A classic operation's transfers are its legs, whatever its events say. A contract's are in its events (SEP-41,
# CAP-67). A classic transaction's fee is in its result. A contract's transaction pays more at first and gets a refund,
# of which the result has only the difference, so those two are read from the balances that they changed.


cdef int add_transfer(Builder b, const Leg* leg, Cell contract, Cell amount, bint proven, Cell id) except -1 nogil:
    b.proven_count += proven
    link(b.contracts, b.count, contract)
    link(b.accounts, b.count, leg.sender)
    link(b.accounts, b.count, leg.recipient.address)
    put(b, Field.ID, id)
    put(b, Field.KIND, number(leg.kind))
    put(b, Field.CONTRACT, contract)
    put(b, Field.ASSET, leg.asset.name if leg.asset else null())
    put(b, Field.SENDER, leg.sender)
    put(b, Field.RECIPIENT, leg.recipient.address)
    put(b, Field.AMOUNT, amount)
    put(b, Field.MUXED_ID, sized(leg.recipient.id, 8))
    put(b, Field.PROVEN, number(proven))
    put(b, Field.TRADE, number(leg.trade))
    # The memo is meant for whoever the transaction pays, and not for the makers of offers that it happens to cross.
    cdef Cell memo = b.next[<int>Field.MEMO], memo_type = b.next[<int>Field.MEMO_TYPE]
    if leg.trade:
        put_memo(b, NULL)
    emit(b)
    put(b, Field.MEMO, memo)
    put(b, Field.MEMO_TYPE, memo_type)


cdef inline int add_own_leg(Builder b, const Leg* leg, Cell id) except -1 nogil:
    add_transfer(b, leg, contract_of(leg.asset), number(leg.amount), b.verified and leg.fixed, id)


cdef int add_token_event(Builder b, At event, At end, uint32_t index) except -1 nogil:
    """An event is a transfer if its topics are a kind and then its addresses, and its data is an i128, or a map with
    that under `amount`. Any contract can emit anything, so whatever does not fit is passed over.
    """
    cdef At at = type_of(event) + 12
    cdef uint32_t count = word(at - 4), i
    cdef Leg leg = Leg(0, 0, NULL, null(), plain(null()), 0, True, False)
    cdef Party first, second = plain(null())
    cdef At last_topic = NULL
    cdef At tag = NULL
    if not word(event + 4) or word(at - 12) != CONTRACT_EVENT or count < 2:
        return 0
    while not is_symbol(at, KIND_NAMES[leg.kind]):
        leg.kind += 1
        if leg.kind == FEE_PAID:
            return 0
    for i in range(count):
        if i == 1:
            if word(at) != SCV_ADDRESS:
                return 0
            first = party_at(at + 4)
        elif i == 2 and word(at) == SCV_ADDRESS:
            second = party_at(at + 4)
        last_topic, at = at, past_value(b.values, at, end)
    cdef At amount = at
    cdef At key
    if word(amount) == SCV_MAP and word(amount + 4):
        count, at = word(amount + 8), amount + 12
        for i in range(count):
            key, at = at, past_value(b.values, at, end)
            if is_symbol(key, "amount"):
                amount = at
            elif is_symbol(key, "to_muxed_id"):
                tag = at + 4 if word(at) == SCV_U64 else NULL
            at = past_value(b.values, at, end)
    if word(amount) != SCV_I128 or (leg.kind == TRANSFER and not second.address.at):
        return 0
    # Before protocol 23, a mint or a clawback named the admin first.
    cdef Party last = second if second.address.at else first
    if leg.kind == TRANSFER or leg.kind == MINT:
        leg.recipient = last
        if last.id == NULL:
            leg.recipient.id = tag
    if leg.kind != MINT:
        leg.sender = last.address if leg.kind == CLAWED_BACK else first.address
    if b.width:
        leg.asset = asset_named(b, last_topic, event + 8)
        mind_issuer(&leg)  # which events from before protocol 23 did not
    cdef bint proven = b.op.type == INVOKE and b.proven[b.tx.row]
    add_transfer(b, &leg, emitter_of(event), sized(amount + 4, 16), proven, id_in(b, APPLYING, b.op.index, index))


cdef bint next_fee(Builder b, Change* change, Leg* leg) except -1 nogil:
    """The next change of an account's balance, as a fee. A refund is a negative one."""
    cdef At account
    cdef At before
    while next_change(b, change):
        account = fields_of(change.after, ACCOUNT_ENTRY)
        before = fields_of(change.before, ACCOUNT_ENTRY)
        if account and before and same_address(account_at(before), account_at(account)):
            leg[0] = Leg(FEE_PAID, 0, b.native, account_at(account), plain(null()), 0, False, False)
            leg.amount = <int64_t>(lumens_in(change.before, leg.sender) - lumens_in(change.after, leg.sender))
            if leg.amount:
                return True
    return False


cdef inline Change fees_in(Builder b, int stage) noexcept nogil:
    """Before protocol 23, a refund came right after its transaction."""
    cdef int part = FEE_CHANGES if stage == BEFORE_ALL else CHANGES_AFTER if stage == APPLYING else REFUNDS
    return changes_in(nth(b, part, 0))


cdef int64_t paid_in(Builder b, int stage) except? -1 nogil:
    cdef Change change = fees_in(b, stage)
    cdef uint64_t total = 0
    cdef Leg leg
    while next_fee(b, &change, &leg):
        total += leg.amount
    return <int64_t>total


cdef int add_fees(Builder b, int stage) except -1 nogil:
    cdef Cell id = id_in(b, stage, LAST_OPERATION, 0 if stage == APPLYING else b.first + b.tx.row)
    cdef Change change = fees_in(b, stage)
    cdef Leg leg
    if b.tx.is_soroban:
        while next_fee(b, &change, &leg):
            add_own_leg(b, &leg, id)
    elif stage == BEFORE_ALL and hyper(b.tx.result):
        leg = fee_of(b)
        add_own_leg(b, &leg, id)


cdef int add_transfers(Builder b, Job job, int stage) except -1 nogil:
    cdef const Span* event
    cdef size_t i
    while stage == APPLYING and b.tx.successful and next_operation(b):
        if job == CHECK and b.op.type != INVOKE:
            find_legs(b, False)
            check_events(b)
        if job != CHECK or b.op.type == INVOKE or b.protocol <= LAST_PROTOCOL_WITH_LEAKS:
            find_legs(b, True)
        for i in range(leg_count(b)):
            add_own_leg(b, legs_of(b) + i, id_in(b, APPLYING, b.op.index, i))
        event = b.op.events
        while event < b.op.events_end and (b.op.type == INVOKE or b.op.type == RESTORE):
            add_token_event(b, b.data + event.start, b.data + event.end, event - b.op.events)
            event += 1
    if job == TRANSFERS:
        add_fees(b, stage)
    elif job == CHECK:
        b.has_classic_events |= count_in(b, FEE_EVENTS) != 0
        if b.tx.successful and b.op.events_end != b.runs[OPERATION_EVENTS].end:  # events of no operation
            fault(b, NEVER)
