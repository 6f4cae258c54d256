/* Mining path rules, and finding those behind a fact. Counts are whole numbers that threads add
 * atomically, so they are the same in any order. */
#include <stddef.h>

#include "walk.h"

typedef struct {
    sf_pool *pool;
    sf_walker *walkers;
    void *arguments;
    int32_t **marks; /* for each thread, by entity: the last link to it from the start, plus one */
    int32_t **earlier; /* and by link from the start: the one before it to the same entity */
} job;

static void add(int64_t *count, int64_t more) { __atomic_fetch_add(count, more, __ATOMIC_RELAXED); }
static int64_t fixed(float chance) { return (int64_t)(chance * SF_CHANCE_UNIT + 0.5f); }

/* The cell with that key, which is claimed if there is none. NULL once the table is too full. */
static sf_hits *cell_of(sf_mining *m, uint64_t key) {
    for (uint64_t at = key * 0x9e3779b97f4a7c15u >> 32;; at++) {
        sf_hits *cell = &m->cells[at & (uint64_t)(m->size - 1)];
        uint64_t seen = __atomic_load_n(&cell->key, __ATOMIC_RELAXED);
        if (seen == key) return cell;
        if (seen) continue;
        if (__atomic_load_n(&m->filled, __ATOMIC_RELAXED) > m->size / 2) return NULL;
        if (__atomic_compare_exchange_n(&cell->key, &seen, key, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            add(&m->filled, 1);
        if (seen == 0 || seen == key) return cell;
    }
}

static void count_hits(void *context, int64_t item, int thread) {
    const job *j = context;
    sf_mining *m = j->arguments;
    const sf_graph *g = &m->graph;
    sf_walker *w = &j->walkers[thread];
    int32_t start = m->starts[item], first = sf_first_link(g, start), end = sf_first_link(g, start + 1);
    int32_t *marks = j->marks[thread], *earlier = j->earlier[thread];
    if (__atomic_load_n(&m->filled, __ATOMIC_RELAXED) > m->size / 2) return;
    for (int32_t link = first; link < end; link++) {
        earlier[link - first] = marks[g->neighbors[link]];
        marks[g->neighbors[link]] = link + 1;
    }
    sf_walk(w, start);
    for (const sf_route *route = w->routes + 1; route < w->routes + w->route_count; route++)
        for (const sf_arrival *a = w->arrivals + route->first; a < w->arrivals + route->last; a++)
            for (int32_t mark = marks[a->entity]; mark; mark = earlier[mark - 1 - first]) {
                uint64_t relation = (uint64_t)g->reverse[g->run_relations[g->twins[mark - 1]]];
                if (route->sequence == relation + 1) continue; /* the fact itself */
                sf_hits *cell = cell_of(m, route->sequence << g->bits | relation);
                if (cell) add(&cell->hits, 1), add(&cell->chance, fixed(a->chance));
            }
    for (int32_t link = first; link < end; link++) marks[g->neighbors[link]] = 0;
}

static void count_pairs(void *context, int64_t item, int thread) {
    const job *j = context;
    const sf_mining *m = j->arguments;
    const sf_graph *g = &m->graph;
    sf_walker *w = &j->walkers[thread];
    int32_t start = m->starts[item];
    sf_walk(w, start);
    for (int32_t run = g->first_run[start]; run < g->first_run[start + 1]; run++) {
        sf_find_rules(w, &m->rules, g->run_relations[run]);
        for (int32_t i = 1; i < w->route_count; i++) {
            if (w->rules[i] < 0) continue;
            sf_route route = w->routes[i];
            int64_t chance = 0;
            for (int32_t a = route.first; a < route.last; a++) chance += fixed(w->arrivals[a].chance);
            add(&m->pairs[w->rules[i]], route.last - route.first), add(&m->chances[w->rules[i]], chance);
        }
    }
}

static sf_status mine(sf_pool *pool, void *arguments) {
    sf_mining *m = arguments;
    int threads = sf_threads(pool);
    job j = {pool, sf_walkers(pool, &m->graph), m, sf_allocate(pool, threads, sizeof(int32_t *)),
             sf_allocate(pool, threads, sizeof(int32_t *))};
    for (int i = 0; j.marks && j.earlier && i < threads; i++) {
        j.marks[i] = sf_allocate_zeros(pool, m->graph.entities, sizeof(int32_t));
        j.earlier[i] = sf_allocate(pool, m->graph.most_links, sizeof(int32_t));
    }
    sf_parallel(pool, m->count, m->cells ? count_hits : count_pairs, &j);
    return SF_OK;
}

sf_status sf_mine(sf_machine *machine, sf_mining *mining) { return sf_with_pool(machine, mine, mining); }

static void explain_fact(void *context, int64_t fact, int thread) {
    const job *j = context;
    const sf_explaining *e = j->arguments;
    sf_walker *w = &j->walkers[thread];
    sf_reason *best = e->reasons + fact * e->most;
    for (int32_t i = 0; i < e->most; i++) best[i] = (sf_reason){.rule = -1};
    w->barrier = e->tails[fact];
    sf_walk(w, e->heads[fact]);
    sf_find_rules(w, &e->rules, e->relations[fact]);
    for (const sf_route *route = w->routes + 1; route < w->routes + w->route_count; route++)
        for (int32_t a = route->first; route->length <= SF_SHOWN_STEPS && a < route->last; a++) {
            if (w->arrivals[a].entity != e->tails[fact]) continue;
            int64_t rule = w->rules[route - w->routes];
            sf_reason reason = {.rule = (int32_t)rule, .paths = (int32_t)w->arrivals[a].walks};
            for (int32_t step = route->length - 1, at = a; step >= 0; step--, at = w->arrivals[at].parent)
                reason.entities[step] = w->arrivals[at].entity;
            for (int32_t i = 0; reason.rule >= 0 && i < e->most; i++)
                if (best[i].rule < 0 || e->rules.confidence[best[i].rule] < e->rules.confidence[reason.rule]) {
                    sf_reason worse = best[i];
                    best[i] = reason, reason = worse;
                }
        }
}

static sf_status explain(sf_pool *pool, void *arguments) {
    sf_explaining *e = arguments;
    sf_parallel(pool, e->count, explain_fact, &(job){.pool = pool, .walkers = sf_walkers(pool, &e->graph), .arguments = e});
    return SF_OK;
}

sf_status sf_explain(sf_machine *machine, sf_explaining *explaining) {
    return sf_with_pool(machine, explain, explaining);
}
