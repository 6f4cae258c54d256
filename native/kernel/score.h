/* The operator, the similarity and the regulariser, each with its gradient. */
#pragma once
#include "side.h"

INLINE vec operate(sf_operator op, vec x, vec relation) {
    switch (op) {
    case SF_ADD: return x + relation;
    case SF_DIAGONAL: return x * relation;
    case SF_COMPLEX: return complex_times(x, relation);
    case SF_CONJUGATE: return complex_times(x, conjugate(relation));
    }
    __builtin_unreachable();
}

typedef struct {
    vec input, relation;
} operands;

/* Carries the gradient `g` of operate(op, x, relation) back to x and to the relation. */
INLINE operands operate_backward(sf_operator op, vec g, vec x, vec relation) {
    switch (op) {
    case SF_ADD: return (operands){g, g};
    case SF_DIAGONAL: return (operands){g * relation, g * x};
    case SF_COMPLEX: return (operands){complex_times(g, conjugate(relation)), complex_times(g, conjugate(x))};
    case SF_CONJUGATE: return (operands){complex_times(g, relation), conjugate(complex_times(g, conjugate(x)))};
    }
    __builtin_unreachable();
}

/* The gradient of weight * sum |x|^3 (SF_N3) or weight * sum |x|^2 (SF_L2). */
INLINE vec penalty(const sf_objective *o, float weight, vec x) {
    if (weight == 0) return splat(0);
    if (o->regularizer == SF_L2) return 2 * weight * x;
    return 3 * weight * x * (o->scoring.op >= SF_COMPLEX ? modulus(x) : absolute(x));
}

INLINE float similarity_factor(const sf_scoring *scoring, const float *sum, float size, int64_t n) {
    if (scoring->similarity == SF_COSINE) return 1 / sqrtf(dot(sum, sum, n) + 1e-20f);
    if (scoring->power == 0 || size <= 1) return 1;
    return scoring->power == 0.5f ? 1 / sqrtf(size) : powf(size, -scoring->power);
}

/* The vector that a side's `sum` competes with; `relation` may be NULL. Sets s->factor. */
INLINE void finish_side(float *out, side *s, const float *sum, const float *relation,
                        const sf_scoring *scoring, int64_t n) {
    float size = s->size;
    if (relation) {
        sf_operator op = scoring->op;
        EACH_VECTOR(i, n) store(out + i, operate(op, load(sum + i), load(relation + i)));
        size += (float)scoring->extra_size;
        sum = out;
    }
    s->factor = similarity_factor(scoring, sum, size, n);
    if (sum != out || s->factor != 1) scale(out, sum, s->factor, n);
}

/* Turns the gradient `g` of a side's finished vector into that of the vector before its factor. */
INLINE void undo_factor(float *g, const side *s, const float *finished, const sf_objective *o,
                        int64_t n) {
    if (!o->exact_gradient) return;
    if (o->scoring.similarity == SF_COSINE) add_scaled(g, finished, -dot(g, finished, n), n);
    if (s->factor != 1) scale(g, g, s->factor, n);
}
