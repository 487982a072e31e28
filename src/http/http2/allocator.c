#include "http/http2/allocator.h"

#include <string.h>

#include "base/block.h"

/* nghttp2 does not say how large a thing is when it frees it. */
struct allocation {
    size_t size;
    max_align_t data[];
};

static void *allocate(size_t size, void *context) {
    struct allocation *allocation = block_take(sizeof *allocation + size);
    allocation->size = size;
    return allocation->data;
}

static void release(void *data, void *context) {
    if (data)
        block_give(CONTAINER_OF(data, struct allocation, data),
                   sizeof(struct allocation) + CONTAINER_OF(data, struct allocation, data)->size);
}

static void *allocate_zeroed(size_t count, size_t size, void *context) {
    return memset(allocate(count * size, context), 0, count * size);
}

static void *reallocate(void *data, size_t size, void *context) {
    void *moved = allocate(size, context);
    if (data)
        memcpy(moved, data, SMALLER(size, CONTAINER_OF(data, struct allocation, data)->size));
    release(data, context);
    return moved;
}

nghttp2_mem http2_allocator = {NULL, allocate, release, allocate_zeroed, reallocate};
