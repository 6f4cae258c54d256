/* Ranks, the top k and normalisers, without ever holding all the scores.
 *
 * Candidates pass in slabs. A slab is packed once, and each thread scores a tile of queries against
 * one block of it at a time and reduces the rows. A few queries share out the blocks instead.
 *
 * Every score that is given out is summed in order of depth, so a query gets the same alone as in a
 * batch. Plain dot products round otherwise, but are faster for a few queries: where only the best
 * are wanted, they choose them, and those are scored again. */
#pragma once
#include "product.h"
#include "side.h"

enum { FEW_QUERIES = 4, BLOCK = 512, QUERY_HEIGHT = 96, SLAB_FLOATS = 1 << 20 };

typedef struct {
    const sf_search *search;
    sf_pool *pool;
    bool few, rough;
    int64_t first, count, width, height; /* the slab's candidates, its most, a tile's queries */
    float *slab;                         /* packed candidates, or the few queries' scores */
    float *scratch;
} ranking;

typedef struct {
    int32_t above, tied;
} standing;

INLINE standing compare(const float *scores, int64_t n, float score) {
    ivec above = {0}, tied = {0};
    EACH_VECTOR(j, n) {
        above -= load(scores + j) > score;
        tied -= load(scores + j) == score;
    }
    return (standing){(int32_t)total(__builtin_convertvector(above, vec)),
                      (int32_t)total(__builtin_convertvector(tied, vec))};
}

/* A heap with the worst at its root. Of equal scores, the later candidate is the worse. */
typedef struct {
    int32_t *items;
    float *scores;
} heap;

INLINE bool worse(heap h, int64_t i, float score, int32_t item) {
    return h.scores[i] < score || (h.scores[i] == score && h.items[i] > item);
}

static void replace_root(heap h, int64_t size, float score, int32_t item) {
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && worse(h, child + 1, h.scores[child], h.items[child]);
        if (!worse(h, child, score, item)) break;
        h.scores[at] = h.scores[child], h.items[at] = h.items[child];
    }
    h.scores[at] = score, h.items[at] = item;
}

INLINE heap heap_of(const sf_search *s, int64_t query) {
    return (heap){s->top + query * s->k, s->top_scores + query * s->k};
}

static void keep_best(const sf_search *s, int64_t query, const float *scores, int64_t first, int64_t n) {
    heap h = heap_of(s, query);
    for (int64_t from = 0; from < n; from += 4 * SF_ALIGN) {
        int64_t size = smaller(4 * SF_ALIGN, n - from);
        vec top = splat(-INFINITY);
        EACH_VECTOR(j, size) top = MAXIMUM(top, load(scores + from + j));
        if (highest(top) <= h.scores[0]) continue;
        for (int64_t j = from; j < from + size; j++)
            if (scores[j] > h.scores[0]) replace_root(h, s->k, scores[j], (int32_t)(first + j));
    }
}

static void add_log_sum(double *log_sum, const float *scores, int64_t n) {
    vec top = splat(-INFINITY), sum = {0};
    EACH_VECTOR(j, n) top = MAXIMUM(top, load(scores + j));
    float shift = highest(top);
    if (shift == -INFINITY) return;
    EACH_VECTOR(j, n) sum += exponential(load(scores + j) - shift);
    double block = shift + log(total(sum));
    *log_sum = fmax(*log_sum, block) + log1p(exp(-fabs(*log_sum - block)));
}

/* Strikes out the query's known candidates among these scores, and says how many there were. */
static int32_t strike_known(const sf_search *s, int64_t query, float *scores, int64_t first, int64_t count) {
    int64_t at = s->known_start[query], end = s->known_end[query], base = s->known_base + first;
    for (int64_t high = end; at < high;) {
        int64_t middle = at + (high - at) / 2;
        if (s->known[middle] < base) at = middle + 1;
        else high = middle;
    }
    int32_t struck = 0;
    for (; at < end && (uint64_t)(s->known[at] - base) < (uint64_t)count; at++) {
        struck += scores[s->known[at] - base] != -INFINITY;
        scores[s->known[at] - base] = -INFINITY;
    }
    return struck;
}

