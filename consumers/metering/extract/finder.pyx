# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""Finds the ordinary readings of a whole batch by a shape of matching.py, without the GIL.

It gives a reading only where it is sure that matching.py would give the same one and that the meter's rules accept
it, and passes over only what is surely no reading. All else is odd, and is left to Python. The shape is trusted.
The ledger's bytes are not: a value is measured against the end of its span before anything in it is read.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from headerlast.stream.xdr.decoding cimport prepare_strkeys, strkey_text
from headerlast.stream.xdr.walker cimport At, hyper, word

from headerlast.consumers.metering.extract.reading import Accepted
from headerlast.consumers.metering.meter import DEVICE
from headerlast.stream.xdr.addresses import contract_text

prepare_strkeys()

cdef enum:  # the types of contract values
    BOOL, VOID, ERROR, U32, I32, U64, I64, TIMEPOINT, DURATION, U128, I128, U256, I256
    BYTES, STRING, SYMBOL, VEC, MAP, ADDRESS

cdef enum:
    ACCOUNT = 0, CONTRACT = 1, BALANCE = 3, POOL = 4  # the types of address that are read here
    KEY_BYTES = 32, HASH_BYTES = 32, NAMESPACE_BYTES = 4
    CONTRACT_AT = 8, ENTRY_KEY_AT = 40, EVENT_TYPE_AT = 40, TOPIC_COUNT_AT = 48, TOPICS_AT = 52, CONTRACT_EVENT = 1

cdef enum Verdict:
    NO, YES, ODD

cdef struct Bytes:
    At start
    At end

cdef struct Field:
    uint32_t types
    Bytes paths

cdef struct Shape:
    uint32_t topic_count
    Bytes topics
    Field device, value, timestamp, source

cdef struct Event:
    uint32_t topic_count
    At topics
    At data  # NULL until it is needed, where it follows the topics
    At end

cdef struct Integer:
    int64_t high
    uint64_t low

cdef struct Hit:
    Verdict verdict
    At device
    At source  # NULL: the device
    int64_t timestamp
    Integer units


cdef inline At key_of(At address) noexcept nogil:
    return address + (12 if word(address + 4) in (ACCOUNT, BALANCE) else 8)


cdef inline bint starts_with(At p, At end, At prefix, ssize_t size) noexcept nogil:
    return end - p >= size and memcmp(p, prefix, size) == 0


cdef At skip(At p, At end, uint64_t values) noexcept nogil:
    """Where so many values end. NULL if that is past `end`, or if one has a type that is not known here."""
    cdef uint32_t kind, second
    cdef uint64_t size
    while values:
        if end - p < 4:
            return NULL
        values -= 1
        kind, second = word(p), word(p + 4) if end - p >= 8 else 0
        if kind <= I256:
            size = 4 if kind == VOID else 36 if kind >= U256 else 20 if kind >= U128 else 12
            if kind == BOOL or kind == U32 or kind == I32:
                size = 8
        elif kind <= SYMBOL:
            size = 8 + (<uint64_t>second + 3 >> 2 << 2)
        elif kind <= MAP:
            size = 12 if second else 8
            if second and end - p >= 12:
                values += <uint64_t>word(p + 8) << (kind == MAP)
        elif kind == ADDRESS and second in (ACCOUNT, CONTRACT, BALANCE, POOL):
            size = 8 + KEY_BYTES + (4 if second in (ACCOUNT, BALANCE) else 0)
        else:
            return NULL
        if size > <uint64_t>(end - p):
            return NULL
        p += size
    return p


cdef Verdict descend(At* value, At end, At step, At next_step) noexcept nogil:
    """Go from a value that has been measured to one of its items."""
    cdef At p = value[0]
    cdef At key_end
    cdef uint32_t count
    cdef Verdict verdict = NO
    if word(p) != <uint32_t>(VEC if word(step) == U32 else MAP) or not word(p + 4):
        return NO
    count, p = word(p + 8), p + 12
    if word(step) == U32:
        if word(step + 4) >= count:
            return NO
        value[0] = skip(p, end, word(step + 4))
        return YES
    for _ in range(count):
        key_end = skip(p, end, 1)
        if starts_with(p + 4, key_end, step + 4, next_step - step - 4):
            if word(p) == SYMBOL:
                value[0], verdict = key_end, YES
            elif verdict == NO:  # some meters take a string for a key
                verdict = ODD
        p = skip(key_end, end, 1)
    return verdict


