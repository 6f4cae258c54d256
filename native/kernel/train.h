/* A training step. For each chunk of examples that share their negatives:
 *
 *   1. by negative   draw, sum and pack the negatives N
 *   2. by example    queries Q;  scores = Q N';  G = the loss's gradient;  dQ = G N
 *   3. by negative   dN = G' Q
 *
 * and then, by row, one update for the whole step. An example is a query with one or more answers,
 * which share its row of scores. Chunks go to a thread each; the three loops of those left over are
 * shared among the threads. */
#pragma once
#include "loss.h"
#include "pairing.h"
#include "product.h"
#include "score.h"
#include "update.h"

enum { TILE_HEIGHT = 66, MOST_HEIGHT = TILE_HEIGHT + TILE_ROWS };
enum { LEFT, RELATION, RIGHT }; /* an example's sides; each answer has a right one */

typedef struct {
    int64_t index, first, size; /* its place among the chunks, and its examples in the step */
    int32_t *keys;
    float *offsets, *negatives, *pushes; /* the last is G, in words across the examples */
    panels negative_columns, negative_rows, query_rows;
} chunk;

typedef struct {
    _Alignas(64) terms list;
    grouping groups;
    chunk chunk;
    float *queries, *query_gradients, *scores, *words, *scratch;
    int64_t answered;
} worker;

typedef struct {
    const sf_training *t;
    sf_pool *pool;
    worker *workers;
    /* The negatives of every chunk, then `per_example` for each example. A side's row of
     * `gradients` holds its sum until its gradient takes that place. */
    side *sides;
    float *gradients, *losses;
    int64_t negatives, padded, score_row, examples, per_example;
    uint64_t key;
    int64_t start, size, chunks, height; /* this step's place in the epoch, and its shape */
    float rate;
} step;

INLINE float *row_of(const step *s, const side *x) {
    return s->gradients + (x - s->sides) * s->t->table.stride;
}

INLINE side *negative_sides(const step *s, const chunk *c) { return s->sides + c->index * s->negatives; }

INLINE side *example_sides(const step *s, int64_t i) {
    return s->sides + s->chunks * s->negatives + i * s->per_example;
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
        pack_along(w->words + (j - first) * c->negative_columns.depth, vector, n);
    }
    pack_columns(c->negative_columns, first, w->words, count);
}

static void draw_examples(const step *s, int64_t first, int64_t count, example *out, worker *w) {
    const sf_training *t = s->t;
    const sf_records *r = &t->records;
    int64_t chosen[MOST_HEIGHT];
    for (int64_t i = 0; i < count; i++) {
        chosen[i] = shuffled(t->steps.key, s->start + first + i, s->examples);
        prefetch_example(r, chosen[i]);
    }
    if (r->owners && by_record(r))
        for (int64_t i = 0; i < count; i++) __builtin_prefetch(r->members.items + r->members.offsets[chosen[i]]);
    if (r->bags.items && (!r->owners || by_record(r))) {
        for (int64_t i = 0; i < count; i++) prefetch_input(t, chosen[i], false);
        for (int64_t i = 0; i < count; i++) prefetch_input(t, chosen[i], true);
    }
    for (int64_t i = 0; i < count; i++) {
        uint64_t random = derive(s->key, first + i);
        place p = locate(r, chosen[i], &random);
        side *x = example_sides(s, first + i);
        x[LEFT] = draw_left(t, p, &w->list, &random);
        x[RELATION] = open_side(&w->list, false);
        if (r->relations) add_name(&x[RELATION], &t->table, r->relations[p.record]);
        example *e = &out[i];
        e->count = r->answers > 1 ? (int)(p.end - p.first) : 1, e->weight = 0;
        for (int a = 0; a < e->count; a++, p.pivot++) {
            e->answers[a].key = answer_key(r, p);
            e->answers[a].correction = t->candidates.corrections ? t->candidates.corrections[e->answers[a].key] : 0;
            e->weight += e->answers[a].weight = t->objective.weight * list_weight(r->members, p.pivot);
            x[RIGHT + a] = draw_right(t, e->answers[a].key, p, &w->list, &random);
        }
        for (int a = e->count; a < r->answers; a++) x[RIGHT + a] = open_side(&w->list, true);
        w->answered += e->count;
    }
}

/* The penalty is on a side's sum times its dot factor, so that long bags pay no more than short. */
INLINE vec side_penalty(const sf_objective *o, float weight, float factor, vec sum) {
    float size = o->scoring.similarity == SF_DOT ? factor : 1;
    return penalty(o, weight * o->regularization * size, sum * size);
}

