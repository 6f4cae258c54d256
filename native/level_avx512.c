#include "level.h"

#if defined(__x86_64__)
BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")

#include "avx512.h"
#include "kernel/embed.h"
#include "kernel/evidence.h"
#include "kernel/network.h"
#include "kernel/rank.h"
#include "kernel/train.h"

END_TARGET
const sf_kernels sf_avx512 = {train, embed, rank, gather, learn, weigh};
#endif
