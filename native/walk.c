#include "walk.h"

enum { SIDE_BY_SIDE = 8 };

sf_walker *sf_walkers(sf_pool *pool, const sf_graph *g) {
    sf_walker *walkers = sf_allocate(pool, sf_threads(pool), sizeof *walkers);
    double later = 1 / g->least_near + (float)(g->longest > 2 ? g->longest - 2 : 0) / g->least_far;
    int32_t capacity = 2 + g->most_links + (int32_t)(1.01 * later);
    for (int i = 0; walkers && i < sf_threads(pool); i++) {
        walkers[i] = (sf_walker){.graph = g,
                                 .arrivals = sf_allocate(pool, capacity, sizeof(sf_arrival)),
                                 .routes = sf_allocate(pool, capacity + SIDE_BY_SIDE, sizeof(sf_route)),
                                 .rules = sf_allocate(pool, capacity + SIDE_BY_SIDE, sizeof(int64_t)),
                                 .branches = sf_allocate(pool, capacity, sizeof(sf_branch)),
                                 .capacity = capacity,
                                 .places = sf_allocate_zeros(pool, g->entities, sizeof(int32_t)),
                                 .beside = sf_allocate_zeros(pool, g->entities, sizeof(bool)),
                                 .barrier = -1,
                                 .first_branch = sf_allocate_zeros(pool, g->relations, sizeof(int32_t)),
                                 .relations = sf_allocate(pool, g->relations + 1, sizeof(int32_t))};
    }
    return walkers;
}

/* Sorts the runs that a route's walks go on by into a list for each relation. Returns how many
 * relations have one. Branch 0 ends a list. */
static int32_t branch_out(sf_walker *w, sf_route route) {
    const sf_graph *g = w->graph;
    float least = route.length == 0 ? 0 : route.length == 1 ? g->least_near : g->least_far;
    int32_t count = 0, branches = 1;
    for (int32_t a = route.first; a < route.last; a++) {
        if (route.length && w->arrivals[a].entity == w->barrier) continue;
        int32_t first = g->first_run[w->arrivals[a].entity], end = g->first_run[w->arrivals[a].entity + 1];
        float share = w->arrivals[a].share / (float)(end - first);
        for (int32_t run = first; share >= least && run < end && branches < w->capacity; run++) {
            if (share < least * (float)sf_run_size(g, run)) continue;
            int32_t relation = g->run_relations[run];
            __builtin_prefetch(g->neighbors + g->first_link[run]);
            w->relations[count] = relation, count += !w->first_branch[relation];
            w->branches[branches] = (sf_branch){a, run, w->first_branch[relation]};
            w->first_branch[relation] = branches++;
        }
    }
    return count;
}

static float run_count(const sf_graph *g, int32_t x) { return (float)(g->first_run[x + 1] - g->first_run[x]); }

/* An arrival of two steps, less the walk that came through `middle`, if one did. */
static sf_arrival without(const sf_walker *w, sf_arrival a, uint64_t sequence, int32_t middle) {
    const sf_graph *g = w->graph;
    int32_t start = w->arrivals[0].entity, mask = (1 << g->bits) - 1;
    int32_t first = sf_run_of(g, start, (int32_t)(sequence >> g->bits) - 1);
    int32_t second = sf_run_of(g, middle, ((int32_t)sequence & mask) - 1);
    if (middle == w->barrier || !sf_is_linked(g, first, middle) || !sf_is_linked(g, second, a.entity)) return a;
    float before = (float)sf_run_size(g, first), after = (float)sf_run_size(g, second);
    float share = 1 / run_count(g, start) / before / run_count(g, middle);
    if (share >= g->least_near * after) a.chance -= 1 / before / after, a.share -= share / after, a.walks--;
    return a;
}

