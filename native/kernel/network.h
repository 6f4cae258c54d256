/* The second stage's network: two hidden layers, the first scaled and shifted for each relation.
 *
 *   score = base + out . relu(relu((x first) * (1 + scale) + shift + bias) second + bias)
 *
 * It takes one list of rows at a time, as three matrix products forward and back. */
#pragma once
#include "product.h"
#include "random.h"

enum { HIDDEN = SF_HIDDEN, LISTS_AT_A_TIME = 16 };
/* Where each part lies among the weights. A relation has a scale and a shift. */
enum {
    FIRST = 0,
    SECOND = FIRST + SF_FEATURES * HIDDEN,
    FIRST_BIAS = SECOND + HIDDEN * HIDDEN,
    SECOND_BIAS = FIRST_BIAS + HIDDEN,
    OUT = SECOND_BIAS + HIDDEN,
    OUT_BIAS = OUT + HIDDEN,
    RELATIONS = OUT_BIAS + SF_ALIGN
};
_Static_assert((int)RELATIONS == (int)SF_SHARED_WEIGHTS, "the header states the number of weights");

typedef struct {
    const float *weights;
    panels first, second, second_transposed;
} layers;

/* One list's numbers on their way through. */
typedef struct {
    float *bases, *inputs, *mixed, *lower, *upper, *scores;
} activations;

INLINE float *matrix(sf_pool *pool, int64_t rows, int64_t columns) {
    return sf_allocate(pool, rows, columns * (int64_t)sizeof(float));
}

static layers new_layers(sf_pool *pool, const float *weights) {
    return (layers){weights, {matrix(pool, SF_FEATURES, HIDDEN), SF_FEATURES, HIDDEN},
                    {matrix(pool, HIDDEN, HIDDEN), HIDDEN, HIDDEN}, {matrix(pool, HIDDEN, HIDDEN), HIDDEN, HIDDEN}};
}

static activations new_activations(sf_pool *pool, int64_t rows) {
    return (activations){matrix(pool, rows, 1), matrix(pool, rows, SF_FEATURES), matrix(pool, rows, HIDDEN),
                         matrix(pool, rows, HIDDEN), matrix(pool, rows, HIDDEN), matrix(pool, rows, 1)};
}

static void pack_layers(layers n) {
    for (int64_t k = 0; k < SF_FEATURES; k++) pack_row(n.first, k, n.weights + FIRST + k * HIDDEN);
    for (int64_t k = 0; k < HIDDEN; k++) pack_row(n.second, k, n.weights + SECOND + k * HIDDEN);
    for (int64_t k = 0; k < HIDDEN; k += SF_ALIGN)
        pack_columns(n.second_transposed, k, n.weights + SECOND + k * HIDDEN, SF_ALIGN);
}

INLINE int64_t list_size(const sf_lists *l, int64_t list) { return l->offsets[list + 1] - l->offsets[list]; }

/* Makes a row of the lists the network's ith. */
INLINE void standardize(const sf_lists *l, int64_t row, activations a, int64_t i) {
    const int16_t *restrict features = l->features + row * SF_FEATURES;
    const float *restrict means = l->means, *restrict scales = l->scales;
    float *restrict inputs = a.inputs + i * SF_FEATURES;
    for (int j = 0; j < SF_FEATURES; j++) inputs[j] = ((float)features[j] - means[j]) * scales[j];
    a.bases[i] = l->bases[row];
}

static void forward(layers n, int64_t relation_number, int64_t rows, activations a) {
    const float *w = n.weights, *relation = w + RELATIONS + relation_number * 2 * HIDDEN;
    product(rows, SF_FEATURES, (strided){a.inputs, SF_FEATURES, 1}, n.first, a.mixed, HIDDEN);
    for (int64_t i = 0; i < rows; i++) EACH_VECTOR(j, HIDDEN) {
        vec x = load(a.mixed + i * HIDDEN + j) * (1 + load(relation + j));
        store(a.lower + i * HIDDEN + j, MAXIMUM(splat(0), x + load(relation + HIDDEN + j) + load(w + FIRST_BIAS + j)));
    }
    product(rows, HIDDEN, (strided){a.lower, HIDDEN, 1}, n.second, a.upper, HIDDEN);
    for (int64_t i = 0; i < rows; i++) {
        float *upper = a.upper + i * HIDDEN;
        EACH_VECTOR(j, HIDDEN) store(upper + j, MAXIMUM(splat(0), load(upper + j) + load(w + SECOND_BIAS + j)));
        a.scores[i] = a.bases[i] + w[OUT_BIAS] + dot(upper, w + OUT, HIDDEN);
    }
}

/* Turns the scores into the loss's gradient, and returns the loss. Each right row meets the wrong
 * ones in a softmax or, for `logistic`, each row stands alone. A base of -inf leaves a row out. */
