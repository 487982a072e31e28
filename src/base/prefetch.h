/* With many connections, what a request needs has left the cache since it was last used, and each pointer
 * that is followed waits for memory. These start the loads early, so that they overlap. They read nothing, so
 * any pointer will do, even NULL or one that was freed. */
#pragma once

#include <stdint.h>

#include "base/macros.h"

/* Goes one line further than `size` needs if the object is aligned, which costs less than finding out. */
static inline void prefetch(const void *object, size_t size) {
    for (size_t at = 0; at < size + CACHE_LINE - 1; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)object + at)); // NOLINT(performance-no-int-to-ptr)
    __asm__ volatile(""); /* Or GCC would drop every call to a function that only prefetches. */
}

/* For an object whose size the caller does not know. */
static inline void prefetch_start(const void *object) {
    prefetch(object, (size_t)4 * CACHE_LINE);
}
