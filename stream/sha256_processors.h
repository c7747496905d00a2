/* Part of sha256.h: the variants for particular processors, and which of them this one can run. */

#define MAX_VARIANTS 5

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

/* These instructions hold the state as (a, b, e, f) and (c, d, g, h), and do two rounds each. */
__attribute__((target("sha,sse4.1"))) static void sha_ni(uint32_t state[8], const uint8_t *block) {
    const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i cdab = _mm_shuffle_epi32(_mm_loadu_si128((const __m128i *)state), 0xB1);
    __m128i efgh = _mm_shuffle_epi32(_mm_loadu_si128((const __m128i *)state + 1), 0x1B);
    __m128i abef_before = _mm_alignr_epi8(cdab, efgh, 8), cdgh_before = _mm_blend_epi16(efgh, cdab, 0xF0);
    __m128i abef = abef_before, cdgh = cdgh_before, w[4];
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
        if (i < 4) {
            w[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)block + i), big_endian);
        } else {
            __m128i sum = _mm_sha256msg1_epu32(w[i % 4], w[(i + 1) % 4]);
            sum = _mm_add_epi32(sum, _mm_alignr_epi8(w[(i + 3) % 4], w[(i + 2) % 4], 4));
            w[i % 4] = _mm_sha256msg2_epu32(sum, w[(i + 3) % 4]);
        }
        __m128i wk = _mm_add_epi32(w[i % 4], _mm_loadu_si128((const __m128i *)K + i));
        cdgh = _mm_sha256rnds2_epu32(cdgh, abef, wk);
        abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32(wk, 0x0E));
    }
    __m128i feba = _mm_shuffle_epi32(_mm_add_epi32(abef, abef_before), 0x1B);
    __m128i dchg = _mm_shuffle_epi32(_mm_add_epi32(cdgh, cdgh_before), 0xB1);
    _mm_storeu_si128((__m128i *)state, _mm_blend_epi16(feba, dchg, 0xF0));
    _mm_storeu_si128((__m128i *)state + 1, _mm_alignr_epi8(dchg, feba, 8));
}

/* Turn eight words of eight blocks on their side, so that row i of `w` has word i of each block. */
__attribute__((target("avx2"))) INLINE void transpose(const uint8_t *const *blocks, int at, __m256i *w, int stride) {
    const __m256i big_endian = _mm256_set_epi64x(0x0C0D0E0F08090A0B, 0x0405060700010203, 0x0C0D0E0F08090A0B,
                                                 0x0405060700010203);
    for (int word = 0; word < 8; word += 4) {
        __m256i in[4];
        for (int i = 0; i < 4; i++) {
            __m128i low = _mm_loadu_si128((const __m128i *)(blocks[i] + at + 4 * word));
            __m128i high = _mm_loadu_si128((const __m128i *)(blocks[i + 4] + at + 4 * word));
            in[i] = _mm256_shuffle_epi8(_mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1), big_endian);
        }
        __m256i p = _mm256_unpacklo_epi32(in[0], in[1]), q = _mm256_unpacklo_epi32(in[2], in[3]);
        __m256i r = _mm256_unpackhi_epi32(in[0], in[1]), s = _mm256_unpackhi_epi32(in[2], in[3]);
        w[word * stride] = _mm256_unpacklo_epi64(p, q), w[(word + 1) * stride] = _mm256_unpackhi_epi64(p, q);
        w[(word + 2) * stride] = _mm256_unpacklo_epi64(r, s), w[(word + 3) * stride] = _mm256_unpackhi_epi64(r, s);
    }
}

__attribute__((target("avx512f"))) static void avx512(Lanes state[8], const uint8_t *const blocks[LANES]) {
    Lanes w[16];
    for (int half = 0; half < 2; half++) {
        transpose(blocks + 8 * half, 0, (__m256i *)w + half, 2);
        transpose(blocks + 8 * half, 32, (__m256i *)(w + 8) + half, 2);
    }
    ROUNDS(Lanes, state, w);
}

/* AVX2's registers hold eight lanes, so it takes them in two halves. */
__attribute__((target("avx2"))) static void avx2(Lanes state[8], const uint8_t *const blocks[LANES]) {
    typedef uint32_t Half __attribute__((vector_size(2 * LANES), may_alias));
    for (int half = 0; half < 2; half++) {
        Half w[16], own[8];
        transpose(blocks + 8 * half, 0, (__m256i *)w, 1);
        transpose(blocks + 8 * half, 32, (__m256i *)(w + 8), 1);
        for (int i = 0; i < 8; i++) own[i] = ((Half *)(state + i))[half];
        ROUNDS(Half, own, w);
        for (int i = 0; i < 8; i++) ((Half *)(state + i))[half] = own[i];
    }
}

#elif defined(__aarch64__) && !defined(__AARCH64EB__) &&                                                           \
    (defined(__ARM_FEATURE_SHA2) || (defined(__linux__) && (!defined(__clang__) || __clang_major__ >= 16)))
#define ARM_SHA2
#include <arm_neon.h>
#ifndef __ARM_FEATURE_SHA2
#include <sys/auxv.h>
__attribute__((target("+crypto")))
#endif
static void arm_sha2(uint32_t state[8], const uint8_t *block) {
    uint32x4_t abcd = vld1q_u32(state), efgh = vld1q_u32(state + 4), w[4];
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
        if (i < 4)
            w[i] = vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(block + 16 * i)));
        else
            w[i % 4] = vsha256su1q_u32(vsha256su0q_u32(w[i % 4], w[(i + 1) % 4]), w[(i + 2) % 4], w[(i + 3) % 4]);
        uint32x4_t wk = vaddq_u32(w[i % 4], vld1q_u32(K + 4 * i)), abcd_before = abcd;
        abcd = vsha256hq_u32(abcd, efgh, wk);
        efgh = vsha256h2q_u32(efgh, abcd_before, wk);
    }
    vst1q_u32(state, vaddq_u32(abcd, vld1q_u32(state)));
    vst1q_u32(state + 4, vaddq_u32(efgh, vld1q_u32(state + 4)));
}
#endif

/* List the variants that this processor can run, the preferred one first, and return how many they are. */
static int sha256_variants(Variant found[MAX_VARIANTS]) {
    int count = 0;
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    int sha = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_SHA && __builtin_cpu_supports("sse4.1");
    if (sha && __builtin_cpu_supports("avx512f")) found[count++] = (Variant){"avx512+sha-ni", sha_ni, avx512, 7};
    if (sha) found[count++] = (Variant){"sha-ni", sha_ni, NULL, 0};
    if (__builtin_cpu_supports("avx512f")) found[count++] = (Variant){"avx512", portable, avx512, 2};
    if (__builtin_cpu_supports("avx2")) found[count++] = (Variant){"avx2", portable, avx2, 2};
#elif defined(ARM_SHA2)
#ifndef __ARM_FEATURE_SHA2
    if (getauxval(AT_HWCAP) & HWCAP_SHA2)
#endif
        found[count++] = (Variant){"arm-sha2", arm_sha2, NULL, 0};
#endif
    found[count++] = (Variant){"portable", portable, NULL, 0};
    return count;
}
