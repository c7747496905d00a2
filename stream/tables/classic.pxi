# Part of builder.pyx: what a classic operation moves, by the rules of CAP-67.
#
# The legs are those that core's events tell of, in the same order, so a ledger gives the same transfers and ids
# whether or not core emitted its classic events. A leg is `fixed` if the operation's body and result say all of it.

cdef enum:  # the kinds of transfer
    TRANSFER, MINT, BURN, CLAWED_BACK, FEE_PAID

cdef enum:
    # Up to this protocol, bugs let an operation make or destroy lumens in its source's account. A ledger whose
    # protocol is unknown says 0, so the search for such leaks must be right on later ledgers too.
    LAST_PROTOCOL_WITH_LEAKS = 7
    POOL_REVOKE_PREIMAGE = 7
    POOL_ATOM = 2

cdef struct Leg:
    uint32_t kind, order
    const Asset* asset
    Cell sender
    Party recipient
    int64_t amount
    bint fixed, trade

cdef struct Claim:  # an offer or a pool that was crossed, as its maker sees it
    Cell maker, offer_id
    At sold
    At bought
    At end


cdef inline Leg* legs_of(Builder b) noexcept nogil:
    return <Leg*>b.legs.text


cdef inline size_t leg_count(Builder b) noexcept nogil:
    return b.legs.size // sizeof(Leg)


cdef inline Party plain(Cell address) noexcept nogil:
    return Party(address, NULL)


cdef inline void mind_issuer(Leg* leg) noexcept nogil:
    """A transfer from an asset's issuer is a mint, and one to it a burn, unless the issuer pays itself."""
    if leg.kind == TRANSFER and leg.asset and not same_address(leg.sender, leg.recipient.address):
        if same_address(leg.sender, leg.asset.issuer):
            leg.kind, leg.sender = MINT, null()
        elif same_address(leg.recipient.address, leg.asset.issuer):
            leg.kind, leg.recipient = BURN, plain(null())


cdef Leg* add_leg(Builder b, At asset, Cell sender, Party recipient, uint64_t amount) except NULL nogil:
    cdef const Asset* known = asset_at(b, asset)
    cdef uint32_t kind = MINT if not sender.at else BURN if not recipient.address.at else TRANSFER, order = leg_count(b)
    cdef Leg* leg = <Leg*>append(b.legs, sizeof(Leg))
    leg[0] = Leg(kind, order, known, sender, recipient, <int64_t>amount, not needs_changes(b.op.type), False)
    mind_issuer(leg)
    return leg


cdef inline Leg* pay(Builder b, At asset, Cell sender, Party recipient) except NULL nogil:
    """For an asset that its amount follows."""
    return add_leg(b, asset, sender, recipient, hyper(past_asset(asset)))


cdef inline bint needs_changes(uint32_t kind) noexcept nogil:
    return kind in (CLAIM_BALANCE, CLAWBACK_BALANCE, POOL_DEPOSIT, POOL_WITHDRAW, ALLOW_TRUST, SET_FLAGS)


cdef inline bint crosses_offers(uint32_t kind) noexcept nogil:
    """The results of these start with their claims."""
    return is_offer(kind) or kind == PATH_STRICT_RECEIVE or kind == PATH_STRICT_SEND


cdef inline Claim claim_at(At atom) noexcept nogil:
    cdef Claim claim
    cdef bint pool = word(atom) == POOL_ATOM
    claim.maker = address(L_POOL if pool else G_ACCOUNT, atom + (8 if word(atom) == 1 else 4))
    claim.sold = claim.maker.at + KEY_BYTES + (0 if pool else 8)
    claim.offer_id = null() if pool else number(<int64_t>hyper(claim.sold - 8))
    claim.bought = past_asset(claim.sold) + 8
    claim.end = past_asset(claim.bought) + 8
    return claim


cdef inline Party destination_of(const Operation* op) noexcept nogil:
    """The account that an operation is aimed at. Its address is null if there is none, or several."""
    if op.type in (CREATE_ACCOUNT, PAYMENT, MERGE, ALLOW_TRUST, SET_FLAGS, BEGIN_SPONSORING):
        return muxed_at(op.body)  # a plain account has the same bytes as one that is not muxed
    if op.type == PATH_STRICT_RECEIVE or op.type == PATH_STRICT_SEND:
        return muxed_at(past_asset(op.body) + 8)
    return muxed_at(past_asset(op.body)) if op.type == CLAWBACK else plain(null())


cdef int add_fixed_legs(Builder b) except -1 nogil:
    cdef Operation* op = &b.op
    cdef Cell source = op.source.address
    cdef Party other = destination_of(op)
    cdef At at = op.success + 4
    cdef Claim claim
    if crosses_offers(op.type):
        for _ in range(word(op.success)):
            claim = claim_at(at)
            pay(b, claim.bought, source, plain(claim.maker)).trade = True
            pay(b, claim.sold, claim.maker, plain(source)).trade = True
            at = claim.end
        if not is_offer(op.type):
            add_leg(b, past_party(other), source, other, hyper(past_asset(at + ACCOUNT_ID_BYTES)))
    elif op.type == PAYMENT:
        pay(b, past_party(other), source, other)
    elif op.type == CREATE_ACCOUNT or op.type == MERGE:
        add_leg(b, NATIVE, source, other, hyper(op.success if op.type == MERGE else past_party(other)))
    elif op.type == CREATE_BALANCE:
        pay(b, op.body, source, plain(address(B_BALANCE, at)))
    elif op.type == CLAWBACK:
        add_leg(b, op.body, other.address, plain(null()), hyper(past_party(other))).kind = CLAWED_BACK
    elif op.type == INFLATION:
        for _ in range(word(op.success)):
            add_leg(b, NATIVE, null(), plain(account_at(at)), hyper(at + ACCOUNT_ID_BYTES))
            at += ACCOUNT_ID_BYTES + 8


