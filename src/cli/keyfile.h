/* Reads keys, one a line. Any line ending will do; a byte order mark and empty lines are skipped. */
#pragma once

#include "base/slice.h"

/* Returns false to stop the reading. */
typedef bool key_visitor(struct slice key, void *context);

/* The path "-" is standard input. Output is flushed before each wait for more, so that a caller may ask one
 * key at a time. Returns false after a complaint. */
bool keyfile_read(const char *path, key_visitor *visit, void *context);
