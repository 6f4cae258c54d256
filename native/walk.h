/* Walks from one entity along every sequence of relations, for rules and for evidence.
 *
 *   routes     a sequence of relations, and its stretch of `arrivals`; shorter ones come first
 *   arrivals   an entity that the route reaches, once, with the walks that get there summed
 *
 * A walk never returns to its start or to its first step, so a fact is no evidence for itself, and
 * never goes straight back. Past the third step, this holds only where all the walks of an arrival
 * agree on those entities. At each entity its `share` is split evenly among the relations there,
 * and then among each one's neighbours. Past the first step it ends where that share gets too
 * small, so no hub can make more than 1 / least arrivals. */
#ifndef SF_WALK_H
#define SF_WALK_H

#include "pool.h"

typedef struct {
    int32_t entity, route;
    int32_t parent; /* the arrival that its likeliest walk came from */
    int32_t back;   /* the entity that all its walks came from, or -1 */
    int32_t via;    /* the first step of all its walks, or -1 */
    float chance;   /* that a random walk along the route ends here */
    float share, walks;
} sf_arrival;

typedef struct {
    uint64_t sequence; /* relations plus one, graph.bits each, the last step lowest */
    int32_t length, first, last;
} sf_route;

typedef struct {
    int32_t arrival, run, next;
} sf_branch;

typedef struct {
    _Alignas(64) const sf_graph *graph;
    sf_arrival *arrivals;
    sf_route *routes; /* route 0 is the start alone */
    int64_t *rules;   /* by route */
    int32_t route_count, capacity;
    sf_branch *branches;
    int32_t *places, *first_branch, *relations; /* by entity; by relation; those with a branch */
    bool *beside;                               /* by entity: whether it is a neighbour of the start */
    int32_t barrier;                            /* an entity where walks end, or -1 */
} sf_walker;

/* One for each thread of the pool. NULL fails the call. */
sf_walker *sf_walkers(sf_pool *pool, const sf_graph *graph);
void sf_walk(sf_walker *walker, int32_t start);

/* Sets `rules`: for each route of the last walk, the rule that predicts `relation` from it, or -1. */
void sf_find_rules(sf_walker *walker, const sf_rules *rules, int32_t relation);

/* The entity's run of neighbours by that relation, or -1. */
static inline int32_t sf_run_of(const sf_graph *g, int32_t entity, int32_t relation) {
    int32_t low = g->first_run[entity], end = g->first_run[entity + 1];
    for (int32_t size = end - low; size > 1; size -= size / 2)
        low += g->run_relations[low + size / 2] <= relation ? size / 2 : 0;
    return low < end && g->run_relations[low] == relation ? low : -1;
}

static inline int32_t sf_run_size(const sf_graph *g, int32_t run) {
    return run < 0 ? 0 : g->first_link[run + 1] - g->first_link[run];
}

/* Whether a run holds that neighbour. */
static inline bool sf_is_linked(const sf_graph *g, int32_t run, int32_t entity) {
    if (run < 0) return false;
    int32_t low = g->first_link[run];
    for (int32_t size = sf_run_size(g, run); size > 1; size -= size / 2)
        low += g->neighbors[low + size / 2] <= entity ? size / 2 : 0;
    return g->neighbors[low] == entity;
}

static inline int32_t sf_first_link(const sf_graph *g, int32_t entity) {
    return g->first_link[g->first_run[entity]];
}

#endif