cdef At find(const Field* field, const Event* event) noexcept nogil:
    """The value of a field, or NULL if it is missing or odd."""
    cdef At step = field.paths.start
    cdef At value
    cdef At next_step
    cdef uint32_t root
    cdef Verdict verdict
    while step < field.paths.end:
        root, step, verdict = word(step), step + 4, YES
        if root == 0xFFFFFFFFU:
            value = event.data
        elif root < event.topic_count:
            value = skip(event.topics, event.end, root)
        else:
            verdict = NO
        while word(step) != VOID:
            next_step = skip(step, field.paths.end, 1)
            if verdict == YES:
                verdict = descend(&value, event.end, step, next_step)
            step = next_step
        step += 4
        if verdict == ODD:
            break
        if verdict == YES and field.types >> word(value) & 1:
            return value
    return NULL


cdef bint read_integer(At value, Integer* to) noexcept nogil:
    cdef uint32_t kind = word(value) if value else VOID
    cdef int64_t signed_value
    if kind == I32 or kind == I64:
        signed_value = <int32_t>word(value + 4) if kind == I32 else <int64_t>hyper(value + 4)
        to.high, to.low = -1 if signed_value < 0 else 0, <uint64_t>signed_value
    elif U32 <= kind <= DURATION:
        to.high, to.low = 0, word(value + 4) if kind == U32 else hyper(value + 4)
    elif kind == U128 or kind == I128:
        to.high, to.low = <int64_t>hyper(value + 4), hyper(value + 12)
        return kind == I128 or to.high >= 0
    else:
        return False
    return True


cdef Verdict match_topics(const Shape* shape, const Event* event) noexcept nogil:
    cdef At wanted = shape.topics.start
    cdef At topic = event.topics
    cdef At after
    if event.topic_count < shape.topic_count:
        return NO
    while wanted < shape.topics.end:
        if topic == NULL or event.end - topic < 4:
            return ODD
        after = skip(wanted, shape.topics.end, 1) if word(wanted) == SYMBOL else wanted + 4
        if word(wanted) != VOID and not starts_with(topic, event.end, wanted, after - wanted):
            return NO if word(topic) == SYMBOL else ODD  # a topic of another type may have that name too
        wanted, topic = after, skip(topic, event.end, 1)
    return YES


cdef Verdict read_fields(const Shape* shape, Event* event, Hit* hit) noexcept nogil:
    cdef Integer time
    if event.data == NULL:
        event.data = skip(event.topics, event.end, event.topic_count)
    if event.data == NULL or skip(event.data, event.end, 1) == NULL:
        return ODD
    hit.device = find(&shape.device, event)
    if hit.device == NULL or word(hit.device) != ADDRESS or not read_integer(find(&shape.value, event), &hit.units):
        return ODD
    if shape.timestamp.paths.start != shape.timestamp.paths.end:
        if not read_integer(find(&shape.timestamp, event), &time) or time.high or time.low >> 63:
            return ODD
        hit.timestamp = <int64_t>time.low
    if shape.source.paths.start != shape.source.paths.end:
        hit.source = find(&shape.source, event)
        if hit.source == NULL:
            return ODD
    return YES


cdef Verdict open_event(At p, At end, Event* event) noexcept nogil:
    if end - p < TOPICS_AT or hyper(p) != 1 or word(p + EVENT_TYPE_AT) != CONTRACT_EVENT:
        return NO
    event[0] = Event(word(p + TOPIC_COUNT_AT), p + TOPICS_AT, NULL, end)
    return YES


cdef Verdict open_entry(At p, At end, Bytes prefix, Event* event) noexcept nogil:
    """The key is the prefix, an address and a u64: as it is, or inside bytes that start with a namespace."""
    if end - p < ENTRY_KEY_AT + 12 or hyper(p) != CONTRACT:
        return NO
    cdef At key = p + ENTRY_KEY_AT
    cdef bint wrapped = word(key) == BYTES
    cdef At device = key + (8 + NAMESPACE_BYTES if wrapped else 0)
    if not starts_with(device, end, prefix.start, prefix.end - prefix.start):
        return NO
    device += prefix.end - prefix.start
    cdef At number = skip(device, end, 1)
    if number == NULL or end - number < 16 or word(device) != ADDRESS or word(number) != U64:
        return ODD
    if (key_of(device) > device + 8 and word(device + 8)) or (wrapped and word(key + 4) != number + 12 - (key + 8)):
        return ODD
    event[0] = Event(1, device, number + 12 + 4, end)  # the durability lies between key and value
    return YES


cdef str address_text(At address):
    cdef uint32_t kind = word(address + 4)
    if kind == BALANCE:  # whose strkey has the last byte of its type too
        return strkey_text(0x08, key_of(address) - 1, 1 + KEY_BYTES)
    return strkey_text(0x30 if kind == ACCOUNT else 0x10 if kind == CONTRACT else 0x58, key_of(address), KEY_BYTES)


cdef object to_int(Integer number):
    if number.high == <int64_t>number.low >> 63:
        return <int64_t>number.low
    return <object>number.high << 64 | <object>number.low