cdef int add_balance_leg(Builder b, const Change* change) except -1 nogil:
    """A claimable balance that is gone was claimed or clawed back."""
    cdef At balance = fields_of(change.before, BALANCE_ENTRY)
    if balance == NULL or change.after.at:
        return 0
    cdef At at = balance + 4 + KEY_BYTES + 4
    for _ in range(word(at - 4)):
        at = b.claimant.past(at, change.end)
    if b.op.type == CLAIM_BALANCE:
        pay(b, at, address(B_BALANCE, balance + 4), b.op.source)
    else:
        pay(b, at, address(B_BALANCE, balance + 4), plain(null())).kind = CLAWED_BACK


cdef inline uint64_t reserve_of(At pool, int side) noexcept nogil:
    return hyper(past_asset(past_asset(pool + KEY_BYTES + 4)) + 4 + 8 * side) if pool else 0


cdef At revoked_balance(Builder b, At pool, At asset) except NULL nogil:
    """Nothing in a claimable balance names its pool, but its id is a hash of the pool's (CAP-38)."""
    cdef unsigned char head[84]
    cdef unsigned char* balance = allocate(b, 1 + HASH_BYTES)
    memcpy(put_word(put_word(head, POOL_REVOKE_PREIMAGE), 0), b.tx.source.address.at, KEY_BYTES)
    memcpy(head + 40, past_party(b.tx.source) + 4, 8)  # the sequence number, which follows the fee
    memcpy(put_word(head + 48, b.op.index), pool, KEY_BYTES)
    balance[0] = 0
    digest(balance + 1, head, sizeof(head), asset, asset_size(asset))
    return balance + 1


cdef int add_pool_legs(Builder b, const Change* change) except -1 nogil:
    """A revoked trustline's pool shares become claimable balances, but what the trustor itself issued is burnt."""
    cdef At before = fields_of(change.before, POOL_ENTRY)
    cdef At after = fields_of(change.after, POOL_ENTRY)
    cdef Cell pool = address(L_POOL, before if before else after)
    cdef At asset = pool.at + KEY_BYTES + 4
    cdef uint64_t gain
    cdef int side
    for side in range(2 if pool.at else 0):
        gain = reserve_of(after, side) - reserve_of(before, side)
        if b.op.type == POOL_DEPOSIT:
            add_leg(b, asset, b.op.source.address, plain(pool), gain)
        elif b.op.type == POOL_WITHDRAW:
            add_leg(b, asset, pool, b.op.source, -gain)
        elif gain and same_address(asset_at(b, asset).issuer, account_at(b.op.body)):
            add_leg(b, asset, pool, plain(null()), -gain)
        elif gain:
            add_leg(b, asset, pool, plain(address(B_BALANCE, revoked_balance(b, pool.at, asset))), -gain)
        asset = past_asset(asset)


cdef int by_pool(const void* one, const void* other) noexcept nogil:
    cdef int order = memcmp((<Leg*>one).sender.at, (<Leg*>other).sender.at, KEY_BYTES)
    return order if order else <int>(<Leg*>one).order - <int>(<Leg*>other).order


cdef inline uint64_t lumens_in(Cell entry, Cell account) noexcept nogil:
    cdef At at = fields_of(entry, ACCOUNT_ENTRY)
    return hyper(at + ACCOUNT_ID_BYTES) if at and same_address(account_at(at), account) else 0


cdef int add_leak(Builder b) except -1 nogil:
    """What the source gained or lost beyond the legs: a mint before them, or a burn after."""
    cdef Change change = changes_in(b.op.changes)
    cdef Cell source = b.op.source.address
    cdef size_t count = leg_count(b), i
    cdef uint64_t gain = 0
    cdef Leg leg
    while next_change(b, &change):
        gain += lumens_in(change.after, source) - lumens_in(change.before, source)
    for leg in legs_of(b)[:count]:
        if not leg.asset.issuer.at:
            gain += <uint64_t>leg.amount * same_address(leg.sender, source)
            gain -= <uint64_t>leg.amount * same_address(leg.recipient.address, source)
    if <int64_t>gain < 0:
        add_leg(b, NATIVE, source, plain(null()), -gain).fixed = False
    elif gain:
        leg = add_leg(b, NATIVE, null(), plain(source), gain)[0]
        leg.fixed = False
        for i in range(count, 0, -1):
            legs_of(b)[i] = legs_of(b)[i - 1]
        legs_of(b)[0] = leg


cdef int find_legs(Builder b, bint with_leak) except -1 nogil:
    """Leave the operation's legs in `b.legs`."""
    cdef Change change = changes_in(b.op.changes)
    cdef uint32_t kind = b.op.type
    b.legs.size = 0
    if b.op.success == NULL or kind >= INVOKE:
        return 0
    if not needs_changes(kind):
        add_fixed_legs(b)
    while needs_changes(kind) and next_change(b, &change):
        add_balance_leg(b, &change) if kind == CLAIM_BALANCE or kind == CLAWBACK_BALANCE else add_pool_legs(b, &change)
    # Core's changes come in no order, and it redeems pools by their ids.
    if (kind == ALLOW_TRUST or kind == SET_FLAGS) and leg_count(b):
        qsort(legs_of(b), leg_count(b), sizeof(Leg), by_pool)
    if with_leak and b.protocol <= LAST_PROTOCOL_WITH_LEAKS:
        add_leak(b)