/* From the gradient `g` that the negatives give an example's query, to those of all its sides. */
INLINE void backpropagate(const step *s, side *x, const example *e, const float *query, float *g) {
    const sf_objective objective = s->t->objective, *o = &objective;
    int64_t n = s->t->table.stride;
    float *left = row_of(s, &x[LEFT]), *relation = left + RELATION * n;
    for (int a = 0; a < e->count; a++) {
        answer this = e->answers[a];
        float *right = left + (RIGHT + a) * n, factor = x[RIGHT + a].factor;
        /* As in undo_factor, where a cosine's dot product is already known. */
        float along = o->exact_gradient && o->scoring.similarity == SF_COSINE ? this.score * factor : 0;
        float pull = o->exact_gradient ? this.pull * factor : this.pull;
        EACH_VECTOR(i, n) {
            vec b = load(right + i);
            store(g + i, load(g + i) + this.pull * factor * b);
            store(right + i, pull * (load(query + i) - along * b) + side_penalty(o, this.weight, factor, b));
        }
    }
    undo_factor(g, &x[LEFT], query, o, n);
    bool related = x[RELATION].count;
    float weight = e->weight, factor = x[LEFT].factor;
    EACH_VECTOR(i, n) {
        vec a = load(left + i), back = load(g + i);
        if (related) {
            vec r = load(relation + i);
            store(relation + i, operate_backward(o->scoring.op, back, a, r).relation + side_penalty(o, weight, 1, r));
            back = operate_backward(o->scoring.op, back, a, r).input;
        }
        store(left + i, back + side_penalty(o, weight, factor, a));
    }
    for (int i = 0; i < RIGHT + e->count; i++)
        if (x[i].count) measure(s, &x[i]);
}

/* Sums an example's sides, and scores its answers. */
INLINE void propagate(const step *s, side *x, example *e, float *query) {
    const sf_training *t = s->t;
    const sf_scoring *scoring = &t->objective.scoring;
    int64_t n = t->table.stride;
    float *sums = row_of(s, x), *relation = x[RELATION].count ? sums + RELATION * n : NULL;
    sum_side(sums, &x[LEFT], &t->table);
    if (relation) sum_side(relation, &x[RELATION], &t->table);
    finish_side(query, &x[LEFT], sums, relation, scoring, n);
    for (int a = 0; a < e->count; a++) {
        side *right = &x[RIGHT + a];
        sum_side(row_of(s, right), right, &t->table);
        right->factor = similarity_factor(scoring, row_of(s, right), right->size, n);
        e->answers[a].score = dot(query, row_of(s, right), n) * right->factor;
    }
}

static void score_examples(const step *s, chunk *c, int64_t first, int64_t height, worker *w) {
    const sf_training *t = s->t;
    const sf_objective *o = &t->objective;
    int64_t n = t->table.stride, count = smaller(height, c->size - first), at = c->first + first;
    int64_t row = n + SF_ALIGN;
    example examples[MOST_HEIGHT];
    draw_examples(s, at, count, examples, w);
    for (int64_t i = 0; i < count; i++) {
        for (int j = 0; i + 2 < count && j < RIGHT + examples[i + 2].count; j++)
            prefetch_side(example_sides(s, at + i + 2) + j, &t->table);
        propagate(s, example_sides(s, at + i), &examples[i], w->queries + i * row);
        pack_row(c->query_rows, first + i, w->queries + i * row);
        pack_along(w->words + i * row, w->queries + i * row, n);
    }
    product(count, words_for(n), (strided){w->words, row, 1}, c->negative_columns, w->scores, s->score_row);

    /* An example that the loss is content with moves nothing, as is common under the hinge. The
     * other rows of G close up to skip it. */
    negative_set r = {s->padded, c->keys, c->offsets};
    int64_t busy[MOST_HEIGHT], height_of_g = 0;
    for (int64_t i = 0; i < count; i++) {
        example *e = &examples[i];
        float *scores = w->scores + i * s->score_row;
        s->losses[at + i] = o->loss == SF_HINGE ? hinge(o, scores, r, e) : softmax(o, scores, r, e);
        pack_across(c->pushes + (first + i) / PER_WORD * s->score_row, first + i, scores, s->padded);
        if (e->count == 1 && e->answers[0].pull == 0 && e->weight * o->regularization == 0) {
            for (int j = 0; j <= RIGHT; j++) example_sides(s, at + i)[j].count = 0;
        } else {
            pack_along(w->words + height_of_g * s->score_row, scores, s->padded);
            busy[height_of_g++] = i;
        }
    }
    product(height_of_g, words_for(s->negatives), (strided){w->words, s->score_row, 1}, c->negative_rows,
            w->query_gradients, row);
    for (int64_t j = 0; j < height_of_g; j++)
        backpropagate(s, example_sides(s, at + busy[j]), &examples[busy[j]], w->queries + busy[j] * row,
                      w->query_gradients + j * row);
}