/* Adds to each answer's standing: the raw counts, or after `struck` strikes, the filtered ones. */
static void stand_answers(const sf_search *s, int64_t query, const float *scores, int64_t first,
                          int64_t n, bool raw, bool filtered, int32_t struck) {
    for (int64_t a = list_start(s->answers, query); a < list_start(s->answers, query + 1); a++) {
        sf_standing *out = &s->standings[a];
        int64_t own = s->answers.items[a] - first;
        standing here = compare(scores, n, out->score);
        bool inside = own >= 0 && own < n, present = inside && scores[own] != -INFINITY;
        here.tied -= present;
        if (raw) out->raw_above += here.above, out->raw_tied += here.tied;
        if (filtered) {
            out->above += here.above, out->tied += here.tied;
            out->left_out += struck - (inside && !present);
        }
    }
}

/* Takes in one query's scores for candidates [first, first + count), and spoils them. */
static void reduce_scores(const ranking *r, int64_t query, float *scores, int64_t first, int64_t count) {
    const sf_search *s = r->search;
    int64_t n = round_up(count, SF_ALIGN);
    vec check = {0};
    for (int64_t j = count; j < n; j++) scores[j] = 0;
    EACH_VECTOR(j, n) check += load(scores + j) * 0;
    if (total(check) != 0) sf_fail(r->pool, SF_NOT_FINITE);
    for (int64_t j = count; j < n; j++) scores[j] = -INFINITY;

    int32_t struck = s->excluded && s->excluded[query] >= first && s->excluded[query] < first + count;
    if (struck) scores[s->excluded[query] - first] = -INFINITY;
    if (s->log_sums) add_log_sum(&s->log_sums[query], scores, n);
    if (s->standings) stand_answers(s, query, scores, first, n, true, !s->known, struck);
    if (s->known) {
        struck += strike_known(s, query, scores, first, count);
        if (s->standings) stand_answers(s, query, scores, first, n, false, true, struck);
    }
    if (s->k) keep_best(s, query, scores, first, n);
}

INLINE int64_t tile_end(const ranking *r, int64_t tile) {
    return smaller((tile + 1) * r->height, r->search->query_count);
}

/* One score, by the arithmetic of `product`. */
static float score_of(const float *query, const float *answer, int64_t n) {
    vec sum = {0};
    for (int64_t k = 0; k < n; k++) sum = MULADD(splat(query[k]), splat(answer[k]), sum);
    return sum[0];
}

static void open_queries(void *context, int64_t tile, int thread) {
    const ranking *r = context;
    const sf_search *s = r->search;
    (void)thread;
    for (int64_t q = tile * r->height; q < tile_end(r, tile); q++) {
        if (s->log_sums) s->log_sums[q] = -INFINITY;
        for (int64_t i = q * s->k; i < (q + 1) * s->k; i++) s->top[i] = -1, s->top_scores[i] = -INFINITY;
        if (!s->standings) continue;
        for (int64_t a = list_start(s->answers, q); a < list_start(s->answers, q + 1); a++) {
            const float *answer = s->answer_vectors ? s->answer_vectors + a * s->stride
                                                    : s->candidates + (int64_t)s->answers.items[a] * s->stride;
            s->standings[a].score = score_of(s->queries + q * s->stride, answer, s->stride);
        }
    }
}

INLINE panels block_of(const ranking *r, int64_t from) {
    int64_t n = r->search->stride;
    return (panels){r->slab + from * n, n, round_up(smaller(BLOCK, r->count - from), SF_ALIGN)};
}

