/* A training step. For each chunk of examples that share their negatives:
 *
 *   1. by negative   draw, sum and pack the negatives N
 *   2. by example    queries Q;  scores = Q N';  G = the loss's gradient;  dQ = G N
 *   3. by negative   dN = G' Q
 *
 * and then, by row, one update for the whole step. Chunks go to a thread each; the three loops
 * of those left over are shared among the threads. */
#pragma once
#include "loss.h"
#include "pairing.h"
#include "product.h"
#include "score.h"
#include "update.h"

enum { TILE_HEIGHT = 66, MOST_HEIGHT = TILE_HEIGHT + TILE_ROWS };
enum { LEFT, RELATION, RIGHT, PER_EXAMPLE };

typedef struct {
    int64_t index, first, size; /* its place among the chunks, and its examples in the step */
    int32_t *keys;
    float *offsets, *negatives, *scores;
    panels negative_columns, negative_rows, query_rows;
} chunk;

typedef struct {
    _Alignas(64) terms list;
    grouping groups;
    chunk own;
    float *queries, *query_gradients, *pulling, *scratch;
} worker;

typedef struct {
    const sf_training *t;
    sf_pool *pool;
    worker *workers;
    /* The negatives of every chunk, then PER_EXAMPLE for each example. A side's row of
     * `gradients` holds its sum until its gradient takes that place. */
    side *sides;
    float *gradients, *losses;
    int64_t negatives, padded, score_row, examples;
    uint64_t key;
    int64_t start, size, chunks, height; /* this step's place in the epoch, and its shape */
    float rate;
} step;

INLINE float *row_of(const step *s, const side *x) {
    return s->gradients + (x - s->sides) * s->t->table.stride;
}

INLINE side *negative_sides(const step *s, const chunk *c) { return s->sides + c->index * s->negatives; }

INLINE side *example_sides(const step *s, int64_t example) {
    return s->sides + s->chunks * s->negatives + example * PER_EXAMPLE;
}

INLINE void measure(const step *s, side *x) {
    const float *g = row_of(s, x);
    if (s->t->optimizer.method == SF_ADAGRAD_ROW)
        x->energy = dot(g, g, s->t->table.stride) / (float)s->t->table.dim;
}

/* Readies SF_ALIGN negatives. They are stratified: each comes from its own slice of the
 * distribution, starting from a random slice. */
static void gather_negatives(const step *s, chunk *c, int64_t first, worker *w) {
    const sf_training *t = s->t;
    const sf_candidates *from = &t->candidates;
    int64_t n = t->table.stride, count = smaller(SF_ALIGN, s->negatives - first), found[SF_ALIGN];
    uint64_t shared = derive(s->key, -2 - c->index), random = derive(shared, first);
    side *sides = negative_sides(s, c);
    if (from->cumulative) {
        double points[SF_ALIGN];
        int64_t slice = (below(&shared, s->negatives) + first) % s->negatives;
        for (int i = 0; i < SF_ALIGN; i++, slice = slice + 1 < s->negatives ? slice + 1 : 0)
            points[i] = ((double)slice + uniform(&random)) / (double)s->negatives;
        find_candidates(from, points, found);
    }
    bool correct = from->cumulative && t->objective.loss == SF_SOFTMAX && t->objective.correct_sampling;
    for (int64_t j = first; j < first + count; j++) {
        int64_t i = from->cumulative ? found[j - first] : j;
        double share = correct ? from->cumulative[i + 1] - from->cumulative[i] : 0;
        place p = {0};
        c->keys[j] = from->items[i];
        c->offsets[j] = share > 0 ? logf((float)(share * (double)s->negatives)) : 0;
        if (t->records.pairing == SF_ONE_REST) p = in_record(&t->records, c->keys[j], &random);
        sides[j] = draw_right(t, c->keys[j], p, &w->list, &random);
        prefetch_side(&sides[j], &t->table);
    }
    for (int64_t j = first; j < first + count; j++) {
        float *vector = c->negatives + j * n;
        sum_side(vector, &sides[j], &t->table);
        finish_side(vector, &sides[j], vector, NULL, &t->objective.scoring, n);
        pack_row(c->negative_rows, j, vector);
    }
    pack_columns(c->negative_columns, first, c->negatives + first * n, count);
}

typedef struct {
    int32_t answer;
    float weight, truth, pull; /* the true pair's score, and the loss's gradient for it */
} example;