static void push_negatives(const step *s, chunk *c, int64_t first, int64_t height) {
    int64_t n = s->t->table.stride, count = smaller(height, s->negatives - first);
    side *x = negative_sides(s, c) + first;
    product(count, words_for(c->size), (strided){c->pushes + first, 1, s->score_row}, c->query_rows,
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
    chunk *c = open_chunk(s, &w->chunk, index);
    for (int64_t j = 0; j < s->negatives; j += SF_ALIGN) gather_negatives(s, c, j, w);
    for (int64_t i = 0; i < c->size; i += TILE_HEIGHT) score_examples(s, c, i, TILE_HEIGHT, w);
    for (int64_t j = 0; j < s->negatives; j += TILE_HEIGHT) push_negatives(s, c, j, TILE_HEIGHT);
}

static void share_gather(void *context, int64_t item, int thread) {
    const step *s = context;
    gather_negatives(s, &s->workers[0].chunk, item * SF_ALIGN, &s->workers[thread]);
}

static void share_score(void *context, int64_t item, int thread) {
    const step *s = context;
    score_examples(s, &s->workers[0].chunk, item * s->height, s->height, &s->workers[thread]);
}

static void share_push(void *context, int64_t item, int thread) {
    const step *s = context;
    (void)thread;
    push_negatives(s, &s->workers[0].chunk, item * s->height, s->height);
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
        chunk *c = open_chunk(s, &s->workers[0].chunk, i);
        sf_parallel(s->pool, s->padded / SF_ALIGN, share_gather, s);
        share_rows(s, c->size, share_score);
        share_rows(s, s->negatives, share_push);
    }
    return sf_parallel(s->pool, sf_threads(s->pool), share_update, s);
}

INLINE float *floats(const step *s, int64_t rows, int64_t columns) {
    return sf_allocate(s->pool, rows, columns * (int64_t)sizeof(float));
}

INLINE panels panels_for(const step *s, int64_t depth, int64_t n) { return (panels){floats(s, depth, n), depth, n}; }

static void equip(const step *s, worker *w, bool with_chunk) {
    int64_t n = s->t->table.stride, size = s->t->objective.chunk;
    *w = (worker){.queries = floats(s, MOST_HEIGHT, n + SF_ALIGN),
                  .query_gradients = floats(s, MOST_HEIGHT, n + SF_ALIGN),
                  .scores = floats(s, MOST_HEIGHT, s->score_row),
                  .words = floats(s, MOST_HEIGHT, larger(n + SF_ALIGN, s->score_row)),
                  .scratch = floats(s, 1, n)};
    if (!with_chunk) return;
    w->chunk = (chunk){.keys = sf_allocate(s->pool, s->padded, sizeof(int32_t)),
                     .offsets = floats(s, s->padded, 1),
                     .negatives = floats(s, s->negatives, n),
                     .pushes = floats(s, words_for(size), s->score_row),
                     .negative_columns = panels_for(s, round_up(words_for(n), SF_ALIGN), s->padded),
                     .negative_rows = panels_for(s, words_for(s->negatives), n),
                     .query_rows = panels_for(s, words_for(size), n)};
    for (int64_t j = s->negatives; w->chunk.offsets && w->chunk.keys && j < s->padded; j++)
        w->chunk.offsets[j] = NEVER, w->chunk.keys[j] = -1;
}

static sf_status train(sf_pool *pool, void *arguments) {
    sf_training *t = arguments;
    int64_t batch = t->objective.batch, chunks = pieces(batch, t->objective.chunk);
    step s = {.t = t, .pool = pool, .examples = example_count(&t->records)};
    s.negatives = t->candidates.cumulative ? t->candidates.negatives : t->candidates.count;
    s.padded = round_up(s.negatives, SF_ALIGN);
    s.score_row = s.padded | SF_ALIGN; /* an odd number of cache lines spreads over the cache */
    s.per_example = RIGHT + t->records.answers;
    int64_t sides = chunks * s.negatives + batch * s.per_example;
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
    }
    for (int i = 0; i < sf_threads(pool); i++) {
        t->examples += s.workers[i].answered;
        free(s.workers[i].list.at);
        free_grouping(&s.workers[i].groups);
    }
    return isfinite(t->loss) ? SF_OK : SF_NOT_FINITE;
}
