/* The starflow core: flat arrays in, counters and a status out.
 *
 *     score(a, r, b) = similarity(operator_r(sum of side a), sum of side b) / temperature
 *
 *   record ──▶ members ──▶ names ──▶ rows
 *
 *   A member below table.rows is a name. Any other is the bag of names (member - table.rows).
 *   A name stands for its own row plus the weighted rows of its features.
 *
 *   table.vectors     ┌───── dim ─────┬─ zeros ─┐   stride is a multiple of SF_ALIGN;
 *      row 0          │ left table    │         │   complex numbers lie as (re, im) pairs
 *      row `right`    │ right table   │         │   right = 0 when both sides share one table
 *                     └──────── stride ─────────┘
 *
 * The caller checks every id and offset. Calls share no state, and their results do not depend
 * on the number of threads. */
#ifndef STARFLOW_H
#define STARFLOW_H

#include <stdbool.h>
#include <stdint.h>

enum { SF_ALIGN = 16, SF_MOST_ANSWERS = 16 };

typedef enum { SF_OK, SF_NO_MEMORY, SF_NO_THREAD, SF_STOPPED, SF_NOT_FINITE } sf_status;
typedef enum { SF_BASELINE, SF_AVX2, SF_AVX512, SF_BFLOAT16 } sf_level;
/* From SF_COMPLEX on, operators take two neighbouring numbers as one complex number. */
typedef enum { SF_ADD, SF_DIAGONAL, SF_COMPLEX, SF_CONJUGATE } sf_operator;
typedef enum { SF_DOT, SF_COSINE } sf_similarity;
typedef enum { SF_HINGE, SF_SOFTMAX } sf_loss;
typedef enum { SF_N3, SF_L2 } sf_regularizer;
typedef enum { SF_SGD, SF_ADAGRAD_ROW, SF_ADAGRAD } sf_method;
typedef enum {
    SF_INPUT_LABEL,
    SF_REST_ONE,
    SF_ONE_REST,
    SF_ONE_ONE,
    SF_FIRST_SECOND,
    SF_WINDOW
} sf_pairing;

/* Where a call runs. Another thread may set `stop`: the call then soon ends with SF_STOPPED. */
typedef struct {
    sf_level level;
    int32_t threads, stop;
} sf_machine;

/* List i is items[offsets[i] .. offsets[i + 1]), or items[i] alone when offsets is NULL.
 * NULL weights are ones. */
typedef struct {
    const int64_t *offsets;
    const int32_t *items;
    const float *weights;
} sf_ragged;

typedef struct {
    float *vectors;
    int64_t rows, right;
    int32_t dim, stride;
    sf_ragged features; /* one list a name; items is NULL when no name has any */
} sf_table;

typedef struct {
    sf_operator op;
    int32_t extra_size; /* what a relation adds to its side's size */
    sf_similarity similarity;
    float power; /* SF_DOT divides a side's sum by size^power */
    float temperature;
} sf_scoring;

typedef struct {
    int64_t count;
    const int32_t *inputs;    /* a member that always joins the left side; NULL or -1 for none */
    const int32_t *relations; /* the name that the operator applies, or NULL */
    sf_ragged members;         /* a weight is that of the example which this member answers */
    const int32_t *owners;    /* the record of each of members.items; NULL with its offsets */
    sf_ragged bags;
    sf_pairing pairing;
    bool one_per_record;   /* an epoch draws one pair a record, not one a member */
    int32_t answers;       /* above 1, a record is one example, and its members its answers: at most so many */
    int32_t before, after; /* the reach of SF_WINDOW */
    int32_t sample;        /* the most members that one side takes from a record */
} sf_records;

/* What competes for the right side: members, or records under SF_ONE_REST. */
typedef struct {
    int64_t count;
    const int32_t *items;
    const double *cumulative; /* count + 1 values rising from 0 to 1; NULL takes every item */
    int32_t negatives;        /* how many are drawn for a chunk */
    const float *corrections; /* by item, what SF_SOFTMAX takes off its score as an answer; or NULL */
} sf_candidates;

typedef struct {
    sf_scoring scoring;
    sf_loss loss;
    float weight, margin;
    int32_t max_violations; /* SF_HINGE averages over the first so many */
    bool correct_sampling;  /* SF_SOFTMAX takes log(expected draws) off a negative's score */
    bool exact_gradient;    /* false ignores a side's division, as the original StarSpace does */
    sf_regularizer regularizer;
    float regularization, left_dropout, right_dropout;
    int32_t batch, chunk; /* the examples of a step, and how many of them share negatives */
} sf_objective;