static void draw_examples(const step *s, int64_t first, int64_t count, example *out, worker *w) {
    const sf_training *t = s->t;
    const sf_records *r = &t->records;
    int64_t chosen[MOST_HEIGHT];
    for (int64_t i = 0; i < count; i++) {
        chosen[i] = shuffled(t->steps.key, s->start + first + i, s->examples);
        prefetch_example(r, chosen[i]);
    }
    if (r->bags.items && !r->owners) {
        for (int64_t i = 0; i < count; i++) prefetch_input(t, chosen[i], false);
        for (int64_t i = 0; i < count; i++) prefetch_input(t, chosen[i], true);
    }
    for (int64_t i = 0; i < count; i++) {
        uint64_t random = derive(s->key, first + i);
        place p = locate(r, chosen[i], &random);
        side *x = example_sides(s, first + i);
        out[i].answer = answer_key(r, p);
        out[i].weight = t->objective.weight * list_weight(r->members, p.pivot);
        x[LEFT] = draw_left(t, p, &w->list, &random);
        x[RELATION] = open_side(&w->list, false);
        if (r->relations) add_name(&x[RELATION], &t->table, r->relations[p.record]);
        x[RIGHT] = draw_right(t, out[i].answer, p, &w->list, &random);
    }
}

/* From the gradient `g` of an example's query to those of its three sides. */
INLINE void backpropagate(const step *s, side *x, example e, const float *query, float *g,
                          float *scratch) {
    const sf_objective objective = s->t->objective, *o = &objective;
    int64_t n = s->t->table.stride;
    float *left = row_of(s, &x[LEFT]), *relation = left + RELATION * n, *right = left + RIGHT * n;
    float decay = e.weight * o->regularization, *answer = scratch, *pulled = scratch + n;
    if (e.pull == 0 && decay == 0) { /* the loss is content with it, so it moves nothing */
        for (int i = 0; i < PER_EXAMPLE; i++) x[i].count = 0;
        return;
    }
    EACH_VECTOR(i, n) {
        store(answer + i, load(right + i) * x[RIGHT].factor);
        store(g + i, load(g + i) + e.pull * load(answer + i));
        store(pulled + i, e.pull * load(query + i));
    }
    undo_factor(g, &x[LEFT], query, o, n);
    undo_factor(pulled, &x[RIGHT], answer, o, n);
    /* The penalty is on the sum times its dot factor, so that long bags pay no more than short. */
    bool sized = o->scoring.similarity == SF_DOT;
    float left_size = sized ? x[LEFT].factor : 1, right_size = sized ? x[RIGHT].factor : 1;
    bool related = x[RELATION].count;
    EACH_VECTOR(i, n) {
        vec a = load(left + i), b = load(right + i), back = load(g + i);
        if (related) {
            vec r = load(relation + i);
            store(relation + i, operate_backward(o->scoring.op, back, a, r).relation + penalty(o, decay, r));
            back = operate_backward(o->scoring.op, back, a, r).input;
        }
        store(left + i, back + penalty(o, decay * left_size, a * left_size));
        store(right + i, load(pulled + i) + penalty(o, decay * right_size, b * right_size));
    }
    for (int i = 0; i < PER_EXAMPLE; i++)
        if (x[i].count) measure(s, &x[i]);
}

