# Part of walker.pyx: the text form of addresses.

cdef uint32_t CRC16[256]
cdef uint32_t _byte, _crc
for _byte in range(256):
    _crc = _byte << 8
    for _ in range(8):
        _crc = _crc << 1 ^ (0x1021 if _crc & 0x8000 else 0)
    CRC16[_byte] = _crc & 0xFFFF


def strkey(unsigned char version, bytes payload not None):
    cdef const char* alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
    cdef unsigned char data[64]
    cdef char text[128]
    cdef uint32_t crc = 0, bits = 0
    cdef size_t length = 1 + len(payload), held = 0, size = 0, i
    if length > 62:
        raise ValueError("the payload is too long")
    data[0] = version
    memcpy(data + 1, <const char*>payload, length - 1)
    for i in range(length):
        crc = (crc << 8 ^ CRC16[crc >> 8 ^ data[i]]) & 0xFFFF
    data[length], data[length + 1] = crc & 0xFF, crc >> 8
    for i in range(length + 2):
        bits, held = bits << 8 | data[i], held + 8
        while held >= 5:
            held -= 5
            text[size] = alphabet[bits >> held & 31]
            size += 1
    if held:
        text[size] = alphabet[bits << (5 - held) & 31]
        size += 1
    return text[:size].decode("ascii")
