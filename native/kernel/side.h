/* A side of an example: the weighted rows that it sums, and the vector that they make. */
#pragma once
#include "random.h"

typedef struct {
    int32_t row;
    float weight;
} term;

/* One thread's terms. Bags have no bound, so it grows; once it cannot, it takes no more. */
typedef struct {
    term *at;
    int64_t count, capacity;
    bool failed;
} terms;

typedef struct {
    terms *list;
    int64_t first, count;
    float size;   /* how many names it holds */
    float factor; /* what the similarity multiplies its sum by */
    float energy; /* its mean squared gradient, for SF_ADAGRAD_ROW */
    bool right;
} side;

INLINE int64_t list_start(sf_ragged lists, int64_t i) { return lists.offsets ? lists.offsets[i] : i; }
INLINE float list_weight(sf_ragged lists, int64_t at) { return lists.weights ? lists.weights[at] : 1; }

static bool grow(terms *list, int64_t more) {
    int64_t capacity = 2 * (list->count + more);
    term *moved = realloc(list->at, (size_t)capacity * sizeof *moved);
    if (moved) list->at = moved, list->capacity = capacity;
    else list->failed = true;
    return moved;
}

INLINE bool reserve(terms *list, int64_t more) {
    return list->count + more <= list->capacity || grow(list, more);
}

INLINE side open_side(terms *list, bool right) {
    return (side){.list = list, .first = list->count, .right = right};
}

/* Adds the items of list i as they are, their weights multiplied by `weight`. */
INLINE void add_terms(side *s, const sf_table *table, sf_ragged lists, int64_t i, float weight) {
    int64_t first = list_start(lists, i), count = list_start(lists, i + 1) - first;
    int32_t shift = s->right ? (int32_t)table->right : 0;
    if (!reserve(s->list, count)) return;
    for (int64_t j = 0, at = s->list->count; j < count; j++)
        s->list->at[at + j] =
            (term){lists.items[first + j] + shift, weight * list_weight(lists, first + j)};
    s->list->count += count;
    s->count += count;
}

/* Adds the names of list i, and the features of each. */
INLINE void add_names(side *s, const sf_table *table, sf_ragged lists, int64_t i) {
    int64_t first = list_start(lists, i), end = list_start(lists, i + 1);
    add_terms(s, table, lists, i, 1);
    s->size += (float)(end - first);
    if (table->features.items)
        for (int64_t at = first; at < end; at++)
            add_terms(s, table, table->features, lists.items[at], list_weight(lists, at));
}

INLINE void add_name(side *s, const sf_table *table, int32_t name) {
    add_names(s, table, (sf_ragged){.items = &name}, 0);
}

/* Drops each term of the side last opened with probability `rate`, but never all of them. */
INLINE void drop_terms(side *s, float rate, uint64_t *random) {
    if (rate == 0 || s->count < 2) return;
    term *at = s->list->at + s->first, spare = at[below(random, s->count)];
    int64_t kept = 0;
    for (int64_t i = 0; i < s->count; i++) {
        at[kept] = at[i];
        kept += uniform(random) >= rate;
    }
    if (kept == 0) at[kept++] = spare;
    s->size *= (float)kept / (float)s->count;
    s->count = kept;
    s->list->count = s->first + kept;
}

INLINE void sum_columns(int vectors, float *out, const float *table, int64_t stride,
                        const term *at, int64_t count) {
    vec sum[4] = {0};
    for (int64_t i = 0; i < count; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sum[j] = MULADD(load(table + at[i].row * stride + j * LANES), splat(at[i].weight), sum[j]);
    UNROLL for (int j = 0; j < vectors; j++) store(out + j * LANES, sum[j]);
}

INLINE void sum_rows(float *out, const float *table, int64_t stride, const term *at, int64_t count) {
    int64_t i = 0;
    for (; i + 4 * LANES <= stride; i += 4 * LANES) sum_columns(4, out + i, table + i, stride, at, count);
    for (; i < stride; i += LANES) sum_columns(1, out + i, table + i, stride, at, count);
}

INLINE const term *terms_of(const side *s) { return s->count ? s->list->at + s->first : NULL; }

INLINE void sum_side(float *out, const side *s, const sf_table *table) {
    sum_rows(out, table->vectors, table->stride, terms_of(s), s->count);
}

INLINE void prefetch_side(const side *s, const sf_table *table) {
    for (int64_t i = 0; i < s->count && i * table->stride < 2048; i++)
        prefetch(table->vectors + (int64_t)terms_of(s)[i].row * table->stride, table->stride);
}
