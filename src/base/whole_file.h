#pragma once

#include "base/buffer.h"

/* Appends the file, but stops soon after `largest` bytes. Returns false, with errno set, if it cannot be
 * read. */
bool read_whole_file(const char *path, size_t largest, struct buffer *contents);
