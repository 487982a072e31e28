/* Common clients write, and common servers read, a few things that are not quite JSON. C++ reads this too. */
#pragma once

#include <stddef.h>

/* Returns a copy, to be released with free(), or NULL if there is nothing to repair. In the copy:
 *
 *   half of a surrogate pair             is U+FFFD
 *   NaN, Infinity, a number too large    is null
 *   an integer of over 64 bits           is a string of its digits */
char *json_repair(const char *text, size_t length, size_t *repaired_length);
