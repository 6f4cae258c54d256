/* Random numbers as functions of a key and a position, so that no thread's order matters. */
#pragma once
#include "vector.h"

/* The SplitMix64 finaliser. */
INLINE uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

INLINE uint64_t derive(uint64_t key, int64_t position) {
    return mix(key + ((uint64_t)position + 1) * 0xd1342543de82ef95u);
}

INLINE uint64_t next(uint64_t *state) { return mix(*state += 0x9e3779b97f4a7c15u); }
INLINE double uniform(uint64_t *state) { return (double)(int64_t)(next(state) >> 11) * 0x1p-53; }

INLINE int64_t below(uint64_t *state, int64_t n) {
    return (int64_t)((__uint128_t)next(state) * (uint64_t)n >> 64);
}

/* Where the shuffle of [0, n) named by `key` sends `position`. Each round permutes the next
 * power of two, and values past n go round again. */
INLINE int64_t shuffled(uint64_t key, int64_t position, int64_t n) {
    int bits = 64 - __builtin_clzll((uint64_t)n);
    uint64_t mask = ((uint64_t)1 << bits) - 1, x = (uint64_t)position;
    do {
        UNROLL for (int round = 0; round < 4; round++) {
            x = (x + (key >> 11 * round)) * 0x9e3779b97f4a7c15u & mask;
            x ^= x >> (bits + 1) / 2;
        }
    } while (x >= (uint64_t)n);
    return (int64_t)x;
}
