#include "base/block.h"

#ifdef SANITIZING_ADDRESSES
#define SPARE_BYTES_PER_SIZE 0 /* A reused block would hide a use after free. */
#else
#define SPARE_BYTES_PER_SIZE (8 * MIB)
#endif

enum { LARGEST_SPARE_SHIFT = 19 };

_Thread_local struct shelf shelves[BLOCK_SHIFTS];

/* A shelf gets its room when it is first needed. */
void shelve_or_free(void *block, unsigned shift) {
    struct shelf *shelf = &shelves[shift];
    if (shelf->blocks || shift > LARGEST_SPARE_SHIFT || !(SPARE_BYTES_PER_SIZE >> shift)) {
        free(block);
        return;
    }
    shelf->capacity = SPARE_BYTES_PER_SIZE >> shift;
    shelf->blocks = memory_resize(NULL, shelf->capacity, sizeof *shelf->blocks);
    shelf->blocks[shelf->count++] = block;
}

void block_free_spares(void) {
    for (struct shelf *shelf = shelves; shelf < shelves + BLOCK_SHIFTS; shelf++) {
        while (shelf->count)
            free(shelf->blocks[--shelf->count]);
        free(shelf->blocks);
        *shelf = (struct shelf){0};
    }
}
