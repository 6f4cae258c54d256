/* Evidence for the candidates of a query (h, r, ?): the numbers that the second stage weighs.
 *
 * An attribute of x is a pair (relation, neighbour), and its holders are the run `twins` names.
 * A known answer is described as if its fact were not in the graph. Wherever a list of links can
 * be long, an even sample of it stands for it.
 *
 * Most of the cost would be mispredicted branches. So a loop that wants only some of its items
 * first marks those in the bits of a word, without a branch. */
#pragma once
#include "vector.h"

enum { MOST_COMPARED = 12, MOST_HOLDERS = 48, MOST_ATTRIBUTES = 48, MOST_LINKS = 256, MOST_ALIKE = 1 << 15 };

typedef struct {
    float at[SF_FEATURES];
} feature_row;

/* What the head's attributes say of LANES candidates. */
typedef struct {
    vec best[2], sum, rare, count;
} votes;

/* One thread's scratch. Each dense array but `tallies` is all zeros between uses. */
typedef struct {
    _Alignas(64) const sf_gathering *e;
    sf_walker *walker;
    float *by_rules, *likeness; /* by entity */
    uint8_t *holders;           /* by attribute: how many of the sampled answers have it */
    uint32_t *tallies;          /* by entity: the votes that it has ever had */
    int32_t *slots, *touched, *alike, alike_count;
    feature_row *rows; /* these four are by candidate, whose slot is its place plus one */
    uint32_t *counted;
    float *scores;
    bool *known;
    votes *votes;
    int32_t head, relation, answers, count, *candidates; /* the query; `answers` is a run */
} gatherer;

