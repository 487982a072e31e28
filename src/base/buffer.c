#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

/* Enough for a head and a small body, so that most buffers never grow. */
enum { FIRST_CAPACITY = 2 * KIB };

void buffer_grow(struct buffer *buffer, size_t room) {
    struct slice kept = buffer_bytes(buffer);
    size_t capacity = block_size(LARGER(kept.length + room, FIRST_CAPACITY));
    char *block = capacity <= UINT32_MAX ? block_take(capacity) : memory_check(NULL);
    put_slice(block, kept);
    buffer_clear(buffer);
    *buffer = (struct buffer){.block = block, .end = (uint32_t)kept.length, .capacity = (uint32_t)capacity};
}

void buffer_format(struct buffer *buffer, const char *format, ...) {
    for (size_t room = 256;;) {
        char *out = buffer_reserve(buffer, room);
        va_list values;
        va_start(values, format);
        size_t length = (size_t)vsnprintf(out, room, format, values);
        va_end(values);
        if (length < room) {
            buffer_commit(buffer, out + length);
            return;
        }
        room = length + 1;
    }
}

void buffer_consume(struct buffer *buffer, size_t count) {
    buffer->start += (uint32_t)count;
    if (buffer->start == buffer->end)
        buffer_clear(buffer);
}
