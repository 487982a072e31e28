#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifdef SANITIZING_ADDRESSES
#define SPARE_BYTES_PER_SIZE 1 /* A reused block would hide a use after free. */
#else
#define SPARE_BYTES_PER_SIZE (8 * MIB)
#endif

/* Blocks come in powers of two. */
enum { SMALLEST_SHIFT = 6, LARGEST_SHIFT = 19 };

struct spare {
    struct spare *next;
};

static _Thread_local struct shelf {
    struct spare *first;
    size_t bytes;
} shelves[LARGEST_SHIFT + 1];

void *memory_check(void *allocated) {
    if (!allocated) {
        fputs("ringway: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *memory_new(size_t count, size_t size) {
    return memory_check(calloc(LARGER(count, 1), size));
}

void *memory_new_aligned(size_t size) {
    size = (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return memset(memory_check(aligned_alloc(CACHE_LINE, size)), 0, size);
}

void *memory_resize(void *memory, size_t count, size_t size) {
    return memory_check(reallocarray(memory, LARGER(count, 1), size));
}

char *text_copy(const char *text) {
    return memory_check(strdup(text));
}

char *text_format(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return memory_check(length < 0 ? NULL : text);
}

static unsigned shift_for(size_t size) {
    return size <= (1U << SMALLEST_SHIFT) ? SMALLEST_SHIFT : 64 - (unsigned)__builtin_clzll(size - 1);
}

size_t block_size(size_t wanted) {
    return (size_t)1 << shift_for(wanted);
}

void *block_take(size_t size) {
    unsigned shift = shift_for(size);
    size = (size_t)1 << shift;
    if (shift > LARGEST_SHIFT || !shelves[shift].first)
        return memory_check(malloc(size));
    struct spare *block = shelves[shift].first;
    shelves[shift].first = block->next;
    __builtin_prefetch(block->next, 1);
    shelves[shift].bytes -= size;
    return block;
}

void block_give(void *block, size_t size) {
    unsigned shift = shift_for(size);
    if (shift > LARGEST_SHIFT || shelves[shift].bytes + block_size(size) > SPARE_BYTES_PER_SIZE) {
        free(block);
        return;
    }
    struct spare *spare = block;
    spare->next = shelves[shift].first;
    shelves[shift].first = spare;
    shelves[shift].bytes += (size_t)1 << shift;
}

void block_free_spares(void) {
    for (unsigned shift = SMALLEST_SHIFT; shift <= LARGEST_SHIFT; shift++)
        while (shelves[shift].first)
            free(block_take((size_t)1 << shift));
}
