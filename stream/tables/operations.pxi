# Part of builder.pyx: the tables `transactions`, `operations`, `calls` and `trades`.

cdef enum:
    INNER_SUCCESS = 1, INNER_FAILED = -13  # the codes of a fee bump that hold the inner transaction's result
    LAST_PROTOCOL_WITH_GROSS_FEE_BUMPS = 20
    # The column `error` has the names of three enums: the transaction's code, the operation's and the call's.
    OPERATION_CODES = -64, CALL_CODES = -128
    MAX_DISTINCT_SIGNERS = 64

ERROR_ENUMS = {
    "TransactionResultCode": 0, "OperationResultCode": OPERATION_CODES, "InvokeHostFunctionResultCode": CALL_CODES
}


cdef inline At call_in(const Operation* op) noexcept nogil:
    """The `InvokeContractArgs` of an operation that is a call."""
    return op.body + 4 if op.type == INVOKE and word(op.body) == 0 else NULL


cdef int link_operation(Builder b) except -1 nogil:
    """Note what the operation concerns, for the row that comes next."""
    cdef Operation* op = &b.op
    cdef Change change = changes_in(op.changes)
    cdef const Span* event = op.events
    cdef At at
    cdef size_t i
    if b.accounts is not None:
        link(b.accounts, b.count, op.source.address)
        link(b.accounts, b.count, destination_of(op).address)
        if op.type == CREATE_BALANCE:
            at = past_asset(op.body) + 12
            for _ in range(word(at - 4)):
                link(b.accounts, b.count, account_at(at + 4))
                at = b.claimant.past(at, op.end)
    if b.contracts is None:
        return 0
    if call_in(op):
        link(b.contracts, b.count, party_at(call_in(op)).address)
    find_legs(b, True)
    for i in range(leg_count(b)):
        link(b.contracts, b.count, contract_of(legs_of(b)[i].asset))
    while b.tx.successful and event < op.events_end:
        link(b.contracts, b.count, emitter_of(b.data + event.start))
        event += 1
    while b.tx.successful and op.type >= INVOKE and next_change(b, &change):
        if change.entry == CONTRACT_DATA_ENTRY:
            link(b.contracts, b.count, owner_of(&change))


cdef inline int32_t result_code(Builder b) noexcept nogil:
    cdef int32_t code = <int32_t>word(b.tx.result + 8)
    return <int32_t>word(b.tx.result + 52) if code == INNER_SUCCESS or code == INNER_FAILED else code


cdef int add_transaction(Builder b) except -1 nogil:
    cdef int64_t fee = <int64_t>hyper(b.tx.result)
    cdef bint bumped = count_in(b, INNER)
    cdef At base_fee = b.base_fees + 12 * b.tx.row
    # Protocol 20 left a fee bump's refund out of its result.
    if bumped and b.tx.is_soroban and b.protocol <= LAST_PROTOCOL_WITH_GROSS_FEE_BUMPS:
        fee += paid_in(b, APPLYING) if fee == paid_in(b, BEFORE_ALL) else 0
    link(b.accounts, b.count, b.tx.source.address)
    link(b.accounts, b.count, b.tx.fee_source)
    while (b.accounts is not None or b.contracts is not None) and next_operation(b):
        link_operation(b)
    cdef At inner_hash = b.inner_hashes + HASH_BYTES * (b.runs[INNER].at - b.runs[INNER].first)
    put(b, Field.INNER_HASH, sized(inner_hash, HASH_BYTES) if bumped else null())
    put(b, Field.RESULT_CODE, number(result_code(b)))
    put(b, Field.SOURCE, b.tx.source.address)
    put(b, Field.FEE_SOURCE, b.tx.fee_source)
    put(b, Field.SEQUENCE, number(<int64_t>hyper(past_party(b.tx.source) + 4)))
    put(b, Field.FEE_CHARGED, number(fee))
    put(b, Field.COUNT, number(count_in(b, BODIES)))
    if wants(b, Field.BASE_FEE):
        put(b, Field.BASE_FEE, number(<int64_t>hyper(base_fee + 4)) if word(base_fee) else null())
    emit(b)


cdef int add_operation(Builder b) except -1 nogil:
    link_operation(b)
    put(b, Field.BODY, nth(b, BODIES, b.op.index))
    put(b, Field.RESULT, nth(b, OPERATION_RESULTS, b.op.index))
    emit(b)


cdef int put_signers(Builder b, At entries) except -1 nogil:
    """The address of each authorisation, once, as a JSON array."""
    cdef Cell seen[MAX_DISTINCT_SIGNERS]
    cdef Cell signer
    cdef size_t count = 0, entry, i, size
    cdef char* start = <char*>allocate(b, 2 + 64 * <size_t>word(entries))
    cdef char* to = start + 1
    cdef At at = entries + 4
    for entry in range(word(entries)):
        at = b.authorization.past(at, b.op.end) if entry else at
        signer = party_at(at + 4).address if word(at) else b.op.source.address
        for i in range(count):
            if same_address(seen[i], signer):
                break
        else:
            link(b.accounts, b.count, signer)
            if count < MAX_DISTINCT_SIGNERS:
                seen[count], count = signer, count + 1
            if not wants(b, Field.SIGNERS):
                continue
            size = KEY_BYTES + (signer.number == B_BALANCE)
            write_strkey(to + 1, signer.number, signer.at + KEY_BYTES - size, size)
            to[0] = to[strkey_length(size) + 1] = b'"'
            to += strkey_length(size) + 3
            (to - 1)[0] = b","
    to -= count != 0
    start[0], to[0] = b"[", b"]"
    put(b, Field.SIGNERS, span(<At>start, <At>to + 1))


