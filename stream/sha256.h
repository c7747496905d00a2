/* SHA-256 (FIPS 180-4) of many short messages in one call.
 *
 * A ledger has thousands of messages of a few hundred bytes each. There are two ways to go fast on those: the
 * processor's SHA instructions, one message at a time, or vector registers in which each lane works on a
 * message of its own. Each variant is compiled for its own instruction set and chosen at run time, so the
 * build needs no flags and runs on any processor.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define LANES 16
#define INLINE static inline __attribute__((always_inline))

/* A message is `head` and then `body`, so that a prefix needs no copy of what follows it. */
typedef struct {
    const uint8_t *head, *body;
    size_t head_size, body_size;
} Message;

typedef void Compress(uint32_t state[8], const uint8_t *block);
typedef uint32_t Lanes __attribute__((vector_size(4 * LANES)));
typedef void CompressLanes(Lanes state[8], const uint8_t *const blocks[LANES]);

typedef struct {
    const char *name;
    Compress *one;
    CompressLanes *lanes; /* or NULL */
    size_t few;           /* so many messages are quicker one at a time than in lanes */
} Variant;

static const uint32_t INITIAL[8] = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
static const uint32_t K[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

/* The 64 rounds over the words in `w`. The same text serves one message (T is uint32_t) and many (T is Lanes). */
#define ROTATE(x, n) ((x) >> (n) | (x) << (32 - (n)))
#define ROUNDS(T, state, w)                                                                                        \
    T a = state[0], b = state[1], c = state[2], d = state[3], e = state[4], f = state[5], g = state[6],            \
      h = state[7];                                                                                                \
    _Pragma("GCC unroll 64") for (int i = 0; i < 64; i++) {                                                        \
        if (i >= 16) {                                                                                             \
            T x = w[(i - 15) % 16], y = w[(i - 2) % 16];                                                           \
            w[i % 16] += (ROTATE(x, 7) ^ ROTATE(x, 18) ^ x >> 3) + w[(i - 7) % 16] +                               \
                         (ROTATE(y, 17) ^ ROTATE(y, 19) ^ y >> 10);                                                \
        }                                                                                                          \
        T t1 = h + (ROTATE(e, 6) ^ ROTATE(e, 11) ^ ROTATE(e, 25)) + (g ^ (e & (f ^ g))) + K[i] + w[i % 16];        \
        T t2 = (ROTATE(a, 2) ^ ROTATE(a, 13) ^ ROTATE(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));                         \
        h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;                                         \
    }                                                                                                              \
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e, state[5] += f, state[6] += g,       \
        state[7] += h

static void portable(uint32_t state[8], const uint8_t *block) {
    uint32_t w[16];
    for (int i = 0; i < 16; i++, block += 4)
        w[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 | block[3];
    ROUNDS(uint32_t, state, w);
}

#include "sha256_processors.h"

/* A message is padded with 0x80, zeros and its length in bits, to whole blocks of 64 bytes. */
INLINE size_t padded_size(const Message *m) { return (m->head_size + m->body_size + 9 + 63) / 64 * 64; }

/* The block at offset `at` of the padded message: in place if it can be, and else put together in `scratch`. */
INLINE const uint8_t *block_at(const Message *m, size_t at, uint8_t scratch[64]) {
    size_t size = m->head_size + m->body_size, filled = 0;
    if (at >= m->head_size && at + 64 <= size) return m->body + (at - m->head_size);
    memset(scratch, 0, 64);
    if (at < m->head_size) {
        filled = m->head_size - at < 64 ? m->head_size - at : 64;
        memcpy(scratch, m->head + at, filled);
    }
    if (filled < 64 && at + filled < size)
        memcpy(scratch + filled, m->body + (at + filled - m->head_size), (size - at < 64 ? size - at : 64) - filled);
    if (at <= size && size < at + 64) scratch[size - at] = 0x80;
    if (at + 64 == padded_size(m))
        for (int i = 0; i < 8; i++) scratch[63 - i] = (uint8_t)((uint64_t)size * 8 >> 8 * i);
    return scratch;
}

/* Hash what is left of a message from offset `at`, if anything, and write its digest. */
static void finish(Compress *one, uint32_t state[8], const Message *m, size_t at, uint8_t *digest) {
    uint8_t scratch[64];
    for (size_t end = padded_size(m); at < end; at += 64) one(state, block_at(m, at, scratch));
    for (int i = 0; i < 32; i++) digest[i] = (uint8_t)(state[i / 4] >> (24 - i % 4 * 8));
}

/* Each lane takes the next message when its own ends. The last few are finished alone. */
static void in_lanes(const Variant *variant, const Message *messages, size_t count, uint8_t *digests) {
    Lanes states[8] = {{0}};
    const Message *held[LANES] = {0};
    const uint8_t *blocks[LANES];
    uint8_t scratch[LANES][64] = {{0}};
    size_t at[LANES] = {0}, next = 0, done = 0;
    while (done < count) {
        int few = count - done <= variant->few;
        for (int lane = 0; lane < LANES; lane++) {
            if (held[lane] && (few || at[lane] == padded_size(held[lane]))) {
                uint32_t state[8];
                for (int i = 0; i < 8; i++) state[i] = states[i][lane];
                finish(variant->one, state, held[lane], at[lane], digests + 32 * (held[lane] - messages));
                held[lane] = NULL, done++;
            }
            if (!held[lane] && next < count) {
                held[lane] = messages + next++, at[lane] = 0;
                for (int i = 0; i < 8; i++) states[i][lane] = INITIAL[i];
            }
            blocks[lane] = held[lane] ? block_at(held[lane], at[lane], scratch[lane]) : scratch[lane];
            __builtin_prefetch(blocks[lane] + 128);
            at[lane] += 64;
        }
        variant->lanes(states, blocks);
    }
}

/* Write the 32-byte digest of each message to `digests`. */
static void sha256_many(const Variant *variant, const Message *messages, size_t count, uint8_t *digests) {
    if (variant->lanes && count > variant->few) {
        in_lanes(variant, messages, count, digests);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t state[8];
        memcpy(state, INITIAL, sizeof state);
        finish(variant->one, state, messages + i, 0, digests + 32 * i);
    }
}
