#include "level.h"

sf_level sf_best_level(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
        /* AMD's processors multiply bfloat16 twice as fast as floats; Intel's are untested. */
        return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16") ? SF_BFLOAT16 : SF_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return SF_AVX2;
#endif
    return SF_BASELINE;
}

static const sf_kernels *const KERNELS[] = {
    [SF_BASELINE] = &sf_baseline,
#if defined(__x86_64__)
    [SF_AVX2] = &sf_avx2,
    [SF_AVX512] = &sf_avx512,
    [SF_BFLOAT16] = &sf_avx512,
#endif
};

sf_status sf_train(sf_machine *machine, sf_training *training) {
#if defined(__x86_64__)
    if (machine->level == SF_BFLOAT16) return sf_with_pool(machine, sf_train_bfloat16, training);
#endif
    return sf_with_pool(machine, KERNELS[machine->level]->train, training);
}

sf_status sf_embed(sf_machine *machine, sf_embedding *embedding) {
    return sf_with_pool(machine, KERNELS[machine->level]->embed, embedding);
}

sf_status sf_rank(sf_machine *machine, sf_search *search) {
    return sf_with_pool(machine, KERNELS[machine->level]->rank, search);
}

sf_status sf_gather(sf_machine *machine, sf_gathering *gathering) {
    return sf_with_pool(machine, KERNELS[machine->level]->gather, gathering);
}

sf_status sf_learn(sf_machine *machine, sf_learning *learning) {
    return sf_with_pool(machine, KERNELS[machine->level]->learn, learning);
}

sf_status sf_weigh(sf_machine *machine, sf_weighing *weighing) {
    return sf_with_pool(machine, KERNELS[machine->level]->weigh, weighing);
}
