# Part of builder.pyx: the table `changes`, and the way through a list of changes that other tables take too.
#
# Core writes a change as the entry's STATE and then what became of it. Where it has just restored an entry, that
# RESTORED stands in for the STATE.

cdef enum:
    CREATED, UPDATED, REMOVED, STATE, RESTORED

cdef enum:  # the types of entry that have an owner
    ACCOUNT_ENTRY, TRUSTLINE_ENTRY, OFFER_ENTRY, DATA_ENTRY, BALANCE_ENTRY, POOL_ENTRY, CONTRACT_DATA_ENTRY

cdef enum:  # the reasons for a change
    FEE, TRANSACTION, OPERATION, REFUND, UPGRADE, EVICTION

cdef struct Change:
    At at  # the next one
    At end
    uint32_t left, kind, entry
    Cell before, after, key
    Cell state  # the entry that the next one starts from


cdef inline Change changes_in(Cell changes) noexcept nogil:
    """Before the first of a `LedgerEntryChanges`, which may be null or have more bytes after it."""
    cdef uint32_t count = word(changes.at) if changes.at else 0
    return Change(changes.at + 4, end_of(changes), count, 0, 0, null(), null(), null(), null())


cdef bint next_change(Builder b, Change* change) except -1 nogil:
    cdef Cell own
    while change.left:
        change.left, change.kind = change.left - 1, word(change.at)
        own = span(change.at + 4, b.change.past(change.at, change.end))
        change.at, change.entry = end_of(own), word(own.at if change.kind == REMOVED else own.at + 4)
        change.before = change.state if change.kind == UPDATED or change.kind == REMOVED else null()
        change.state = own if change.kind == STATE or change.kind == RESTORED else null()
        if change.kind != STATE:
            change.after = null() if change.kind == REMOVED else own
            change.key = own if change.kind == REMOVED else null()
            return True
    return False


cdef inline At fields_of(Cell entry, uint32_t kind) noexcept nogil:
    """Where an entry's own fields start, or NULL if there is no entry of this type."""
    return entry.at + 8 if entry.at and word(entry.at + 4) == kind else NULL


cdef inline At key_fields(const Change* change) noexcept nogil:
    """An entry and its key start alike, but for the extension point of contract data."""
    return change.key.at + 4 if change.key.at else change.after.at + (12 if change.entry == CONTRACT_DATA_ENTRY else 8)


cdef Cell owner_of(const Change* change) noexcept nogil:
    cdef At at = key_fields(change)
    if change.entry <= DATA_ENTRY:
        return account_at(at)
    if change.entry == BALANCE_ENTRY:
        return address(B_BALANCE, at + 4)
    if change.entry == POOL_ENTRY:
        return address(L_POOL, at)
    return party_at(at).address if change.entry == CONTRACT_DATA_ENTRY else null()


cdef int put_stored_value(Builder b, Field field, Cell entry) except -1 nogil:
    cdef At at = fields_of(entry, CONTRACT_DATA_ENTRY)
    if at == NULL:
        return put(b, field, null())
    at = past_value(b.values, past_party(party_at(at + 4)), end_of(entry)) + 4  # the durability follows the key
    put(b, field, span(at, past_value(b.values, at, end_of(entry))))


cdef int add_changes(Builder b, Cell changes, int reason) except -1 nogil:
    cdef Change change = changes_in(changes)
    cdef Cell owner
    cdef At key
    put(b, Field.REASON, number(reason))
    while next_change(b, &change):
        owner = owner_of(&change)
        key = owner.at + KEY_BYTES if change.entry == CONTRACT_DATA_ENTRY else NULL
        put(b, Field.KIND, number(change.kind))
        put(b, Field.ENTRY, number(change.entry))
        put(b, Field.BEFORE, change.before)
        put(b, Field.AFTER, change.after)
        put(b, Field.KEY, change.key)
        put(b, Field.CONTRACT, owner if key else null())
        put(b, Field.DATA_KEY, span(key, past_value(b.values, key, change.end)) if key else null())
        put_stored_value(b, Field.DATA_BEFORE, change.before)
        put_stored_value(b, Field.DATA_AFTER, change.after)
        link(b.accounts, b.count, owner)
        emit(b)


cdef int add_transactions_changes(Builder b, int stage) except -1 nogil:
    cdef uint32_t version = word(b.tx.meta)
    if stage != APPLYING:
        return add_changes(b, nth(b, REFUNDS if stage else FEE_CHANGES, 0), REFUND if stage else FEE)
    if version:
        add_changes(b, span(b.tx.meta + (8 if version >= 3 else 4), end_of(nth(b, METAS, 0))), TRANSACTION)
    # Up to protocol 12, an internal error left changes in the meta that never applied.
    while b.tx.successful and next_operation(b):
        add_changes(b, b.op.changes, OPERATION)
    add_changes(b, nth(b, CHANGES_AFTER, 0), TRANSACTION)
