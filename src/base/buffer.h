/* A growing queue of bytes. A zeroed buffer is empty, and an emptied one holds no memory. */
#pragma once

#include "base/block.h"
#include "base/slice.h"

struct buffer {
    char *block;
    uint32_t start, end, capacity;
};

static inline size_t buffer_length(const struct buffer *buffer) {
    return buffer->end - buffer->start;
}

/* Valid until the buffer next changes. */
static inline struct slice buffer_bytes(const struct buffer *buffer) {
    return buffer->block ? (struct slice){buffer->block + buffer->start, buffer_length(buffer)} : SLICE_EMPTY;
}

void buffer_grow(struct buffer *buffer, size_t room);

/* Returns where up to `room` bytes may be written. buffer_commit() then takes the end of what was. */
static inline char *buffer_reserve(struct buffer *buffer, size_t room) {
    if (!buffer->block || buffer->capacity - buffer->end < room)
        buffer_grow(buffer, room);
    return buffer->block + buffer->end;
}

static inline void buffer_commit(struct buffer *buffer, const char *end) {
    buffer->end = (uint32_t)(end - buffer->block);
}

static inline void buffer_append(struct buffer *buffer, struct slice bytes) {
    if (bytes.length)
        buffer_commit(buffer, put_slice(buffer_reserve(buffer, bytes.length), bytes));
}

/* Keeps the first `length` bytes. */
static inline void buffer_truncate(struct buffer *buffer, size_t length) {
    buffer->end = buffer->start + (uint32_t)length;
}

/* Moves the contents out, and leaves the buffer empty. */
static inline struct buffer buffer_take(struct buffer *buffer) {
    struct buffer taken = *buffer;
    *buffer = (struct buffer){0};
    return taken;
}

void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Drops bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t count);

static inline void buffer_clear(struct buffer *buffer) {
    if (buffer->block) {
        block_give(buffer->block, buffer->capacity);
        *buffer = (struct buffer){0};
    }
}