static void score_examples(const step *s, chunk *c, int64_t first, int64_t height, worker *w) {
    const sf_training *t = s->t;
    const sf_objective *o = &t->objective;
    int64_t n = t->table.stride, count = smaller(height, c->size - first), at = c->first + first;
    int64_t row = n + SF_ALIGN;
    float *scores = c->scores + first * s->score_row;
    example examples[MOST_HEIGHT];
    draw_examples(s, at, count, examples, w);
    for (int64_t i = 0; i < count; i++) {
        side *x = example_sides(s, at + i);
        float *sums = row_of(s, x), *query = w->queries + i * row;
        for (int j = 0; j < PER_EXAMPLE; j++) {
            if (i + 2 < count) prefetch_side(&x[2 * PER_EXAMPLE + j], &t->table);
            if (j != RELATION || x[j].count) sum_side(sums + j * n, &x[j], &t->table);
        }
        finish_side(query, &x[LEFT], sums, x[RELATION].count ? sums + RELATION * n : NULL, &o->scoring, n);
        pack_row(c->query_rows, first + i, query);
        x[RIGHT].factor = similarity_factor(&o->scoring, sums + RIGHT * n, x[RIGHT].size, n);
        examples[i].truth = dot(query, sums + RIGHT * n, n) * x[RIGHT].factor;
    }
    product(count, n, (strided){w->queries, row, 1}, c->negative_columns, scores, s->score_row);
    negative_set r = {s->padded, c->keys, c->offsets};
    for (int64_t i = 0; i < count; i++) {
        example *e = &examples[i];
        float *own = scores + i * s->score_row;
        example_loss v = o->loss == SF_HINGE ? hinge(o, own, r, e->truth, e->answer, e->weight)
                                        : softmax(o, own, r, e->truth, e->answer, e->weight);
        s->losses[at + i] = v.loss;
        e->pull = v.gradient;
    }
    /* Under the hinge many rows of G are zeros, and the others close up to skip them. */
    int64_t places[MOST_HEIGHT], busy = 0;
    float *pulling = o->loss == SF_HINGE ? w->pulling : scores;
    for (int64_t i = 0; i < count; i++) {
        places[i] = busy;
        if (pulling != scores) scale(pulling + busy * s->score_row, scores + i * s->score_row, 1, s->padded);
        busy += pulling == scores || examples[i].pull != 0 || o->regularization != 0;
    }
    product(busy, s->negatives, (strided){pulling, s->score_row, 1}, c->negative_rows,
            w->query_gradients, row);
    for (int64_t i = 0; i < count; i++)
        backpropagate(s, example_sides(s, at + i), examples[i], w->queries + i * row,
                      w->query_gradients + places[i] * row, w->scratch);
}

static void push_negatives(const step *s, chunk *c, int64_t first, int64_t height) {
    int64_t n = s->t->table.stride, count = smaller(height, s->negatives - first);
    side *x = negative_sides(s, c) + first;
    product(count, c->size, (strided){c->scores + first, 1, s->score_row}, c->query_rows,
            row_of(s, x), n);
    for (int64_t j = 0; j < count; j++) {
        undo_factor(row_of(s, x + j), x + j, c->negatives + (first + j) * n, &s->t->objective, n);
        measure(s, x + j);
    }
}

INLINE chunk *open_chunk(const step *s, chunk *c, int64_t index) {
    c->index = index;
    c->first = index * s->t->objective.chunk;
    c->size = smaller(s->t->objective.chunk, s->size - c->first);
    return c;
}

static void whole_chunk(void *context, int64_t index, int thread) {
    const step *s = context;
    worker *w = &s->workers[thread];
    chunk *c = open_chunk(s, &w->own, index);
    for (int64_t j = 0; j < s->negatives; j += SF_ALIGN) gather_negatives(s, c, j, w);
    for (int64_t i = 0; i < c->size; i += TILE_HEIGHT) score_examples(s, c, i, TILE_HEIGHT, w);
    for (int64_t j = 0; j < s->negatives; j += TILE_HEIGHT) push_negatives(s, c, j, TILE_HEIGHT);
}

static void share_gather(void *context, int64_t item, int thread) {
    const step *s = context;
    gather_negatives(s, &s->workers[0].own, item * SF_ALIGN, &s->workers[thread]);
}

static void share_score(void *context, int64_t item, int thread) {
    const step *s = context;
    score_examples(s, &s->workers[0].own, item * s->height, s->height, &s->workers[thread]);
}

static void share_push(void *context, int64_t item, int thread) {
    const step *s = context;
    (void)thread;
    push_negatives(s, &s->workers[0].own, item * s->height, s->height);
}

static void share_update(void *context, int64_t owner, int thread) {
    const step *s = context;
    worker *w = &s->workers[thread];
    int64_t count = 0;
    bool failed = false;
    for (int i = 0; i < sf_threads(s->pool); i++) {
        count += s->workers[i].list.count;
        failed |= s->workers[i].list.failed;
    }
    if (failed || !fit_grouping(&w->groups, count)) {
        sf_fail(s->pool, SF_NO_MEMORY);
        return;
    }
    int64_t claimed = claim_terms(&w->groups, s->sides, example_sides(s, s->size) - s->sides,
                                  s->t->optimizer.method == SF_ADAGRAD_ROW, (int)owner,
                                  sf_threads(s->pool));
    int64_t groups = group_claims(&w->groups, claimed);
    if (!update_rows(s->t, &w->groups, groups, s->sides, s->gradients, s->rate, w->scratch))
        sf_fail(s->pool, SF_NOT_FINITE);
}

