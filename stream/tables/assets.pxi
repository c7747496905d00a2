# Part of builder.pyx: a classic asset's name and contract, as assets.py defines them.

include "stream/sha256.pxi"

cdef enum:
    MAX_ASSET_BYTES = 52, STRKEY_CHARACTERS = 56

cdef struct Asset:
    unsigned char xdr[MAX_ASSET_BYTES]
    unsigned char contract[HASH_BYTES]
    unsigned char text[72]  # its name as core writes it
    size_t length
    Cell issuer
    Cell name  # null if the text would stand for another asset, or for none

cdef At NATIVE = b"\0\0\0\0"


cdef inline void digest(unsigned char* to, At head, size_t head_size, At body, size_t body_size) noexcept nogil:
    cdef Message message = Message(head, body, head_size, body_size)
    sha256_many(variants, &message, 1, to)


cdef inline size_t asset_size(At xdr) noexcept nogil:
    return 4 if word(xdr) == 0 else 44 if word(xdr) == 1 else MAX_ASSET_BYTES


cdef inline At past_asset(At xdr) noexcept nogil:
    return xdr + asset_size(xdr)


cdef inline Cell contract_of(const Asset* asset) noexcept nogil:
    return address(C_CONTRACT, asset.contract)


cdef const Asset* asset_at(Builder b, At xdr) except NULL nogil:
    cdef size_t size = asset_size(xdr), room = size - 4 - ACCOUNT_ID_BYTES, length = 0, i
    cdef uint32_t mixed = (word(xdr + 4) ^ word(xdr + size - 4)) * 2654435761U if size > 4 else 0
    cdef const Asset** cached = &b.assets[(mixed >> 16) % CACHED_ASSETS]
    if cached[0] and word(cached[0].xdr) == word(xdr) and not memcmp(cached[0].xdr, xdr, size):
        return cached[0]
    cdef Asset* asset = <Asset*>allocate(b, sizeof(Asset))
    cdef bint plain = True
    memcpy(asset.xdr, xdr, size)
    digest(asset.contract, b.asset_preimage, sizeof(b.asset_preimage), xdr, size)
    if size == 4:
        memcpy(asset.text, b"native", 6)
        asset.length, asset.issuer = 6, null()
    else:
        while length < room and xdr[4 + length]:
            length += 1
        plain = length > (0 if room == 4 else 4)
        for i in range(room):
            if i < length:
                plain &= b"0" <= xdr[4 + i] <= b"9" or b"a" <= xdr[4 + i] | 0x20 <= b"z"
            else:
                plain &= xdr[4 + i] == 0
        memcpy(asset.text, xdr + 4, length)
        asset.text[length] = b":"
        asset.length, asset.issuer = length + 1 + STRKEY_CHARACTERS, account_at(asset.xdr + 4 + room)
        write_strkey(<char*>asset.text + length + 1, G_ACCOUNT, asset.issuer.at, KEY_BYTES)
    asset.name = sized(asset.text, asset.length) if plain else null()
    cached[0] = asset
    return asset


cdef inline bint is_named(const Asset* asset, At text, size_t length, At contract) noexcept nogil:
    return (
        asset and asset.name.at and asset.length == length
        and not memcmp(asset.contract, contract, HASH_BYTES) and not memcmp(asset.text, text, length)
    )


cdef const Asset* asset_named(Builder b, At topic, At contract) except? NULL nogil:
    """The asset that a topic names, if this is its contract."""
    cdef unsigned char xdr[MAX_ASSET_BYTES + 4]
    cdef size_t length = word(topic + 4) if word(topic) == SCV_STRING else 0, code = length - 1 - STRKEY_CHARACTERS, i
    cdef At text = topic + 8
    cdef unsigned char* to
    cdef uint32_t bits = 0, held = 0, letter
    if is_named(b.last_named, text, length, contract):
        return b.last_named
    if length != 6 and not 1 <= code <= 12:
        return NULL
    memset(xdr, 0, sizeof(xdr))
    if length != 6:
        xdr[3] = 1 if code <= 4 else 2
        memcpy(xdr + 4, text, code)
        # A wrong letter or checksum gives an asset with another name. The version byte lands in the key's type.
        to = xdr + asset_size(xdr) - KEY_BYTES - 1
        for i in range(code + 1, length):
            letter = text[i] - ord("A") if text[i] >= ord("A") else text[i] - ord("2") + 26
            bits, held = bits << 5 | letter & 31, held + 5
            if held >= 8:
                held -= 8
                to[0], to = bits >> held & 0xFF, to + 1
        xdr[asset_size(xdr) - KEY_BYTES - 1] = 0
    b.last_named = asset_at(b, xdr)
    return b.last_named if is_named(b.last_named, text, length, contract) else NULL
