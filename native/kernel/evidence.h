/* Evidence for the candidates of a query (h, r, ?): the numbers that the second stage weighs.
 *
 * An attribute of x is a pair (relation, neighbour), and its holders are the run `twins` names.
 * A known answer is described as if its fact were not in the graph. Wherever a list of links can
 * be long, an even sample of it stands for it. */
#pragma once
#include "vector.h"

enum { MOST_COMPARED = 12, MOST_HOLDERS = 48, MOST_ATTRIBUTES = 48, MOST_LINKS = 256, MOST_ALIKE = 1 << 15 };

typedef struct {
    float at[SF_FEATURES];
} feature_row;

/* One thread's scratch. Each dense array is all zeros between uses. */
typedef struct {
    _Alignas(64) const sf_gathering *e;
    sf_walker *walker;
    float *by_rules, *likeness, *holders; /* by entity; by entity; by attribute */
    int32_t *slots, *touched, *alike, alike_count;
    int64_t *rules;    /* by route */
    feature_row *rows;   /* by slot; slot 0 takes what no candidate wants */
    float *votes;      /* by slot */
    bool *known;       /* by slot */
    int32_t head, relation, answers, count, *candidates; /* the query; `answers` is a run */
} gatherer;

/* Every link of [first, end), or `most` of them at even intervals. */
#define EACH_SAMPLED(link, first, end, most) \
    for (int32_t link = (first), link##_end = (end), link##_step = (link##_end - link + (most)-1) / (most); \
         link < link##_end; link += link##_step)

INLINE int32_t run_start(const sf_graph *g, int32_t run) { return run < 0 ? 0 : g->first_link[run]; }
INLINE int32_t run_end(const sf_graph *g, int32_t run) { return run < 0 ? 0 : g->first_link[run + 1]; }
INLINE float degree(const sf_graph *g, int32_t x) { return (float)(sf_first_link(g, x + 1) - sf_first_link(g, x)); }
INLINE float higher(float a, float b) { return a > b ? a : b; }
INLINE float rarity(const sf_graph *g, int32_t attribute) { return 1 / sqrtf((float)sf_run_size(g, attribute)); }

INLINE void keep_two(float *best, float x) {
    best[1] = higher(best[1], x < best[0] ? x : best[0]);
    best[0] = higher(best[0], x);
}

INLINE const float *vector_of(const sf_gathering *e, int32_t x) { return e->vectors + (int64_t)x * e->stride; }

/* A vector's first numbers are a random projection of it, and far quicker to fetch. */
INLINE float cosine(const sf_gathering *e, int32_t a, int32_t b) {
    return dot(vector_of(e, a), vector_of(e, b), e->sketch) * e->scales[a] * e->scales[b];
}

/* How much each entity has in common with the head: its shared attributes, by their rarity. */
static void find_alike(gatherer *t) {
    const sf_graph *g = &t->e->graph;
    while (t->alike_count) t->likeness[t->alike[--t->alike_count]] = 0;
    int32_t first = sf_first_link(g, t->head), end = sf_first_link(g, t->head + 1);
    int32_t most = MOST_ALIKE / (int32_t)smaller(end - first + 1, MOST_LINKS);
    EACH_SAMPLED(link, first, end, MOST_LINKS) {
        int32_t attribute = g->twins[link];
        if (sf_run_size(g, attribute) > most) continue;
        float weight = rarity(g, attribute);
        for (int32_t i = run_start(g, attribute); i < run_end(g, attribute); i++) {
            if (t->likeness[g->neighbors[i]] == 0) t->alike[t->alike_count++] = g->neighbors[i];
            t->likeness[g->neighbors[i]] += weight;
        }
    }
}

/* Fills the list's empty places with the entities that the rules favour, best first. */
static void propose(gatherer *t, float *best_score) {
    const sf_gathering *e = t->e;
    const sf_walker *w = t->walker;
    int32_t touched = 0, first = 0, wanted = 0, found = 0;
    for (int32_t i = 1; i < w->route_count; i++) {
        sf_route route = w->routes[i];
        bool unwanted = route.length == 1 && !e->direct_links;
        int64_t rule = t->rules[i] = unwanted ? -1 : sf_rule_of(&e->rules, t->relation, route.sequence);
        if (rule < 0) continue;
        float confidence = e->rules.confidence[rule], weighted = e->rules.weighted[rule];
        for (const sf_arrival *a = w->arrivals + route.first; a < w->arrivals + route.last; a++) {
            t->touched[touched] = a->entity;
            touched += t->by_rules[a->entity] == 0;
            t->by_rules[a->entity] += confidence * confidence + weighted * weighted * a->chance + 1e-20f;
        }
    }
    for (int32_t i = 0; i < t->count; i++) {
        if (t->candidates[i] >= 0) t->by_rules[t->candidates[i]] = 0;
        else if (!wanted) first = i;
        wanted += t->candidates[i] < 0 && i == first + wanted;
    }
    const sf_graph *g = &e->graph;
    float *scores = t->votes;
    int32_t *chosen = t->candidates + first;
    for (int32_t i = 0; i < touched; i++) {
        int32_t x = t->touched[i], at;
        float score = t->by_rules[x];
        t->by_rules[x] = 0;
        if (!wanted || score == 0 || (found == wanted && score <= scores[found - 1]) || !e->allowed[x]) continue;
        if (sf_is_linked(g, t->answers, x)) continue;
        for (at = found < wanted ? found++ : found - 1; at > 0 && scores[at - 1] < score; at--)
            scores[at] = scores[at - 1], chosen[at] = chosen[at - 1];
        scores[at] = score, chosen[at] = x;
    }
    *best_score = found ? scores[0] : 0;
}

static void gather_paths(gatherer *t) {
    const sf_gathering *e = t->e;
    const sf_walker *w = t->walker;
    for (int32_t i = 1; i < w->route_count; i++) {
        sf_route route = w->routes[i];
        if (route.length == 1 && (!e->direct_links || route.sequence == (uint64_t)t->relation + 1)) continue;
        int32_t length = (int32_t)smaller(route.length, 4) - 1;
        int64_t rule = t->rules[i];
        for (const sf_arrival *a = w->arrivals + route.first; a < w->arrivals + route.last; a++) {
            if (!t->slots[a->entity]) continue;
            float *f = t->rows[t->slots[a->entity]].at;
            f[SF_SHARE_1 + length] += a->share;
            f[SF_WALKS_1 + length] += a->walks;
            f[SF_NEARNESS] = higher(f[SF_NEARNESS], 1 / (float)route.length);
            if (rule < 0) continue;
            float confidence = e->rules.confidence[rule], weighted = e->rules.weighted[rule] * a->chance;
            keep_two(f + SF_RULE_1 + 2 * length, confidence);
            f[SF_RULES] += 1;
            f[SF_ANY_RULE] += confidence * (1 - f[SF_ANY_RULE]);
            f[SF_WEIGHTED_SUM] += weighted;
            f[SF_WEIGHTED_BEST] = higher(f[SF_WEIGHTED_BEST], weighted);
            f[SF_RULE_WALKS] += confidence * confidence * a->walks;
        }
    }
}

static void gather_vectors(gatherer *t, int64_t query) {
    const sf_gathering *e = t->e;
    const sf_graph *g = &e->graph;
    const float *forward = e->forward + query * e->stride, *backward = e->backward + query * e->stride;
    float usual = 0, usual_backward = 0, seen = 0;
    EACH_SAMPLED(link, run_start(g, t->answers), run_end(g, t->answers), MOST_COMPARED) {
        usual += dot(forward, vector_of(e, g->neighbors[link]), e->stride);
        usual_backward += dot(backward, vector_of(e, g->neighbors[link]), e->stride);
        seen++;
    }
    for (int32_t i = 0; i < t->count; i++) {
        int32_t x = t->candidates[i];
        if (x < 0) continue;
        if (i + 1 < t->count && t->candidates[i + 1] >= 0) prefetch(vector_of(e, t->candidates[i + 1]), e->stride);
        float *f = t->rows[i + 1].at, others = 0;
        f[SF_SCORE] = dot(forward, vector_of(e, x), e->stride);
        f[SF_BACKWARD] = dot(backward, vector_of(e, x), e->stride);
        f[SF_LOG_PROBABILITY] = f[SF_SCORE] - (float)e->log_sums[query];
        f[SF_OVER_ANSWERS] = seen ? f[SF_SCORE] - usual / seen : 0;
        f[SF_BACKWARD_OVER_ANSWERS] = seen ? f[SF_BACKWARD] - usual_backward / seen : 0;
        f[SF_HEAD_COSINE] = cosine(e, t->head, x);
        EACH_SAMPLED(link, run_start(g, t->answers), run_end(g, t->answers), MOST_COMPARED) {
            if (g->neighbors[link] == x) continue;
            float near = cosine(e, x, g->neighbors[link]);
            f[SF_ANSWER_COSINE] += (near - f[SF_ANSWER_COSINE]) / ++others;
            f[SF_BEST_ANSWER_COSINE] = higher(f[SF_BEST_ANSWER_COSINE], near);
        }
    }
}

/* The others that have (r, t): how like the head they are. */
static void gather_holders(gatherer *t) {
    const sf_gathering *e = t->e;
    const sf_graph *g = &e->graph;
    for (int32_t i = 0; i < t->count; i++) {
        int32_t x = t->candidates[i], run = x < 0 ? -1 : sf_run_of(g, x, g->reverse[t->relation]);
        float *f = t->rows[i + 1].at, compared = 0, seen = 0, itself = t->known[i + 1];
        f[SF_TAIL_DEGREE] = x < 0 ? 0 : degree(g, x) - itself;
        f[SF_TAIL_RELATIONS] = x < 0 ? 0 : (float)(g->first_run[x + 1] - g->first_run[x]);
        f[SF_TAIL_ANSWERS] = (float)sf_run_size(g, run) - itself;
        f[SF_HEAD_ANSWERS] = (float)sf_run_size(g, t->answers) - itself;
        f[SF_HEAD_DEGREE] = degree(g, t->head) - itself;
        EACH_SAMPLED(link, run_start(g, run), run_end(g, run), MOST_COMPARED / 2) {
            if (g->neighbors[link] == t->head) continue;
            float near = cosine(e, t->head, g->neighbors[link]);
            f[SF_HOLDER_COSINE] += (near - f[SF_HOLDER_COSINE]) / ++compared;
            f[SF_BEST_HOLDER_COSINE] = higher(f[SF_BEST_HOLDER_COSINE], near);
        }
        EACH_SAMPLED(link, run_start(g, run), run_end(g, run), MOST_LINKS) {
            int32_t holder = g->neighbors[link];
            seen += holder != t->head;
            if (holder == t->head || t->likeness[holder] == 0) continue;
            float like = t->likeness[holder] / sqrtf(degree(g, holder));
            f[SF_LIKENESS_MEAN] += like;
            f[SF_LIKENESS_BEST] = higher(f[SF_LIKENESS_BEST], like);
        }
        f[SF_LIKENESS_MEAN] /= higher(seen, 1);
        f[SF_LIKENESS_SUM] = f[SF_LIKENESS_MEAN] * f[SF_TAIL_ANSWERS];
    }
}

/* For each attribute of the head: the share of its other holders that have (r, t). */
static void gather_head_attributes(gatherer *t) {
    const sf_graph *g = &t->e->graph;
    float attributes = 0, typical = 0, best_typical = 0;
    EACH_SAMPLED(link, sf_first_link(g, t->head), sf_first_link(g, t->head + 1), MOST_ATTRIBUTES) {
        int32_t attribute = g->twins[link], work = 0;
        float seen = 0, answered = 0;
        EACH_SAMPLED(i, run_start(g, attribute), run_end(g, attribute), MOST_HOLDERS) {
            int32_t holder = g->neighbors[i], run = sf_run_of(g, holder, t->relation);
            if (holder == t->head || sf_run_size(g, run) > 2 * MOST_LINKS || work > 2 * MOST_LINKS) continue;
            if (!work && run >= 0) memset(t->votes, 0, (size_t)(t->count + 1) * sizeof *t->votes);
            seen++, answered += run >= 0, work += sf_run_size(g, run);
            for (int32_t j = run_start(g, run); j < run_end(g, run); j++) t->votes[t->slots[g->neighbors[j]]]++;
        }
        attributes++;
        typical += answered / (seen + 1);
        best_typical = higher(best_typical, answered / (seen + 1));
        float weight = rarity(g, attribute);
        bool is_answer = g->run_relations[attribute] == g->reverse[t->relation];
        for (int32_t slot = 1; work && slot <= t->count; slot++) {
            if (t->votes[slot] == 0 || (is_answer && t->candidates[slot - 1] == g->neighbors[link])) continue;
            float *f = t->rows[slot].at, share = t->votes[slot] / (answered + 2);
            keep_two(f + SF_HEAD_ATTRIBUTE, share);
            f[SF_HEAD_ATTRIBUTE_MEAN] += share;
            f[SF_HEAD_ATTRIBUTE_RARE] += share * weight;
            f[SF_HEAD_ATTRIBUTES] += 1;
        }
    }
    for (int32_t slot = 1; slot <= t->count; slot++) {
        float *f = t->rows[slot].at;
        f[SF_HEAD_ATTRIBUTE_MEAN] /= higher(attributes, 1);
        f[SF_TYPICAL] = typical / higher(attributes, 1), f[SF_BEST_TYPICAL] = best_typical;
    }
}

/* Adds `step` to the count of each attribute of some known answers. Returns how many those are. */
static float count_answer_attributes(gatherer *t, float step) {
    const sf_graph *g = &t->e->graph;
    float seen = 0;
    EACH_SAMPLED(i, run_start(g, t->answers), run_end(g, t->answers), 2 * MOST_HOLDERS) {
        int32_t first = sf_first_link(g, g->neighbors[i]), end = sf_first_link(g, g->neighbors[i] + 1);
        EACH_SAMPLED(link, first, end, MOST_LINKS) t->holders[g->twins[link]] += step;
        seen++;
    }
    return seen;
}

/* For each attribute of a candidate: the share of its other holders that are known answers. */
static void gather_tail_attributes(gatherer *t) {
    const sf_graph *g = &t->e->graph;
    if (t->answers < 0) return;
    float seen = count_answer_attributes(t, 1), size = (float)sf_run_size(g, t->answers);
    for (int32_t i = 0; i < t->count; i++) {
        int32_t x = t->candidates[i];
        if (x < 0) continue;
        float *f = t->rows[i + 1].at, attributes = 0, itself = t->known[i + 1];
        EACH_SAMPLED(link, sf_first_link(g, x), sf_first_link(g, x + 1), MOST_LINKS) {
            int32_t attribute = g->twins[link];
            float shared = t->holders[attribute] - itself;
            attributes++;
            if (shared <= 0 || attribute == t->answers) continue;
            float holders = (float)sf_run_size(g, attribute), share = shared * size / seen / (holders + 2);
            keep_two(f + SF_TAIL_ATTRIBUTE, share);
            f[SF_TAIL_ATTRIBUTE_MEAN] += share;
            f[SF_TAIL_ATTRIBUTE_RARE] += shared / seen * rarity(g, attribute);
            f[SF_TAIL_ATTRIBUTE_COMMON] = higher(f[SF_TAIL_ATTRIBUTE_COMMON], shared / (seen + 2));
            f[SF_TAIL_ATTRIBUTES] += 1;
        }
        f[SF_TAIL_ATTRIBUTE_MEAN] /= higher(attributes, 1);
    }
    count_answer_attributes(t, -1);
}

/* Takes logarithms, sets the strongest features beside the query's best, and writes them all. */
static void finish_features(gatherer *t, int64_t first) {
    const sf_gathering *e = t->e;
    feature_row best;
    for (int j = 0; j < SF_FEATURES; j++) best.at[j] = -INFINITY;
    for (int32_t i = 0; i < t->count; i++) {
        float *f = t->rows[i + 1].at;
        e->log_probabilities[first + i] = t->candidates[i] < 0 ? -INFINITY : f[SF_LOG_PROBABILITY];
        f[SF_PLACE] = t->known[i + 1] ? 0 : (float)i;
        f[SF_RELATION_SIZE] = e->relation_sizes[t->relation];
        f[SF_FAN_OUT] = e->fan_outs[t->relation], f[SF_FAN_IN] = e->fan_outs[e->graph.reverse[t->relation]];
        EACH_VECTOR(j, SF_MEASURED) {
            vec floor = load(e->floors + j);
            store(f + j, where(floor > 0, logarithm(absolute(load(f + j)) + floor), load(f + j)));
            if (t->candidates[i] >= 0 && !t->known[i + 1]) store(best.at + j, MAXIMUM(load(best.at + j), load(f + j)));
        }
    }
    for (int32_t i = 0; i < t->count; i++) {
        float *f = t->rows[i + 1].at;
        for (int j = 0; j < SF_FEATURES - SF_MEASURED; j++) {
            int32_t source = e->relative[j];
            f[SF_MEASURED + j] = best.at[source] == -INFINITY ? 0 : f[source] - best.at[source];
        }
        for (int j = 0; j < SF_FEATURES; j++) {
            float x = f[j] * SF_FEATURE_UNIT;
            e->features[(first + i) * SF_FEATURES + j] = (int16_t)(x > -32767 ? x < 32767 ? x : 32767 : -32767);
        }
    }
}

static void gather_head(void *context, int64_t item, int thread) {
    gatherer *t = (gatherer *)context + thread;
    const sf_gathering *e = t->e;
    t->head = e->heads[e->head_starts[item]];
    sf_walk(t->walker, t->head);
    if (e->features) find_alike(t);
    for (int64_t query = e->head_starts[item]; query < e->head_starts[item + 1]; query++) {
        t->relation = e->relations[query];
        t->answers = sf_run_of(&e->graph, t->head, t->relation);
        t->candidates = e->candidates + e->offsets[query];
        t->count = (int32_t)(e->offsets[query + 1] - e->offsets[query]);
        propose(t, e->rule_scores + query);
        if (!e->features) continue;
        memset(t->rows, 0, (size_t)(t->count + 1) * sizeof *t->rows);
        for (int32_t i = 0; i < t->count; i++) {
            t->known[i + 1] = t->candidates[i] >= 0 && sf_is_linked(&e->graph, t->answers, t->candidates[i]);
            if (t->candidates[i] >= 0) t->slots[t->candidates[i]] = i + 1;
        }
        gather_paths(t);
        gather_vectors(t, query);
        gather_holders(t);
        gather_head_attributes(t);
        gather_tail_attributes(t);
        finish_features(t, e->offsets[query]);
        for (int32_t i = 0; i < t->count; i++)
            if (t->candidates[i] >= 0) t->slots[t->candidates[i]] = 0;
    }
}

static sf_status gather(sf_pool *pool, void *arguments) {
    const sf_gathering *e = arguments;
    int64_t entities = e->graph.entities, slots = e->longest_list + 1;
    sf_walker *walkers = sf_walkers(pool, &e->graph);
    gatherer *gatherers = sf_allocate(pool, sf_threads(pool), sizeof *gatherers);
    if (!walkers || !gatherers) return SF_NO_MEMORY;
    for (int i = 0; i < sf_threads(pool); i++)
        gatherers[i] = (gatherer){.e = e,
                                  .walker = &walkers[i],
                                  .by_rules = sf_allocate_zeros(pool, entities, sizeof(float)),
                                  .likeness = sf_allocate_zeros(pool, entities, sizeof(float)),
                                  .holders = sf_allocate_zeros(pool, e->graph.first_run[entities], sizeof(float)),
                                  .slots = sf_allocate_zeros(pool, entities, sizeof(int32_t)),
                                  .touched = sf_allocate(pool, entities + 1, sizeof(int32_t)),
                                  .alike = sf_allocate(pool, entities, sizeof(int32_t)),
                                  .rules = sf_allocate(pool, walkers[i].capacity, sizeof(int64_t)),
                                  .rows = sf_allocate(pool, slots, sizeof(feature_row)),
                                  .votes = sf_allocate(pool, slots, sizeof(float)),
                                  .known = sf_allocate(pool, slots, sizeof(bool))};
    sf_parallel(pool, e->head_count, gather_head, gatherers);
    return SF_OK;
}
