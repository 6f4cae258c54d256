/* What the binding asks of an array before a call. numpy's reductions are slow for a few numbers. */
#include "starflow.h"

bool sf_within(const void *ids, int64_t count, bool wide, int64_t lowest, int64_t limit) {
    int outside = 0;
    if (wide) {
        for (const int64_t *id = ids; count > 0; count--, id++) outside |= (*id < lowest) | (*id >= limit);
    } else {
        int32_t low = (int32_t)lowest, high = limit > INT32_MAX ? INT32_MAX : (int32_t)(limit - 1);
        for (const int32_t *id = ids; count > 0; count--, id++) outside |= (*id < low) | (*id > high);
    }
    return !outside;
}

int64_t sf_shortest(const int64_t *offsets, int64_t count, int64_t size) {
    int64_t least = offsets[0] == 0 && offsets[count] == size ? INT64_MAX : -1;
    for (int64_t i = 0; i < count; i++) {
        if (offsets[i + 1] < offsets[i] || least < 0) return -1;
        if (offsets[i + 1] - offsets[i] < least) least = offsets[i + 1] - offsets[i];
    }
    return least;
}
