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

/* What threads sleep on while they wait. */
typedef struct {
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
} bell;

#define NEW_BELL {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

/* A thread, which serves one pool after another and never ends. */
typedef struct worker {
    struct worker *next;
    _Atomic(sf_pool *) invitation;
    atomic_bool back;
    bell bell;
} worker;

struct sf_pool {
    sf_machine *machine;
    block *blocks;
    sf_work *work;
    void *context;
    int64_t count;
    _Atomic int64_t unclaimed, unfinished;
    atomic_int status, started;
    atomic_bool closing;
    bell bell;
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

static bool has_work(void *pool) { return ((sf_pool *)pool)->unclaimed > 0 || ((sf_pool *)pool)->closing; }
static bool is_done(void *pool) { return ((sf_pool *)pool)->unfinished == 0; }
static bool is_invited(void *w) { return ((worker *)w)->invitation != NULL; }
static bool is_back(void *w) { return ((worker *)w)->back; }

/* Most waits last microseconds, but a core may be shared: spin, then yield, then sleep. */
static void wait_until(bell *b, bool (*ready)(void *), void *subject) {
    for (int i = 0; i < SPINS + YIELDS; i++) {
        if (ready(subject)) return;
        if (i < SPINS) relax();
        else sched_yield();
    }
    pthread_mutex_lock(&b->lock);
    b->sleepers++;
    while (!ready(subject)) pthread_cond_wait(&b->changed, &b->lock);
    b->sleepers--;
    pthread_mutex_unlock(&b->lock);
}

static void ring(bell *b) {
    if (b->sleepers == 0) return;
    pthread_mutex_lock(&b->lock);
    pthread_cond_broadcast(&b->changed);
    pthread_mutex_unlock(&b->lock);
}

/* A loop cannot end while a claimed item is unfinished, so its fields are safe after a claim. */
static void drain(sf_pool *pool, int thread) {
    for (int64_t left; (left = pool->unclaimed) > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) continue;
        if (sf_goes_on(pool)) pool->work(pool->context, pool->count - left, thread);
        if (--pool->unfinished == 0) ring(&pool->bell);
    }
}

static void *serve(void *argument) {
    worker *w = argument;
    set_float_mode(float_mode() | FLUSH_DENORMALS);
    for (;;) {
        wait_until(&w->bell, is_invited, w);
        sf_pool *pool = atomic_exchange(&w->invitation, NULL);
        if (!pool) continue;
        for (int thread = ++pool->started; !pool->closing; wait_until(&pool->bell, has_work, pool))
            drain(pool, thread);
        w->back = true;
        ring(&w->bell);
    }
    return NULL;
}

static worker *idle;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_idle(void) { pthread_mutex_lock(&idle_lock); }
static void unlock_idle(void) { pthread_mutex_unlock(&idle_lock); }
static void forget_idle(void) { idle = NULL, unlock_idle(); } /* threads do not outlive a fork */
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock_idle, unlock_idle, forget_idle); }

/* An idle worker, or else a new one; NULL if no thread can start. */
static worker *hire(void) {
    lock_idle();
    worker *w = idle;
    if (w) idle = w->next;
    unlock_idle();
    if (w || !(w = malloc(sizeof *w))) return w;
    *w = (worker){.bell = NEW_BELL};
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, w) == 0) return pthread_detach(thread), w;
    free(w);
    return NULL;
}

/* A worker that has not yet woken to its invitation is not waited for. */
static void dismiss(worker *w) {
    if (!atomic_exchange(&w->invitation, NULL)) wait_until(&w->bell, is_back, w);
    lock_idle();
    w->next = idle, idle = w;
    unlock_idle();
}

bool sf_parallel(sf_pool *pool, int64_t count, sf_work *work, void *context) {
    pool->work = work;
    pool->context = context;
    pool->count = count;
    pool->unfinished = count;
    pool->unclaimed = count;
    ring(&pool->bell);
    drain(pool, 0);
    wait_until(&pool->bell, is_done, pool);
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
    sf_pool pool = {.machine = machine, .bell = NEW_BELL};
    worker *hired = NULL;
    for (int i = 1; i < machine->threads; i++) {
        worker *w = hire();
        if (!w) {
            sf_fail(&pool, SF_NO_THREAD);
            break;
        }
        w->next = hired, hired = w;
        w->back = false;
        w->invitation = &pool;
        ring(&w->bell);
    }
    if (pool.status == SF_OK) {
        uint64_t mode = float_mode();
        set_float_mode(mode | FLUSH_DENORMALS);
        sf_fail(&pool, job(&pool, arguments));
        set_float_mode(mode);
    }
    pool.closing = true;
    ring(&pool.bell);
    for (worker *next; hired; hired = next) {
        next = hired->next;
        dismiss(hired);
    }
    for (block *next; pool.blocks; pool.blocks = next) {
        next = pool.blocks->next;
        free(pool.blocks);
    }
    pthread_mutex_destroy(&pool.bell.lock);
    pthread_cond_destroy(&pool.bell.changed);
    return (sf_status)pool.status;
}
