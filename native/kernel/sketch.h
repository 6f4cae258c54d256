/* Candidates at a byte a number. One query's time goes on reading the candidates, and a sketch is a
 * quarter of their size. It gives an upper bound on each score, which rules out all but a few.
 *
 * SF_SKETCH_ROWS rows lie together, as SF_ALIGN words for each of their numbers. Byte b of word i is
 * from row b * SF_ALIGN + i. It is read by shifting it to the top of the word; the bytes below then
 * stay as a fraction, which was allowed for in choosing it. */
#pragma once
#include "product.h"

typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

/* Sketches `count` rows, at most SF_SKETCH_ROWS. `scratch` has room for SF_ALIGN of them. */
static void sketch_rows(int32_t *codes, float *steps, const float *rows, int64_t count, int64_t n,
                        float *scratch) {
    panels columns = {scratch, n, SF_ALIGN};
    memset(codes, 0, (size_t)n * SF_ALIGN * sizeof *codes);
    for (int b = 0; b < 4; b++) {
        int64_t first = smaller(b * SF_ALIGN, count - 1);
        pack_columns(columns, 0, rows + first * n, count - first);
        EACH_VECTOR(i, SF_ALIGN) {
            vec top = splat(1e-30f), check = {0};
            for (int64_t k = 0; k < n; k++) {
                vec x = load(panel_at(columns, k, i));
                top = MAXIMUM(top, absolute(x)), check += x * 0;
            }
            store(steps + b * SF_ALIGN + i, top / 126 + check); /* NaN stays, and is reported */
            for (int64_t k = 0; k < n; k++) {
                float *word = (float *)codes + k * SF_ALIGN + i;
                ivec below = (ivec)load(word);
                vec fraction = __builtin_convertvector(below, vec) / (float)(1 << 8 * b);
                vec wanted = load(panel_at(columns, k, i)) * (126 / top) - fraction;
                uvec byte = (uvec)__builtin_convertvector(wanted + 256.5f, ivec) & 255;
                store(word, (vec)((uvec)below | byte << 8 * b));
            }
        }
    }
}

/* How many of its steps a row's sketched score may be short: half for each number, and rounding. */
static float sketch_slack(const float *query, int64_t n) {
    vec sum = {0};
    EACH_VECTOR(k, n) sum += absolute(load(query + k));
    return total(sum) * (0.501f + 2e-5f * (float)n);
}

static void bound_scores(float *bounds, const int32_t *codes, const float *steps, const float *query,
                         int64_t n, float slack) {
    vec sums[SF_SKETCH_ROWS / LANES] = {0};
    for (int64_t k = 0; k < n; k++)
        UNROLL for (int j = 0; j < SF_SKETCH_ROWS; j += LANES) {
            uvec shifted = (uvec)load(codes + k * SF_ALIGN + j % SF_ALIGN) << (24 - j / SF_ALIGN * 8);
            sums[j / LANES] = MULADD(splat(query[k]), __builtin_convertvector((ivec)shifted, vec), sums[j / LANES]);
        }
    UNROLL for (int j = 0; j < SF_SKETCH_ROWS; j += LANES)
        store(bounds + j, (sums[j / LANES] * 0x1p-24f + slack) * load(steps + j));
}