cdef class Finder:
    cdef Shape shape
    cdef Bytes key_prefix
    cdef list kept  # the bytes that those point into

    def __cinit__(self, shape, bytes key_prefix not None):
        self.kept = []
        self.key_prefix = self.keep(key_prefix)
        self.shape.topic_count, self.shape.topics = len(shape.topics), self.keep(b"".join(shape.topics))
        self.shape.device, self.shape.value = self.field(shape.device), self.field(shape.value)
        self.shape.timestamp, self.shape.source = self.field(shape.timestamp), self.field(shape.source)

    cdef Bytes keep(self, bytes data):
        cdef Bytes kept
        self.kept.append(data)
        kept.start, kept.end = <At>data, <At>data + len(data)
        return kept

    cdef Field field(self, field):
        cdef Field made
        made.types, made.paths = field.types, self.keep(field.paths)
        return made

    cdef Verdict examine(self, At p, At end, Hit* hit) noexcept nogil:
        cdef Event event
        cdef bint entries = self.key_prefix.start != self.key_prefix.end
        cdef Verdict verdict = open_entry(p, end, self.key_prefix, &event) if entries else open_event(p, end, &event)
        if verdict == YES:
            verdict = match_topics(&self.shape, &event)
        return read_fields(&self.shape, &event, hit) if verdict == YES else verdict

    def find(self, columns, const uint32_t[::1] spans, rules):
        cdef const unsigned char[::1] data = columns.data, successful = columns.successful
        cdef size_t count = spans.shape[0] // 3, i
        cdef int64_t close_time = min(columns.ledger.close_time, 2**62)
        for i in range(count):
            if not (spans[3 * i] < successful.shape[0] and spans[3 * i + 1] <= spans[3 * i + 2] <= data.shape[0]):
                raise ValueError("span outside the batch")
        cdef Hit* hits = <Hit*>calloc(count + 1, sizeof(Hit))
        if hits == NULL:
            raise MemoryError
        try:
            with nogil:
                for i in range(count):
                    if successful[spans[3 * i]]:
                        hits[i].timestamp = close_time
                        hits[i].verdict = self.examine(&data[spans[3 * i + 1]], &data[spans[3 * i + 2]], hits + i)
            return readings_of(hits, columns, spans, rules)
        finally:
            free(hits)


cdef tuple readings_of(const Hit* hits, columns, const uint32_t[::1] spans, rules):
    cdef const unsigned char[::1] data = columns.data, hashes = columns.hashes, proven = columns.proven
    cdef frozenset contracts = rules.contracts, devices = rules.devices, sources = rules.sources
    cdef bint lists_others = rules.lists_others, provable = rules.provable
    cdef At last_contract = NULL
    cdef At at
    cdef const Hit* hit
    cdef size_t i, row, first = columns.first
    cdef list odd = [], contract_texts = [], device_texts = [], timestamps = [], units = [], source_texts = []
    cdef list positions = [], tx_hashes = [], covered = []
    if hashes.shape[0] < HASH_BYTES * len(columns.successful) or proven.shape[0] < len(columns.successful):
        raise ValueError("a column is too short")
    close_time, contract, rollover = columns.ledger.close_time, None, rules.rollover
    times = rules.times(close_time)
    cdef int64_t earliest = min(max(times.start, 0), 2**63 - 1), latest = min(times.stop - 1, 2**63 - 1)
    cdef int64_t closed = close_time if close_time < 2**63 else -1
    for i in range(<size_t>spans.shape[0] // 3):
        hit, row, at = hits + i, spans[3 * i], &data[spans[3 * i + 1]] + CONTRACT_AT
        if hit.verdict == NO:
            continue
        if last_contract == NULL or memcmp(at, last_contract, KEY_BYTES):
            last_contract, contract = at, contract_text(at[:KEY_BYTES])
        if contracts and contract not in contracts:
            continue
        if hit.verdict == YES:
            device = address_text(hit.device)
            listed = not devices or device in devices
            if not (listed or lists_others):
                continue
            source = address_text(hit.source) if hit.source else device
            own, value = source == device, to_int(hit.units)
            admitted = listed and (not sources or source in sources or (own and DEVICE in sources))
            if admitted and earliest <= hit.timestamp <= latest and (rollover is None or 0 <= value <= rollover):
                contract_texts.append(contract)
                device_texts.append(device)
                timestamps.append(close_time if hit.timestamp == closed else hit.timestamp)
                units.append(value)
                source_texts.append(None if own else source)
                positions.append(first + row)
                tx_hashes.append((&hashes[row * HASH_BYTES])[:HASH_BYTES])
                covered.append(provable and proven[row] != 0)
                continue
        odd.append((len(units), i))
    names = [rules.number] * len(units), contract_texts, device_texts
    return Accepted(*names, timestamps, units, source_texts, positions, tx_hashes, covered), odd
