/* Ranks, the top k and normalisers, without ever holding all the scores.
 *
 * Candidates pass in slabs. A slab is packed once, and each thread scores a tile of queries against
 * one block of it at a time and reduces the rows. A few queries share out the blocks instead.
 *
 * Every score is summed in order of depth, so a query gets the same alone as in any batch. */
#pragma once
#include "product.h"
#include "side.h"
#include "sketch.h"

enum { FEW_QUERIES = 4, BLOCK = 512, QUERY_HEIGHT = 96, SLAB_FLOATS = 1 << 20 };

typedef struct {
    const sf_search *search;
    sf_pool *pool;
    bool few;
    int64_t first, count, width, height; /* the slab's candidates, its most, a tile's queries */
    float *slab;                         /* packed candidates, or the few queries' scores */
    float *scratch;
} ranking;

typedef struct {
    int32_t above, tied;
} standing;

INLINE standing compare(const float *scores, int64_t n, float score) {
    ivec counts = {0}; /* a tie counts 2 * BLOCK, so that one sum across the lanes gives both */
    EACH_VECTOR(j, n) counts += ((load(scores + j) > score) & 1) + ((load(scores + j) == score) & 2 * BLOCK);
    int32_t both = (int32_t)total(__builtin_convertvector(counts, vec));
    return (standing){both % (2 * BLOCK), both / (2 * BLOCK)};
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

INLINE float highest_of(const float *scores, int64_t n) {
    vec top = splat(-INFINITY);
    EACH_VECTOR(j, n) top = MAXIMUM(top, load(scores + j));
    return highest(top);
}

static void keep_best(const sf_search *s, int64_t query, const float *scores, int64_t first, int64_t n) {
    heap h = heap_of(s, query);
    for (int64_t from = 0; from < n; from += 4 * SF_ALIGN) {
        int64_t size = smaller(4 * SF_ALIGN, n - from);
        if (highest_of(scores + from, size) <= h.scores[0]) continue;
        for (int64_t j = from; j < from + size; j++)
            if (scores[j] > h.scores[0]) replace_root(h, s->k, scores[j], (int32_t)(first + j));
    }
}

static void add_log_sum(double *log_sum, const float *scores, int64_t n) {
    vec sum = {0};
    float shift = highest_of(scores, n);
    if (shift == -INFINITY) return;
    EACH_VECTOR(j, n) sum += exponential(load(scores + j) - shift);
    double block = shift + log(total(sum));
    *log_sum = fmax(*log_sum, block) + log1p(exp(-fabs(*log_sum - block)));
}

/* The place of the query's first known candidate in [first, first + count), or -1. */
static int64_t first_known(const sf_search *s, int64_t query, int64_t first, int64_t count) {
    int64_t at = s->known_start[query], end = s->known_end[query], base = s->known_base + first;
    for (int64_t high = end; at < high;) {
        int64_t middle = at + (high - at) / 2;
        if (s->known[middle] < base) at = middle + 1;
        else high = middle;
    }
    return at < end && s->known[at] - base < count ? at : -1;
}

/* Strikes out the known candidates from `at` on among these scores, and says how many there were. */
static int32_t strike_known(const sf_search *s, int64_t query, int64_t at, float *scores, int64_t first,
                            int64_t count) {
    int64_t end = s->known_end[query], base = s->known_base + first;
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
    int64_t known = s->known ? first_known(s, query, first, count) : -1;
    if (s->standings) stand_answers(s, query, scores, first, n, true, known < 0, struck);
    if (known >= 0) {
        struck += strike_known(s, query, known, scores, first, count);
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

/* A few queries' scores for `count` rows, at most SF_ALIGN, without packing them. Rows that are read
 * side by side confuse the processor's own prefetching. */
INLINE void score_rows(const ranking *r, int queries, float *scores, const float *rows, int64_t count) {
    int64_t n = r->search->stride;
    vec sums[FEW_QUERIES][SF_ALIGN / LANES] = {0};
    EACH_VECTOR(k, n) UNROLL for (int j = 0; j < SF_ALIGN; j += LANES) {
        vec x[LANES];
        prefetch(rows + SF_ALIGN * (n + k) + j * LANES, LANES * LANES);
        UNROLL for (int i = 0; i < LANES; i++) x[i] = load(rows + smaller(j + i, count - 1) * n + k);
        transpose(x);
        UNROLL for (int q = 0; q < queries; q++) {
            const float *query = r->search->queries + smaller(q, r->search->query_count - 1) * n + k;
            UNROLL for (int i = 0; i < LANES; i++)
                sums[q][j / LANES] = MULADD(splat(query[i]), x[i], sums[q][j / LANES]);
        }
    }
    UNROLL for (int q = 0; q < queries; q++)
        UNROLL for (int j = 0; j < SF_ALIGN; j += LANES) store(scores + q * r->width + j, sums[q][j / LANES]);
}

static void ready_block(void *context, int64_t block, int thread) {
    const ranking *r = context;
    const sf_search *s = r->search;
    int64_t n = s->stride, from = block * BLOCK, count = smaller(BLOCK, r->count - from);
    const float *rows = s->candidates + (r->first + from) * n;
    if (s->sketch) {
        float slack = sketch_slack(s->queries, n), *scratch = r->scratch + thread * n * SF_ALIGN;
        for (int64_t j = from; j < from + count; j += SF_SKETCH_ROWS) {
            int32_t *codes = s->sketch + j / SF_SKETCH_ROWS * n * SF_ALIGN;
            if (!s->sketched) sketch_rows(codes, s->steps + j, s->candidates + j * n, r->count - j, n, scratch);
            bound_scores(r->slab + j, codes, s->steps + j, s->queries, n, slack);
        }
    } else if (r->few)
        for (int64_t j = 0; j < count; j += SF_ALIGN) {
            float *scores = r->slab + from + j;
            if (s->query_count > 1) score_rows(r, FEW_QUERIES, scores, rows + j * n, count - j);
            else if (count - j < SF_ALIGN) score_rows(r, 1, scores, rows + j * n, count - j);
            else score_rows(r, 1, scores, rows + j * n, SF_ALIGN);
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

/* The heap holds the highest bounds, whose lowest true score all of the best must reach. Only the
 * candidates whose bounds reach it too are scored. */
static void score_within_bounds(const ranking *r) {
    const sf_search *s = r->search;
    heap h = heap_of(s, 0);
    int64_t n = s->stride;
    float bar = INFINITY;
    for (int64_t i = 0; i < s->k; i++)
        if (h.items[i] >= 0) prefetch(s->candidates + h.items[i] * n, n);
    for (int64_t i = 0; i < s->k; i++) {
        bar = fminf(bar, h.items[i] < 0 ? -INFINITY : score_of(s->queries, s->candidates + h.items[i] * n, n));
        h.items[i] = -1, h.scores[i] = -INFINITY;
    }
    for (int64_t from = 0; from < r->count; from += 4 * SF_ALIGN) {
        int64_t size = smaller(4 * SF_ALIGN, r->count - from);
        if (highest_of(r->slab + from, size) < bar) continue;
        for (int64_t j = from; j < from + size; j++) {
            if (r->slab[j] < bar || r->slab[j] <= h.scores[0]) continue;
            prefetch(s->candidates + j * n, n);
            float score = score_of(s->queries, s->candidates + j * n, n);
            if (score > h.scores[0]) replace_root(h, s->k, score, (int32_t)j);
        }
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
    }
}

static sf_status rank(sf_pool *pool, void *arguments) {
    const sf_search *s = arguments;
    if (s->query_count == 0) return SF_OK;
    ranking r = {.search = s, .pool = pool, .few = s->query_count <= FEW_QUERIES, .first = s->first};
    int64_t depth = !r.few ? s->stride : s->query_count > 1 ? FEW_QUERIES : 1;
    r.width = round_up(s->sketch ? s->last : smaller(SLAB_FLOATS / depth + 1, s->last - s->first), BLOCK);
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
    if (well && s->sketch) score_within_bounds(&r);
    if (s->k && s->last == s->candidate_count) sf_parallel(pool, tiles, sort_best, &r);
    return SF_OK;
}