static float list_loss(float *scores, const uint8_t *right, int64_t rows, bool logistic) {
    float top = -INFINITY, wrong = 0, pull = 0, loss = 0;
    for (int64_t i = 0; i < rows; i++) top = scores[i] > top ? scores[i] : top;
    for (int64_t i = 0; i < rows; i++) {
        scores[i] = logistic ? 1 / (1 + expf(-scores[i])) : expf(scores[i] - top);
        wrong += right[i] ? 0 : scores[i];
    }
    for (int64_t i = 0; i < rows; i++) {
        if (!logistic && !right[i]) continue;
        float all = logistic ? 1 : scores[i] + wrong + 1e-30f;
        loss -= logf((right[i] ? scores[i] / all : 1 - scores[i]) + 1e-30f);
        pull += 1 / all;
        scores[i] = scores[i] / all - right[i];
    }
    for (int64_t i = 0; !logistic && i < rows; i++) scores[i] *= right[i] ? 1 : pull;
    return loss;
}

/* Adds a' b to `gradient`, for `rows` rows of a (`width` wide) and of b (HIDDEN wide). */
static void add_outer(float *gradient, const float *a, int64_t width, const float *b, int64_t rows, float *packed,
                      float *scratch) {
    panels right = {packed, rows, HIDDEN};
    for (int64_t i = 0; i < rows; i++) pack_row(right, i, b + i * HIDDEN);
    product(width, rows, (strided){a, 1, width}, right, scratch, HIDDEN);
    add_scaled(gradient, scratch, 1, width * HIDDEN);
}

/* Rows of next to no gradient are most of a list. The others close up, and go back alone. */
static int64_t close_up(activations a, const float *chances, int64_t rows) {
    int64_t kept = 0;
    for (int64_t i = 0; i < rows; i++) {
        if (fabsf(a.scores[i]) * chances[i] < 1e-3f) continue;
        a.scores[kept] = a.scores[i];
        scale(a.inputs + kept * SF_FEATURES, a.inputs + i * SF_FEATURES, 1, SF_FEATURES);
        scale(a.mixed + kept * HIDDEN, a.mixed + i * HIDDEN, 1, HIDDEN);
        scale(a.lower + kept * HIDDEN, a.lower + i * HIDDEN, 1, HIDDEN);
        scale(a.upper + kept++ * HIDDEN, a.upper + i * HIDDEN, 1, HIDDEN);
    }
    return kept;
}

static void backward(layers n, int64_t relation, int64_t rows, activations a, float *gradient, float *back,
                     float *packed, float *scratch) {
    const float *w = n.weights;
    relation = RELATIONS + relation * 2 * HIDDEN;
    for (int64_t i = 0; i < rows; i++) {
        float *upper = a.upper + i * HIDDEN;
        gradient[OUT_BIAS] += a.scores[i];
        add_scaled(gradient + OUT, upper, a.scores[i], HIDDEN);
        EACH_VECTOR(j, HIDDEN) store(upper + j, where(load(upper + j) > 0, load(w + OUT + j) * a.scores[i], splat(0)));
        add_scaled(gradient + SECOND_BIAS, upper, 1, HIDDEN);
    }
    add_outer(gradient + SECOND, a.lower, HIDDEN, a.upper, rows, packed, scratch);
    product(rows, HIDDEN, (strided){a.upper, HIDDEN, 1}, n.second_transposed, back, HIDDEN);
    for (int64_t i = 0; i < rows; i++) EACH_VECTOR(j, HIDDEN) {
        vec g = where(load(a.lower + i * HIDDEN + j) > 0, load(back + i * HIDDEN + j), splat(0));
        store(gradient + FIRST_BIAS + j, load(gradient + FIRST_BIAS + j) + g);
        store(gradient + relation + j, load(gradient + relation + j) + g * load(a.mixed + i * HIDDEN + j));
        store(gradient + relation + HIDDEN + j, load(gradient + relation + HIDDEN + j) + g);
        store(back + i * HIDDEN + j, g * (1 + load(w + relation + j)));
    }
    add_outer(gradient + FIRST, a.inputs, SF_FEATURES, back, rows, packed, scratch);
}

/* One step of AdamW. It leaves the gradient at zero. */
static void adam(const sf_learning *t, int64_t count, float *gradient, float *moments, float rate, int64_t step) {
    float first = 1 / (1 - powf(0.9f, (float)step)), second = 1 / (1 - powf(0.99f, (float)step));
    EACH_VECTOR(i, count) {
        vec g = load(gradient + i), mean = 0.9f * load(moments + i) + 0.1f * g;
        vec square = 0.99f * load(moments + count + i) + 0.01f * g * g;
        store(moments + i, mean), store(moments + count + i, square), store(gradient + i, splat(0));
        vec kept = load(t->weights + i) * (1 - rate * (i < RELATIONS ? t->decay : t->relation_decay));
        store(t->weights + i, kept - rate * first * mean / (ROOT(square * second) + 1e-6f));
    }
}

/* Most wrong rows of a list are far behind, and teach little. So once a row has been seen, it is
 * drawn with a chance that follows its last gradient, and then stands for those not drawn. */
static const float SURE_GRADIENT = 0.02f, LEAST_CHANCE = 0.1f;

typedef struct {
    float *chances; /* by row */
    int64_t *rows;  /* those drawn from one list, each with its chance and whether it is right */
    float *drawn;
    uint8_t *right;
} drawing;

