/* The one matrix product, C = A B, behind scores and both gradients.
 *
 * B (depth x n) lies in panels of PANEL columns, each one contiguous, so that a register tile
 * streams through it; the last may be narrower. Every number of C is summed in order of depth,
 * whatever tile it falls in: equal vectors tie exactly, and any split among threads is the same.
 * Depth is counted in words. */
#pragma once
#include "word.h"

enum { TILE_ROWS = 6, PANEL = TILE_VECTORS * LANES, DEPTH_BLOCK = PANEL > 16 ? 512 : 1024 };

typedef struct {
    float *at;
    int64_t depth, n;
} panels;

/* A's number (i, k) is at[i * row + k * step]. */
typedef struct {
    const float *at;
    int64_t row, step;
} strided;

INLINE int64_t panel_width(panels b, int64_t first) { return smaller(PANEL, b.n - first); }

INLINE float *panel_at(panels b, int64_t k, int64_t column) {
    int64_t first = column / PANEL * PANEL;
    return b.at + first * b.depth + k * panel_width(b, first) + column - first;
}

INLINE void pack_row(panels b, int64_t k, const float *row) {
    for (int64_t first = 0; first < b.n; first += PANEL)
        pack_across(panel_at(b, k / PER_WORD, first), k, row + first, panel_width(b, first));
}

INLINE void transpose(vec x[LANES]) {
    vec zipped[LANES];
    UNROLL for (int n = 1; n < LANES; n *= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(x[i], x[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLE(x[i], x[i + LANES / 2], ZIP_HIGH);
        }
        UNROLL for (int i = 0; i < LANES; i++) x[i] = zipped[i];
    }
}

/* Lays `count` rows of words, at most SF_ALIGN, as the SF_ALIGN columns from `column`; the last repeats. */
static void pack_columns(panels b, int64_t column, const float *rows, int64_t count) {
    EACH_VECTOR(first, SF_ALIGN) EACH_VECTOR(k, b.depth) {
        vec x[LANES];
        UNROLL for (int i = 0; i < LANES; i++)
            x[i] = load(rows + smaller(first + i, count - 1) * b.depth + k);
        transpose(x);
        UNROLL for (int i = 0; i < LANES; i++) store(panel_at(b, k + i, column + first), x[i]);
    }
}

/* `rows` and `vectors` are constants once inlined, which keeps the sums in registers. */
INLINE void tile(int rows, int vectors, strided a, const float *b, int64_t depth, float *c,
                 int64_t c_row, bool resume) {
    vec sum[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = resume ? load(c + i * c_row + j * LANES) : splat(0);
    for (int64_t k = 0; k < depth; k++, a.at += a.step, b += vectors * LANES)
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++)
                sum[i][j] = add_products(splat(a.at[i * a.row]), load(b + j * LANES), sum[i][j]);
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) store(c + i * c_row + j * LANES, sum[i][j]);
}

INLINE void tiles(int vectors, int64_t m, strided a, const float *b, int64_t depth, float *c,
                  int64_t c_row, bool resume) {
    for (int rows; m > 0; m -= rows, a.at += rows * a.row, c += rows * c_row) {
        if (m >= TILE_ROWS) tile(rows = TILE_ROWS, vectors, a, b, depth, c, c_row, resume);
        else if (m >= 2) tile(rows = 2, vectors, a, b, depth, c, c_row, resume);
        else tile(rows = 1, vectors, a, b, depth, c, c_row, resume);
    }
}

/* C (m x b.n, rows c_row apart) = A (m x depth) times the first `depth` rows of B. */
static void product(int64_t m, int64_t depth, strided a, panels b, float *c, int64_t c_row) {
    for (int64_t k = 0; k < depth; k += DEPTH_BLOCK, a.at += DEPTH_BLOCK * a.step) {
        int64_t block = smaller(DEPTH_BLOCK, depth - k);
        for (int64_t first = 0; first < b.n; first += PANEL) {
            UNROLL for (int vectors = 1; vectors <= TILE_VECTORS; vectors++)
                if (panel_width(b, first) == vectors * LANES)
                    tiles(vectors, m, a, panel_at(b, k, first), block, c + first, c_row, k > 0);
        }
    }
}

/* The rows that one thread takes at a time: near `most`, and shared evenly among the threads. */
INLINE int64_t tile_height(int64_t rows, int64_t most, int threads) {
    return round_up(pieces(rows, round_up(pieces(rows, most), threads)), TILE_ROWS);
}
