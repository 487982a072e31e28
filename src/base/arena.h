/* Memory that is released all at once. A zeroed arena is empty. */
#pragma once

#include "base/macros.h"

struct slice;

struct arena {
    struct arena_block *newest;
};

/* Zeroed. */
void *arena_new(struct arena *arena, size_t count, size_t size);
/* The copy is followed by a NUL. */
char *arena_copy(struct arena *arena, struct slice text);
char *arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
void arena_clear(struct arena *arena);
