/* The threads of one call. Between calls they sleep, since starting one costs as much as a query. */
#ifndef SF_POOL_H
#define SF_POOL_H

#include "starflow.h"

typedef struct sf_pool sf_pool;
typedef void sf_work(void *context, int64_t item, int thread);
typedef sf_status sf_job(sf_pool *pool, void *arguments);

/* Runs `job` with a pool of machine->threads threads, the caller among them. */
sf_status sf_with_pool(sf_machine *machine, sf_job *job, void *arguments);

/* Calls `work` for each item below `count`, in any order. After a failure or a stop, items are
 * skipped, here and in every later loop; the result says whether all went well. */
bool sf_parallel(sf_pool *pool, int64_t count, sf_work *work, void *context);

void sf_fail(sf_pool *pool, sf_status status);
bool sf_goes_on(sf_pool *pool); /* false after a failure or a stop */
int sf_threads(const sf_pool *pool);

/* Raw memory on a cache line, freed with the pool. NULL fails the call. Not for `work`. */
void *sf_allocate(sf_pool *pool, int64_t count, int64_t size);
void *sf_allocate_zeros(sf_pool *pool, int64_t count, int64_t size);

#endif
