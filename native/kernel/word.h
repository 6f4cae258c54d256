/* A product's operands lie in 32-bit words, held as floats. A word is one float, or two bfloat16
 * numbers that follow each other in depth. Sums are floats either way. */
#pragma once
#include "vector.h"

#if defined(BFLOAT16)
enum { PER_WORD = 2 };

INLINE vec add_products(vec a, vec b, vec sum) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }

INLINE void store_along(float *words, int64_t i, vec x) {
    _mm256_storeu_si256((void *)(words + i / 2), (__m256i)_mm512_cvtneps_pbh(x));
}

INLINE void store_across(float *words, int64_t k, vec x) {
    ivec low = (ivec)_mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(x));
    store(words, (vec)(k % 2 ? (ivec)load(words) | (ivec)_mm512_slli_epi32((__m512i)low, 16) : low));
}
#else
enum { PER_WORD = 1 };

INLINE vec add_products(vec a, vec b, vec sum) { return MULADD(a, b, sum); }
INLINE void store_along(float *words, int64_t i, vec x) { store(words + i, x); }
INLINE void store_across(float *words, int64_t k, vec x) { (void)k, store(words, x); }
#endif

INLINE int64_t words_for(int64_t depth) { return pieces(depth, PER_WORD); }

/* For a row that runs along the depth. */
INLINE void pack_along(float *words, const float *row, int64_t n) {
    EACH_VECTOR(i, n) store_along(words, i, load(row + i));
}

/* For the row at depth k. The rows that share a word must come in order. */
INLINE void pack_across(float *words, int64_t k, const float *row, int64_t n) {
    EACH_VECTOR(i, n) store_across(words + i, k, load(row + i));
}
