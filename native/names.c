/* Finding strings by their bytes, in a table that outlasts each batch of them. */
#include <string.h>

#include "starflow.h"

enum { GROUP = 32 }; /* strings whose cache misses overlap */

static uint64_t stir(uint64_t hash, uint64_t word) {
    __uint128_t product = (__uint128_t)(hash ^ word) * 0x9e3779b97f4a7c15u;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Up to 8 bytes as one word, distinct among strings of that size. A loop over them would branch
 * wrongly at nearly every word's end. */
static inline uint64_t word_of(const uint8_t *at, int64_t size) {
    if (size < 4) return size ? (uint64_t)(at[0] | at[size / 2] << 8 | at[size - 1] << 16) : 0;
    uint32_t first, last;
    memcpy(&first, at, 4), memcpy(&last, at + size - 4, 4);
    return (uint64_t)last << 32 | first;
}

static uint32_t hash_of(uint64_t seed, const uint8_t *at, int64_t size) {
    uint64_t hash = stir(seed, (uint64_t)size);
    for (; size > 8; at += 8, size -= 8) hash = stir(hash, word_of(at, 8));
    return (uint32_t)stir(stir(hash, word_of(at, size)), seed);
}

static inline bool equal(const uint8_t *a, const uint8_t *b, int64_t size) {
    return size > 8 ? !memcmp(a, b, (size_t)size) : word_of(a, size) == word_of(b, size);
}

/* The first cell from `at` on that is empty or has this hash. */
static int64_t probe(const sf_index *x, int64_t at, uint32_t hash) {
    for (at &= x->size - 1; x->cells[at].end && x->cells[at].hash != hash;) at = (at + 1) & (x->size - 1);
    return at;
}

static int32_t settle(sf_index *x, uint32_t hash, const uint8_t *name, int64_t size, bool add) {
    int64_t at = probe(x, hash, hash);
    for (int32_t end; (end = x->cells[at].end); at = probe(x, at + 1, hash)) {
        int64_t start = x->offsets[end - 1];
        if (x->offsets[end] - start == size && equal(x->bytes + start, name, size)) return end - 1;
    }
    if (!add) return -1;
    memcpy(x->bytes + x->offsets[x->count], name, (size_t)size);
    x->offsets[x->count + 1] = x->offsets[x->count] + size;
    x->cells[at] = (sf_cell){hash, ++x->count};
    return x->count - 1;
}

void sf_find(sf_index *x, const uint8_t *bytes, const int64_t *offsets, int64_t count, bool add,
             int32_t *codes) {
    for (int64_t first = 0; first < count; first += GROUP) {
        const int64_t *starts = offsets + first;
        int size = count - first < GROUP ? (int)(count - first) : GROUP;
        uint32_t hashes[GROUP];
        int32_t ends[GROUP];
        for (int i = 0; i < size; i++) {
            hashes[i] = hash_of(x->seed, bytes + starts[i], starts[i + 1] - starts[i]);
            __builtin_prefetch(x->cells + (hashes[i] & (x->size - 1)));
        }
        for (int i = 0; i < size; i++) {
            ends[i] = x->cells[probe(x, hashes[i], hashes[i])].end;
            __builtin_prefetch(x->offsets + ends[i]);
        }
        for (int i = 0; i < size; i++) __builtin_prefetch(x->bytes + x->offsets[ends[i] - (ends[i] > 0)]);
        for (int i = 0; i < size; i++)
            codes[first + i] = settle(x, hashes[i], bytes + starts[i], starts[i + 1] - starts[i], add);
    }
}

void sf_rehash(sf_index *x, const sf_cell *old, int64_t size) {
    for (int64_t i = 0; i < size; i++) {
        if (!old[i].end) continue;
        int64_t at = old[i].hash & (x->size - 1);
        while (x->cells[at].end) at = (at + 1) & (x->size - 1);
        x->cells[at] = old[i];
    }
}