static void ready_block(void *context, int64_t block, int thread) {
    const ranking *r = context;
    const sf_search *s = r->search;
    int64_t n = s->stride, from = block * BLOCK, count = smaller(BLOCK, r->count - from);
    const float *rows = s->candidates + (r->first + from) * n;
    if (r->rough)
        for (int64_t j = 0; j < count; j++)
            for (int64_t q = 0; q < s->query_count; q++)
                r->slab[q * r->width + from + j] = dot(s->queries + q * n, rows + j * n, n);
    else if (r->few)
        for (int64_t j = 0; j < count; j += SF_ALIGN) {
            panels columns = {r->scratch + thread * n * SF_ALIGN, n, SF_ALIGN};
            pack_columns(columns, 0, rows + j * n, count - j);
            product(s->query_count, n, (strided){s->queries, n, 1}, columns, r->slab + from + j, r->width);
        }
    else
        for (int64_t j = 0; j < count; j += SF_ALIGN)
            pack_columns(block_of(r, from), j, rows + j * n, count - j);
}

static void reduce_tile(void *context, int64_t tile, int thread) {
    const ranking *r = context;
    int64_t n = r->search->stride, first = tile * r->height, rows = tile_end(r, tile) - first;
    int64_t row = r->few ? r->width : BLOCK + SF_ALIGN;
    for (int64_t from = 0; from < r->count; from += BLOCK) {
        float *scores = r->few ? r->slab + from : r->scratch + thread * r->height * row;
        if (!r->few)
            product(rows, n, (strided){r->search->queries + first * n, n, 1}, block_of(r, from), scores, row);
        for (int64_t i = 0; i < rows; i++)
            reduce_scores(r, first + i, scores + i * row, r->first + from, smaller(BLOCK, r->count - from));
    }
}

/* The order seldom changes, so each is inserted where it belongs. */
static void score_again(const sf_search *s, int64_t query) {
    heap h = heap_of(s, query);
    for (int64_t i = 0, n = s->stride, at; i < s->k && h.items[i] >= 0; i++) {
        int32_t item = h.items[i];
        float score = score_of(s->queries + query * n, s->candidates + item * n, n);
        for (at = i; at > 0 && worse(h, at - 1, score, item); at--)
            h.scores[at] = h.scores[at - 1], h.items[at] = h.items[at - 1];
        h.scores[at] = score, h.items[at] = item;
    }
}

static void sort_best(void *context, int64_t tile, int thread) {
    const ranking *r = context;
    (void)thread;
    for (int64_t q = tile * r->height; q < tile_end(r, tile); q++) {
        heap h = heap_of(r->search, q);
        for (int64_t last = r->search->k - 1; last > 0; last--) {
            float score = h.scores[last];
            int32_t item = h.items[last];
            h.scores[last] = h.scores[0], h.items[last] = h.items[0];
            replace_root(h, last, score, item);
        }
        if (r->rough) score_again(r->search, q);
    }
}

static sf_status rank(sf_pool *pool, void *arguments) {
    const sf_search *s = arguments;
    if (s->query_count == 0) return SF_OK;
    ranking r = {.search = s, .pool = pool, .few = s->query_count <= FEW_QUERIES, .first = s->first};
    r.rough = r.few && !s->log_sums && !s->standings;
    int64_t depth = r.few ? s->query_count : s->stride;
    r.width = round_up(smaller(SLAB_FLOATS / depth + 1, s->last - s->first), BLOCK);
    r.height = r.few ? FEW_QUERIES : tile_height(s->query_count, QUERY_HEIGHT, sf_threads(pool));
    r.slab = sf_allocate(pool, r.width * depth, sizeof(float));
    int64_t scratch = r.few ? s->stride * SF_ALIGN : r.height * (BLOCK + SF_ALIGN);
    r.scratch = sf_allocate(pool, sf_threads(pool) * scratch, sizeof(float));

    int64_t tiles = pieces(s->query_count, r.height);
    bool well = s->first > 0 || sf_parallel(pool, tiles, open_queries, &r);
    for (; well && r.first < s->last; r.first += r.width) {
        r.count = smaller(r.width, s->last - r.first);
        sf_parallel(pool, pieces(r.count, BLOCK), ready_block, &r);
        well = sf_parallel(pool, tiles, reduce_tile, &r);
    }
    if (s->k && s->last == s->candidate_count) sf_parallel(pool, tiles, sort_best, &r);
    return SF_OK;
}
