/* Allocation. Running out of memory ends the process, so nothing here returns NULL. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/macros.h"

/* Passes on the result of another allocator, or ends the process if it is NULL. */
__attribute__((returns_nonnull)) void *memory_check(void *allocated);
/* Zeroed. Release these three with free(). */
void *memory_new(size_t count, size_t size);
void *memory_new_aligned(size_t size); /* On cache lines of its own. */
void *memory_resize(void *memory, size_t count, size_t size);
char *text_copy(const char *text);
char *text_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* A count of references that any thread may hold. */
typedef atomic_size_t refcount;

static inline void refcount_raise(refcount *count) {
    atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

/* Returns whether that was the last reference. */
static inline bool refcount_lower(refcount *count) {
    return atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}