static void share_rows(step *s, int64_t rows, sf_work *work) {
    s->height = tile_height(rows, TILE_HEIGHT, sf_threads(s->pool));
    sf_parallel(s->pool, pieces(rows, s->height), work, s);
}

static bool take_step(step *s) {
    for (int i = 0; i < sf_threads(s->pool); i++) s->workers[i].list.count = 0;
    int64_t whole = s->chunks - s->chunks % sf_threads(s->pool);
    sf_parallel(s->pool, whole, whole_chunk, s);
    for (int64_t i = whole; i < s->chunks; i++) {
        chunk *c = open_chunk(s, &s->workers[0].own, i);
        sf_parallel(s->pool, s->padded / SF_ALIGN, share_gather, s);
        share_rows(s, c->size, share_score);
        share_rows(s, s->negatives, share_push);
    }
    return sf_parallel(s->pool, sf_threads(s->pool), share_update, s);
}

INLINE float *floats(const step *s, int64_t rows, int64_t columns) {
    return sf_allocate(s->pool, rows, columns * (int64_t)sizeof(float));
}

static void equip(const step *s, worker *w, bool with_chunk) {
    int64_t n = s->t->table.stride, size = s->t->objective.chunk;
    *w = (worker){.queries = floats(s, MOST_HEIGHT, n + SF_ALIGN),
                  .query_gradients = floats(s, MOST_HEIGHT, n + SF_ALIGN),
                  .pulling = floats(s, s->t->objective.loss == SF_HINGE ? MOST_HEIGHT : 0, s->score_row),
                  .scratch = floats(s, 2, n)};
    if (!with_chunk) return;
    w->own = (chunk){.keys = sf_allocate(s->pool, s->padded, sizeof(int32_t)),
                     .offsets = floats(s, s->padded, 1),
                     .negatives = floats(s, s->negatives, n),
                     .scores = floats(s, size, s->score_row),
                     .negative_columns = {floats(s, s->padded, n), n, s->padded},
                     .negative_rows = {floats(s, s->negatives, n), s->negatives, n},
                     .query_rows = {floats(s, size, n), size, n}};
    for (int64_t j = s->negatives; w->own.offsets && w->own.keys && j < s->padded; j++)
        w->own.offsets[j] = NEVER, w->own.keys[j] = -1;
}

static sf_status train(sf_pool *pool, void *arguments) {
    sf_training *t = arguments;
    int64_t batch = t->objective.batch, chunks = pieces(batch, t->objective.chunk);
    step s = {.t = t, .pool = pool, .examples = example_count(&t->records)};
    s.negatives = t->candidates.cumulative ? t->candidates.negatives : t->candidates.count;
    s.padded = round_up(s.negatives, SF_ALIGN);
    s.score_row = s.padded | SF_ALIGN; /* an odd number of cache lines spreads over the cache */
    int64_t sides = chunks * s.negatives + batch * PER_EXAMPLE;
    s.sides = sf_allocate(pool, sides, sizeof(side));
    s.gradients = floats(&s, sides, t->table.stride);
    s.losses = floats(&s, batch, 1);
    s.workers = sf_allocate(pool, sf_threads(pool), sizeof(worker));
    if (!s.sides || !s.workers) return SF_NO_MEMORY;
    for (int i = 0; i < sf_threads(pool); i++) equip(&s, &s.workers[i], i == 0 || chunks >= sf_threads(pool));

    t->loss = 0, t->examples = 0;
    for (int64_t i = t->steps.first; i < t->steps.last; i++) {
        s.key = derive(t->steps.key, i);
        s.start = i * batch;
        s.size = smaller(batch, s.examples - s.start);
        s.chunks = pieces(s.size, t->objective.chunk);
        double done = (double)s.start / (double)s.examples;
        s.rate = (float)(t->steps.start_rate + done * (t->steps.end_rate - t->steps.start_rate));
        if (!take_step(&s)) break;
        for (int64_t j = 0; j < s.size; j++) t->loss += s.losses[j];
        t->examples += s.size;
    }
    for (int i = 0; i < sf_threads(pool); i++) {
        free(s.workers[i].list.at);
        free_grouping(&s.workers[i].groups);
    }
    return isfinite(t->loss) ? SF_OK : SF_NOT_FINITE;
}