typedef struct {
    sf_method method;
    float *accumulators;   /* SF_ADAGRAD: shaped as the vectors. SF_ADAGRAD_ROW: two a row. */
    const uint8_t *frozen; /* one flag a name, or NULL */
    float max_norm;        /* the cap on rows of the left table; 0 for none */
} sf_optimizer;

/* Steps [first, last) of the epoch that `key` shuffles. The rate moves evenly over the epoch. */
typedef struct {
    uint64_t key;
    int64_t first, last;
    double start_rate, end_rate;
} sf_steps;

typedef struct {
    sf_table table;
    sf_records records;
    sf_candidates candidates;
    sf_objective objective;
    sf_optimizer optimizer;
    sf_steps steps;
    double loss;      /* out: summed over the examples, without the regulariser */
    int64_t examples; /* out: one for each answer */
} sf_training;

typedef struct {
    sf_table table;
    sf_scoring scoring;
    int64_t count;
    sf_ragged sides;           /* lists of names */
    const int32_t *relations; /* one name a side, or NULL */
    bool right;               /* read the right table; a left side takes the temperature */
    float *out;               /* count x stride */
} sf_embedding;

/* How an answer stands among the other candidates: all of them, then those not known. */
typedef struct {
    float score;
    int32_t raw_above, raw_tied, above, tied, left_out;
} sf_standing;

enum { SF_SKETCH_ROWS = 64 };

/* Every query against the candidates [first, last). Each of the three results is optional. A search
 * may take several calls, with the same results and with runs of candidates that follow on. */
typedef struct {
    int32_t stride;
    int64_t query_count, candidate_count, first, last;
    const float *queries, *candidates;
    const int32_t *excluded; /* a candidate that the query never gets, or -1; or NULL */

    const int32_t *known; /* a query's sorted run [start, end) of candidate + base; or NULL */
    const int64_t *known_start, *known_end;
    int32_t known_base;

    sf_ragged answers;
    const float *answer_vectors; /* one an answer; NULL reads them from the candidates */
    sf_standing *standings;      /* one an answer, zeroed by the caller */

    int32_t k;
    int32_t *top; /* query_count x k: best first, none known, -1 when they run out */
    float *top_scores;

    double *log_sums; /* of exp(score), over the known candidates too */

    /* For one query's top k in one call; or NULL. Unless it is `sketched`, the call fills it first. */
    int32_t *sketch; /* stride x SF_ALIGN for each SF_SKETCH_ROWS candidates, or part of so many */
    float *steps;    /* one for each of those rows */
    bool sketched;
} sf_search;

/* The second stage. A graph holds each fact both ways round, sorted:
 *
 *   entity ──first_run──▶ runs, one for each of its relations ──first_link──▶ neighbours */
typedef struct {
    int32_t entities, relations, most_links; /* the last is the largest degree */
    const int32_t *reverse;                  /* by relation */
    const int32_t *first_run, *run_relations, *first_link, *neighbors;
    const int32_t *twins;        /* by link: the run of its neighbour that leads back */
    int32_t longest, bits;       /* the steps of a walk, and the bits of each in a sequence */
    float least_near, least_far; /* the least share of a second step, and of a later one */
} sf_graph;

/* Relation r's rules are [first[r], first[r + 1]), sorted by sequence. */
typedef struct {
    const int64_t *first;
    const uint64_t *sequences;
    const float *confidence, *weighted; /* the second counts each pair by its walks' chance */
} sf_rules;

enum { SF_CHANCE_UNIT = 16777216, SF_SHOWN_STEPS = 3 };

typedef struct {
    uint64_t key; /* a sequence, then the relation that it predicts; 0 in an empty cell */
    int64_t hits, chance;
} sf_hits;

/* With `cells`, counts the facts of `starts` that each sequence predicts, until over half the cells
 * are filled. Without, counts the pairs that each of `rules` joins, from starts with its relation. */
typedef struct {
    sf_graph graph;
    int64_t count;
    const int32_t *starts;
    sf_hits *cells;
    int64_t size, filled; /* a power of two; out */
    sf_rules rules;
    int64_t *pairs, *chances;
} sf_mining;

typedef struct {
    int32_t rule, paths, entities[3]; /* one of those paths, without its start */
} sf_reason;