/* Every link of [first, end), or `most` of them at even intervals. */
#define EACH_SAMPLED(link, first, end, most) \
    for (int32_t link = (first), link##_end = (end), link##_step = (link##_end - link + (most)-1) / (most); \
         link < link##_end; link += link##_step)

/* The place of each bit that is set. It clears them. */
#define EACH_BIT(i, bits) for (int32_t i; (bits) && (i = __builtin_ctzll(bits), true); (bits) &= (bits)-1)

INLINE int32_t run_start(const sf_graph *g, int32_t run) { return run < 0 ? 0 : g->first_link[run]; }
INLINE int32_t run_end(const sf_graph *g, int32_t run) { return run < 0 ? 0 : g->first_link[run + 1]; }
INLINE float degree(const sf_graph *g, int32_t x) { return (float)(sf_first_link(g, x + 1) - sf_first_link(g, x)); }
INLINE float higher(float a, float b) { return a > b ? a : b; }
INLINE float rarity(const sf_graph *g, int32_t attribute) { return 1 / sqrtf((float)sf_run_size(g, attribute)); }

INLINE void keep_two(float *best, float x) {
    best[1] = higher(best[1], x < best[0] ? x : best[0]);
    best[0] = higher(best[0], x);
}

INLINE void keep_two_each(vec *best, vec x) {
    best[1] = MAXIMUM(best[1], where(x < best[0], x, best[0]));
    best[0] = MAXIMUM(best[0], x);
}

/* sf_run_of for several entities. Their searches keep in step, so their loads overlap. */
INLINE void runs_of(const sf_graph *g, const int32_t *entities, int32_t count, int32_t relation, int32_t *runs) {
    int32_t ends[MOST_HOLDERS], widest = 1;
    for (int32_t i = 0; i < count; i++) {
        runs[i] = g->first_run[entities[i]], ends[i] = g->first_run[entities[i] + 1];
        widest |= ends[i] - runs[i];
    }
    for (int32_t step = 1 << (31 - __builtin_clz((uint32_t)widest)); step; step /= 2)
        for (int32_t i = 0; i < count; i++) {
            int32_t next = runs[i] + step < ends[i] ? runs[i] + step : ends[i] - 1;
            runs[i] += (next - runs[i]) & -(g->run_relations[next] <= relation);
        }
    for (int32_t i = 0; i < count; i++) runs[i] |= -(g->run_relations[runs[i]] != relation);
}

INLINE const float *vector_of(const sf_gathering *e, int32_t x) { return e->vectors + (int64_t)x * e->stride; }

/* A vector's first numbers are a random projection of it, and far quicker to fetch. */
INLINE float cosine(const sf_gathering *e, int32_t a, int32_t b) {
    return dot(vector_of(e, a), vector_of(e, b), e->sketch) * e->scales[a] * e->scales[b];
}

/* How much each entity has in common with the head: its shared attributes, by their rarity, over
 * the root of its degree. */
static void find_alike(gatherer *t) {
    const sf_graph *g = &t->e->graph;
    for (int32_t i = 0; i < t->alike_count; i++) t->likeness[t->alike[i]] = 0;
    int32_t first = sf_first_link(g, t->head), end = sf_first_link(g, t->head + 1), count = 0;
    int32_t most = MOST_ALIKE / (int32_t)smaller(end - first + 1, MOST_LINKS);
    EACH_SAMPLED(link, first, end, MOST_LINKS) {
        int32_t attribute = g->twins[link];
        if (sf_run_size(g, attribute) > most) continue;
        float weight = rarity(g, attribute);
        for (int32_t i = run_start(g, attribute); i < run_end(g, attribute); i++) {
            t->alike[count] = g->neighbors[i];
            count += t->likeness[g->neighbors[i]] == 0;
            t->likeness[g->neighbors[i]] += weight;
        }
    }
    for (int32_t i = 0; i < count; i++) t->likeness[t->alike[i]] /= sqrtf(degree(g, t->alike[i]));
    t->likeness[t->head] = 0, t->alike_count = count;
}

/* Fills the list's empty places with the entities that the rules favour, best first. */
static void propose(gatherer *t, float *best_score) {
    const sf_gathering *e = t->e;
    const sf_walker *w = t->walker;
    int32_t touched = 0, first = 0, wanted = 0, found = 0;
    sf_find_rules(t->walker, &e->rules, t->relation);
    for (int32_t i = 1; i < w->route_count; i++) {
        sf_route route = w->routes[i];
        int64_t rule = w->rules[i];
        if (rule < 0 || (route.length == 1 && !e->direct_links)) continue;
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
    float *scores = t->scores;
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

INLINE void add_arrival(gatherer *t, const sf_arrival *a) {
    const sf_gathering *e = t->e;
    sf_route route = t->walker->routes[a->route];
    if (route.length == 1 && (!e->direct_links || route.sequence == (uint64_t)t->relation + 1)) return;
    int32_t length = (int32_t)smaller(route.length, 4) - 1;
    int64_t rule = t->walker->rules[a->route];
    float *f = t->rows[t->slots[a->entity] - 1].at;
    f[SF_SHARE_1 + length] += a->share;
    f[SF_WALKS_1 + length] += a->walks;
    f[SF_NEARNESS] = higher(f[SF_NEARNESS], 1 / (float)route.length);
    if (rule < 0) return;
    float confidence = e->rules.confidence[rule], weighted = e->rules.weighted[rule] * a->chance;
    keep_two(f + SF_RULE_1 + 2 * length, confidence);
    f[SF_RULES] += 1;
    f[SF_ANY_RULE] += confidence * (1 - f[SF_ANY_RULE]);
    f[SF_WEIGHTED_SUM] += weighted;
    f[SF_WEIGHTED_BEST] = higher(f[SF_WEIGHTED_BEST], weighted);
    f[SF_RULE_WALKS] += confidence * confidence * a->walks;
}

static void gather_paths(gatherer *t) {
    const sf_walker *w = t->walker;
    const sf_arrival *end = w->arrivals + w->routes[w->route_count - 1].last;
    for (int64_t first = 1; first < end - w->arrivals; first += 64) {
        const sf_arrival *a = w->arrivals + first;
        uint64_t wanted = 0;
        for (int64_t i = smaller(64, end - a); i--;) wanted = 2 * wanted + (t->slots[a[i].entity] != 0);
        EACH_BIT(i, wanted) add_arrival(t, a + i);
    }
}

/* For each attribute of the head: the share of its other holders that have (r, t). */
static void gather_head_attributes(gatherer *t) {
    const sf_graph *g = &t->e->graph;
    float attributes = 0, typical = 0, best_typical = 0;
    int32_t count = t->count, *candidates = t->touched;
    memset(t->votes, 0, (size_t)pieces(count, LANES) * sizeof *t->votes);
    for (int32_t i = 0; i < count; i++) {
        candidates[i] = t->candidates[i] < 0 ? g->entities : t->candidates[i];
        t->counted[i] = t->tallies[candidates[i]];
    }
    EACH_SAMPLED(link, sf_first_link(g, t->head), sf_first_link(g, t->head + 1), MOST_ATTRIBUTES) {
        int32_t attribute = g->twins[link], holders[MOST_HOLDERS], runs[MOST_HOLDERS];
        int32_t others = 0, seen = 0, answered = 0, work = 0;
        EACH_SAMPLED(i, run_start(g, attribute), run_end(g, attribute), MOST_HOLDERS) {
            holders[others] = g->neighbors[i];
            others += g->neighbors[i] != t->head;
        }
        runs_of(g, holders, others, t->relation, runs);
        for (int32_t i = 0; i < others && work <= 2 * MOST_LINKS; i++) {
            int32_t run = runs[i], size = g->first_link[run + 1] - g->first_link[larger(run, 0)];
            bool counts = size <= 2 * MOST_LINKS;
            runs[answered] = run;
            seen += counts, answered += counts & (run >= 0), work += counts * size;
        }
        for (int32_t i = 0; i < answered; i++)
            for (int32_t j = g->first_link[runs[i]], end = g->first_link[runs[i] + 1]; j < end; j++)
                t->tallies[g->neighbors[j]]++;
        attributes++;
        typical += (float)answered / (float)(seen + 1);
        best_typical = higher(best_typical, (float)answered / (float)(seen + 1));
        if (!answered) continue;
        int32_t own = g->run_relations[attribute] == g->reverse[t->relation] ? g->neighbors[link] : -1;
        for (int32_t i = 0; i < count; i++) {
            uint32_t tally = t->tallies[candidates[i]];
            t->scores[i] = (float)(int32_t)((tally - t->counted[i]) * (candidates[i] != own));
            t->counted[i] = tally;
        }
        EACH_VECTOR(i, count) {
            votes *v = t->votes + i / LANES;
            vec share = load(t->scores + i) / (float)(answered + 2);
            keep_two_each(v->best, share);
            v->sum += share, v->rare += share * rarity(g, attribute), v->count += where(share > 0, splat(1), splat(0));
        }
    }
    for (int32_t i = 0; i < count; i++) {
        const votes *v = t->votes + i / LANES;
        float *f = t->rows[i].at;
        int lane = i % LANES;
        f[SF_HEAD_ATTRIBUTE] = v->best[0][lane], f[SF_SECOND_HEAD_ATTRIBUTE] = v->best[1][lane];
        f[SF_HEAD_ATTRIBUTE_MEAN] = v->sum[lane] / higher(attributes, 1);
        f[SF_HEAD_ATTRIBUTE_RARE] = v->rare[lane], f[SF_HEAD_ATTRIBUTES] = v->count[lane];
        f[SF_TYPICAL] = typical / higher(attributes, 1), f[SF_BEST_TYPICAL] = best_typical;
    }
}

/* Adds `step` to the count of each attribute of some known answers. Returns how many those are. */
static float count_answer_attributes(gatherer *t, int step) {
    const sf_graph *g = &t->e->graph;
    float seen = 0;
    EACH_SAMPLED(i, run_start(g, t->answers), run_end(g, t->answers), 2 * MOST_HOLDERS) {
        int32_t first = sf_first_link(g, g->neighbors[i]), end = sf_first_link(g, g->neighbors[i] + 1);
        EACH_SAMPLED(link, first, end, MOST_LINKS) t->holders[g->twins[link]] += (uint8_t)step;
        seen++;
    }
    if (t->answers >= 0) t->holders[t->answers] = 0; /* that they are answers says nothing */
    return seen;
}

/* For each attribute of x: the share of its other holders that are among `seen` known answers. */
INLINE void gather_tail_attributes(gatherer *t, int32_t x, bool itself, float seen, float *f) {
    const sf_graph *g = &t->e->graph;
    float shared[MOST_LINKS + LANES], holders[MOST_LINKS + LANES], size = (float)sf_run_size(g, t->answers);
    int32_t links = sf_first_link(g, x + 1) - sf_first_link(g, x), count = 0;
    int64_t step = larger(pieces(links, MOST_LINKS), 1), attributes = pieces(links, step);
    for (int64_t first = 0; first < attributes; first += 64) {
        const int32_t *twins = g->twins + sf_first_link(g, x) + first * step;
        uint64_t common = 0;
        for (int64_t i = smaller(64, attributes - first); i--;)
            common = 2 * common + (t->holders[twins[i * step]] > itself);
        EACH_BIT(i, common) {
            int32_t attribute = twins[i * step];
            shared[count] = (float)(t->holders[attribute] - itself), holders[count++] = (float)sf_run_size(g, attribute);
        }
    }
    if (!count) return;
    store(shared + count, splat(0)), store(holders + count, splat(1));
    vec best[2] = {0}, sum = {0}, rare = {0}, most = {0};
    EACH_VECTOR(i, count) {
        vec share = load(shared + i) * size / seen / (load(holders + i) + 2);
        keep_two_each(best, share);
        sum += share, rare += load(shared + i) / ROOT(load(holders + i)), most = MAXIMUM(most, load(shared + i));
    }
    float top = highest(best[0]);
    bool is_tied = total(where(best[0] == top, splat(1), splat(0))) > 1;
    f[SF_TAIL_ATTRIBUTE] = top;
    f[SF_SECOND_TAIL_ATTRIBUTE] = is_tied ? top : highest(where(best[0] == top, best[1], best[0]));
    f[SF_TAIL_ATTRIBUTE_MEAN] = total(sum) / (float)attributes, f[SF_TAIL_ATTRIBUTE_RARE] = total(rare) / seen;
    f[SF_TAIL_ATTRIBUTE_COMMON] = highest(most) / (seen + 2), f[SF_TAIL_ATTRIBUTES] = (float)count;
}

/* The others that have (r, x), which are that run: how like the head they are. */
INLINE void gather_holders(gatherer *t, int32_t run, float *f) {
    const sf_graph *g = &t->e->graph;
    float sum = 0, best = 0;
    int32_t seen = 0;
    EACH_SAMPLED(link, run_start(g, run), run_end(g, run), MOST_LINKS) {
        float like = t->likeness[g->neighbors[link]];
        seen += g->neighbors[link] != t->head, sum += like, best = higher(best, like);
    }
    f[SF_LIKENESS_MEAN] = sum / higher((float)seen, 1), f[SF_LIKENESS_BEST] = best;
    f[SF_LIKENESS_SUM] = f[SF_LIKENESS_MEAN] * f[SF_TAIL_ANSWERS];
}

/* Writes the mean and the best of x's cosines with `most` of a run's other members. */
INLINE void cosines(const sf_gathering *e, int32_t x, int32_t run, int32_t most, float *mean_and_best) {
    const sf_graph *g = &e->graph;
    float sum = 0, best = 0, others = 0;
    EACH_SAMPLED(link, run_start(g, run), run_end(g, run), most) {
        if (g->neighbors[link] == x) continue;
        float near = cosine(e, x, g->neighbors[link]);
        sum += near, best = higher(best, near), others++;
    }
    mean_and_best[0] = sum / higher(others, 1), mean_and_best[1] = best;
}

INLINE void prefetch_links(const sf_graph *g, int32_t x) {
    int32_t first = sf_first_link(g, x);
    prefetch((const void *)(g->twins + first), smaller(sf_first_link(g, x + 1) - first, MOST_LINKS));
}

/* Each candidate's vectors are asked for early, and arrive while its links are read. */
static void gather_candidates(gatherer *t, int64_t query) {
    const sf_gathering *e = t->e;
    const sf_graph *g = &e->graph;
    const float *forward = e->forward + query * e->stride, *backward = e->backward + query * e->stride;
    float usual = 0, usual_backward = 0, compared = 0, seen = count_answer_attributes(t, 1);
    EACH_SAMPLED(link, run_start(g, t->answers), run_end(g, t->answers), MOST_COMPARED) {
        usual += dot(forward, vector_of(e, g->neighbors[link]), e->stride);
        usual_backward += dot(backward, vector_of(e, g->neighbors[link]), e->stride);
        compared++;
    }
    for (int32_t i = 0; i < t->count; i++) {
        int32_t x = t->candidates[i], next = i + 1 < t->count ? t->candidates[i + 1] : -1;
        float *f = t->rows[i].at, itself = t->known[i];
        f[SF_HEAD_ANSWERS] = (float)sf_run_size(g, t->answers) - itself;
        f[SF_HEAD_DEGREE] = degree(g, t->head) - itself;
        if (x < 0) continue;
        if (next >= 0) prefetch_links(g, next);
        prefetch(vector_of(e, x), e->stride);
        int32_t run = sf_run_of(g, x, g->reverse[t->relation]);
        EACH_SAMPLED(link, run_start(g, run), run_end(g, run), MOST_COMPARED / 2)
            prefetch(vector_of(e, g->neighbors[link]), e->sketch);
        f[SF_TAIL_DEGREE] = degree(g, x) - itself;
        f[SF_TAIL_RELATIONS] = (float)(g->first_run[x + 1] - g->first_run[x]);
        f[SF_TAIL_ANSWERS] = (float)sf_run_size(g, run) - itself;
        gather_holders(t, run, f);
        if (seen) gather_tail_attributes(t, x, t->known[i], seen, f);
        f[SF_SCORE] = dot(forward, vector_of(e, x), e->stride);
        f[SF_BACKWARD] = dot(backward, vector_of(e, x), e->stride);
        f[SF_LOG_PROBABILITY] = f[SF_SCORE] - (float)e->log_sums[query];
        f[SF_OVER_ANSWERS] = compared ? f[SF_SCORE] - usual / compared : 0;
        f[SF_BACKWARD_OVER_ANSWERS] = compared ? f[SF_BACKWARD] - usual_backward / compared : 0;
        f[SF_HEAD_COSINE] = cosine(e, t->head, x);
        cosines(e, x, t->answers, MOST_COMPARED, f + SF_ANSWER_COSINE);
        cosines(e, t->head, run, MOST_COMPARED / 2, f + SF_HOLDER_COSINE);
    }
    count_answer_attributes(t, -1);
}

/* Takes logarithms, sets the strongest features beside the query's best, and writes them all. */
static void finish_features(gatherer *t, int64_t first) {
    const sf_gathering *e = t->e;
    feature_row best;
    for (int j = 0; j < SF_FEATURES; j++) best.at[j] = -INFINITY;
    for (int32_t i = 0; i < t->count; i++) {
        float *f = t->rows[i].at;
        e->log_probabilities[first + i] = t->candidates[i] < 0 ? -INFINITY : f[SF_LOG_PROBABILITY];
        f[SF_PLACE] = t->known[i] ? 0 : (float)i;
        f[SF_RELATION_SIZE] = e->relation_sizes[t->relation];
        f[SF_FAN_OUT] = e->fan_outs[t->relation], f[SF_FAN_IN] = e->fan_outs[e->graph.reverse[t->relation]];
        EACH_VECTOR(j, SF_MEASURED) {
            vec floor = load(e->floors + j);
            store(f + j, where(floor > 0, logarithm(absolute(load(f + j)) + floor), load(f + j)));
            if (t->candidates[i] >= 0 && !t->known[i]) store(best.at + j, MAXIMUM(load(best.at + j), load(f + j)));
        }
    }
    for (int32_t i = 0; i < t->count; i++) {
        float *f = t->rows[i].at;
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
        memset(t->rows, 0, (size_t)t->count * sizeof *t->rows);
        for (int32_t i = 0; i < t->count; i++) {
            t->known[i] = t->candidates[i] >= 0 && sf_is_linked(&e->graph, t->answers, t->candidates[i]);
            if (t->candidates[i] >= 0) t->slots[t->candidates[i]] = i + 1;
        }
        gather_paths(t);
        gather_head_attributes(t);
        gather_candidates(t, query);
        finish_features(t, e->offsets[query]);
        for (int32_t i = 0; i < t->count; i++)
            if (t->candidates[i] >= 0) t->slots[t->candidates[i]] = 0;
    }
}

static sf_status gather(sf_pool *pool, void *arguments) {
    const sf_gathering *e = arguments;
    int64_t entities = e->graph.entities, slots = e->longest_list + LANES;
    sf_walker *walkers = sf_walkers(pool, &e->graph);
    gatherer *gatherers = sf_allocate(pool, sf_threads(pool), sizeof *gatherers);
    if (!walkers || !gatherers) return SF_NO_MEMORY;
    for (int i = 0; i < sf_threads(pool); i++)
        gatherers[i] = (gatherer){.e = e,
                                  .walker = &walkers[i],
                                  .by_rules = sf_allocate_zeros(pool, entities, sizeof(float)),
                                  .likeness = sf_allocate_zeros(pool, entities, sizeof(float)),
                                  .holders = sf_allocate_zeros(pool, e->graph.first_run[entities], sizeof(uint8_t)),
                                  .slots = sf_allocate_zeros(pool, entities, sizeof(int32_t)),
                                  .tallies = sf_allocate_zeros(pool, entities + 1, sizeof(uint32_t)),
                                  .touched = sf_allocate(pool, entities + slots, sizeof(int32_t)),
                                  .alike = sf_allocate(pool, entities + 1, sizeof(int32_t)),
                                  .rows = sf_allocate(pool, slots, sizeof(feature_row)),
                                  .counted = sf_allocate(pool, slots, sizeof(uint32_t)),
                                  .scores = sf_allocate_zeros(pool, slots, sizeof(float)),
                                  .votes = sf_allocate(pool, slots / LANES, sizeof(votes)),
                                  .known = sf_allocate(pool, slots, sizeof(bool))};
    sf_parallel(pool, e->head_count, gather_head, gatherers);
    return SF_OK;
}
