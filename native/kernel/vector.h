/* Arithmetic on LANES floats at once. A length `n` is always a multiple of SF_ALIGN. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define EACH_VECTOR(i, n) for (int64_t i = 0; i < (n); i += LANES)

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
/* Only for pointers: GCC would keep a tile's sums in memory if they had this type. */
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint64_t pairs __attribute__((vector_size(4 * LANES)));

#if defined(__clang__)
#define SHUFFLE(a, b, order) __builtin_shufflevector(a, b, order)
#else
#define SHUFFLE(a, b, order) __builtin_shuffle(a, b, (ivec){order})
#endif

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t pieces(int64_t n, int64_t size) { return (n + size - 1) / size; }
INLINE int64_t round_up(int64_t n, int64_t size) { return pieces(n, size) * size; }

INLINE vec load(const void *from) { return *(const unaligned *)from; }
INLINE void store(float *to, vec x) { *(unaligned *)to = x; }
INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec where(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
INLINE vec absolute(vec x) { return (vec)((ivec)x & 0x7fffffff); }

/* Each round of zipping a vector with itself halves the number of distinct lanes. */
INLINE float total(vec x) {
    UNROLL for (int n = 1; n < LANES; n *= 2) x = SHUFFLE(x, x, ZIP_LOW) + SHUFFLE(x, x, ZIP_HIGH);
    return x[0];
}

INLINE float highest(vec x) {
    UNROLL for (int n = 1; n < LANES; n *= 2)
        x = MAXIMUM(SHUFFLE(x, x, ZIP_LOW), SHUFFLE(x, x, ZIP_HIGH));
    return x[0];
}

INLINE float dot(const float *a, const float *b, int64_t n) {
    vec sum = {0};
    EACH_VECTOR(i, n) sum = MULADD(load(a + i), load(b + i), sum);
    return total(sum);
}

INLINE void scale(float *to, const float *from, float factor, int64_t n) {
    EACH_VECTOR(i, n) store(to + i, load(from + i) * factor);
}

INLINE void add_scaled(float *to, const float *from, float factor, int64_t n) {
    EACH_VECTOR(i, n) store(to + i, load(to + i) + load(from + i) * factor);
}

INLINE void prefetch(const float *row, int64_t n) {
    for (int64_t i = 0; i < n; i += SF_ALIGN) __builtin_prefetch(row + i, 0, 2);
}

/* e^x for x <= 0, within 3e-6 of its value; exactly 0 below -88. */
INLINE vec exponential(vec x) {
    const float shift = 12582912.0f + 127; /* adding it leaves a biased exponent in the low bits */
    x = MAXIMUM(splat(-127), x * 1.44269504f);
    vec whole = x + shift, f = x - (whole - shift);
    vec power = (vec)((ivec)whole << 23);
    vec tail = 0.0555035f + f * (0.00967139f + f * 0.00133953f);
    return power * (1.0f + f * (0.69314718f + f * (0.24022236f + f * tail)));
}

/* The natural logarithm of a positive x, within 1e-5. */
INLINE vec logarithm(vec x) {
    vec fraction = (vec)(((ivec)x & 0x007fffff) | 0x3f800000), z = (fraction - 1) / (fraction + 1), s = z * z;
    vec exponent = __builtin_convertvector(((ivec)x >> 23) - 127, vec);
    return exponent * 0.69314718f + 2 * z * (1 + s * (0.33333333f + s * (0.2f + s * 0.155f)));
}

/* Complex numbers, as (re, im) in neighbouring lanes. */
INLINE vec swap_parts(vec x) { return (vec)((pairs)x << 32 | (pairs)x >> 32); }
INLINE vec conjugate(vec x) { return (vec)((pairs)x ^ 0x8000000000000000u); }
INLINE vec modulus(vec x) { return ROOT(x * x + swap_parts(x * x)); }

INLINE vec complex_times(vec a, vec b) {
    pairs re = (pairs)b << 32, im = (pairs)b >> 32;
    return a * (vec)(re | re >> 32) + swap_parts(conjugate(a)) * (vec)(im | im << 32);
}
