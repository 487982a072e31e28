#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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