cdef int put_error(Builder b) except -1 nogil:
    """The message of the first error among the diagnostics, which is the cause of the others, or else the code."""
    cdef Cell diagnostics = nth(b, DIAGNOSTICS, 0)
    cdef At at = diagnostics.at + 4
    cdef At result = nth(b, OPERATION_RESULTS, b.op.index).at
    cdef At topics
    cdef At error
    cdef At message
    cdef char* to
    cdef size_t size
    for _ in range(word(diagnostics.at) if diagnostics.at else 0):
        topics, at = type_of(at + 4) + 8, b.diagnostic.past(at, end_of(diagnostics))
        if word(topics) != 2 or not is_symbol(topics + 4, "error") or word(topics + 20) != SCV_ERROR:
            continue
        error, message = topics + 24, topics + 32
        if word(message) == SCV_VEC and word(message + 4) and word(message + 8):
            message += 12
        if word(message) != SCV_STRING:
            continue
        size = word(message + 4)
        if word(error):
            return put(b, Field.ERROR, sized(message + 8, size))
        to = <char*>allocate(b, size + MAX_DIGITS)
        memcpy(to, message + 8, size)
        memcpy(to + size, b" (contract error ", 17)
        size += 17 + write_digits(to + size + 17, word(error + 4), 1)
        to[size] = b")"
        return put(b, Field.ERROR, sized(<At>to, size + 1))
    if result and word(result):
        return put(b, Field.ERROR, number(OPERATION_CODES + <int32_t>word(result)))
    if result and word(result + 4) == INVOKE and word(result + 8):
        return put(b, Field.ERROR, number(CALL_CODES + <int32_t>word(result + 8)))
    put(b, Field.ERROR, number(result_code(b)))


cdef At past_arguments(Builder b, Cell contract) except NULL nogil:
    cdef At at = contract.at + KEY_BYTES + padded(contract.at + KEY_BYTES) + 4
    for _ in range(word(at - 4)):
        at = past_value(b.values, at, b.op.end)
    return at


cdef int add_addresses(Builder b) except -1 nogil:
    """All that the archive's index needs, in one pass."""
    cdef Cell contract
    cdef int stage
    link(b.accounts, b.count, b.tx.source.address)
    link(b.accounts, b.count, b.tx.fee_source)
    while next_operation(b):
        link_operation(b)
        if call_in(&b.op):
            contract = party_at(call_in(&b.op)).address
            link(b.accounts, b.count, contract)
            put_signers(b, past_arguments(b, contract))
    put(b, Field.REASON, null())
    emit(b)
    before_operations(b)
    for stage in range(AFTER_ALL + 1):
        put(b, Field.REASON, number(stage))
        add_transfers(b, TRANSFERS, stage)


cdef int add_call(Builder b) except -1 nogil:
    cdef At call = call_in(&b.op)
    if call == NULL:
        return 0
    cdef Cell contract = party_at(call).address, declared = nth(b, SOROBAN, 0)
    cdef At function = contract.at + KEY_BYTES
    cdef At arguments = function + padded(function)
    cdef At at = past_arguments(b, contract)
    link(b.contracts, b.count, contract)
    link(b.accounts, b.count, b.op.source.address)
    put(b, Field.CONTRACT, contract)
    put(b, Field.FUNCTION, sized(function + 4, word(function)))
    put(b, Field.ARGS, span(arguments, at))
    put(b, Field.RESULT, nth(b, RETURN_VALUES, 0) if b.tx.successful else null())
    if wants(b, Field.SIGNERS) or b.accounts is not None:
        put_signers(b, at)
    if wants(b, Field.ERROR):
        put(b, Field.ERROR, null()) if b.tx.successful else put_error(b)
    if wants(b, Field.RESOURCE_FEE):  # what the transaction offered, less its refund
        put(b, Field.RESOURCE_FEE, null() if not declared.at else number(
            <int64_t>(hyper(end_of(declared) - 8) + paid_in(b, APPLYING) + paid_in(b, AFTER_ALL))
        ))
    emit(b)


cdef int add_trades(Builder b) except -1 nogil:
    cdef At at = b.op.success + 4
    cdef Claim claim
    cdef const Asset* sold
    cdef const Asset* bought
    cdef uint32_t index
    for index in range(word(b.op.success) if b.op.success and crosses_offers(b.op.type) else 0):
        claim = claim_at(at)
        at = claim.end
        if not (hyper(claim.bought - 8) or hyper(claim.end - 8)):  # core removed an offer that could not be filled
            continue
        sold, bought = asset_at(b, claim.sold), asset_at(b, claim.bought)
        link(b.contracts, b.count, contract_of(sold))
        link(b.contracts, b.count, contract_of(bought))
        link(b.accounts, b.count, b.op.source.address)
        link(b.accounts, b.count, claim.maker)
        put(b, Field.ID, id_in(b, APPLYING, b.op.index, index))
        put(b, Field.MAKER, claim.maker)
        put(b, Field.OFFER_ID, claim.offer_id)
        put(b, Field.SOLD_ASSET, sized(sold.text, sold.length))
        put(b, Field.SOLD_AMOUNT, number(<int64_t>hyper(claim.bought - 8)))
        put(b, Field.BOUGHT_ASSET, sized(bought.text, bought.length))
        put(b, Field.BOUGHT_AMOUNT, number(<int64_t>hyper(claim.end - 8)))
        emit(b)
