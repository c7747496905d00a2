/* Bytes as text: strkeys (SEP-23), escaped strings (SEP-51), hex and digits. The caller provides the room. */

#include <stdint.h>
#include <string.h>

/* The longest payload is a signed one: a key, a length and 64 bytes. */
#define STRKEY_MAX_PAYLOAD 100

/* An integer of 256 bits, with its sign. */
#define MAX_DIGITS 80

static const char HEX_DIGITS[] = "0123456789abcdef";

/* CRC16-XModem, four bytes at a time: crc_tables[n][b] is the CRC of the byte b followed by n zeros. */
static uint16_t crc_tables[4][256];

static inline void prepare_strkeys(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint16_t crc = byte << 8;
        for (int zeros = 0; zeros < 4; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
            crc_tables[zeros][byte] = crc;
        }
    }
}

/* A strkey is the base32 of a version byte, the payload and two bytes of CRC. */
static inline size_t strkey_length(size_t size) { return ((size + 3) * 8 + 4) / 5; }

static inline void write_strkey(char *to, uint8_t version, const uint8_t *payload, size_t size) {
    uint8_t data[STRKEY_MAX_PAYLOAD + 7];
    char text[(STRKEY_MAX_PAYLOAD + 7) / 5 * 8];
    uint16_t crc = crc_tables[0][version];
    size_t at = 0;
    for (; at + 4 <= size; at += 4)
        crc = crc_tables[3][payload[at] ^ crc >> 8] ^ crc_tables[2][payload[at + 1] ^ (crc & 0xFF)] ^
              crc_tables[1][payload[at + 2]] ^ crc_tables[0][payload[at + 3]];
    for (; at < size; at++) crc = crc << 8 ^ crc_tables[0][payload[at] ^ crc >> 8];
    data[0] = version;
    memcpy(data + 1, payload, size);
    data[size + 1] = crc & 0xFF;
    data[size + 2] = crc >> 8;
    memset(data + size + 3, 0, 4);
    for (size_t group = 0; group * 5 < size + 3; group++) {
        uint64_t bits = 0;
        for (int i = 0; i < 5; i++) bits = bits << 8 | data[group * 5 + i];
        for (int i = 0; i < 8; i++) text[group * 8 + i] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[bits >> (35 - 5 * i) & 31];
    }
    memcpy(to, text, strkey_length(size));
}

static inline int needs_escape(uint8_t byte) { return byte < 0x20 || byte > 0x7E || byte == '\\'; }

/* Writes at most 5 characters for a byte, and returns how many. `in_json` adds JSON's own escapes on top. */
static inline size_t write_escaped(char *to, const uint8_t *from, size_t size, int in_json) {
    char *start = to;
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = from[i];
        char letter = byte == 0 ? '0' : byte == '\t' ? 't' : byte == '\n' ? 'n' : byte == '\r' ? 'r' : 0;
        if (needs_escape(byte)) {
            *to++ = '\\';
            if (in_json) *to++ = '\\';
        }
        if (letter) {
            *to++ = letter;
        } else if (byte < 0x20 || byte > 0x7E) {
            *to++ = 'x';
            *to++ = HEX_DIGITS[byte >> 4];
            *to++ = HEX_DIGITS[byte & 15];
        } else {
            if (in_json && (byte == '"' || byte == '\\')) *to++ = '\\';
            *to++ = byte;
        }
    }
    return to - start;
}

static inline size_t write_hex(char *to, const uint8_t *from, size_t size) {
    for (size_t i = 0; i < size; i++) to[2 * i] = HEX_DIGITS[from[i] >> 4], to[2 * i + 1] = HEX_DIGITS[from[i] & 15];
    return 2 * size;
}

/* With zeros in front, up to `least` digits. */
static inline size_t write_digits(char *to, uint64_t number, size_t least) {
    char text[20], *start = text + sizeof text;
    while (number || (size_t)(text + sizeof text - start) < least) *--start = '0' + number % 10, number /= 10;
    memcpy(to, start, text + sizeof text - start);
    return text + sizeof text - start;
}

/* A big-endian integer of 1 to 8 words. It is divided by 10^9 until what is left fits 64 bits. */
static inline size_t write_integer(char *to, const uint8_t *from, size_t size, int is_signed) {
    uint32_t words[9] = {0}, groups[8], negative = is_signed && from[0] & 0x80;
    size_t last = size / 4, first = 0, count = 0, length = negative;
    uint64_t carry = negative;
    for (size_t i = last; i; i--, carry >>= 32) {
        const uint8_t *at = from + 4 * (i - 1);
        words[i] = carry += ((uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3]) ^ (0 - negative);
    }
    for (;;) {
        while (first + 1 < last && !words[first]) first++;
        if (first + 1 == last) break;
        carry = 0;
        for (size_t i = first; i <= last; i++) {
            carry = carry << 32 | words[i];
            words[i] = carry / 1000000000, carry %= 1000000000;
        }
        groups[count++] = carry;
    }
    *to = '-';
    length += write_digits(to + length, (uint64_t)words[first] << 32 | words[last], 1);
    while (count) length += write_digits(to + length, groups[--count], 9);
    return length;
}
