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
    float loss, gradient; /* the gradient is that of the true score */
} example_loss;

INLINE vec logits(const float *scores, negative_set r, int64_t j, int32_t answer, float sharpness) {
    vec x = load(scores + j) * sharpness - load(r.offsets + j);
    return where((ivec)load(r.keys + j) == answer, splat(-NEVER), x);
}

INLINE example_loss softmax(const sf_objective *o, float *scores, negative_set r, float truth, int32_t answer,
                       float weight) {
    float sharpness = 1 / o->scoring.temperature;
    vec top = splat(truth *= sharpness), sum = {0};
    EACH_VECTOR(j, r.n) {
        vec x = logits(scores, r, j, answer, sharpness);
        store(scores + j, x);
        top = MAXIMUM(top, x);
    }
    float shift = highest(top);
    EACH_VECTOR(j, r.n) {
        vec x = exponential(load(scores + j) - shift);
        store(scores + j, x);
        sum += x;
    }
    float others = total(sum), all = others + expf(truth - shift), step = weight * sharpness / all;
    scale(scores, scores, step, r.n);
    return (example_loss){weight * (logf(all) + shift - truth), -step * others};
}

/* The mean of margin - true score + negative's score, over the first few where it is positive. */
INLINE example_loss hinge(const sf_objective *o, float *scores, negative_set r, float truth, int32_t answer,
                     float weight) {
    float sharpness = 1 / o->scoring.temperature, slack = o->margin - truth * sharpness;
    vec found = {0}, sum = {0};
    EACH_VECTOR(j, r.n) {
        vec x = MAXIMUM(splat(0), logits(scores, r, j, answer, sharpness) + slack);
        store(scores + j, x);
        found += where(x > 0, splat(1), splat(0));
    }
    float count = total(found);
    if (count == 0) return (example_loss){0, 0};
    if (count > (float)o->max_violations) {
        int64_t j = 0;
        for (int32_t seen = 0; seen < o->max_violations; j++) seen += scores[j] > 0;
        memset(scores + j, 0, (size_t)(r.n - j) * sizeof *scores);
        count = (float)o->max_violations;
    }
    EACH_VECTOR(j, r.n) {
        sum += load(scores + j);
        store(scores + j, where(load(scores + j) > 0, splat(weight * sharpness / count), splat(0)));
    }
    return (example_loss){weight * total(sum) / count, -weight * sharpness};
}
