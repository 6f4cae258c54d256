#include "level.h"

#if defined(__x86_64__)
BEGIN_TARGET("avx2,fma")

#define LANES 8
#define TILE_VECTORS 2
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#define MULADD _mm256_fmadd_ps
#define MAXIMUM _mm256_max_ps
#define ROOT _mm256_sqrt_ps
#define INVERSE_ROOT _mm256_rsqrt_ps
#include "kernel/embed.h"
#include "kernel/evidence.h"
#include "kernel/network.h"
#include "kernel/rank.h"
#include "kernel/train.h"

END_TARGET
const sf_kernels sf_avx2 = {train, embed, rank, gather, learn, weigh};
#endif
