/* Applying a step's gradients. Each row has one owner, which sums its gradients in the order of
 * the sides and applies them once, so the result is the same for any number of owners. */
#pragma once
#include "side.h"

/* A row's gradient is the sum of the terms [end of the group before, end), which name sides.
 * Its key is twice the row, plus one for a right side where sides keep their own accumulators. */
typedef struct {
    uint32_t key, end;
} group;

typedef struct {
    uint32_t key; /* a group's key, later its number */
    term use;
} claim;

/* One thread's room to sort claims into groups. */
typedef struct {
    claim *claims;
    group *groups;
    term *uses;
    uint32_t *table; /* open addressing: a group's number plus one */
    int64_t capacity;
} grouping;

static void free_grouping(grouping *g) {
    free(g->claims), free(g->groups), free(g->uses), free(g->table);
}

static bool fit_grouping(grouping *g, int64_t count) {
    if (count < g->capacity) return true;
    if (count > INT32_MAX / 8) return false;
    free_grouping(g);
    size_t n = 2 * (size_t)count + 16;
    *g = (grouping){malloc(n * sizeof *g->claims), malloc(n * sizeof *g->groups),
                    malloc(n * sizeof *g->uses), malloc(8 * n * sizeof *g->table), (int64_t)n};
    return g->claims && g->groups && g->uses && g->table;
}

static int64_t claim_terms(grouping *g, const side *sides, int64_t count, bool by_side, int owner,
                           int owners) {
    int64_t claimed = 0;
    for (int64_t i = 0; i < count; i++) {
        const term *at = terms_of(&sides[i]);
        uint32_t right = by_side && sides[i].right;
        for (int64_t j = 0; j < sides[i].count; j++) {
            uint32_t row = (uint32_t)at[j].row;
            g->claims[claimed] = (claim){2 * row + right, {(int32_t)i, at[j].weight}};
            claimed += (uint64_t)(row * 0x85ebca6bu) * (uint64_t)owners >> 32 == (uint64_t)owner;
        }
    }
    return claimed;
}

/* A counting sort of the claims by key, in order of first sight. Returns the number of groups. */
static int64_t group_claims(grouping *g, int64_t claimed) {
    int bits = 66 - __builtin_clzll((uint64_t)claimed | 1);
    uint32_t groups = 0, mask = ((uint32_t)1 << bits) - 1;
    memset(g->table, 0, sizeof *g->table << bits);
    for (int64_t i = 0; i < claimed; i++) {
        uint32_t key = g->claims[i].key, at = key * 0x9e3779b1u >> (32 - bits), seen;
        /* An empty cell leads to a fresh group with this key, which saves a branch. */
        g->groups[groups] = (group){key, 0};
        for (;; at = (at + 1) & mask) {
            seen = g->table[at] | (-(uint32_t)(g->table[at] == 0) & (groups + 1));
            if (g->groups[seen - 1].key == key) break;
        }
        groups += seen > groups;
        g->table[at] = seen;
        g->groups[g->claims[i].key = seen - 1].end++;
    }
    for (uint32_t i = 0, start = 0; i < groups; i++) {
        uint32_t size = g->groups[i].end;
        g->groups[i].end = start;
        start += size;
    }
    for (int64_t i = 0; i < claimed; i++)
        g->uses[g->groups[g->claims[i].key].end++] = g->claims[i].use;
    return groups;
}

/* Moves one row against gradient `g`. Returns zeros unless a number has stopped being finite. */
INLINE vec descend(const sf_training *t, uint32_t key, const float *g, float energy, float rate) {
    const sf_optimizer *o = &t->optimizer;
    int64_t n = t->table.stride, row = key / 2;
    float *x = t->table.vectors + row * n;
    vec check = {0};
    if (o->method == SF_ADAGRAD_ROW) rate /= sqrtf((o->accumulators[key] += energy) + 1e-6f);
    float *accumulators = o->method == SF_ADAGRAD ? o->accumulators + row * n : NULL;
    EACH_VECTOR(i, n) {
        vec step = load(g + i);
        if (accumulators) {
            vec sum = load(accumulators + i) + step * step;
            store(accumulators + i, sum);
            step *= INVERSE_ROOT(sum + 1e-14f);
        }
        vec moved = load(x + i) - rate * step;
        store(x + i, moved);
        check += moved * 0;
    }
    if (o->max_norm > 0 && row < t->table.rows) {
        float square = dot(x, x, n);
        if (square > o->max_norm * o->max_norm) scale(x, x, o->max_norm / sqrtf(square), n);
        check += square * 0;
    }
    return check;
}

/* Applies the gradients, one row of `gradients` a side, to the rows of one owner. */
static bool update_rows(const sf_training *t, const grouping *g, int64_t groups, const side *sides,
                        const float *gradients, float rate, float *scratch) {
    const sf_optimizer *o = &t->optimizer;
    int64_t n = t->table.stride, ahead = 2 + 256 / n;
    vec check = {0};
    for (int64_t i = 0, first = 0; i < groups; first = g->groups[i++].end) {
        if (i + ahead < groups) {
            int64_t soon = g->groups[i + ahead].key / 2;
            prefetch(t->table.vectors + soon * n, n);
            if (o->method == SF_ADAGRAD) prefetch(o->accumulators + soon * n, n);
            prefetch(gradients + g->uses[g->groups[i + ahead - 1].end].row * n, n);
        }
        group this = g->groups[i];
        if (o->frozen && o->frozen[this.key / 2 % t->table.rows]) continue;
        float energy = 0;
        if (o->method == SF_ADAGRAD_ROW)
            for (int64_t j = first; j < this.end; j++) energy += sides[g->uses[j].row].energy;
        sum_rows(scratch, gradients, n, g->uses + first, this.end - first);
        check += descend(t, this.key, scratch, energy, rate);
    }
    return total(check) == 0;
}
