/* The sources in kernel/ are compiled once for each CPU level, into one of these tables. */
#ifndef SF_LEVEL_H
#define SF_LEVEL_H

/* System headers come before a level's target pragma, which must not reach into them. */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "walk.h"

typedef struct {
    sf_job *train, *embed, *rank, *gather, *learn, *weigh;
} sf_kernels;

extern const sf_kernels sf_baseline, sf_avx2, sf_avx512;
extern sf_job *const sf_train_bfloat16;

#define PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define BEGIN_TARGET(isa) PRAGMA(clang attribute push(__attribute__((target(isa))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(isa) PRAGMA(GCC push_options) PRAGMA(GCC target(isa))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#endif