/* Its tests are hard to predict, so it makes as few branches of them as pays. */
static void follow(sf_walker *w, sf_route *route, sf_branch branch) {
    const sf_graph *g = w->graph;
    const sf_arrival all = w->arrivals[branch.arrival];
    float each = 1 / (float)sf_run_size(g, branch.run), each_share = each / run_count(g, all.entity);
    int32_t start = w->arrivals[0].entity, last = route->last;
    for (int32_t link = g->first_link[branch.run]; link < g->first_link[branch.run + 1]; link++) {
        int32_t entity = g->neighbors[link], place = w->places[entity];
        if ((entity == start) | (entity == all.back) | (entity == all.via) | (entity == all.entity)) continue;
        bool may_return = route->length == 3 && all.back < 0 && w->beside[entity];
        sf_arrival from = may_return ? without(w, all, route->sequence >> g->bits, entity) : all;
        int32_t via = route->length == 1 ? entity : all.via;
        float chance = from.chance * each, share = from.share * each_share;
        bool is_in_route = (uint32_t)(place - route->first) < (uint32_t)(last - route->first);
        if (is_in_route && w->arrivals[place].entity == entity) {
            sf_arrival *to = &w->arrivals[place];
            bool is_likelier = chance * to->walks > to->chance * from.walks;
            to->parent += (branch.arrival - to->parent) * is_likelier;
            to->chance += chance, to->share += share, to->walks += from.walks, to->back = -1;
            to->via |= -(to->via != via);
        } else if (last < w->capacity) {
            w->places[entity] = last;
            w->arrivals[last++] =
                (sf_arrival){entity, w->route_count, branch.arrival, from.entity, via, chance, share, from.walks};
        }
    }
    route->last = last;
}

static void mark_neighbors(sf_walker *w, int32_t start, bool mark) {
    const sf_graph *g = w->graph;
    for (int32_t link = sf_first_link(g, start); link < sf_first_link(g, start + 1); link++)
        w->beside[g->neighbors[link]] = mark && g->neighbors[link] != start;
}

void sf_walk(sf_walker *w, int32_t start) {
    const sf_graph *g = w->graph;
    mark_neighbors(w, start, true);
    w->arrivals[0] = (sf_arrival){start, 0, 0, -1, -1, 1, 1, 1};
    w->routes[0] = (sf_route){0, 0, 0, 1};
    w->route_count = 1;
    for (int32_t i = 0; i < w->route_count && w->routes[i].length < g->longest; i++) {
        sf_route from = w->routes[i];
        for (int32_t j = 0, count = branch_out(w, from); j < count; j++) {
            int32_t relation = w->relations[j], end = w->routes[w->route_count - 1].last;
            sf_route route = {from.sequence << g->bits | (uint64_t)(relation + 1), from.length + 1, end, end};
            for (int32_t b = w->first_branch[relation]; b; b = w->branches[b].next) follow(w, &route, w->branches[b]);
            w->first_branch[relation] = 0;
            if (route.last > route.first) w->routes[w->route_count++] = route;
        }
    }
    mark_neighbors(w, start, false);
}

/* The binary searches go SIDE_BY_SIDE, as one alone would only wait for its loads. */
void sf_find_rules(sf_walker *w, const sf_rules *rules, int32_t relation) {
    int64_t first = rules->first[relation], count = rules->first[relation + 1] - first;
    for (int32_t i = 0; i < SIDE_BY_SIDE; i++) w->routes[w->route_count + i].sequence = 0;
    for (int32_t i = 0; i < w->route_count; i += SIDE_BY_SIDE) {
        const sf_route *routes = w->routes + i;
        int64_t low[SIDE_BY_SIDE];
        for (int j = 0; j < SIDE_BY_SIDE; j++) low[j] = first;
        for (int64_t size = count; size > 1; size -= size / 2)
            for (int j = 0; j < SIDE_BY_SIDE; j++) {
                int64_t middle = low[j] + size / 2;
                low[j] = rules->sequences[middle] <= routes[j].sequence ? middle : low[j];
            }
        for (int j = 0; j < SIDE_BY_SIDE; j++)
            w->rules[i + j] = count ? low[j] | -(int64_t)(rules->sequences[low[j]] != routes[j].sequence) : -1;
    }
}
