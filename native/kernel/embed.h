/* The vectors that queries and candidates compete with, made as training makes them. */
#pragma once
#include "score.h"

enum { EMBED_BLOCK = 256 };

typedef struct {
    const sf_embedding *e;
    sf_pool *pool;
    float *relations; /* a row for each thread */
} embedding;

static void embed_block(void *context, int64_t block, int thread) {
    const embedding *job = context;
    const sf_embedding *e = job->e;
    int64_t n = e->table.stride;
    float *relation = e->relations ? job->relations + thread * n : NULL;
    terms list = {0};
    for (int64_t i = block * EMBED_BLOCK; i < smaller(e->count, (block + 1) * EMBED_BLOCK); i++) {
        float *out = e->out + i * n;
        list.count = 0;
        side s = open_side(&list, e->right);
        add_names(&s, &e->table, e->sides, i);
        sum_side(out, &s, &e->table);
        if (relation) {
            side r = open_side(&list, false);
            add_name(&r, &e->table, e->relations[i]);
            sum_side(relation, &r, &e->table);
        }
        finish_side(out, &s, out, relation, &e->scoring, n);
        if (!e->right) scale(out, out, 1 / e->scoring.temperature, n);
    }
    if (list.failed) sf_fail(job->pool, SF_NO_MEMORY);
    free(list.at);
}

static sf_status embed(sf_pool *pool, void *arguments) {
    const sf_embedding *e = arguments;
    embedding job = {e, pool, sf_allocate(pool, sf_threads(pool), e->table.stride * (int64_t)sizeof(float))};
    sf_parallel(pool, pieces(e->count, EMBED_BLOCK), embed_block, &job);
    return SF_OK;
}
