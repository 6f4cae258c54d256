#include "level.h"

#define LANES 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#define INVERSE_ROOT(x) (1.0f / ROOT(x))

#if defined(__aarch64__)
#define TILE_VECTORS 4
#define MULADD(a, b, c) vfmaq_f32(c, a, b)
#define MAXIMUM vmaxq_f32
#define ROOT vsqrtq_f32
#elif defined(__x86_64__)
#define TILE_VECTORS 2
#define MULADD(a, b, c) ((a) * (b) + (c))
#define MAXIMUM _mm_max_ps
#define ROOT _mm_sqrt_ps
#else
#error "starflow's core needs an x86-64 or 64-bit Arm processor"
#endif

#include "kernel/embed.h"
#include "kernel/evidence.h"
#include "kernel/network.h"
#include "kernel/rank.h"
#include "kernel/train.h"

const sf_kernels sf_baseline = {train, embed, rank, gather, learn, weigh};
