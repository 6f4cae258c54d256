/* The losses. Each turns one example's scores against the negatives into their gradients. */
#pragma once
#include "vector.h"

#define NEVER 1e30f /* taken off a score that must not count */

typedef struct {
    int64_t n;
    const int32_t *keys;
    const float *offsets; /* the sampling correction; NEVER past the last negative */
} negative_set;

typedef struct {
    int32_t key;
    float weight, score, correction, pull; /* the last is the loss's gradient for its score */
} answer;

typedef struct {
    int count;
    float weight; /* of all its answers */
    answer answers[SF_MOST_ANSWERS];
} example;

INLINE float logit(const answer *a, float sharpness) { return a->score * sharpness - a->correction; }

INLINE vec logits(const float *scores, negative_set r, int64_t j, const example *e, float sharpness) {
    vec x = load(scores + j) * sharpness - load(r.offsets + j);
    for (int a = 0; a < e->count; a++) x = where((ivec)load(r.keys + j) == e->answers[a].key, splat(-NEVER), x);
    return x;
}

/* The answers share one normaliser, in which each stands once and not by the luck of the draw. */
INLINE float softmax(const sf_objective *o, float *scores, negative_set r, example *e) {
    float sharpness = 1 / o->scoring.temperature, odds[SF_MOST_ANSWERS], answered = 0, loss = 0;
    vec top = splat(-NEVER), sum = {0};
    for (int a = 0; a < e->count; a++) top = MAXIMUM(top, splat(logit(&e->answers[a], sharpness)));
    EACH_VECTOR(j, r.n) {
        vec x = logits(scores, r, j, e, sharpness);
        store(scores + j, x);
        top = MAXIMUM(top, x);
    }
    float shift = highest(top);
    EACH_VECTOR(j, r.n) {
        vec x = exponential(load(scores + j) - shift);
        store(scores + j, x);
        sum += x;
    }
    for (int a = 0; a < e->count; a++) {
        bool repeated = false;
        for (int b = 0; b < a; b++) repeated |= e->answers[b].key == e->answers[a].key;
        answered += odds[a] = repeated ? 0 : expf(logit(&e->answers[a], sharpness) - shift);
    }
    float others = total(sum), step = sharpness / (others + answered);
    scale(scores, scores, e->weight * step, r.n);
    for (int a = 0; a < e->count; a++) {
        answer *this = &e->answers[a];
        this->pull = step * ((e->weight - this->weight) * odds[a] - this->weight * (others + (answered - odds[a])));
        loss += this->weight * (shift - logit(this, sharpness));
    }
    return loss + e->weight * logf(others + answered);
}

/* The mean of margin - true score + negative's score, over the first few where it is positive.
 * It takes one answer. */
INLINE float hinge(const sf_objective *o, float *scores, negative_set r, example *e) {
    float sharpness = 1 / o->scoring.temperature, slack = o->margin - e->answers[0].score * sharpness;
    vec found = {0}, sum = {0};
    EACH_VECTOR(j, r.n) {
        vec x = MAXIMUM(splat(0), logits(scores, r, j, e, sharpness) + slack);
        store(scores + j, x);
        found += where(x > 0, splat(1), splat(0));
    }
    float count = total(found);
    e->answers[0].pull = count ? -e->weight * sharpness : 0;
    if (count == 0) return 0;
    if (count > (float)o->max_violations) {
        int64_t j = 0;
        for (int32_t seen = 0; seen < o->max_violations; j++) seen += scores[j] > 0;
        memset(scores + j, 0, (size_t)(r.n - j) * sizeof *scores);
        count = (float)o->max_violations;
    }
    EACH_VECTOR(j, r.n) {
        sum += load(scores + j);
        store(scores + j, where(load(scores + j) > 0, splat(e->weight * sharpness / count), splat(0)));
    }
    return e->weight * total(sum) / count;
}
