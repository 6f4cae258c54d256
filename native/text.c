/* From texts to words, to the buckets of their n-grams, and to rows of the table. */
#include "starflow.h"

enum { LONGEST_NGRAM = 8, AHEAD = 32 };

/* Reads the character at `*at`, and moves past it. Broken UTF-8 never reads past `end`. */
static inline uint32_t next_character(const uint8_t **at, const uint8_t *end) {
    uint32_t point = *(*at)++;
    if (point < 0x80) return point;
    int more = point < 0xe0 ? 1 : point < 0xf0 ? 2 : 3;
    for (point &= 0x3fu >> more; more > 0 && *at < end; more--) point = point << 6 | (*(*at)++ & 0x3f);
    return point;
}

int64_t sf_split(const uint8_t *bytes, const int64_t *offsets, int64_t count, const uint8_t *kinds,
                 int64_t kind_count, uint8_t *word_bytes, int64_t *word_offsets, int64_t *lists) {
    int64_t words = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        lists[i] = words;
        uint8_t before = SF_SPACE;
        for (const uint8_t *at = bytes + offsets[i], *end = bytes + offsets[i + 1]; at < end;) {
            const uint8_t *from = at;
            uint32_t point = next_character(&at, end);
            uint8_t kind = point < kind_count ? kinds[point] : SF_JOINS;
            /* Written first and kept or not afterwards, since a word's end cannot be predicted. */
            word_offsets[words] = size;
            words += (kind != SF_SPACE) & ((kind | before) != SF_JOINS);
            word_bytes[size] = *from;
            for (int64_t j = 1; j < at - from; j++) word_bytes[size + j] = from[j];
            size += (at - from) * (kind != SF_SPACE);
            before = kind;
        }
    }
    word_offsets[words] = size;
    return lists[count] = words;
}

static uint64_t word_hash(const uint8_t *bytes, const int64_t *offsets, int64_t word) {
    uint32_t hash = 2166136261u;
    for (int64_t at = offsets[word]; at < offsets[word + 1]; at++) {
        uint32_t extended = (uint32_t)(int8_t)bytes[at];
        hash = (hash ^ extended) * 16777619u;
    }
    return (uint64_t)(int32_t)hash;
}

void sf_hash(const uint8_t *bytes, const int64_t *offsets, int64_t count, uint64_t *out) {
    for (int64_t i = 0; i < count; i++) out[i] = word_hash(bytes, offsets, i);
}

static uint64_t character_hash(uint64_t x) {
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 29) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* The last hashes of a sequence of words or characters. */
typedef struct {
    uint64_t last[LONGEST_NGRAM], seen, length, buckets;
} window;

/* Takes in one more hash, and writes the bucket of the n-gram that it ends, if any. */
static inline int32_t *slide(window *w, uint64_t hash, int32_t *out) {
    w->last[w->seen++ % LONGEST_NGRAM] = hash;
    if (w->seen < w->length) return out;
    uint64_t sum = 0; /* the factor is the original StarSpace's, so that its models load */
    for (uint64_t i = w->seen - w->length; i < w->seen; i++) sum = sum * 116049371 + w->last[i % LONGEST_NGRAM];
    *out = (int32_t)(w->buckets & (w->buckets - 1) ? sum % w->buckets : sum & (w->buckets - 1));
    return out + 1;
}

/* A word's ends are marked. One that is a single n-gram already has a vector. */
static int32_t *character_ngrams(window *w, const uint8_t *at, const uint8_t *end, int32_t *out) {
    w->seen = 0;
    int32_t *to = slide(w, character_hash('<'), out);
    while (at < end) to = slide(w, character_hash(next_character(&at, end)), to);
    to = slide(w, character_hash('>'), to);
    return w->seen > w->length ? to : out;
}

int64_t sf_ngram_room(const sf_ngrams *n, const int64_t *offsets, const int32_t *words, int64_t count) {
    int64_t room = (n->words - 1) * count;
    for (int64_t i = 0; n->characters && i < count; i++) room += offsets[words[i] + 1] - offsets[words[i]] + 2;
    return room;
}

int64_t sf_ngram_buckets(const sf_ngrams *n, const uint8_t *bytes, const int64_t *offsets,
                         const uint8_t *spelt, const int64_t *spelt_offsets, const int64_t *lists,
                         const int32_t *words, int64_t count, int64_t *out_lists, int32_t *out) {
    window w = {.buckets = (uint64_t)n->buckets};
    int32_t *to = out;
    for (int64_t i = 0; i < count; i++) {
        out_lists[i] = to - out;
        for (w.length = 2; w.length <= (uint64_t)n->words; w.length++) {
            w.seen = 0;
            for (int64_t at = lists[i]; at < lists[i + 1]; at++)
                to = slide(&w, word_hash(spelt, spelt_offsets, words[at]), to);
        }
        w.length = (uint64_t)n->characters;
        for (int64_t at = lists[i]; w.length && at < lists[i + 1]; at++)
            to = character_ngrams(&w, bytes + offsets[words[at]], bytes + offsets[words[at] + 1], to);
    }
    return out_lists[count] = to - out;
}

static int32_t ones(uint32_t x) {
    x -= x >> 1 & 0x55555555;
    x = (x & 0x33333333) + (x >> 2 & 0x33333333);
    return (int32_t)(((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24);
}

int64_t sf_rows(const int64_t *lists, const int32_t *words, const float *weights, int64_t count,
                const int32_t *places, int32_t first_row, const int64_t *bucket_lists,
                const int32_t *buckets, const sf_filled *filled, int64_t filled_count,
                int64_t *out_lists, int32_t *rows, float *row_weights) {
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++) {
        out_lists[i] = size;
        for (int64_t at = lists[i]; at < lists[i + 1]; at++) {
            rows[size] = first_row + places[words[at]];
            if (weights) row_weights[size] = weights[at];
            size += places[words[at]] >= 0;
        }
        if (!bucket_lists) continue;
        for (int64_t at = bucket_lists[i]; at < bucket_lists[i + 1]; at++) {
            if (at + AHEAD < bucket_lists[count]) __builtin_prefetch(filled + buckets[at + AHEAD] / 32);
            uint32_t group = (uint32_t)buckets[at] / 32, bit = 1u << (uint32_t)buckets[at] % 32;
            sf_filled here = group < filled_count ? filled[group] : (sf_filled){0};
            rows[size] = here.row + ones(here.flags & (bit - 1));
            if (weights) row_weights[size] = 1;
            size += (here.flags & bit) != 0;
        }
    }
    return out_lists[count] = size;
}
