/* The one spelling of a path in which requests and routes are compared. */
#pragma once

#include "base/slice.h"

/* Resolves dot segments and the escapes of unreserved characters and of bytes above 0x7f, and writes other
 * escapes in upper case. `path` has no query. Writes at most `path.length` bytes, and returns their end. */
char *put_normal_path(char *out, struct slice path);
