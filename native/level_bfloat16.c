/* Only training multiplies in bfloat16: a ranking's scores keep their full precision. */
#include "level.h"

#if defined(__x86_64__)
BEGIN_TARGET("avx512bf16,avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")

#define BFLOAT16
#include "avx512.h"
#include "kernel/train.h"

END_TARGET
sf_job *const sf_train_bfloat16 = train;
#endif
