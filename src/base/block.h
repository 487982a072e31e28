/* Memory for the request path, in powers of two. Each thread keeps the blocks that are given back, so that
 * steady traffic makes no heap allocation. They are not zeroed, and are given back with the size that they
 * were taken with. */
#pragma once

#include <stdint.h>

#include "base/memory.h"
#include "base/prefetch.h"

enum { SMALLEST_BLOCK_SHIFT = 6, BLOCK_SHIFTS = 64 };

/* The spare blocks of one size. A list through the blocks themselves would miss the cache at every step. */
struct shelf {
    void **blocks;
    uint32_t count, capacity;
};

extern _Thread_local struct shelf shelves[BLOCK_SHIFTS];

void shelve_or_free(void *block, unsigned shift);
void block_free_spares(void);

static inline unsigned block_shift(size_t size) {
    return 64 - (unsigned)__builtin_clzll(LARGER(size, (size_t)1 << SMALLEST_BLOCK_SHIFT) - 1);
}

/* How much a block taken for `wanted` bytes really holds. */
static inline size_t block_size(size_t wanted) {
    return (size_t)1 << block_shift(wanted);
}

static inline void *block_take(size_t size) {
    struct shelf *shelf = &shelves[block_shift(size)];
    if (shelf->count > 1) /* The block for the next call. */
        prefetch(shelf->blocks[shelf->count - 2], SMALLER(size, KIB));
    return shelf->count ? shelf->blocks[--shelf->count] : memory_check(malloc(block_size(size)));
}

static inline void block_give(void *block, size_t size) {
    struct shelf *shelf = &shelves[block_shift(size)];
    if (shelf->count < shelf->capacity)
        shelf->blocks[shelf->count++] = block;
    else
        shelve_or_free(block, block_shift(size));
}