static int64_t draw_rows(const sf_learning *t, int64_t turn, drawing d, activations a) {
    const sf_lists *l = &t->lists;
    int64_t count = 0, list = t->order[turn];
    double point = (double)(derive(0, turn) >> 48) / (1 << 16);
    for (int64_t row = l->offsets[list]; row < l->offsets[list + 1]; row++) { /* at even intervals */
        int64_t before = (int64_t)point;
        point += d.chances[row];
        d.rows[count] = row, count += (int64_t)point > before;
    }
    for (int64_t i = 0; i < count; i++) prefetch((const void *)(l->features + d.rows[i] * SF_FEATURES), SF_FEATURES / 2);
    for (int64_t i = 0; i < count; i++) {
        standardize(l, d.rows[i], a, i);
        d.drawn[i] = d.chances[d.rows[i]], d.right[i] = t->right[d.rows[i]];
        a.bases[i] -= logf(d.drawn[i]);
    }
    return count;
}

static void set_chances(drawing d, const float *gradients, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float chance = d.drawn[i] * gradients[i] / SURE_GRADIENT;
        d.chances[d.rows[i]] = d.right[i] || chance > 1 ? 1 : chance > LEAST_CHANCE ? chance : LEAST_CHANCE;
    }
}

static sf_status learn(sf_pool *pool, void *arguments) {
    sf_learning *t = arguments;
    const sf_lists *l = &t->lists;
    int64_t count = RELATIONS + l->relation_count * 2 * HIDDEN, steps = pieces(t->count, t->batch);
    layers n = new_layers(pool, t->weights);
    activations a = new_activations(pool, l->longest);
    float *gradient = sf_allocate_zeros(pool, count, sizeof(float)), *back = matrix(pool, l->longest, HIDDEN);
    float *moments = sf_allocate_zeros(pool, 2 * count, sizeof(float)), *packed = matrix(pool, l->longest, HIDDEN);
    float *scratch = matrix(pool, SF_FEATURES, HIDDEN);
    drawing d = {matrix(pool, l->offsets[l->count], 1), sf_allocate(pool, l->longest, sizeof(int64_t)),
                 matrix(pool, l->longest, 1), sf_allocate(pool, l->longest, 1)};
    for (int64_t row = 0; d.chances && row < l->offsets[l->count]; row++) d.chances[row] = 1;
    for (int64_t step = 0; step < steps && sf_goes_on(pool); step++) {
        pack_layers(n);
        for (int64_t i = step * t->batch; i < smaller(t->count, (step + 1) * t->batch); i++) {
            int64_t relation = l->relations[t->order[i]], rows = draw_rows(t, i, d, a);
            forward(n, relation, rows, a);
            t->loss += list_loss(a.scores, d.right, rows, t->logistic);
            if (!t->logistic) set_chances(d, a.scores, rows);
            if ((rows = close_up(a, d.drawn, rows))) backward(n, relation, rows, a, gradient, back, packed, scratch);
        }
        float done = (float)step / (float)steps, warm = (float)(step + 1) / (0.05f * (float)steps + 1);
        adam(t, count, gradient, moments, t->rate * fminf(warm, 1 - done), step + 1);
    }
    return isfinite(t->loss) ? SF_OK : SF_NOT_FINITE;
}

typedef struct {
    const sf_weighing *w;
    layers *networks;
    activations *scratch;
} weighing;

static void weigh_lists(void *context, int64_t item, int thread) {
    const weighing *job = context;
    const sf_lists *l = &job->w->lists;
    activations a = job->scratch[thread];
    for (int64_t list = item * LISTS_AT_A_TIME; list < smaller(l->count, (item + 1) * LISTS_AT_A_TIME); list++) {
        float *out = job->w->scores + l->offsets[list];
        int32_t first = job->w->chosen ? job->w->chosen[list] : 0, count = job->w->chosen ? 1 : job->w->networks;
        for (int64_t i = 0; i < list_size(l, list); i++) standardize(l, l->offsets[list] + i, a, i);
        for (int32_t k = first; k < first + count; k++) {
            forward(job->networks[k], l->relations[list], list_size(l, list), a);
            for (int64_t i = 0; i < list_size(l, list); i++) out[i] += a.scores[i] / (float)count;
        }
    }
}

static sf_status weigh(sf_pool *pool, void *arguments) {
    const sf_weighing *w = arguments;
    weighing job = {w, sf_allocate(pool, w->networks, sizeof(layers)),
                    sf_allocate(pool, sf_threads(pool), sizeof(activations))};
    if (!job.networks || !job.scratch) return SF_NO_MEMORY;
    for (int i = 0; i < sf_threads(pool); i++) job.scratch[i] = new_activations(pool, w->lists.longest);
    for (int64_t k = 0; k < w->networks; k++) {
        job.networks[k] = new_layers(pool, w->weights + k * (RELATIONS + w->lists.relation_count * 2 * HIDDEN));
        if (sf_goes_on(pool)) pack_layers(job.networks[k]);
    }
    sf_parallel(pool, pieces(w->lists.count, LISTS_AT_A_TIME), weigh_lists, &job);
    return SF_OK;
}