/* For each fact, its `most` surest rules of up to SF_SHOWN_STEPS steps; then rule -1. */
typedef struct {
    sf_graph graph;
    sf_rules rules;
    int64_t count;
    const int32_t *heads, *relations, *tails;
    int32_t most;
    sf_reason *reasons;
} sf_explaining;

/* A candidate's features; docs/links.md describes them. Those past SF_MEASURED repeat some of the
 * others, less the query's best. They are stored in fixed point. */
typedef enum {
    SF_SCORE, SF_LOG_PROBABILITY, SF_BACKWARD, SF_OVER_ANSWERS, SF_BACKWARD_OVER_ANSWERS, SF_PLACE,
    SF_HEAD_COSINE, SF_ANSWER_COSINE, SF_BEST_ANSWER_COSINE, SF_HOLDER_COSINE, SF_BEST_HOLDER_COSINE,
    SF_RULE_1, SF_SECOND_RULE_1, SF_RULE_2, SF_SECOND_RULE_2,
    SF_RULE_3, SF_SECOND_RULE_3, SF_RULE_4, SF_SECOND_RULE_4,
    SF_RULES, SF_ANY_RULE, SF_WEIGHTED_SUM, SF_WEIGHTED_BEST, SF_RULE_WALKS, SF_NEARNESS,
    SF_SHARE_1, SF_SHARE_2, SF_SHARE_3, SF_SHARE_4, SF_WALKS_1, SF_WALKS_2, SF_WALKS_3, SF_WALKS_4,
    SF_LIKENESS_SUM, SF_LIKENESS_MEAN, SF_LIKENESS_BEST,
    SF_HEAD_ATTRIBUTE, SF_SECOND_HEAD_ATTRIBUTE, SF_HEAD_ATTRIBUTE_MEAN, SF_HEAD_ATTRIBUTE_RARE,
    SF_HEAD_ATTRIBUTES, SF_TYPICAL, SF_BEST_TYPICAL,
    SF_TAIL_ATTRIBUTE, SF_SECOND_TAIL_ATTRIBUTE, SF_TAIL_ATTRIBUTE_MEAN, SF_TAIL_ATTRIBUTE_RARE,
    SF_TAIL_ATTRIBUTE_COMMON, SF_TAIL_ATTRIBUTES,
    SF_HEAD_DEGREE, SF_TAIL_DEGREE, SF_TAIL_RELATIONS, SF_HEAD_ANSWERS, SF_TAIL_ANSWERS,
    SF_RELATION_SIZE, SF_FAN_OUT, SF_FAN_IN
} sf_feature;
enum { SF_MEASURED = 64, SF_FEATURES = 80, SF_FEATURE_UNIT = 512 };

/* Queries are sorted by head. A query's list of candidates may have one stretch of -1, which the
 * rules fill as far as they can. Without `features`, that is all. */
typedef struct {
    sf_graph graph;
    sf_rules rules;
    const float *vectors, *scales; /* by entity; 1 / the length of its first `sketch` numbers */
    int32_t stride, sketch;
    const uint8_t *allowed;                 /* by entity: whether it may be an answer */
    const float *relation_sizes, *fan_outs; /* by relation */
    const float *floors;                    /* by feature: if positive, x becomes log(x + floor) */
    const int32_t *relative;                /* the features that are repeated */
    bool direct_links;                      /* whether a link between the two ends is evidence */

    int64_t head_count, longest_list;
    const int64_t *head_starts, *offsets;
    const int32_t *heads, *relations;
    const float *forward, *backward; /* their dot product with t scores (h, r, t); (t, reverse r, h) */
    const double *log_sums;
    int32_t *candidates;
    float *rule_scores; /* out: that of each query's first proposal */
    float *log_probabilities;
    int16_t *features;
} sf_gathering;

enum { SF_HIDDEN = 64, SF_SHARED_WEIGHTS = 9424 }; /* and 2 * SF_HIDDEN for each relation */

/* Lists of candidates, as the network takes them. A feature becomes (x - mean) * scale. */
typedef struct {
    int64_t count, longest, relation_count;
    const int64_t *offsets;
    const int32_t *relations;
    const int16_t *features;
    const float *bases, *means, *scales;
} sf_lists;

