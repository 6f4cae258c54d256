#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { LINE = 64, HUGE_PAGE = 1 << 21, SPINS = 500, YIELDS = 300 };

typedef struct block {
    struct block *next;
} block;

struct sf_pool {
    sf_machine *machine;
    block *blocks;
    sf_work *work;
    void *context;
    int64_t count;
    _Atomic int64_t unclaimed, unfinished;
    atomic_int status, sleepers, started;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

/* Denormal numbers, which a regulariser breeds, are many times slower than zeros. */
#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSH_DENORMALS = 0x8040 };
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static void relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("yield"); }
#endif

static bool has_work(sf_pool *pool) { return pool->unclaimed > 0 || pool->closing; }
static bool is_done(sf_pool *pool) { return pool->unfinished == 0; }

/* Most waits last microseconds, but a core may be shared: spin, then yield, then sleep. */
static void wait_until(sf_pool *pool, bool (*ready)(sf_pool *)) {
    for (int i = 0; i < SPINS + YIELDS; i++) {
        if (ready(pool)) return;
        if (i < SPINS) relax();
        else sched_yield();
    }
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (!ready(pool)) pthread_cond_wait(&pool->changed, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void announce(sf_pool *pool) {
    if (pool->sleepers == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

/* A loop cannot end while a claimed item is unfinished, so its fields are safe after a claim. */
static void drain(sf_pool *pool, int thread) {
    for (int64_t left; (left = pool->unclaimed) > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) continue;
        if (sf_goes_on(pool)) pool->work(pool->context, pool->count - left, thread);
        if (--pool->unfinished == 0) announce(pool);
    }
}

static void *serve(void *argument) {
    sf_pool *pool = argument;
    int thread = ++pool->started;
    set_float_mode(float_mode() | FLUSH_DENORMALS);
    while (!pool->closing) {
        drain(pool, thread);
        wait_until(pool, has_work);
    }
    return NULL;
}

bool sf_parallel(sf_pool *pool, int64_t count, sf_work *work, void *context) {
    pool->work = work;
    pool->context = context;
    pool->count = count;
    pool->unfinished = count;
    pool->unclaimed = count;
    announce(pool);
    drain(pool, 0);
    wait_until(pool, is_done);
    return pool->status == SF_OK;
}

void sf_fail(sf_pool *pool, sf_status status) {
    int ok = SF_OK;
    atomic_compare_exchange_strong(&pool->status, &ok, (int)status);
}

bool sf_goes_on(sf_pool *pool) {
    if (__atomic_load_n(&pool->machine->stop, __ATOMIC_RELAXED)) sf_fail(pool, SF_STOPPED);
    return pool->status == SF_OK;
}

int sf_threads(const sf_pool *pool) { return pool->machine->threads; }

static void *allocate(sf_pool *pool, int64_t count, int64_t size, bool zeros) {
    bool fits = size == 0 || count < INT64_MAX / 2 / size;
    size_t bytes = fits ? (size_t)(count * size) + 2 * LINE : 0;
    block *fresh = !fits ? NULL : zeros ? calloc(bytes, 1) : malloc(bytes);
    if (!fresh) {
        sf_fail(pool, SF_NO_MEMORY);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    /* A large block comes fresh from the system, and each small page would cost a fault. */
    if (!zeros && count * size >= 2 * HUGE_PAGE)
        madvise((char *)fresh - (uintptr_t)fresh % HUGE_PAGE + HUGE_PAGE,
                (size_t)(count * size - HUGE_PAGE), MADV_HUGEPAGE);
#endif
    fresh->next = pool->blocks;
    pool->blocks = fresh;
    return (char *)fresh + LINE - (uintptr_t)fresh % LINE;
}

void *sf_allocate(sf_pool *pool, int64_t count, int64_t size) { return allocate(pool, count, size, false); }
void *sf_allocate_zeros(sf_pool *pool, int64_t count, int64_t size) { return allocate(pool, count, size, true); }

sf_status sf_with_pool(sf_machine *machine, sf_job *job, void *arguments) {
    sf_pool pool = {.machine = machine,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .changed = PTHREAD_COND_INITIALIZER};
    pthread_t *helpers = sf_allocate(&pool, machine->threads, sizeof *helpers);
    int running = 0;
    while (pool.status == SF_OK && running < machine->threads - 1) {
        if (pthread_create(&helpers[running], NULL, serve, &pool)) sf_fail(&pool, SF_NO_THREAD);
        else running++;
    }
    if (pool.status == SF_OK) {
        uint64_t mode = float_mode();
        set_float_mode(mode | FLUSH_DENORMALS);
        sf_fail(&pool, job(&pool, arguments));
        set_float_mode(mode);
    }
    pool.closing = true;
    announce(&pool);
    while (running) pthread_join(helpers[--running], NULL);
    for (block *next; pool.blocks; pool.blocks = next) {
        next = pool.blocks->next;
        free(pool.blocks);
    }
    pthread_mutex_destroy(&pool.lock);
    pthread_cond_destroy(&pool.changed);
    return (sf_status)pool.status;
}
