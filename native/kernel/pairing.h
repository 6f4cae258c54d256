/* Drawing an example's sides, and negatives, from the records. */
#pragma once
#include "side.h"

/* A record, whose members are [first, end), and the one that the example turns on. */
typedef struct {
    int64_t record, first, end, pivot;
} place;

INLINE bool by_record(const sf_records *r) {
    return r->one_per_record || r->answers > 1 || r->pairing == SF_FIRST_SECOND;
}

INLINE int64_t example_count(const sf_records *r) {
    return by_record(r) ? r->count : list_start(r->members, r->count);
}

INLINE place in_record(const sf_records *r, int64_t record, uint64_t *random) {
    place p = {record, list_start(r->members, record), list_start(r->members, record + 1), 0};
    p.pivot = p.first + (r->pairing == SF_FIRST_SECOND ? 1 : r->answers > 1 ? 0 : below(random, p.end - p.first));
    return p;
}

INLINE place locate(const sf_records *r, int64_t i, uint64_t *random) {
    if (by_record(r)) return in_record(r, i, random);
    int64_t record = r->owners ? r->owners[i] : i;
    return (place){record, list_start(r->members, record), list_start(r->members, record + 1), i};
}

INLINE void prefetch_example(const sf_records *r, int64_t i) {
    if (r->owners && !by_record(r)) __builtin_prefetch(r->owners + i);
    else if (r->inputs) __builtin_prefetch(r->inputs + i);
    if (r->relations && (!r->owners || by_record(r))) __builtin_prefetch(r->relations + i);
    if (r->members.offsets && by_record(r)) __builtin_prefetch(r->members.offsets + i);
    else __builtin_prefetch(r->members.items + i);
}

/* An input's bag is two more misses away: first its offset, then its items. */
INLINE void prefetch_input(const sf_training *t, int64_t record, bool items) {
    const sf_records *r = &t->records;
    int64_t bag = r->inputs ? r->inputs[record] - t->table.rows : -1;
    if (bag < 0) return;
    if (items) __builtin_prefetch(r->bags.items + list_start(r->bags, bag));
    else if (r->bags.offsets) __builtin_prefetch(r->bags.offsets + bag);
}

INLINE void add_member(side *s, const sf_training *t, int32_t member) {
    if (member < t->table.rows) add_name(s, &t->table, member);
    else add_names(s, &t->table, t->records.bags, member - t->table.rows);
}

/* Adds the members of p but its pivot: all of them, or one from each of `most` equal stretches. */
static void add_others(side *s, const sf_training *t, place p, int64_t most, uint64_t *random) {
    int64_t others = p.end - p.first - 1;
    for (int64_t i = 0; i < smaller(others, most); i++) {
        int64_t at = i;
        if (others > most) {
            at = i * others / most;
            at += below(random, (i + 1) * others / most - at);
        }
        at += p.first;
        add_member(s, t, t->records.members.items[at + (at >= p.pivot)]);
    }
}

INLINE side draw_left(const sf_training *t, place p, terms *list, uint64_t *random) {
    const sf_records *r = &t->records;
    side s = open_side(list, false);
    if (r->inputs && r->inputs[p.record] >= 0) add_member(&s, t, r->inputs[p.record]);
    switch (r->pairing) {
    case SF_INPUT_LABEL: break;
    case SF_REST_ONE: add_others(&s, t, p, r->sample, random); break;
    case SF_ONE_REST: add_member(&s, t, r->members.items[p.pivot]); break;
    case SF_ONE_ONE: add_others(&s, t, p, 1, random); break;
    case SF_FIRST_SECOND: add_member(&s, t, r->members.items[p.first]); break;
    case SF_WINDOW:
        p.first = larger(p.first, p.pivot - r->before);
        p.end = smaller(p.end, p.pivot + r->after + 1);
        add_others(&s, t, p, r->sample, random);
    }
    drop_terms(&s, t->objective.left_dropout, random);
    return s;
}

/* A negative with the same key as an example's answer is that answer, and is masked. */
INLINE int32_t answer_key(const sf_records *r, place p) {
    return r->pairing == SF_ONE_REST ? (int32_t)p.record : r->members.items[p.pivot];
}

/* The right side with that key. Only SF_ONE_REST needs its place. */
INLINE side draw_right(const sf_training *t, int32_t key, place p, terms *list, uint64_t *random) {
    side s = open_side(list, true);
    if (t->records.pairing == SF_ONE_REST) add_others(&s, t, p, t->records.sample, random);
    else add_member(&s, t, key);
    drop_terms(&s, t->objective.right_dropout, random);
    return s;
}

/* Finds the candidates at SF_ALIGN points of the distribution. The searches run side by side,
 * without branches, so that their cache misses overlap. */
INLINE void find_candidates(const sf_candidates *c, const double *points, int64_t *found) {
    for (int i = 0; i < SF_ALIGN; i++) found[i] = 0;
    for (int64_t span = c->count; span > 1; span -= span / 2)
        for (int i = 0; i < SF_ALIGN; i++)
            found[i] += -(int64_t)(c->cumulative[found[i] + span / 2] <= points[i]) & span / 2;
}