/* Trains one network, on one thread, on the lists in `order`. */
typedef struct {
    sf_lists lists;
    const uint8_t *right;
    bool logistic;
    int64_t count, batch;
    const int32_t *order;
    float rate, decay, relation_decay; /* the last is for the weights that one relation has alone */
    float *weights;
    double loss; /* out */
} sf_learning;

/* Adds to `scores` the mean of the networks, or for each list that of the one `chosen`. */
typedef struct {
    sf_lists lists;
    int32_t networks;
    const float *weights;
    const int32_t *chosen;
    float *scores;
} sf_weighing;

typedef struct {
    uint32_t hash;
    int32_t end; /* a string's number plus one; 0 in an empty cell */
} sf_cell;

/* Distinct strings. The caller leaves room for all that a call might add, and an empty cell. */
typedef struct {
    uint64_t seed;
    int32_t count;
    uint8_t *bytes;
    int64_t *offsets;
    sf_cell *cells;
    int64_t size; /* of `cells`: a power of two */
} sf_index;

/* What a character does to words: it joins its like, is a word by itself, or parts them. */
enum { SF_JOINS, SF_ALONE, SF_SPACE };

/* N-grams of 2 to `words` words, and of exactly `characters` characters; neither is above 8. */
typedef struct {
    int32_t words, characters, buckets;
} sf_ngrams;

/* Of 32 buckets: which have a row, and the row of the first such. */
typedef struct {
    uint32_t flags;
    int32_t row;
} sf_filled;

/* The best level that this processor runs. */
sf_level sf_best_level(void);

sf_status sf_train(sf_machine *machine, sf_training *training);
sf_status sf_embed(sf_machine *machine, sf_embedding *embedding);
sf_status sf_rank(sf_machine *machine, sf_search *search);
sf_status sf_mine(sf_machine *machine, sf_mining *mining);
sf_status sf_explain(sf_machine *machine, sf_explaining *explaining);
sf_status sf_gather(sf_machine *machine, sf_gathering *gathering);
sf_status sf_learn(sf_machine *machine, sf_learning *learning);
sf_status sf_weigh(sf_machine *machine, sf_weighing *weighing);

/* Each string's number. One that the index lacks is added or, without `add`, gets -1. */
void sf_find(sf_index *index, const uint8_t *bytes, const int64_t *offsets, int64_t count, bool add,
             int32_t *codes);
/* Fills the index's empty cells from its `old`, fewer ones. */
void sf_rehash(sf_index *index, const sf_cell *old, int64_t size);

/* The 32-bit FNV-1a hash of each string, sign-extended as the original StarSpace does. */
void sf_hash(const uint8_t *bytes, const int64_t *offsets, int64_t count, uint64_t *out);

/* The next three take `count` texts or lists. They write as many lists, as offsets and items, and
 * return the number of items. */

/* Texts as words, by the `kinds` of their code points. It needs room for a word to each byte. */
int64_t sf_split(const uint8_t *bytes, const int64_t *offsets, int64_t count, const uint8_t *kinds,
                 int64_t kind_count, uint8_t *word_bytes, int64_t *word_offsets, int64_t *lists);
/* Lists of words as the buckets of their n-grams. N-grams of words hash them as they are `spelt`. */
int64_t sf_ngram_buckets(const sf_ngrams *ngrams, const uint8_t *bytes, const int64_t *offsets,
                         const uint8_t *spelt, const int64_t *spelt_offsets, const int64_t *lists,
                         const int32_t *words, int64_t count, int64_t *out_lists, int32_t *out);
/* Lists of words, each followed by its buckets if there are any, as the rows of those that have one. */
int64_t sf_rows(const int64_t *lists, const int32_t *words, const float *weights, int64_t count,
                const int32_t *places, int32_t first_row, const int64_t *bucket_lists,
                const int32_t *buckets, const sf_filled *filled, int64_t filled_count,
                int64_t *out_lists, int32_t *rows, float *row_weights);
/* The room that sf_ngram_buckets needs for these words. */
int64_t sf_ngram_room(const sf_ngrams *ngrams, const int64_t *offsets, const int32_t *words, int64_t count);

/* Whether all ids, of 64 bits if `wide` and else of 32, are in [lowest, limit). */
bool sf_within(const void *ids, int64_t count, bool wide, int64_t lowest, int64_t limit);
/* The size of the shortest of `count` lists; -1 unless the offsets rise from 0 to `size`. */
int64_t sf_shortest(const int64_t *offsets, int64_t count, int64_t size);

#endif
