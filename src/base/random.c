#include "base/random.h"

#include <stdlib.h>
#include <uv.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

void random_secret(void *out, size_t size) {
    if (uv_random(NULL, NULL, out, size, 0, NULL) != 0)
        abort();
}

uint64_t random_number(void) {
    static _Thread_local uint64_t seed, drawn;
    if (drawn++ == 0)
        random_secret(&seed, sizeof seed);
    return XXH3_64bits_withSeed(&drawn, sizeof drawn, seed);
}
