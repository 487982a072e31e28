#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/slice.h"

struct arena_block {
    struct arena_block *older;
    max_align_t bytes[];
};

void *arena_new(struct arena *arena, size_t count, size_t size) {
    struct arena_block *block = memory_new(1, sizeof *block + count * size);
    block->older = arena->newest;
    arena->newest = block;
    return block->bytes;
}

char *arena_copy(struct arena *arena, struct slice text) {
    char *copy = arena_new(arena, text.length + 1, 1);
    put_slice(copy, text);
    return copy;
}

char *arena_format(struct arena *arena, const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);

    char *text = arena_new(arena, size, 1);
    va_start(values, format);
    vsnprintf(text, size, format, values);
    va_end(values);
    return text;
}

void arena_clear(struct arena *arena) {
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
